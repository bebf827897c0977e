"""`retape test`."""

import os
import sys
from pathlib import Path

import click

from retape.cassettes.errors import RetapeError
from retape.cli import output
from retape.history import folder as runs_folder
from retape.reports.text import plain
from retape.runner import scenarios
from retape.runner.setup import Options
from retape.suite import report_files, suite_run, summary
from retape.suite.result import Result
from retape.suite.scenario_run import Mode, Request

_CLEAR_LINE = "\r\x1b[K"


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many scenarios run at once.  [default: the number of processors]",
)
@click.option("--record", is_flag=True, help="Record the scenarios live, from the start.")
@click.option(
    "--record-missing", is_flag=True, help="Record those with no cassette, and replay the rest."
)
@click.option(
    "--update",
    is_flag=True,
    help="Rerun the failing ones with the model live and the tools from the cassette.",
)
@click.option(
    "--accept", is_flag=True, help="Give changed model requests their recorded answers for good."
)
@click.option("--writes", is_flag=True, help="Let --update send a write that is not recorded.")
@output.input_options
@output.isolate_option
@output.report_options(fail_on="fatal", explain=False)
@click.option("-v", "--verbose", is_flag=True, help="Show each scenario, and its agent's output.")
def test(
    names: tuple[str, ...],
    jobs: int | None,
    record: bool,
    record_missing: bool,
    update: bool,
    accept: bool,
    writes: bool,
    scratch: bool | None,
    clock: str | None,
    random: str | None,
    tools: str | None,
    isolate: bool,
    reports: tuple[Path, ...],
    fail_on: str,
    verbose: bool,
) -> None:
    """Replay the scenarios in the settings, and print one summary, grouped by cause.

    A NAME may hold `*`. With no NAME, every scenario under [scenarios] runs.

    \b
    Example:
      retape test 'refund*' --report report.xml
    """
    mode = _mode(
        {"record": record, "record-missing": record_missing, "update": update, "accept": accept}
    )
    if writes and not update:
        raise RetapeError("--writes is for --update. Give both, or neither.")
    if isolate and (record or record_missing):
        raise RetapeError(f"--isolate is for replays, and --{mode} runs the agent live. Drop one.")
    chosen = scenarios.select(names)
    folder = chosen[0].folder
    output.recover(*(Path(os.path.relpath(scenario.cassette.parent)) for scenario in chosen))
    runs_folder.prepare(folder)
    runs_folder.note_outputs(folder, [path.absolute() for path in reports])
    options = Options(isolate=isolate, clock=clock, random=random, tools=tools, scratch=scratch)
    request = Request(mode, options, writes, fail_on, verbose)
    progress = _Progress(len(chosen), verbose)
    results, signal = suite_run.run(chosen, request, jobs or _processors(), progress.add)
    progress.clear()
    unused = [] if names else suite_run.unused_cassettes(chosen)
    wording = summary.for_scenarios(names, verbose)
    output.say("\n".join(summary.lines(results, wording, unused)), err=False)
    for path in reports:
        report_files.write(report_files.Suite(results, unused, wording), path)
    sys.exit(128 + signal if signal else summary.exit_status(results))


def _mode(flags: dict[Mode, bool]) -> Mode:
    given = [mode for mode, is_given in flags.items() if is_given]
    if len(given) > 1:
        raise RetapeError(f"--{given[0]} and --{given[1]} exclude each other. Give one of them.")
    return given[0] if given else "replay"


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Progress:
    """A line of counts that is redrawn, on a terminal only. `verbose` adds each agent's output."""

    def __init__(self, total: int, verbose: bool) -> None:
        self._total, self._verbose = total, verbose
        self._done = self._failed = 0
        self._is_drawn = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._draw()

    def add(self, result: Result) -> None:
        self._done += 1
        self._failed += not result.ok
        if self._verbose:
            self.clear()
            lines = [f"{result.status}  {plain(result.name)}  ({result.seconds:.1f} s)"]
            lines += (f"  | {plain(line.expandtabs())}" for line in result.output.splitlines())
            output.say("\n".join(lines), err=False)
        self._draw()

    def clear(self) -> None:
        self._write("")

    def _draw(self) -> None:
        failed = f", {self._failed:,} failed" * bool(self._failed)
        self._write(f"{self._done:,} of {self._total:,} done{failed}")

    def _write(self, text: str) -> None:
        if self._is_drawn:
            click.echo(_CLEAR_LINE + text, err=True, nl=False)
