"""The `check` command."""

import sys
from pathlib import Path

import click

from retape import config
from retape.cassettes.errors import RetapeError
from retape.cli import output
from retape.cli.browse import scrub_report
from retape.cli.secret_scan import check_secrets
from retape.history import lookup
from retape.refresh import mocks
from retape.replayer.findings import checks
from retape.replayer.report import report
from retape.reports.text import count


@click.command()
@click.argument("names", metavar="[RUN...]", nargs=-1)
@click.option(
    "--mock",
    metavar="MOCK",
    help="Run each unique tool call against a cassette, or a Python module:function(tool, args).",
)
@click.option(
    "--secrets",
    is_flag=True,
    help="Look for secrets in cassettes, or in folders of them; by default, in cassettes/.",
)
@click.option("--fix", is_flag=True, help="With --secrets, redact them in place.")
@output.json_option
@output.report_options(fail_on="suspicious")
def check(
    names: tuple[str, ...],
    mock: str | None,
    secrets: bool,
    fix: bool,
    as_json: bool,
    reports: tuple[Path, ...],
    fail_on: str,
    explain: bool,
) -> None:
    """Look for bad patterns and broken invariants, within each run and across them.

    \b
    Example:
      retape check traces.jsonl --report junit.xml
      retape check --secrets
    """
    if secrets:
        if mock or reports or explain or fail_on != "suspicious":
            raise RetapeError("--secrets takes only --fix and --json. Leave the other options out.")
        sys.exit(check_secrets(names, config.load(), fix, as_json))
    if fix:
        raise RetapeError("--fix redacts secrets. Write: retape check --secrets --fix")
    output.recover()
    settings = config.load()
    found = [
        run for name in dict.fromkeys(names or ["last"]) for run in lookup.runs(name, settings)
    ]
    findings = checks.check(found, settings)
    if mock:
        mismatches, unique = mocks.check(found, mock, settings)
        findings += mismatches
    result = report(findings, found, fail_on, settings.severity, gate_all=True).requiring_steps()
    if mock:
        wrong = count(len(mismatches), "mock mismatch", "mock mismatches")
        result.notes.append(f"{count(unique, 'unique call')}, {wrong}")
        result.extra.update(unique_calls=unique, mock_mismatches=len(mismatches))
        if not mocks.has_answers(found):
            result = result.having_compared_nothing("no tool call has a traced answer")
    scrub_report(result, settings, reports)
    output.conclude(result, reports, explain, as_json)
