"""`retape record`."""

import os
from pathlib import Path

import click

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.cli import output
from retape.cli.collector_options import collector_options, shipping
from retape.history import folder as runs_folder
from retape.proxy.agent import process
from retape.replayer.findings import unread_traffic
from retape.reports.text import plain
from retape.reports.tree import totals
from retape.runner import child_process
from retape.runner.agent_ending import OUTPUT_CUT
from retape.runner.setup import Options, Setup


@click.command(cls=output.AgentCommand)
@click.argument("name")
@output.agent_command
@output.scratch_option
@click.option(
    "--output",
    "keep_output",
    is_flag=True,
    help="Keep the agent's standard output too, so that a replay compares it.",
)
@output.trace_option
@collector_options("Send the run's trace to this collector when it ends.")
@click.option("--force", is_flag=True, help="Replace a good cassette even if this run fails.")
def record(
    name: str,
    command: tuple[str, ...],
    scratch: bool | None,
    keep_output: bool,
    trace: Path | None,
    collector: str | None,
    collector_token: str,
    force: bool,
) -> None:
    """Run an agent live, and record its calls in a cassette.

    NAME means cassettes/NAME.jsonl; anything ending in .jsonl is a path. Exits as the agent did.
    With no COMMAND, NAME is a scenario in the settings.

    \b
    Example:
      retape record triage -- python agent.py
    """
    trace = trace and output.anchored(trace, command)
    options = Options(record=True, trace=trace, scratch=scratch, output=keep_output)
    name, command, options = output.take_scenario(name, command, options)
    path = outline.locate(name)
    if trace and os.path.realpath(trace) == os.path.realpath(path):
        raise RetapeError(f"--trace {trace} would overwrite the cassette. Choose another file.")
    output.recover(path.parent)
    setup = Setup(path, options)
    runs_folder.note_outputs(setup.folder, [trace])
    recording, (saved, run), status = child_process.record(setup, command, force)
    if (printed := run.outcome and run.outcome.output) and printed.cut:
        setup.diagnostics.warn(OUTPUT_CUT)
    for note in unread_traffic.notes(run):
        setup.diagnostics.warn(note)
    output.print_notices(recording.notices())
    output.say(plain(f"recorded {totals(run)} -> {saved}"))
    if saved != path:
        reason = recording.shortcoming(status)
        output.say(plain(f"kept {path}, because this run {reason}; --force replaces it"))
    with shipping(collector, collector_token) as ship:
        ship(run.id)
    process.exit_as(status or (2 if setup.diagnostics.first_error else 0))
