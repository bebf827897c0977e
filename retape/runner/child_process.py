"""Records or replays an agent that retape starts from a command line."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from retape import startup
from retape.cassettes.diagnostics import Notice
from retape.cassettes.errors import RetapeError
from retape.proxy.agent import environment, process
from retape.proxy.agent.network_namespace import NetworkNamespace
from retape.proxy.agent.ports import Ports
from retape.proxy.agent.stdout_capture import StdoutCapture
from retape.proxy.mcp.link import WrapperSocket
from retape.replayer.run_files import stop_accepting
from retape.replayer.shim_log import ShimLog
from retape.runner.setup import NOTHING_CAPTURED, Endpoint, Setup

if TYPE_CHECKING:
    from retape.proxy.agent.scratch.view import View
    from retape.replayer.report import Report
    from retape.runner.recording import Recorded, Recording
    from retape.runner.replaying import Replay


class Replayed(NamedTuple):
    session: "Replay"
    report: "Report"
    status: int
    """The agent's exit status; negative for a signal."""


def record(
    setup: Setup,
    command: Sequence[str],
    force: bool = False,
    is_interrupted: Callable[[], bool] = lambda: False,
) -> tuple["Recording", "Recorded", int]:
    """Runs `command` live to its end. Gives the session, what it saved, and the exit status.

    An interrupted run counts as failed even if its agent exits with 0, so it replaces no cassette.
    """
    with _attached(setup, command) as (endpoint, view, start_agent):
        before = startup.workspace.snapshot(setup, view)
        # The recording proxy starts before the agent, because a real call could time out while it
        # waited for the proxy to load.
        recording = startup.recording.Recording.start(setup, endpoint)
        startup.collect_garbage_often()
        try:
            before.note_own_files()
            agent = start_agent()
        except BaseException:
            recording.writer.discard()
            raise
        status = agent.wait() or (-signal.SIGINT if is_interrupted() else 0)
        recording.stop()
        run_id = recording.writer.so_far().header.run_id
        workspace = startup.workspace.finish(setup, before, run_id)
        recorded = recording.finish(status, force, workspace=workspace)
        if not (recorded.run.steps or setup.diagnostics.warned):
            setup.diagnostics.warn(NOTHING_CAPTURED)
        return recording, recorded, status


def replay(
    setup: Setup,
    command: Sequence[str],
    fail_on: str = "fatal",
    show: Callable[[list[Notice]], None] | None = None,
) -> Replayed:
    """Runs `command` to its end. Calls stay offline unless a what-if plan sends them live.

    `show` is given at once any warning that the agent's tools cannot be served.
    """
    with _attached(setup, command) as (endpoint, view, start_agent):
        if view:
            startup.workspace.undo_recording(setup, view)
        # A what-if plan is checked against the cassette before the agent starts. With no plan, the
        # replayer loads while the agent starts; early connections wait in the listener's backlog.
        session = startup.replaying.Replay(setup, endpoint) if setup.options.plan else None
        agent = start_agent()
        session = session or startup.replaying.Replay(setup, endpoint)
        if show and setup.serves_tools:
            show(session.notices())
        session.player.resends.on_limit = agent.end
        # Builds the baseline trace and imports the reporting modules while the agent runs.
        _ = session.player.baseline, startup.judgement, startup.store, startup.terminal
        status = agent.wait()
        session.stop()
        session.was_interrupted = agent.was_interrupted
        report = session.finish(None if agent.was_ended else status, fail_on)
        if agent.was_ended:
            report.notes.append("retape ended the agent, which kept resending a missed request")
        if not report.passed:
            startup.workspace.explain_failure(setup, report)
        session.warn_if_no_calls()
        return Replayed(session, report, status)


def _keeps_output(setup: Setup) -> bool:
    if setup.options.record:
        return setup.options.output
    return setup.outline is not None and setup.outline.outcome.get("output") is not None


@contextmanager
def _attached(
    setup: Setup, command: Sequence[str]
) -> Iterator[tuple[Endpoint, "View | None", Callable[[], process.Agent]]]:
    """Gives the endpoint, the view of a `--scratch` run, and a function that starts the agent.

    From the agent's start to the end of the block, signals go to the agent and not to retape.
    """
    folder = setup.options.cwd
    process.check_command(command, setup.environ, folder or "")
    with ExitStack() as stack:
        namespace = stack.enter_context(NetworkNamespace()) if setup.options.isolate else None
        listener = stack.enter_context(namespace.listen() if namespace else process.listen())
        stack.callback(stop_accepting, listener)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        log = stack.enter_context(ShimLog())
        shim_socket = setup.open_shim_socket(stack)
        variables = setup.variables(url, shim_log=log.path) | setup.shim_socket_variables(
            shim_socket
        )
        environ = environment.with_changes(setup.environ, variables)
        stdout = stack.enter_context(StdoutCapture()) if _keeps_output(setup) else None
        if stdout:
            environ = environment.with_changes(environ, stdout.variables())
        ports, wrappers = Ports(None, url), stack.enter_context(WrapperSocket())
        enter, view, cwd = namespace.enter if namespace else None, None, None
        if folder:
            cwd = environ["PWD"] = str(folder)
        arguments = command
        if setup.options.scratch:
            shared = [log.path] if log.path else []
            shared += [wrappers.listener.getsockname()] if wrappers.listener else []
            shared += [shim_socket.path] if shim_socket else []
            opened = startup.workspace.open_view(setup, shared, enter)
            view = stack.enter_context(opened)
            real = folder.resolve() if folder else view.folder
            if not real.is_relative_to(view.root):
                raise RetapeError(f"--scratch covers only {view.root}, and the cwd is {real}.")
            enter, cwd = view.enter, view.translate(str(real))
            arguments = list(map(view.translate, command))
            environ = {n: v if v in shared else view.translate(v) for n, v in environ.items()}
            if cwd != str(real):
                environ["PWD"] = cwd

        def start_agent() -> process.Agent:
            pipe = stdout.write_end if stdout else None
            agent = process.Agent(arguments, environ, enter, cwd, pipe)
            ports.root = stack.enter_context(agent).pid
            if stdout:
                stdout.start(setup.diagnostics)
            return agent

        endpoint = Endpoint(
            listener,
            url,
            environ,
            command,
            ports,
            wrappers,
            namespace,
            shim_log=log,
            shim_socket=shim_socket,
            cwd=Path(cwd) if cwd else setup.folder,
            stdout=stdout,
        )
        yield endpoint, view, start_agent
