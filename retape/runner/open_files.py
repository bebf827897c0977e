"""The process's limit on open files, which a service's connections can use up."""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_SPARE = 16
"""Enough descriptors to judge and save one run."""
_WANTED_LIMITS = (10_240, 65_536)
"""Some versions of macOS refuse more than the first."""


def limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_limit() -> None:
    """Raises the soft limit towards the hard one. A child process would inherit it."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in _WANTED_LIMITS:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= limit() < soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@contextmanager
def reserved() -> Iterator[None]:
    """Holds a few descriptors, which are free after the block. Raises OSError."""
    with ExitStack() as stack:
        for _ in range(_SPARE):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


def has_spare() -> bool:
    with suppress(OSError), reserved():
        return True
    return False
