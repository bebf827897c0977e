"""Connects a run to its working folder: the view, the recording's edits, and their undoing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import cattrs

from retape.cassettes.convert import converter
from retape.cassettes.errors import RetapeError
from retape.cassettes.files.outline import RESTORE
from retape.cassettes.workspace import Workspace
from retape.history import folder as runs_folder
from retape.proxy.agent.scratch import undo
from retape.proxy.agent.scratch.originals import Originals
from retape.proxy.agent.scratch.own_files import OwnFiles
from retape.proxy.agent.scratch.snapshot import Snapshot
from retape.proxy.agent.scratch.view import View, throwaway
from retape.runner.setup import Setup


def open_view(
    setup: Setup, shared: Sequence[str], enter_network: Callable[[], None] | None
) -> AbstractContextManager[View]:
    return throwaway(setup.folder, _home(setup), shared, enter_network, setup.diagnostics.warn)


def snapshot(setup: Setup, view: View | None) -> Snapshot:
    view = view or View(setup.folder)
    data = setup.authority.folder.parent.resolve()
    return Snapshot(view, own_files(setup, view.root), _home(setup), data)


def finish(setup: Setup, before: Snapshot, run_id: str) -> Workspace | None:
    """What the recording changed. A failure here must not cost the cassette."""
    with setup.diagnostics.failing_on_error("the recording's edits were not noted"):
        return before.finish(Originals(setup.folder, run_id))
    return None


def undo_recording(setup: Setup, view: View) -> None:
    if workspace := recorded(setup):
        own = own_files(setup, undo.top(view, workspace))
        undo.Undo(view, workspace, originals(setup)).run(own, _home(setup), setup.diagnostics.warn)


def recorded(setup: Setup) -> Workspace | None:
    """The workspace in a replay's cassette, if it has one."""
    data = setup.outline and setup.outline.outcome.get("workspace")
    try:
        return None if data is None else converter.structure(data, Workspace)
    except (cattrs.BaseValidationError, ValueError, TypeError, AttributeError):
        raise RetapeError(f"{setup.cassette}: the workspace is damaged. {RESTORE}") from None


def originals(setup: Setup) -> Originals:
    return Originals(setup.folder, str(setup.outline and setup.outline.header.get("run_id")))


def own_files(setup: Setup, top: Path) -> OwnFiles:
    assert setup.cassette
    outputs = runs_folder.outputs(setup.folder)
    return OwnFiles(top, setup.folder.resolve(), setup.cassette, outputs)


def _home(setup: Setup) -> Path | None:
    home = Path(setup.environ.get("HOME", ""))
    return home.resolve() if home.is_absolute() and home.is_dir() else None
