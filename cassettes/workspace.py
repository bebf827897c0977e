"""What a recording did to the files in its working folder.

A path is relative to the repository's root, or outside git to the working folder. A file's state
is written as git writes it, "MODE HASH", or is one of the words below.
"""

import attrs

FOLDER = "folder"
UNKNOWN = "unknown"
"""The state of a file that existed, but was not read."""


@attrs.frozen
class Edit:
    """The states before and after the recording. None means that there was no such thing."""

    before: str | None = None
    after: str | None = None
    modified_ns: int | None = None
    """A file's modification time before the recording."""


@attrs.frozen
class Workspace:
    commit: str | None = None
    branch: str | None = None
    upstream: str | None = None
    """The commit of the branch that `branch` tracked."""
    end_commit: str | None = None
    end_branch: str | None = None
    in_git: bool = False
    files: dict[str, Edit] = attrs.Factory(dict)
    """The files that the recording changed, and those that were uncommitted when it began."""
    staged: dict[str, Edit] = attrs.Factory(dict)
    """The same for the entries of git's index."""
    refs: dict[str, Edit] = attrs.Factory(dict)
    own_files: dict[str, str] = attrs.Factory(dict)
    """The states of retape's own files as the agent found them."""
    scratch: bool = False
    """The recording ran with `--scratch`, so its edits are gone."""
    partial: bool = False
    """A limit was reached, so some edits may be missing."""
