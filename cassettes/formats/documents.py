"""Reads another tool's file, JSON or YAML, as plain data."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

import yaml
from vcr.serializers import jsonserializer

from retape.cassettes.errors import LimitError, RetapeError, file_errors
from retape.cassettes.formats import yaml_data
from retape.cassettes.limits import BODY_BYTES, MIB

REPAIR = "Repair the file, or record it again."
SHRINK = "Split the file, or remove its largest interactions."


def _text(path: Path) -> str:
    with file_errors("read", path), path.open("rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            data = source.read(BODY_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise RetapeError(f"{path} is a cut-off or damaged gzip file. {REPAIR}") from None
        if len(data) > BODY_BYTES:
            raise LimitError(f"{path} holds more than {BODY_BYTES // MIB} MiB. {SHRINK}")
        return data.decode("utf-8-sig")


def load(path: Path) -> Any:
    """The file's data, or None for an empty file. Raises RetapeError."""
    text = _text(path)
    if not text.strip():
        return None
    try:
        try:
            return jsonserializer.deserialize(text)
        except json.JSONDecodeError as error:
            # vcrpy writes YAML whatever the file is called, so the suffix alone does not prove
            # JSON.
            if {".json", ".har"} & set(map(str.lower, path.suffixes)) and text.lstrip()[0] in "{[":
                raise RetapeError(f"{path}, line {error.lineno}: {error.msg}. {REPAIR}") from None
        return yaml_data.load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(f"{error.context or ''} {error.problem}".split())
        raise RetapeError(f"{path}, line {line}: {problem}. {REPAIR}") from None
    except yaml.reader.ReaderError as error:
        line = text.partition(chr(error.character))[0].count("\n") + 1
        raise RetapeError(f"{path}, line {line}: {error.reason}. {REPAIR}") from None
    except RecursionError:
        raise RetapeError(f"{path} is nested too deeply. {REPAIR}") from None
    except (ValueError, OverflowError):
        raise RetapeError(f"{path} holds a number or escape out of range. {REPAIR}") from None
