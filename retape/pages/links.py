"""The addresses in a page. They are relative, so that the pages work under any path prefix."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from urllib.parse import quote, urlencode

_ROOT = ContextVar("root", default="./")


def relative_to(path: str) -> AbstractContextManager[None]:
    """Makes the addresses that are built inside the block relative to the page at `path`."""
    return starting_with("../" * (path.count("/") - 1) or "./")


@contextmanager
def starting_with(root: str) -> Iterator[None]:
    """Makes the addresses that are built inside the block start with `root`, which ends in `/`."""
    token = _ROOT.set(root)
    try:
        yield
    finally:
        _ROOT.reset(token)


def url(path: str = "", **parameters: object) -> str:
    """The address of the page at `path`, which has no leading slash."""
    given = {name: value for name, value in parameters.items() if value is not None}
    return _ROOT.get() + path + (f"?{urlencode(given, errors='replace')}" if given else "")


def diff_url(a: str, b: str) -> str:
    return url("diff", a=a, b=b)


def run_url(run_id: str, step: int | None = None, page: int | None = None, **more: object) -> str:
    # Browsers and proxies may read dots and slashes as a path, even percent-encoded.
    in_path = bool(run_id.strip(".")) and "/" not in run_id
    path = f"runs/{quote(run_id, safe='', errors='replace') if in_path else ''}"
    address = url(path, id=None if in_path else run_id, step=step, page=page, **more)
    return address + ("" if step is None else f"#step-{step}")
