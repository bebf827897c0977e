"""Reads vcrpy cassettes. docs/formats.md lists the variants that are understood."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

from vcr.serialize import CASSETTE_FORMAT_VERSION

from retape.cassettes.errors import LimitError, RetapeError
from retape.cassettes.formats import vcr_messages
from retape.cassettes.formats.documents import REPAIR, SHRINK
from retape.cassettes.http.pieces import Parser
from retape.cassettes.limits import BODY_BYTES, MIB
from retape.cassettes.model import Exchange, Response, header

_TOTAL_BYTES = 2 * BODY_BYTES
"""The limit on a file's bodies together. Each small gzip body may inflate to BODY_BYTES."""


def exchanges_in(path: Path, document: Any) -> list[Exchange]:
    """The exchanges in order, unredacted. Raises RetapeError if they cannot be read."""
    parser = Parser()
    exchanges = []
    size = 0
    for number, interaction in enumerate(_interactions(path, document), 1):
        try:
            request = vcr_messages.request(parser, _part(interaction, "request"))
            response = vcr_messages.response(request.method, _part(interaction, "response"))
            size += len(response.body) + len(request.body)
            if size > _TOTAL_BYTES:
                raise LimitError(f"the bodies pass the limit of {_TOTAL_BYTES // MIB} MiB in all")
        except LimitError as error:
            raise LimitError(f"{path}, interaction {number}: {error}. {SHRINK}") from None
        except (ValueError, RecursionError) as error:
            problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise RetapeError(f"{path}, interaction {number}: {problem}. {REPAIR}") from None
        exchanges.append(Exchange(request, response, order=number, started=date(response)))
    return exchanges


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
                    f"{path} has {len(requests)} requests but {len(responses)} responses. {REPAIR}"
                )
            return [{"request": a, "response": b} for a, b in zip(requests, responses, strict=True)]
        case None | {"interactions": None}:
            return []
        case dict() if document.keys() <= {"version"}:
            return []
    raise RetapeError(
        f"{path} is not a vcrpy cassette: it has no list of `interactions`. "
        "Name a YAML or JSON file that vcrpy wrote, or a HAR file."
    )


def _part(interaction: Any, name: str) -> vcr_messages.Message:
    part = interaction.get(name) if isinstance(interaction, dict) else None
    if not isinstance(part, dict):
        raise ValueError(f"it has no `{name}`")
    return part


def date(response: Response) -> datetime | None:
    try:
        sent = parsedate_to_datetime(header(response.headers, "date"))
        return sent.replace(tzinfo=sent.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
