"""The commands that read runs."""

import json
import os
import sys
import time
from pathlib import Path

import click

from retape import config, startup
from retape.cassettes.errors import RetapeError
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.traces import cost, rereading, trace_file
from retape.cassettes.traces.steps import Run
from retape.cli import conversation, git_diff, output
from retape.cli.collector_options import collector_options
from retape.history import lookup, store
from retape.replayer.report import Report
from retape.reports import costs, one_step, tree
from retape.reports.comparison import compare
from retape.reports.scrubbing import scrub
from retape.reports.text import plain


@click.command()
@click.option("-n", "--limit", type=click.IntRange(1), default=50, help="List this many at most.")
@output.json_option
def runs(limit: int, as_json: bool) -> None:
    """List the runs made in this folder, newest first.

    \b
    Example:
      retape runs -n 5
    """
    output.recover()
    found = store.listing()[:limit]
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    if not found:
        output.say("No runs yet. Make one with: retape record NAME -- COMMAND")
        return
    row = "{:<22}  {:<16}  {:<7}  {:<10}  {:>5}  {:>8}  {:>4}  {}".format
    click.echo(row("run", "ended", "mode", "verdict", "steps", "tokens", "exit", "cassette"))
    for run in found:
        ended = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["saved_at"]))
        status = "-" if run["exit_code"] is None else run["exit_code"]
        verdict = run["verdict"].upper() if run["verdict"] else "no verdict"
        cells = run["run_id"], ended, run["mode"], verdict, run["steps"], run["tokens"], status
        click.echo(plain(row(*map(str, cells), run["cassette"])))


@click.command()
@click.argument("name", metavar="RUN", default="last")
@click.option(
    "--conversation", "as_dialogue", is_flag=True, help="Print the whole dialogue, as text."
)
@click.option(
    "--step", "number", type=int, metavar="N", help="Print step N in full, and what changed in it."
)
@output.json_option
def show(name: str, as_dialogue: bool, number: int | None, as_json: bool) -> None:
    """Print a run as a tree, or its trace lines with --json.

    RUN is a cassette's name, a cassette or trace file, a run id, or `last`.

    \b
    Example:
      retape show last
      retape show triage --step 4
    """
    if as_dialogue:
        if as_json:
            raise RetapeError("--conversation prints text, and --json the trace. Choose one.")
        if number is not None:
            raise RetapeError("--conversation prints a whole run, and --step one step. Choose one.")
        conversation.show(name)
        return
    output.recover()
    found = lookup.runs(name, config.load())
    if number is not None:
        _show_step(name, found, number, as_json)
        return
    for run in found:
        if as_json:
            output.say_json(trace_file.encode(cost.with_costs(run)))
        else:
            output.say("\n".join([*tree.lines(run), *costs.lines(run)]), err=False)


def _show_step(name: str, found: list[Run], number: int, as_json: bool) -> None:
    """A trace file may hold several runs. The step is printed for each run that has it."""
    steps = [(run, run.numbered[number]) for run in found if number in run.numbered]
    if not steps:
        numbers = [step.step for run in found for step in run.steps]
        advice = "It has no steps."
        if numbers:
            advice = f"Its first is {min(numbers)} and its last is {max(numbers)}."
        raise RetapeError(f"{name} has no step {number}. {advice}")
    if as_json:
        priced = (step for run, _ in steps for step in cost.with_costs(run))
        output.say_json(trace_file.encode(step for step in priced if step.step == number))
    else:
        conversation.output_lines(line for pair in steps for line in one_step.lines(*pair))


@click.command()
@click.argument("names", metavar="[A B]", nargs=-1)
@click.option(
    "--git",
    "ref",
    metavar="REF",
    help="Compare the cassettes, or only the named ones, with those at this commit.",
)
@collector_options("Compare runs stored there, named by whole id or `last`.")
@output.json_option
@output.report_options(fail_on="fatal")
def diff(
    names: tuple[str, ...],
    ref: str | None,
    collector: str | None,
    collector_token: str,
    as_json: bool,
    reports: tuple[Path, ...],
    fail_on: str,
    explain: bool,
) -> None:
    """Compare run B with its baseline A; by default, the latest run with its own baseline.

    Given one trace file, compares the last two runs in it.

    \b
    Example:
      retape diff triage last
      retape diff --git main --report comment.md
    """
    if ref is not None:
        source = click.get_current_context().get_parameter_source("collector")
        if explain or source is click.core.ParameterSource.COMMANDLINE:
            raise RetapeError("--git goes with neither --explain nor --collector. Leave one out.")
        sys.exit(git_diff.run(ref, names, as_json, reports, fail_on))
    output.recover()
    settings = config.load()
    if collector:
        remote = startup.shipping.connect(collector, collector_token)
        found = [remote.latest(1)[0] if name == "last" else remote.run(name) for name in names]
        pair = [lookup.with_stated_effects(run, settings) for run in found or remote.latest_pair()]
    elif len(names) == 2:
        pair = [lookup.runs(name, settings)[-1] for name in names]
    else:
        pair = lookup.runs(names[0], settings)[-2:] if names else lookup.latest_pair(settings)
    if len(names) > 2 or len(pair) < 2:
        raise RetapeError("diff compares two runs. Name two, one file that holds two, or none.")
    if not as_json:
        output.say(plain(f"comparing {pair[0].id} -> {pair[1].id}"), err=False)
    pair = [lookup.tied_to_baseline(run, {pair[0].id, pair[1].id}) for run in pair]
    old, new = rereading.comparable(pair[0], pair[1])
    result = compare(old, new, settings, fail_on).requiring_steps()
    costs.add_to_diff(result)
    scrub_report(result, settings, reports)
    output.conclude(result, reports, explain, as_json)


def scrub_report(report: Report, settings: Settings, files: tuple[Path, ...]) -> None:
    has_page = any(path.suffix.lower() == ".html" for path in files)
    scrub(report, Redactor(settings.redact, os.environ), with_steps=has_page)
