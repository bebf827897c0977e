"""Builds the recorded response of a live call."""

from retape.cassettes.errors import LimitError
from retape.cassettes.http import intake
from retape.cassettes.model import Chunk, Failure, Response


def assemble(
    method: str, head: Response | None, chunks: list[Chunk], error: Failure | None
) -> tuple[Response | None, Failure | None]:
    """A call abandoned after a complete response has not failed."""
    try:
        response = head and intake.response(method, head.status, head.reason, head.headers, chunks)
    except LimitError as limit:
        return None, Failure("omitted", f"{limit}.")
    if response and head and head.trailers:
        response = intake.with_trailers(response, head)
    if error and error.kind == "abandoned" and response and intake.is_whole(response):
        error = None
    return response, error
