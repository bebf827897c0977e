"""Sets the agent's wall clock."""


def install() -> None:
    pass
