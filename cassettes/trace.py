"""Derives a run's trace from its exchanges."""

import hashlib
from collections.abc import Mapping, Sequence

from retape.cassettes import jsons, outputs
from retape.cassettes.canonical import Canon
from retape.cassettes.convert import timestamp
from retape.cassettes.model import Cassette
from retape.cassettes.steps import Effect, Run, Source, Step

_EFFECTS: Mapping[str, Effect] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), "read"),
    **dict.fromkeys(("PUT", "PATCH", "DELETE"), "write"),
}


def trace(cassette: Cassette, canon: Canon, sources: Sequence[Source] | None = None) -> Run:
    """`sources` says where each exchange's answer came from, when the run was a replay."""
    steps = []
    for index, exchange in enumerate(cassette.exchanges):
        call = canon.kept(exchange.request)
        output = outputs.output(exchange)
        spelling = jsons.dumps(output)
        steps.append(
            Step(
                run_id=cassette.header.run_id,
                step=index + 1,
                tool=call.tool,
                args=call.args,
                output_sha=hashlib.sha256(spelling).hexdigest(),
                ts=timestamp(exchange.started or cassette.header.recorded_at),
                kind="http",
                args_sha=call.sha,
                output=outputs.summarised(output, spelling),
                schema=outputs.schema(output, exchange.response),
                effect=_EFFECTS.get(exchange.request.method, "unknown"),
                latency_ms=exchange.latency_ms,
                status=outputs.status(exchange),
                source=sources[index] if sources else "live",
            )
        )
    return Run(cassette.header.run_id, steps, cassette.outcome, replayed=sources is not None)
