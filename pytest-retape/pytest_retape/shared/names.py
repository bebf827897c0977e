"""Which cassette belongs to which test."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import pytest

_MAX_NAME_LENGTH = 100


def cassette(item: pytest.Item, marker: pytest.Mark) -> Path:
    """cassettes/MODULE/TEST.jsonl, or cassettes/NAME.jsonl; each with the parameters' id."""
    folder = item.path.parent / "cassettes"
    name = marker.args[0] if marker.args else marker.kwargs.get("name")
    if name is None:
        own = within_module(item).replace("::", ".")
        return folder / item.path.stem / f"{_safe(own)}.jsonl"
    given = Path(name)
    path = item.path.parent / given if given.suffix == ".jsonl" else folder / f"{given}.jsonl"
    callspec = getattr(item, "callspec", None)
    return path.with_stem(_safe(f"{path.stem}[{callspec.id}]")) if callspec else path


def within_module(item: pytest.Item) -> str:
    """The test's `Class::name`. The node id is not used, as pytest-xdist may append a group."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return "::".join([*classes, item.name])


def _safe(name: str) -> str:
    """`name` as a portable file name. A hash keeps different names from colliding."""
    safe = re.sub(r"[^\w.\[\]=,+-]", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    if safe == name:
        return name
    return f"{safe}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def unused(items: Sequence[pytest.Item], arguments: Sequence[str]) -> list[Path]:
    """The cassettes that no test uses. A folder is searched only if all its tests were
    collected."""
    used = {cassette(i, marker) for i in items if (marker := i.get_closest_marker("retape"))}
    partial = {Path(a.partition("::")[0]).resolve() for a in arguments if "::" in a}
    modules = {item.path for item in items if item.path.resolve() not in partial}
    whole = [Path(argument).resolve() for argument in arguments if Path(argument).is_dir()]
    found = set()
    for module in modules:
        folder = module.parent / "cassettes"
        if not any(module.resolve().is_relative_to(top) for top in whole):
            folder /= module.stem
        found |= {path for path in folder.rglob("*.jsonl") if ".unfinished" not in path.parts}
    return sorted(found - used)
