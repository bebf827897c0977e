"""The variables that seed an agent's random numbers."""

import os
import re
from collections.abc import Mapping

_SEED = "RETAPE_SHIM_SEED"


def seed(environ: Mapping[str, str]) -> str | None:
    """The seed of an agent with these variables."""
    return environ.get(_SEED)


def variables(recording: bool, recorded_seed: object) -> dict[str, str | None]:
    """A fresh seed for a recording, and for a replay the cassette's, if that is well formed.

    A variable that is None is removed, since an enclosing run may have set it.
    """
    chosen = None
    if recording:
        chosen = os.urandom(16).hex()
    elif isinstance(recorded_seed, str) and re.fullmatch(r"[0-9a-f]{1,64}", recorded_seed):
        chosen = recorded_seed
    return {_SEED: chosen, "RETAPE_SHIM_LINEAGE": None}
