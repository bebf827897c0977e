"""Finds and loads the settings. Finding none loads none of the engine."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from retape.cassettes.errors import RetapeError, file_errors

if TYPE_CHECKING:
    from retape.cassettes.settings import Settings


def find() -> Path | None:
    """The nearest retape.toml, or pyproject.toml with [tool.retape], up to the repository's top."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        own, shared = folder / "retape.toml", folder / "pyproject.toml"
        if os.path.isfile(own):
            return Path(os.path.relpath(own))
        if os.path.isfile(shared) and "retape" in (text := read(shared)):
            import re

            if re.search(
                r"(?m)^\s*(\[+\s*tool\s*\.\s*\"?retape\b|(tool\.)?retape\s*[.=]\s*[{a-z])", text
            ):
                return Path(os.path.relpath(shared))
        if os.path.exists(folder / ".git"):
            break
    return None


def read(path: Path) -> str:
    with file_errors("read", path):
        return path.read_text(encoding="utf-8-sig")


def load() -> "Settings":
    from retape.cassettes.convert import structure
    from retape.cassettes.settings import Settings

    path = find()
    if path is None:
        return Settings()
    import tomllib

    text = read(path)
    try:
        data = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RetapeError(f"{path} is not valid TOML: {error}. Correct it there.") from None
    if path.name == "pyproject.toml" or "tool" in data:
        data = data.get("tool", {}).get("retape", data if path.name == "retape.toml" else {})
    _check_keys(data, Settings, (), path, text)
    try:
        return structure(data, Settings)
    except ValueError as error:
        reason, _, where = str(error).rpartition(" @ $")
        key = where.rpartition(".")[2].partition("[")[0]
        raise RetapeError(
            f"{_place(path, text, key)}: {where.removeprefix('.') or 'settings'}: {reason}. "
            "Correct it there."
        ) from None


def _check_keys(data: Any, kind: Any, keys: tuple[str, ...], path: Path, text: str) -> None:
    from difflib import get_close_matches

    import attrs

    def wrong(expected: str) -> RetapeError:
        return RetapeError(
            f"{_place(path, text, keys[-1])}: {'.'.join(keys)} should be {expected}."
        )

    if attrs.has(kind):
        if not isinstance(data, dict):
            raise wrong("a table")
        fields = attrs.fields_dict(kind)
        for key, value in data.items():
            if key not in fields:
                close = get_close_matches(key.lower(), fields, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(fields)}."
                name = ".".join((*keys, key))
                raise RetapeError(f"{_place(path, text, key)}: unknown setting {name}. {hint}")
            _check_keys(value, fields[key].type, (*keys, key), path, text)
    elif getattr(kind, "__origin__", None) is tuple:
        if not isinstance(data, list):  # cattrs would take a string letter by letter.
            raise wrong("a list, in square brackets")
        for item in data:
            _check_keys(item, get_args(kind)[0], keys, path, text)
    elif getattr(kind, "__origin__", None) is dict:
        if not isinstance(data, dict):
            raise wrong("a table")
        for key, value in data.items():
            _check_keys(value, get_args(kind)[1], (*keys, key), path, text)


def _place(path: Path, text: str, key: str) -> str:
    import re

    start = max(0, text.find("tool.retape"))
    pattern = re.compile(rf"(?m)^[^#\n]*?(?<![\w-]){re.escape(key)}\"?\s*[=.\]]")
    match = pattern.search(text, text.rfind("\n", 0, start) + 1) if key else None
    return f"{path}, line {text.count('\n', 0, match.start()) + 1}" if match else str(path)
