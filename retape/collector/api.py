"""The routes under /v1, and their response models."""

from datetime import datetime
from typing import Annotated, Any, Literal

import anyio
import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.convertors import PathConvertor, register_url_convertor

from retape.cassettes import jsons
from retape.cassettes.convert import timestamp
from retape.cassettes.limits import MIB
from retape.cassettes.settings import Settings
from retape.cassettes.traces import rereading
from retape.cassettes.traces.steps import Step
from retape.collector import batches
from retape.collector.contract import BODY_BYTES, LABEL_CHARS, Ending, RefusedError
from retape.collector.database import Database, Entry
from retape.collector.redaction import StepRedactor
from retape.history import lookup
from retape.replayer.findings.comparison import diff
from retape.replayer.report import report

_MAX_WRITERS = 2
"""How many batches are parsed at once. The limit bounds memory and leaves threads for reads."""


class _AnyTextConvertor(PathConvertor):
    regex = r"[\s\S]*"  # A run id may hold slashes, and line ends too.


register_url_convertor("anything", _AnyTextConvertor())


class Problem(BaseModel):
    error: str
    line: int | None = Field(None, description="The line of the body that is at fault, from 1.")


class Receipt(BaseModel):
    stored: int = Field(description="Steps that were new.")
    duplicates: int = Field(description="Steps that were already there.")


class Summary(BaseModel):
    run_id: str
    started: str = Field(description="The earliest ts, or else when the run first arrived.")
    steps: int
    tokens: int
    ended: bool = Field(description="Whether the next three fields have been given.")
    exit_code: int | None
    replayed: bool
    label: str


class Detail(Summary):
    trace: list[dict[str, Any]] = Field(description="The steps, in order.")


class Listing(BaseModel):
    runs: list[Summary]
    next: str | None = Field(description="The cursor of the next page, if there is one.")


def router(database: Database, settings: Settings, redactor: StepRedactor) -> APIRouter:
    api = APIRouter(prefix="/v1", responses=_error_responses({422: "A value is not valid."}))
    writers = anyio.CapacityLimiter(_MAX_WRITERS)
    not_found = _error_responses({404: "There is no such run."})

    @api.post(
        "/traces",
        openapi_extra=_request_schema(Step, "application/x-ndjson", "application/json"),
        responses=_error_responses(
            {
                400: "A line is not JSON, or the body is empty.",
                409: "A run already has different content under that step.",
                413: f"The body is over {BODY_BYTES // MIB} MiB, before or after decompression.",
                415: "The Content-Encoding is not gzip.",
                422: "A line is JSON, but not a step.",
            }
        ),
    )
    async def store_steps(request: Request) -> Receipt:
        """Takes JSON Lines or one JSON object, and redacts it. The batch is stored whole or not
        at all, and is durable before the answer. Sending a step again is harmless."""

        def store(body: bytes) -> Receipt:
            body = batches.decompress(body, request.headers.get("content-encoding", ""))
            lines = batches.parse(body, redactor)
            stored = database.add(lines)
            return Receipt(stored=stored, duplicates=len(lines) - stored)

        return await anyio.to_thread.run_sync(store, await _body(request), limiter=writers)

    @api.get("/runs")
    def list_runs(
        tool: Annotated[str | None, Query(description="Only runs that used this tool.")] = None,
        since: Annotated[datetime | None, Query(description="Started at or after.")] = None,
        until: Annotated[datetime | None, Query(description="Started before.")] = None,
        cursor: Annotated[str | None, Query(description="The last page's `next`.")] = None,
        limit: Annotated[int, Query(ge=1, le=1000, description="Runs on a page.")] = 50,
    ) -> Listing:
        """Newest first. A time with no zone is in UTC."""
        entries, next_cursor = database.page(tool, since, until, cursor, limit)
        return Listing(runs=list(map(_summary, entries)), next=next_cursor)

    @api.get("/runs/{run_id:anything}", response_model=Detail, responses=not_found)
    def get_run(run_id: str) -> Response:
        """A run and all its steps."""
        if not (found := database.lines(run_id)):
            raise _no_run(run_id)
        return _json(_summary(found[0]).model_dump() | {"trace": list(map(msgspec.Raw, found[1]))})

    @api.put(
        "/runs/{run_id:anything}",
        status_code=204,
        openapi_extra=_request_schema(Ending, "application/json"),
    )
    async def end_run(run_id: str, request: Request) -> None:
        """Says how a run ended, which a trace has no field for. A diff compares exit statuses."""
        batches.check_run_id(run_id)
        try:
            ending = msgspec.json.decode(await _body(request), type=Ending)
        except (ValueError, msgspec.DecodeError) as error:
            status = 422 if isinstance(error, msgspec.ValidationError) else 400
            reason = redactor.text(str(error))[:200]
            raise RefusedError(status, f"{reason}. Send exit_code, replayed and label.") from None
        label = redactor.text(ending.label)[:LABEL_CHARS]
        ending = msgspec.structs.replace(ending, label=label)
        await anyio.to_thread.run_sync(database.end, run_id, ending, limiter=writers)

    @api.delete("/runs/{run_id:anything}", status_code=204, responses=not_found)
    def delete_run(run_id: str) -> None:
        """Removes a run and its steps."""
        if not database.delete(run_id):
            raise _no_run(run_id)

    @api.get("/diff", response_model=dict[str, Any], responses=not_found)
    def diff_runs(
        a: Annotated[str | None, Query(description="The baseline's run id.")] = None,
        b: Annotated[str | None, Query(description="The run to compare with it.")] = None,
        fail_on: Literal["fatal", "suspicious", "expected", "never"] = "fatal",
    ) -> Response:
        """The report of `retape diff --json`. With neither a nor b, of the two latest runs."""
        if a and b:
            ids = [a, b]
        elif a or b:
            raise RefusedError(422, "give both a and b, or neither for the two latest runs.")
        elif len(ids := [entry.run_id for entry in reversed(database.page(limit=2)[0])]) < 2:
            raise RefusedError(404, "fewer than two runs are stored. Send some with `retape push`.")
        pair = []
        for run_id in ids:
            if not (run := database.run(run_id)):
                raise _no_run(run_id)
            pair.append(lookup.with_stated_effects(run, settings))
        pair = list(rereading.comparable(pair[0], pair[1]))
        findings = diff(pair[0], pair[1], settings)
        return _json(
            report(findings, pair, fail_on, settings.severity, tools=settings.tools)
            .requiring_steps()
            .to_json()
        )

    return api


async def _body(request: Request) -> bytes:
    batches.check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        batches.check_size(len(body))
    return bytes(body)


def _summary(entry: Entry) -> Summary:
    return Summary(
        run_id=entry.run_id,
        started=timestamp(entry.started),
        steps=entry.steps,
        tokens=entry.tokens,
        ended=entry.ending is not None,
        **msgspec.structs.asdict(entry.ending or Ending()),
    )


def _json(value: object) -> Response:
    return Response(jsons.encode(value), media_type="application/json")


def _no_run(run_id: str) -> RefusedError:
    return RefusedError(404, f"there is no run {run_id}. GET /v1/runs lists them.")


def _error_responses(meanings: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": text} for status, text in meanings.items()}


def _request_schema(kind: type, *media_types: str) -> dict[str, Any]:
    """The OpenAPI description of a request body that the route parses itself."""
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    content = {media_type: {"schema": schema} for media_type in media_types}
    return {"requestBody": {"required": True, "content": content}}
