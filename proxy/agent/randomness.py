"""The variables that seed an agent's random numbers."""

from collections.abc import Mapping


def seed(environ: Mapping[str, str]) -> str | None:
    return None


def variables(recording: bool, recorded_seed: object) -> dict[str, str | None]:
    return {}
