"""Adds rules to the settings file, keeping its comments and layout."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array

from retape import settings_file
from retape.cassettes import atomic
from retape.cassettes.errors import file_errors
from retape.cassettes.settings import Rule


def add(rules: Sequence[Rule]) -> tuple[Path, str]:
    """Returns the file, and the rules as TOML."""
    path = settings_file.find() or Path("retape.toml")
    document = tomlkit.parse(settings_file.read(path) if path.exists() else "")
    table: Any = document.get("tool", {}).get("retape", document)
    shown = tomlkit.aot()
    for rule in rules:
        shown.append(_fill(tomlkit.table(), rule))
        existing = table.get("rules")
        inline = isinstance(existing, Array)
        entry = _fill(tomlkit.inline_table() if inline else tomlkit.table(), rule)
        if existing is None:
            table["rules"] = tomlkit.aot()
        table["rules"].append(entry)
    with file_errors("write", path):
        saved = path.read_bytes() if path.exists() else b""
        text = tomlkit.dumps(document).replace("\n", "\r\n" if b"\r\n" in saved else "\n")
        atomic.write(path, [BOM_UTF8 * saved.startswith(BOM_UTF8), text.encode()])
    return path, tomlkit.dumps({"rules": shown})


def _fill(table: Any, rule: Rule) -> Any:
    for key in ("tool", "host", "path", "pattern"):
        if (value := getattr(rule, key)) is not None:
            table[key] = tomlkit.string(value, literal=value.isprintable() and "'" not in value)
    if rule.unordered:
        table["unordered"] = True
    return table
