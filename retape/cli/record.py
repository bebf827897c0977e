import os
from pathlib import Path

import click

from retape.cassettes.errors import RetapeError
from retape.cli import output
from retape.cli.collector import collector_options, shipping


@click.command(cls=output.AgentCommand)
@click.argument("name")
@output.agent_command
@output.trace_option
@collector_options("Send the run's trace to this collector when it ends.")
@click.option("--force", is_flag=True, help="Replace a good cassette even if this run fails.")
def record(
    name: str,
    command: tuple[str, ...],
    trace: Path | None,
    collector: str | None,
    collector_token: str,
    force: bool,
) -> None:
    """Run an agent live, and record its calls in a cassette.

    NAME means cassettes/NAME.jsonl; anything ending in .jsonl is a path. Exits as the agent did.

    \b
    Example:
      retape record triage -- python agent.py
    """
    from retape import config
    from retape.cassettes.files import outline
    from retape.history import store
    from retape.proxy.agent import environment, process
    from retape.proxy.agent.ports import Ports
    from retape.replayer.net.authority import Authority, home
    from retape.replayer.net.routes import Routes
    from retape.reports.text import plain
    from retape.reports.tree import totals
    from retape.runner import replaying
    from retape.runner.recording import Recording, collect_often

    path = outline.locate(name)
    if trace and os.path.realpath(trace) == os.path.realpath(path):
        raise RetapeError(f"--trace {trace} would overwrite the cassette. Choose another file.")
    settings = config.load()
    process.check_command(command, os.environ)
    output.recover(path.parent)
    store.prepare()
    authority = Authority(home(os.environ))
    listener = process.listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    ports = Ports(None, url)
    routes = Routes(settings.network, ports.holder)
    changes = environment.overrides(os.environ, url, authority, settings.network.shims)
    environ = environment.applied(os.environ, changes | environment.seeded(os.environ))

    # Unlike a replay, loaded before the agent starts: waiting for it could time a real call out.
    from retape.proxy.mcp.host import McpHost
    from retape.proxy.mcp.link import WrapperSocket
    from retape.proxy.mitm.live_proxy import LiveProxy

    recording = Recording(path, settings, environ, command)
    door = WrapperSocket()
    try:
        proxy = LiveProxy(listener, authority, os.environ, recording.writer, routes)
        proxy.start()
        collect_often()
        servers = McpHost(door, settings.redact, os.environ, environ, proxy.warnings)
        servers.record(recording.writer)
        running = process.Agent(command, environ)
        ports.root = running.pid
    except BaseException:
        door.close()
        recording.writer.discard()
        raise
    with running, door:
        status = running.wait()
        proxy.stop()
        servers.stop()
        output.warn(map(recording.redactor.text, proxy.warnings))
        saved, run = recording.finish(status, force, trace)
        if not run.steps and not proxy.warnings:
            output.warn([replaying.NOTHING_CAPTURED])
        output.say(plain(f"recorded {totals(run)} -> {saved}"))
        if saved != path:
            reason = "lost a call" if recording.writer.lost else "made no call"
            reason = process.ending(status) if status else reason
            output.say(plain(f"kept {path}, because this run {reason}; --force replaces it"))
    with shipping(collector, collector_token) as ship:
        ship(run.id)
    process.exit_as(status)
