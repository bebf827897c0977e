"""Every change that serving makes to the agent's objects, so that all can be undone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

_undo: dict[object, Callable[[], object]] = {}


def wrap(owner: Any, name: str, make: Callable[[Any], Any]) -> None:
    """Replaces a function of a class or module by `make(original)`, unless that is done already."""
    if (owner, name) not in _undo:
        original = vars(owner)[name]
        setattr(owner, name, functools.wraps(original)(make(original)))
        _undo[owner, name] = lambda: setattr(owner, name, original)


def on_undo(action: Callable[[], object]) -> None:
    _undo[action] = action


def undo() -> None:
    while _undo:
        _undo.popitem()[1]()
