"""Seeds the agent's random numbers."""


def install() -> None:
    pass
