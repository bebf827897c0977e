"""`retape replay`."""

from pathlib import Path

import click

from retape import startup
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.cli import output, what_if_options
from retape.cli.collector_options import collector_options, shipping
from retape.history import folder as runs_folder
from retape.reports.text import count
from retape.runner import child_process
from retape.runner.setup import Options, Setup

_IF_INTENDED = (
    "If the change is intended, --update asks the model again, and --accept keeps the recorded "
    "answers for an edit that cannot matter."
)


@click.command(cls=output.AgentCommand)
@click.argument("name")
@output.agent_command
@output.replay_options
@output.input_options
@output.isolate_option
@click.option(
    "--update",
    is_flag=True,
    help="Send the changed model calls and new reads live, and rewrite the cassette.",
)
@click.option(
    "--accept",
    is_flag=True,
    help="Keep the recorded answers for model requests whose text was edited.",
)
@what_if_options.options
@output.trace_option
@collector_options("Send the run's trace to this collector when it ends.")
@output.report_options(fail_on="fatal")
def replay(
    name: str,
    command: tuple[str, ...],
    pace: bool | None,
    loose: bool,
    strict: bool | None,
    scratch: bool | None,
    clock: str | None,
    random: str | None,
    tools: str | None,
    isolate: bool,
    update: bool,
    accept: bool,
    live: tuple[str, ...],
    live_from: int | None,
    writes: bool,
    faults: tuple[str, ...],
    answers: tuple[str, ...],
    save: str | None,
    trace: Path | None,
    collector: str | None,
    collector_token: str,
    reports: tuple[Path, ...],
    fail_on: str,
    explain: bool,
) -> None:
    """Run an agent offline from a cassette, and diff the run against the recording.

    Tools that run inside the agent run again, side effects included, unless --tools says otherwise.
    With no COMMAND, NAME is a scenario in the settings.

    \b
    Example:
      retape replay triage --report report.json -- python agent.py
    """
    trace = trace and output.anchored(trace, command)
    reports = tuple(output.anchored(report, command) for report in reports)
    target = None if save is None else output.anchored(outline.locate(save), command)
    if target and target.exists():
        raise RetapeError(f"--save {save}: {target} exists. Choose a new name, or remove it.")
    if target:
        output.check_writable(target)
    mode: startup.revising.Mode | None = "update" if update else "accept" if accept else None
    if mode and ((update and accept) or loose or live or live_from or faults or answers or save):
        raise RetapeError(
            "--update and --accept each decide what answers a call, so neither goes with the "
            "other, or with --loose, --live, --live-from, --fault, --answer or --save."
        )
    plan = what_if_options.plan(live, live_from, writes and not update, faults, answers)
    options = Options(
        loose=loose,
        strict=strict,
        pace=pace,
        isolate=isolate,
        plan=plan,
        trace=trace,
        clock=clock,
        random=random,
        tools=tools,
        scratch=scratch,
    )
    name, command, options = output.take_scenario(name, command, options)
    output.recover(outline.locate(name).parent)
    path = outline.existing(name)
    if mode:
        options = startup.revising.options(mode, options, writes)
    setup = Setup(path, options)
    runs_folder.note_outputs(setup.folder, [*reports, trace])
    replayed = child_process.replay(setup, command, fail_on, output.print_notices)
    report = replayed.report
    if mode:
        revision = startup.revising.revise(replayed.session, report, mode)
        report = startup.revising.concluded(report, revision, replayed.session.name)
    elif not (plan or report.passed) and any(map(_is_changed_model_call, report.groups())):
        report.notes.append(_IF_INTENDED)
    if target:
        saved = count(replayed.session.save(target), "call")
        replayed.report.notes.append(f"saved {saved} -> {target}")
    output.print_notices(replayed.session.notices())
    with shipping(collector, collector_token) as ship:
        ship(replayed.report.runs[-1].id)
        output.conclude(report, reports, explain, err=True)


def _is_changed_model_call(root: "startup.report.Finding") -> bool:
    is_model = bool(root.steps) and root.steps[0].kind == "model"
    return is_model and bool(root.changes) and (root.pattern, root.severity) == ("changed", "fatal")
