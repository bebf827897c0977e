"""Hooks tools in a `multiprocessing` worker, which imports them only as its work arrives."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..link import Link


def install(hook: Callable[[dict[str, Any]], object]) -> None:
    """In a worker, calls `hook` with the served tools whenever work names another module."""
    if "from multiprocessing." not in " ".join(getattr(sys, "orig_argv", ())):
        return
    seen = set()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event != "pickle.find_class" or args[0] in seen:
            return
        seen.add(args[0])
        if args[0].partition(".")[0] in sys.stdlib_module_names:
            return
        with suppress(ImportError, OSError):  # pickle reports a failed import by itself.
            __import__(args[0])
            with Link("tool list") as link:
                hook(link.receive())

    sys.addaudithook(audit)
