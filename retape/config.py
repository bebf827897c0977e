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
        reason = str(error).replace("end of document", f"line {len(text.splitlines())}")
        raise RetapeError(f"{path} is not valid TOML: {reason}. Correct it there.") from None
    root: tuple[str, ...] = ()
    tools = data.get("tool")
    wrapped = isinstance(tools, dict) and "retape" in tools
    if wrapped and (path.name == "pyproject.toml" or len(data) == 1):
        root, data = ("tool", "retape"), data["tool"]["retape"]
    elif path.name == "pyproject.toml":
        return Settings()
    _check_keys(data, Settings, root, path, text)
    try:
        return structure(data, Settings)
    except ValueError as error:
        reason, _, where = str(error).rpartition(" @ $")
        keys = (*root, *(part.partition("[")[0] for part in where.split(".")[1:]))
        raise RetapeError(
            f"{_place(path, text, keys)}: {where.removeprefix('.') or 'settings'}: {reason}. "
            "Correct it there."
        ) from None


def _check_keys(data: Any, kind: Any, keys: tuple[str, ...], path: Path, text: str) -> None:
    from difflib import get_close_matches

    import attrs

    def wrong(expected: str) -> RetapeError:
        return RetapeError(f"{_place(path, text, keys)}: {'.'.join(keys)} should be {expected}.")

    if attrs.has(kind):
        if not isinstance(data, dict):
            raise wrong("a table")
        fields = attrs.fields_dict(kind)
        for key, value in data.items():
            if key not in fields:
                close = get_close_matches(key.lower(), fields, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(fields)}."
                name = ".".join((*keys, key))
                place = _place(path, text, (*keys, key))
                raise RetapeError(f"{place}: unknown setting {name}. {hint}")
            _check_keys(value, fields[key].type, (*keys, key), path, text)
            if problem := _invalid(fields[key], value):
                place = _place(path, text, (*keys, key))
                raise RetapeError(f"{place}: {key}: {problem}. Correct it there.")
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


def _invalid(field: Any, value: Any) -> str:
    """What a field's validator objects to. cattrs would blame the whole table."""
    from retape.cassettes.convert import structure

    try:
        if field.validator:
            field.validator(None, field, structure(value, field.type))
    except ValueError as error:
        return str(error).split(" @ $[")[0].removesuffix(" @ $")
    return ""


def _place(path: Path, text: str, keys: tuple[str, ...]) -> str:
    """The file and line of a setting. tomllib keeps no positions, so each key is sought in turn."""
    import re

    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    end = 0
    for key in keys:
        pattern = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?[ \t]*[=.\]]""")
        if match := pattern.search(code, end):
            end = match.end()
    return f"{path}, line {code.count('\n', 0, end) + 1}" if end else str(path)
