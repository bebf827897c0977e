"""Loads the settings, and says in which line a mistake is."""

import json
import os
import re
import shlex
import tomllib
import unicodedata
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import attrs

from retape import settings_file
from retape.cassettes.convert import StructureError, structure
from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Settings

_SCENARIO_NAME = r"\w[\w .+-]*(/\w[\w .+-]*)*"
_QUOTED = r"""(?s)\\.|'[^']*'|"(\\.|[^"\\])*\""""
# Word processors and web pages put these in place of a plain space or quotation mark.
_LOOKALIKE = r"[^\S\x00-\x7f]|[\u200b\ufeff\u2018\u201c\u201e]"


def load(folder: Path | None = None) -> Settings:
    """The settings that apply in `folder`, by default the current one. Raises RetapeError."""
    path = settings_file.find(folder)
    if path is None:
        return Settings()
    text = settings_file.read(path)
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        reason = str(error).replace("end of document", f"line {len(text.splitlines())}")
        if not isinstance(error, tomllib.TOMLDecodeError):
            reason = "a number is too long, or a value is nested too deeply"
        at = re.search(r"line (\d+), column (\d+)", reason)
        if at and (name := _lookalike(text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1])):
            reason += f", which is {name}"
        raise RetapeError(f"{path} is not valid TOML: {reason}. Correct it there.") from None
    root: tuple[str, ...] = ()
    tools = data.get("tool")
    wrapped = isinstance(tools, dict) and "retape" in tools
    if wrapped and (path.name == "pyproject.toml" or len(data) == 1):
        root, data = ("tool", "retape"), data["tool"]["retape"]
    elif path.name == "pyproject.toml":
        return Settings()
    if isinstance(data, dict) and isinstance(scenarios := data.get("scenarios"), dict):
        for name, value in scenarios.items():
            try:
                scenarios[name] = _scenario_table(name, value)
            except ValueError as error:
                place = _place(path, text, (*root, "scenarios", name))
                raise RetapeError(f"{place}: scenario {name}: {error}.") from None
    _check_keys(data, Settings, root, path, text)
    try:
        return _with_absolute_paths(structure(data, Settings), path.absolute().parent)
    except StructureError as error:
        reason, where = error.reason, error.path.removeprefix("$")
        keys = (*root, *(a or b for a, b in re.findall(r"\['(.*?)'\]|\.([^.\[]+)", where)))
        raise RetapeError(
            f"{_place(path, text, keys)}: {where.removeprefix('.') or 'settings'}: {reason}. "
            "Correct it there."
        ) from None


def client_certificates() -> dict[str, str]:
    """The setting of that name in the current folder, for a command that dials out."""
    return load().network.client_certificates


def _scenario_table(name: str, value: Any) -> Any:
    """A scenario in its long form: a table whose command is a list. Raises ValueError."""
    if name == "last" or name.lower().endswith(".jsonl") or not re.fullmatch(_SCENARIO_NAME, name):
        raise ValueError(
            "that cannot name a cassette. Use letters, digits, spaces and - _ . /, and neither "
            '"last" nor the ending .jsonl'
        )
    table = value if isinstance(value, dict) else {"command": value}
    command = table.get("command")
    if not isinstance(command, str | list):
        raise ValueError('it needs a command, such as command = "python agent.py"')
    try:
        os.fsencode(json.dumps([name, table], ensure_ascii=False, default=str))
    except UnicodeEncodeError as error:
        raise ValueError(
            f"it has a character that the locale's encoding, {error.encoding}, lacks. "
            "Set PYTHONUTF8=1, or use a UTF-8 locale"
        ) from None
    return table | {"command": _split(command) if isinstance(command, str) else command}


def _split(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError:
        raise ValueError("its command has an open quote or ends in a backslash") from None
    unquoted = re.sub(_QUOTED, "", command)
    if name := _lookalike(unquoted):
        raise ValueError(f"its command has {name}. Type the plain character, or quote it")
    if operator := re.search(r"[|&;<>`]+", unquoted):
        raise ValueError(
            f"its command runs with no shell, so {operator[0]} would be an argument. "
            "Quote it, or write sh -c '...'"
        )
    if words and (variable := re.match(r"(\w+)=", words[0])):
        raise ValueError(f'its command runs with no shell. Write env = {{ {variable[1]} = "..." }}')
    return words


def _lookalike(text: str) -> str:
    """The name of the first character that only looks like a space or a quotation mark, or ""."""
    found = re.search(_LOOKALIKE, text)
    return f"a {unicodedata.name(found[0], 'control character').lower()}" if found else ""


def _with_absolute_paths(settings: Settings, folder: Path) -> Settings:
    files = {
        origin: os.path.normpath(folder / os.path.expanduser(file))
        for origin, file in settings.network.client_certificates.items()
    }
    return attrs.evolve(settings, network=attrs.evolve(settings.network, client_certificates=files))


def _check_keys(data: Any, kind: Any, keys: tuple[str, ...], path: Path, text: str) -> None:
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
            if isinstance(value, str) and value.lower() in _choices(fields[key].type):
                value = data[key] = value.lower()  # The flags ignore letter case too.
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
    elif (choices := _optional_choices(kind)) and data not in choices:
        raise wrong(f"one of {', '.join(choices)}")


def _optional_choices(kind: Any) -> tuple[str, ...]:
    """The words that a type `Literal[...] | None` allows. cattrs has no plain message for it."""
    members = get_args(kind)
    if len(members) != 2 or members[1] is not type(None):
        return ()
    literal = getattr(members[0], "__value__", members[0])
    return get_args(literal) if get_origin(literal) is Literal else ()


def _choices(kind: Any) -> set[str]:
    """The words that a type allows, through aliases and unions. Empty for any other type."""
    parts = get_args(getattr(kind, "__value__", kind))
    return {word for p in parts for word in ([p] if isinstance(p, str) else _choices(p))}


def _invalid(field: Any, value: Any) -> str:
    """What a field's validator objects to. cattrs would blame the whole table."""
    try:
        if field.validator:
            field.validator(None, field, structure(value, field.type))
    except ValueError as error:
        return error.reason if isinstance(error, StructureError) else str(error)
    return ""


def _place(path: Path, text: str, keys: tuple[str, ...]) -> str:
    """The file and line of a setting. tomllib keeps no positions, so each key is sought in turn."""
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    end = 0
    for key in keys:
        pattern = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?[ \t]*[=.\]]""")
        if match := pattern.search(code, end):
            end = match.end()
    return f"{path}, line {code.count('\n', 0, end) + 1}" if end else str(path)
