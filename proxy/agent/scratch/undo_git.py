"""Takes a recording's commits and staging out of the repository in a throwaway view.

What the user has committed since stays committed, less the recording's edits and retape's own
files. If that leaves nothing, the history is the one that the recording found.
"""

import re
from collections.abc import Mapping

from retape.cassettes.workspace import FOLDER, Workspace
from retape.proxy.agent.scratch.files import is_inside
from retape.proxy.agent.scratch.git import Git, GitError, is_id
from retape.proxy.agent.scratch.own_files import OwnFiles

_ENTRY = re.compile(r"(100644|100755|120000|160000) [0-9a-f]{40,64}")
_IDENTITY = {
    "GIT_AUTHOR_NAME": "%an",
    "GIT_AUTHOR_EMAIL": "%ae",
    "GIT_AUTHOR_DATE": "%aI",
    "GIT_COMMITTER_NAME": "%cn",
    "GIT_COMMITTER_EMAIL": "%ce",
    "GIT_COMMITTER_DATE": "%cI",
}


def paths(workspace: Workspace, own: OwnFiles) -> set[str]:
    """The files and folders that an undo concerns. Git is asked about no others."""
    own_files = (path for path, state in workspace.own_files.items() if state != FOLDER)
    return own.tops | set(filter(is_inside, {*workspace.files, *workspace.staged, *own_files}))


def undo(
    git: Git, workspace: Workspace, head: str | None, start: Mapping[str, str], own: OwnFiles
) -> None:
    """`start` has the states of `paths` in the workspace's commit, which the caller has checked."""
    index = git.index(paths(workspace, own))

    def is_recordings(path: str, state: str | None) -> bool:
        edits = (workspace.files.get(path), workspace.staged.get(path))
        states = [edit.before if workspace.scratch else edit.after for edit in edits if edit]
        return state in states or path in own

    committed = git.changes(workspace.commit, head)
    reverted = {path: e.before for path, e in committed.items() if is_recordings(path, e.after)}
    staged = {}
    for path in {*workspace.files, *workspace.staged, *(p for p in {*index, *start} if p in own)}:
        state = workspace.staged[path].before if path in workspace.staged else start.get(path)
        is_valid = is_inside(path) and (state is None or _ENTRY.fullmatch(state))
        if is_valid and state != index.get(path) and is_recordings(path, index.get(path)):
            staged[path] = state

    target = head
    if committed.keys() == reverted.keys():
        target = workspace.commit
    elif head and reverted:
        target = _commit_without(git, head, workspace.commit, reverted)
    git.stage(staged)
    _undo_refs(git, workspace)
    _move_head(git, workspace, target)


def _commit_without(
    git: Git, head: str, start: str | None, reverted: Mapping[str, str | None]
) -> str:
    """One commit on `start` with the user's own changes, and the author and message of `head`."""
    index = git.ask("rev-parse", "--git-path", "retape-index") or ""
    git.run("read-tree", head, GIT_INDEX_FILE=index)
    git.stage(reverted, GIT_INDEX_FILE=index)
    tree = git.run("write-tree", GIT_INDEX_FILE=index).decode().strip()
    layout = "%x00".join([*_IDENTITY.values(), "%B"])
    *identity, message = git.run("log", "-1", f"--format={layout}", head, "--").split(b"\0")
    variables = {n: v.decode(errors="replace") for n, v in zip(_IDENTITY, identity, strict=False)}
    command = ["commit-tree", "--no-gpg-sign", *(("-p", start) if start else ()), tree]
    return git.run(*command, stdin=message, **variables).decode().strip()


def _undo_refs(git: Git, workspace: Workspace) -> None:
    """The current branch counts as unchanged, since the user's commits move with HEAD."""
    if workspace.scratch or not workspace.refs:
        return
    refs, current = git.refs(), f"refs/heads/{git.branch()}"
    for name, edit in workspace.refs.items():
        if name.startswith("refs/") and (refs.get(name) == edit.after or name == current):
            if edit.before is None:
                git.ask("update-ref", "--no-deref", "-d", name)
            elif is_id(edit.before):
                git.ask("update-ref", "--no-deref", name, edit.before)


def _move_head(git: Git, workspace: Workspace, target: str | None) -> None:
    """Puts HEAD at `target` on the recording's branch, with the upstream that it had."""
    if workspace.branch is None:
        if target:
            git.run("update-ref", "--no-deref", "HEAD", target)
        return
    ref = f"refs/heads/{workspace.branch}"
    is_current = git.branch() == workspace.branch
    if not is_current and git.ask("check-ref-format", ref) is None:
        raise GitError("the cassette's branch is not a valid name")
    if git.commit(ref) != target:
        git.run("update-ref", *((ref, target) if target else ("-d", ref)))
    if not is_current:
        git.run("symbolic-ref", "HEAD", ref)
    # `git status` compares the branch with its upstream, and a clone has one.
    both = git.ask("rev-parse", "@{upstream}", "--symbolic-full-name", "@{upstream}") or ""
    commit, _, upstream = both.partition("\n")
    if commit == workspace.upstream:
        return
    if upstream and workspace.upstream is None:
        git.ask("branch", "--unset-upstream")
    elif upstream.startswith("refs/remotes/") and is_id(workspace.upstream):
        git.ask("update-ref", upstream, str(workspace.upstream))
