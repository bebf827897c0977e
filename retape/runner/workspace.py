"""Connects a run to its working folder: the view, the recording's edits, and their undoing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from retape import startup
from retape.cassettes.errors import RetapeError
from retape.cassettes.files.outline import RESTORE
from retape.cassettes.workspace import FOLDER, Workspace
from retape.history import folder as runs_folder
from retape.proxy.agent.scratch import undo
from retape.proxy.agent.scratch.files import KEYED, Files
from retape.proxy.agent.scratch.originals import Originals
from retape.proxy.agent.scratch.own_files import OwnFiles
from retape.proxy.agent.scratch.snapshot import Snapshot
from retape.proxy.agent.scratch.view import View, throwaway
from retape.runner.setup import Setup

_MOST_QUOTED_FILES, _MOST_QUOTED_CHARS = 50, 200_000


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


def explain_failure(setup: Setup, report: "startup.report.Report") -> None:
    """Tells the user of a failed replay what the recording's files have to do with it."""
    if (workspace := recorded(setup)) is None:
        return
    if setup.options.scratch:
        if workspace.partial and not workspace.scratch:
            report.notes.append(
                "the folder was too large to note every edit of the recording, so --scratch may "
                "have left some. Record with --scratch too"
            )
        return
    view = View(setup.folder)
    files = undo.files_of(view, workspace, originals(setup))
    edits = undo.still_edited(files, workspace)
    edited = [path for path, edit in edits.items() if FOLDER not in (edit.before, edit.after)]
    edited.sort(key=lambda path: KEYED in (edits[path].after or ""))  # Ignored files come last.
    quotable = [_start_of(files, path) for path in edited[:_MOST_QUOTED_FILES]]
    end = workspace.end_commit
    if end and end != workspace.commit and not workspace.scratch and view.git().commit() == end:
        edited.append("the git history")
        quotable.append(end)
    own = own_files(setup, undo.top(view, workspace))
    # A folder that held only ignored files at the recording is new to `git status`.
    new = [path for path in sorted(own.tops) if path not in workspace.own_files]
    present = [path for path in (*sorted(own.parents), *new) if files.state(path)]
    startup.leftovers.explain(report, edited, "\n".join(quotable), present, undo.some)


def _start_of(files: Files, path: str) -> str:
    with suppress(OSError):
        if not (file := files.locate(path)).is_symlink():
            with file.open(errors="replace", encoding="utf-8") as text:
                return text.read(_MOST_QUOTED_CHARS)
    return ""


def recorded(setup: Setup) -> Workspace | None:
    """The workspace in a replay's cassette, if it has one."""
    data = setup.outline and setup.outline.outcome.get("workspace")
    try:
        # The agent waits for this, and cattrs takes five times as long as msgspec to load.
        return None if data is None else msgspec.convert(data, Workspace)
    except (msgspec.ValidationError, UnicodeError):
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
