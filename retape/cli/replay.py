from pathlib import Path

import click

from retape.cli import output


@click.command(cls=output.AgentCommand)
@click.argument("name")
@output.agent_command
@click.option("--pace", is_flag=True, help="Answer at the recorded speed, not at once.")
@click.option(
    "--loose",
    is_flag=True,
    help="Give a changed request its old answer, so that one rerun shows every difference.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="Match generated values, such as clocks and request ids, exactly.",
)
@click.option(
    "--isolate",
    is_flag=True,
    help="Run the agent where nothing but the replayer is reachable (Linux).",
)
@output.trace_option
@output.report_options(fail_on="fatal")
def replay(
    name: str,
    command: tuple[str, ...],
    pace: bool,
    loose: bool,
    strict: bool,
    isolate: bool,
    trace: Path | None,
    reports: tuple[Path, ...],
    fail_on: str,
    explain: bool,
) -> None:
    """Run an agent offline from a cassette, and diff the run against the recording.

    Tools that run inside the agent run again, side effects included.

    \b
    Example:
      retape replay triage --report report.json -- python agent.py
    """
    from retape import launch
    from retape.cassettes import outline

    output.recover(outline.locate(name).parent)
    replayed = launch.replay(
        outline.existing(name),
        command,
        loose=loose,
        strict=strict,
        pace=pace,
        isolate=isolate,
        fail_on=fail_on,
        trace=trace,
    )
    output.warn(replayed.warnings)
    output.conclude(replayed.report, reports, explain, err=True)
