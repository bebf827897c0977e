"""The variables that give an agent the recorded clock and time zone."""

from collections.abc import Mapping
from typing import Any


def zone(environ: Mapping[str, str]) -> str | None:
    return None


def variables(header: Mapping[str, Any] | None) -> dict[str, str | None]:
    return {}
