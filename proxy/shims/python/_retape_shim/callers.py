"""Says which thread or task makes each call."""


def install() -> None:
    pass
