"""`retape serve`."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import click
from click.core import ParameterSource

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.cli import output
from retape.cli.collector_options import collector_options, shipping
from retape.reports.text import plain
from retape.reports.tree import totals
from retape.runner.recording import Recorded
from retape.runner.service import Service
from retape.runner.setup import Options, Setup

_SECONDS = click.FloatRange(0, min_open=True)
_FOR_RECORDING = ("idle", "roll")
_FOR_REPLAYING = ("pace", "loose", "strict", "reports", "fail_on", "explain")


@click.command()
@click.argument("name")
@click.option("--record", is_flag=True, help="Forward calls live and record them.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@click.option("--host", default="127.0.0.1", help="Where to listen. Beyond loopback, set a token.")
@click.option("--token", envvar="RETAPE_TOKEN", default="", help="Admit only clients that have it.")
@click.option("--upstream", metavar="URL", help="The service that a bare path goes to.")
@click.option(
    "--idle",
    type=_SECONDS,
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="Close a labelled run after this long with no call open.",
)
@click.option(
    "--roll",
    type=_SECONDS,
    metavar="SECONDS",
    help="Start a new cassette when one is this old, for unlabelled calls too.",
)
@output.replay_options
@output.trace_option
@collector_options("Send each run's trace to this collector when it ends.")
@output.report_options(fail_on="fatal")
def serve(
    name: str,
    record: bool,
    port: int,
    host: str,
    token: str,
    upstream: str | None,
    idle: float,
    roll: float | None,
    pace: bool | None,
    loose: bool,
    strict: bool | None,
    trace: Path | None,
    collector: str | None,
    collector_token: str,
    reports: tuple[Path, ...],
    fail_on: str,
    explain: bool,
) -> None:
    """Replay or record for an agent started elsewhere: a notebook, a service, a container.

    Prints the variables to export, and also answers at http://127.0.0.1:PORT/REAL-URL. Ctrl-C or
    SIGTERM finishes the cassette, or prints the diff. The token may be in RETAPE_TOKEN.

    \b
    Example:
      retape serve triage --record --port 8400 > retape.env
    """
    _check_mode(record)
    path = outline.locate(name)
    output.recover(path.parent, path.with_suffix(""))
    if not record:
        outline.existing(name)
    elif trace and (roll or os.path.realpath(trace) == os.path.realpath(path)):
        raise RetapeError(
            f"--trace {trace} can neither go with --roll nor be the cassette. Leave it out: "
            "every run's trace is kept in .retape/runs."
        )

    def ready(exports: str, base: str) -> None:
        output.say(exports, err=False)
        doing = f"recording {path}" if record else f"replaying {path}"
        output.say(plain(f"{doing}; base URL {base}/https://HOST/PATH; Ctrl-C ends it"))

    setup = Setup(path, Options(record, loose, strict, pace, trace=trace))
    service = Service(setup, host, port, token, upstream, ready, output.print_notices)
    with shipping(collector, collector_token) as ship:

        def ended(recorded: Recorded) -> None:
            # The run is still sent to the collector if the output pipe is closed.
            with suppress(OSError):
                output.say(plain(f"recorded {totals(recorded.run)} -> {recorded.path}"))
            ship(recorded.run.id)

        if record:
            is_complete = service.record(ended, idle, roll)
            if not is_complete:
                with suppress(OSError):
                    output.recover(path.with_suffix(""))
                    output.say("retape: not every call or run was saved. See the errors above.")
            sys.exit(0 if is_complete else 2)
        report = service.replay(fail_on)
        ship(report.runs[-1].id)
        output.conclude(report, reports, explain, err=True)


def _check_mode(record: bool) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        given = context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if given and name in (_FOR_REPLAYING if record else _FOR_RECORDING):
            mode = "a replay" if record else "--record"
            raise RetapeError(f"{option.opts[0]} is only for {mode}. Leave it out.")
