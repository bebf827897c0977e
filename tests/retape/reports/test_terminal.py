import click

from retape.cassettes.settings import Invariants, Settings
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.findings import checks
from retape.replayer.report import report
from retape.reports import terminal


def test_a_check_of_several_runs_names_the_run_of_each_finding():
    runs = [
        Run(name, [Step(name, n, tool, {}, tool) for n, tool in enumerate(tools, 1)])
        for name, tools in {"long": ["a", "b"], "rude": ["drop"]}.items()
    ]
    settings = Settings(invariants=Invariants(max_steps=1, forbidden=("drop",)))
    result = report(checks.check(runs, settings), runs, "fatal", {}, gate_all=True)
    titles = {line for line in map(click.unstyle, terminal.lines(result)) if line[:5] == "fatal"}
    assert titles == {"fatal  budget  run long", "fatal  invariant  step 1 of rude  drop"}
