"""The routes under /v1, and their response models."""

from datetime import datetime
from typing import Annotated, Any, Literal

import anyio
import msgspec
from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.convertors import PathConvertor, register_url_convertor

from retape.cassettes import jsons
from retape.cassettes.convert import timestamp
from retape.cassettes.limits import MIB
from retape.cassettes.settings import Settings
from retape.cassettes.traces import rereading
from retape.cassettes.traces.steps import Step
from retape.collector import batches, changes
from retape.collector.contract import BODY_BYTES, Changes, Ending, RefusedError
from retape.collector.database import Database, Entry
from retape.collector.descriptions import RUN_FIELDS, STEP_FIELDS
from retape.collector.redaction import StepRedactor
from retape.history import lookup
from retape.reports import costs
from retape.reports.comparison import compare

_MAX_WRITERS = 2
"""How many batches are parsed at once. The limit bounds memory and leaves threads for reads."""

_RunId = Annotated[str, Path(description="The run's id, percent-encoded.")]


class _AnyTextConvertor(PathConvertor):
    regex = r"[\s\S]*"  # A run id may hold slashes, and line ends too.


register_url_convertor("anything", _AnyTextConvertor())


class Problem(BaseModel):
    error: str = Field(description="What went wrong, and what to do next.")
    line: int | None = Field(None, description="The line of the body that is at fault, from 1.")


class Receipt(BaseModel):
    stored: int = Field(description="Steps that were new.")
    duplicates: int = Field(description="Steps that were already there.")


class Summary(BaseModel):
    run_id: str = Field(description="The run's id.")
    started: str = Field(description="The earliest ts, or else when the run first arrived.")
    steps: int = Field(description="How many steps are stored.")
    tokens: int = Field(description="The sum of the steps' tokens.")
    ended: bool = Field(description="Whether exit_code or replayed has been given.")
    exit_code: int | None = Field(description=RUN_FIELDS["exit_code"])
    replayed: bool = Field(description=RUN_FIELDS["replayed"])
    label: str = Field(description=RUN_FIELDS["label"])
    verdict: Literal["pass", "fail"] | None = Field(description=RUN_FIELDS["verdict"])
    cause: str = Field(description=RUN_FIELDS["cause"])
    baseline: str | None = Field(description=RUN_FIELDS["baseline"])
    scenario: str = Field(description=RUN_FIELDS["scenario"])


class Detail(Summary):
    trace: list[dict[str, Any]] = Field(description="The steps, in order.")


class Listing(BaseModel):
    runs: list[Summary] = Field(description="The runs on this page, newest first.")
    next: str | None = Field(description="The cursor of the next page, if there is one.")


def router(database: Database, settings: Settings, redactor: StepRedactor) -> APIRouter:
    api = APIRouter(prefix="/v1", responses=_error_responses({422: "A value is not valid."}))
    writers = anyio.CapacityLimiter(_MAX_WRITERS)
    not_found = _error_responses({404: "There is no such run."})

    @api.post(
        "/traces",
        openapi_extra=_request_schema(
            Step, STEP_FIELDS, "application/x-ndjson", "application/json"
        ),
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
        q: Annotated[
            str | None,
            Query(description="Part of a run's label, id or tool, as plain text in any case."),
        ] = None,
        verdict: Annotated[
            Literal["pass", "fail", "none"] | None,
            Query(description="Only runs with this verdict, or with none."),
        ] = None,
        scenario: Annotated[str | None, Query(description="Only runs of this scenario.")] = None,
        tool: Annotated[str | None, Query(description="Only runs that used this tool.")] = None,
        since: Annotated[datetime | None, Query(description="Started at or after.")] = None,
        until: Annotated[datetime | None, Query(description="Started before.")] = None,
        cursor: Annotated[str | None, Query(description="The last page's `next`.")] = None,
        limit: Annotated[int, Query(ge=1, le=1000, description="Runs on a page.")] = 50,
    ) -> Listing:
        """Newest first. A time with no zone is in UTC."""
        entries, next_cursor = database.page(
            tool, since, until, cursor, limit, q=q, verdict=verdict, scenario=scenario
        )
        return Listing(runs=list(map(_summary, entries)), next=next_cursor)

    @api.get("/runs/{run_id:anything}", response_model=Detail, responses=not_found)
    def get_run(run_id: _RunId) -> Response:
        """A run and all its steps."""
        if not (found := database.lines(run_id)):
            raise _no_run(run_id)
        return _json(_summary(found[0]).model_dump() | {"trace": list(map(msgspec.Raw, found[1]))})

    @api.put(
        "/runs/{run_id:anything}",
        status_code=204,
        openapi_extra=_request_schema(Ending, RUN_FIELDS, "application/json"),
    )
    async def end_run(run_id: _RunId, request: Request) -> None:
        """Says how a run ended. Replaces all three fields, so one that is left out takes its
        default, and leaves the run's other fields alone. Creates an unknown run, since an agent
        may fail before its first step."""
        batches.check_run_id(run_id)
        await change(run_id, request, Ending)

    @api.patch(
        "/runs/{run_id:anything}",
        status_code=204,
        openapi_extra=_request_schema(Changes, RUN_FIELDS, "application/json"),
        responses=not_found,
    )
    async def change_run(run_id: _RunId, request: Request) -> None:
        """Changes only the fields that are given, and redacts them. Never creates a run."""
        await change(run_id, request, Changes)

    async def change(run_id: str, request: Request, kind: type[Ending | Changes]) -> None:
        def store(body: bytes) -> None:
            fields = changes.parse(body, kind, redactor)
            if not database.change(run_id, fields, create=kind is Ending):
                raise _no_run(run_id)

        await anyio.to_thread.run_sync(store, await _body(request), limiter=writers)

    @api.delete("/runs/{run_id:anything}", status_code=204, responses=not_found)
    def delete_run(run_id: _RunId) -> None:
        """Removes a run and its steps."""
        if not database.delete(run_id):
            raise _no_run(run_id)

    @api.get("/diff", response_model=dict[str, Any], responses=not_found)
    def diff_runs(
        a: Annotated[str | None, Query(description="The baseline's run id.")] = None,
        b: Annotated[str | None, Query(description="The run to compare with it.")] = None,
        fail_on: Annotated[
            Literal["fatal", "suspicious", "expected", "never"],
            Query(description="The lowest severity that makes the report's verdict fail."),
        ] = "fatal",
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
        old, new = rereading.comparable(pair[0], pair[1])
        result = compare(old, new, settings, fail_on).requiring_steps()
        costs.add_to_diff(result)
        return _json(result.to_json())

    return api


async def _body(request: Request) -> bytes:
    batches.check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        batches.check_size(len(body))
    return bytes(body)


def _summary(entry: Entry) -> Summary:
    ending = entry.ending or Ending()
    return Summary(
        run_id=entry.run_id,
        started=timestamp(entry.started),
        steps=entry.steps,
        tokens=entry.tokens,
        ended=entry.ending is not None,
        exit_code=ending.exit_code,
        replayed=ending.replayed,
        label=entry.label,
        verdict=entry.verdict,
        cause=entry.cause,
        baseline=entry.baseline,
        scenario=entry.scenario,
    )


def _json(value: object) -> Response:
    return Response(jsons.encode(value), media_type="application/json")


def _no_run(run_id: str) -> RefusedError:
    return RefusedError(404, f"there is no run {run_id}. GET /v1/runs lists them.")


def _error_responses(meanings: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": text} for status, text in meanings.items()}


def _request_schema(kind: type, meanings: dict[str, str], *media_types: str) -> dict[str, Any]:
    """The OpenAPI description of a request body that the route parses itself."""
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    for name, field in schema["properties"].items():
        field["description"] = meanings[name]
    content = {media_type: {"schema": schema} for media_type in media_types}
    return {"requestBody": {"required": True, "content": content}}
