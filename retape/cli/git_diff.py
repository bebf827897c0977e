"""`diff --git`, which compares cassettes with those at a commit."""

from collections.abc import Sequence
from pathlib import Path

import click

from retape.cli import output
from retape.suite import git_comparison, report_files, summary

_WORDING = summary.Wording("cassette", accept="", update="", record="")


def run(
    ref: str, names: Sequence[str], as_json: bool, reports: Sequence[Path], fail_on: str
) -> int:
    """Prints the summary, writes the reports, and returns the exit status."""
    results = git_comparison.compare(ref, names, fail_on)
    suite = report_files.Suite(results, wording=_WORDING)
    if as_json:
        click.echo(report_files.as_json(suite), nl=False)
    else:
        output.say("\n".join(summary.lines(results, _WORDING)), err=False)
    for path in reports:
        report_files.write(suite, path)
    return summary.exit_status(results)
