import os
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
@output.trace_option
@output.report_options(fail_on="fatal")
def replay(
    name: str,
    command: tuple[str, ...],
    pace: bool,
    loose: bool,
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
    from retape import config, store
    from retape.cassettes import outline
    from retape.proxy import agent, environment
    from retape.replayer.authority import Authority, home

    output.recover(outline.locate(name).parent)
    path = outline.existing(name)
    cassette = outline.outline(path)
    settings = config.load() if config.find() else None
    agent.check_command(command, os.environ)
    store.prepare()
    authority = Authority(home(os.environ))
    listener = agent.listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    changes = environment.overrides(os.environ, url, authority)
    changes |= environment.as_recorded(
        os.environ, cassette, settings.redact.env if settings else ()
    )

    with agent.Agent(command, environment.applied(os.environ, changes)) as running:
        # The engine loads while the agent starts. Early connections wait in the backlog.
        from retape import sessions

        session = sessions.Replay(path, settings or config.load(), os.environ, loose)
        session.redactor.command(command)
        server = session.serve(listener, authority, pace)
        report = session.finish(running.wait(), fail_on, trace)
    old, new = report.runs
    output.warn(server.warnings or [sessions.NOTHING_CAPTURED] * bool(old.steps and not new.steps))
    output.conclude(report, reports, explain, err=True)
