"""Reads vcrpy cassettes. docs/import.md lists the dialects."""

import gzip
import json
import zlib
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import yaml
from vcr.serialize import CASSETTE_FORMAT_VERSION
from vcr.serializers import jsonserializer

from retape.cassettes.errors import LimitError, RetapeError, file_errors
from retape.cassettes.formats import vcr_messages, yaml_data
from retape.cassettes.limits import BODY_BYTES, MIB
from retape.cassettes.model import Exchange, Response, header
from retape.cassettes.pieces import Parser

_REPAIR = "Repair the file, or record it again."
_SHRINK = "Split the file, or remove its largest interactions."

_TOTAL_BYTES = 2 * BODY_BYTES
"""All the bodies of a file. Without it, many small gzip bodies could each inflate to the limit."""


def read(path: Path) -> list[Exchange]:
    """The file's exchanges in order, unredacted. Raises RetapeError if it cannot be read."""
    parser = Parser()
    exchanges = []
    size = 0
    for number, interaction in enumerate(_interactions(path, _document(path)), 1):
        try:
            request = vcr_messages.request(parser, _part(interaction, "request"))
            response = vcr_messages.response(request.method, _part(interaction, "response"))
            size += len(response.body) + len(request.body)
            if size > _TOTAL_BYTES:
                raise LimitError(f"the bodies pass the limit of {_TOTAL_BYTES // MIB} MiB in all")
        except LimitError as error:
            raise LimitError(f"{path}, interaction {number}: {error}. {_SHRINK}") from None
        except (ValueError, RecursionError) as error:
            problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise RetapeError(f"{path}, interaction {number}: {problem}. {_REPAIR}") from None
        exchanges.append(Exchange(request, response, order=number, started=_date(response)))
    return exchanges


def _text(path: Path) -> str:
    with file_errors("read", path), path.open("rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            data = source.read(BODY_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise RetapeError(f"{path} is a cut-off or damaged gzip file. {_REPAIR}") from None
        if len(data) > BODY_BYTES:
            raise LimitError(f"{path} holds more than {BODY_BYTES // MIB} MiB. {_SHRINK}")
        return data.decode("utf-8-sig")


def _document(path: Path) -> Any:
    text = _text(path)
    if not text.strip():
        return None
    try:
        try:
            return jsonserializer.deserialize(text)
        except json.JSONDecodeError as error:
            # vcrpy writes YAML by default, whatever the file is called.
            if ".json" in path.suffixes and text.lstrip()[0] in "{[":
                raise RetapeError(f"{path}, line {error.lineno}: {error.msg}. {_REPAIR}") from None
        return yaml_data.load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(f"{error.context or ''} {error.problem}".split())
        raise RetapeError(f"{path}, line {line}: {problem}. {_REPAIR}") from None
    except yaml.reader.ReaderError as error:
        line = text.partition(chr(error.character))[0].count("\n") + 1
        raise RetapeError(f"{path}, line {line}: {error.reason}. {_REPAIR}") from None
    except RecursionError:
        raise RetapeError(f"{path} is nested too deeply. {_REPAIR}") from None
    except (ValueError, OverflowError):
        raise RetapeError(f"{path} holds a number or escape out of range. {_REPAIR}") from None


def _interactions(path: Path, document: Any) -> list[Any]:
    if isinstance(document, dict):
        version = document.get("version")
        if isinstance(version, int) and version > CASSETTE_FORMAT_VERSION:
            raise RetapeError(
                f"{path} has vcrpy format version {version}, and retape reads version "
                f"{CASSETTE_FORMAT_VERSION}. Upgrade retape."
            )
    match document:
        case {"interactions": list(interactions)} | list(interactions):
            return interactions
        case {"requests": list(requests), "responses": list(responses)}:
            if len(requests) != len(responses):
                raise RetapeError(
                    f"{path} has {len(requests)} requests but {len(responses)} responses. {_REPAIR}"
                )
            return [{"request": a, "response": b} for a, b in zip(requests, responses, strict=True)]
        case None | {"interactions": None}:
            return []
        case dict() if document.keys() <= {"version"}:
            return []
    raise RetapeError(
        f"{path} is not a vcrpy cassette: it has no list of `interactions`. "
        "Name a YAML or JSON file that vcrpy wrote."
    )


def _part(interaction: Any, name: str) -> vcr_messages.Message:
    part = interaction.get(name) if isinstance(interaction, dict) else None
    if not isinstance(part, dict):
        raise ValueError(f"it has no `{name}`")
    return part


def _date(response: Response) -> datetime | None:
    try:
        date = parsedate_to_datetime(header(response.headers, "date"))
        return date.replace(tzinfo=date.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
