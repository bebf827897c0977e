"""`retape refresh`."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import attrs
import click
from click.core import ParameterSource

from retape import config, settings_file
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.cassettes.settings import Settings
from retape.cli import output
from retape.refresh import targets
from retape.refresh.credentials import Credentials
from retape.refresh.fetching import Job
from retape.refresh.renewal import Renewal, Results
from retape.refresh.rerun import rerun
from retape.refresh.sources import Services, Traffic
from retape.replayer.report import Report, report
from retape.reports.text import count, plain
from retape.runner.setup import Options, Setup


class _NamesThenAgent(click.Command):
    """click cannot split two lists of arguments, so what follows `--` goes to `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        if cut == len(args) - 1:
            raise RetapeError(f"COMMAND is missing. Write: {ctx.command_path} NAME -- COMMAND")
        ctx.params["command"] = tuple(args[cut + 1 :])
        return rest


@click.command(cls=_NamesThenAgent)
@click.argument("names", nargs=-1, required=True, metavar="NAME... [-- COMMAND...]")
@click.option(
    "--from",
    "file",
    type=output.FILE,
    help="Take the answers from a cassette, or a file that `import` reads. Uses no network.",
)
@click.option(
    "--rerun", "reruns", is_flag=True, help="Run the agent, with its scenario's command as COMMAND."
)
@click.option("--check", is_flag=True, help="Leave the cassette as it is, and fail on fatal drift.")
@click.option(
    "--only", multiple=True, metavar="TOOL", help="Renew only this tool; * is any text. Repeatable."
)
@click.option(
    "--writes",
    is_flag=True,
    help="Also send writes, and calls of unknown effect. A COMMAND sends the latter anyway.",
)
@click.option(
    "--credential",
    "credentials",
    multiple=True,
    metavar="VARIABLE=HOST",
    help="Let this variable's value go to this host. Repeatable.",
)
@output.report_options(fail_on="fatal")
def refresh(
    names: tuple[str, ...],
    command: tuple[str, ...],
    file: Path | None,
    reruns: bool,
    check: bool,
    only: tuple[str, ...],
    writes: bool,
    credentials: tuple[str, ...],
    reports: tuple[Path, ...],
    fail_on: str,
    explain: bool,
) -> None:
    """Renew a cassette's answers from real traffic, and report how they drifted.

    By default the recorded reads are sent again, without the agent. With a COMMAND, the agent
    runs with live tools. Drift fails the command only with --check or --fail-on.

    \b
    Examples:
      retape refresh triage --credential GITHUB_TOKEN=api.github.com
      retape refresh triage --from newer.yaml
      retape refresh triage -- python agent.py
      retape refresh triage --rerun
    """
    stated = click.get_current_context().get_parameter_source("fail_on")
    if not check and stated is ParameterSource.DEFAULT:
        fail_on = "never"
    if (command or reruns) and (len(names) > 1 or file or credentials):
        given = "a COMMAND" if command else "--rerun"
        raise RetapeError(f"with {given}, give one NAME, and neither --from nor --credential.")
    found = list({target.path: target for target in map(targets.find, names)}.values())
    output.recover(*(target.path.parent for target in found))
    for target in found:
        target.check_exists()
    if command or reruns:
        reports = tuple(path.absolute() for path in reports)  # A scenario has its own folder.
        result = _rerun(found[0], command, writes, only, check, fail_on)
    else:
        jobs: dict[Path | None, Job] = {}  # By settings file.
        renewals = {}
        for target in found:
            key = settings_file.find(target.settings_folder)
            if key not in jobs:
                jobs[key] = _job(
                    config.load(target.settings_folder), file, credentials, writes, only
                )
            renewals[Renewal(target.path, jobs[key])] = target
        result = _renew(renewals, next(iter(jobs.values())), check, fail_on)
    output.conclude(result, reports, explain, err=True)


def _rerun(
    target: targets.Target,
    command: tuple[str, ...],
    writes: bool,
    only: tuple[str, ...],
    check: bool,
    fail_on: str,
) -> Report:
    path = target.path
    set_up: Callable[[Options], Setup] = partial(Setup, path)
    if scenario := target.scenario:
        path, set_up = outline.locate(scenario.name), scenario.enter
        command = command or scenario.command
    if not command:
        raise RetapeError(
            f"--rerun needs a scenario, and {target.name} is not one. "
            f"Instead, {target.rerun_advice}"
        )
    result, lines = rerun(
        path, command, set_up, writes=writes, only=only, check=check, fail_on=fail_on
    )
    if not result.objection:
        changed = "nothing written" if check else f"{count(lines, 'line')} changed"
        result.notes.append(f"{target.path}: {changed}")
    return result


def _job(
    settings: Settings,
    file: Path | None,
    flags: tuple[str, ...],
    writes: bool,
    only: tuple[str, ...],
) -> Job:
    environ = os.environ
    credentials = Credentials(settings.refresh.credentials, flags, environ)
    source = (
        Traffic(file, settings, environ) if file else Services(environ, settings.refresh.timeout_s)
    )
    return Job(settings, environ, credentials, source, writes, only)


def _renew(found: dict[Renewal, targets.Target], job: Job, check: bool, fail_on: str) -> Report:
    """`job` is the first cassette's, whose settings give the severities in the report."""
    renewals = list(found)
    calls = [call for renewal in renewals for call in renewal.plan.calls]
    if job.only and not any(call.wanted for call in calls):
        raise RetapeError(
            f"--only {job.only[0]} names no recorded call. `retape show NAME` lists the tools."
        )
    for renewal in renewals:
        renewal.fetch(partial(_progress, renewal.path))
    for renewal in () if check else renewals:
        renewal.write()
    is_check = fail_on != "never"
    if not is_check and any(renewal.dead for renewal in renewals):
        fail_on = "fatal"
    findings = [finding for renewal in renewals for finding in renewal.findings]
    runs = [attrs.evolve(renewal.plan.run, outcome=None) for renewal in renewals]
    result = report(findings, runs, fail_on, job.settings.severity)
    for renewal, target in found.items():
        result.notes.extend(renewal.notes(target.rerun_advice, check))
    result.extra["refresh"] = [renewal.to_json() for renewal in renewals]
    reason = _why_nothing_was_compared(renewals)
    return result.having_compared_nothing(reason) if is_check and reason else result


def _why_nothing_was_compared(renewals: list[Renewal]) -> str | None:
    for renewal in renewals:
        if renewal.skipped_count and not (renewal.compared_count or renewal.dead):
            return f"every call in {renewal.path} was skipped"
    if not any(renewal.compared_count or renewal.dead for renewal in renewals):
        return "no recorded call can be sent again"
    return None


def _progress(path: Path, results: Results, length: int) -> AbstractContextManager[Results]:
    if not sys.stderr.isatty():
        return nullcontext(results)
    return click.progressbar(results, length, plain(str(path)), show_pos=True, file=sys.stderr)
