"""The files as an agent sees them: the real ones, an overlay on them, or a copy."""

import json
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from retape.cassettes.errors import RetapeError, file_errors
from retape.proxy.agent.scratch import git
from retape.proxy.agent.scratch.temp_folder import temp_folder

_HELPER = os.path.join(os.path.dirname(__file__), "overlay_helper.py")
_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
"""They stay the real ones in an overlay of the root folder."""


class View:
    """The real files. The subclasses are the throwaway views."""

    is_throwaway = False
    covers_home = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        """The real working folder."""
        self.root = git.find_root(self.folder) or self.folder
        """The real repository's root, or else the working folder."""
        self.enter: Callable[[], None] | None = None
        """Moves the calling process into the agent's namespaces. Call between fork and exec."""

    def translate(self, text: str) -> str:
        """`text`, with real paths replaced by those that the agent uses."""
        return text

    def reach(self, path: Path) -> Path:
        """The path by which retape reaches the agent's version of the real `path`."""
        return Path(self.translate(str(path)))

    def holds(self, path: Path) -> bool:
        """Whether a write to the agent's `path`, which leads through no link, is thrown away."""
        return False

    def left_out(self, folder: Path) -> Container[str]:
        """The names in a folder of the view that are not part of the view."""
        return ()

    def git(self) -> git.Git:
        return git.Git(self.translate(str(self.root)), self.enter)


class Overlay(View):
    is_throwaway = covers_home = True

    def mount(
        self,
        stack: ExitStack,
        temp: Path,
        folders: Sequence[Path],
        shared: Sequence[str],
        enter_network: Callable[[], None] | None,
    ) -> None:
        """Raises OSError if the system refuses."""
        if sys.platform != "linux":
            raise OSError("they need Linux")
        owner = self.root.stat()
        is_ours = (owner.st_uid, owner.st_gid) == (os.geteuid(), os.getegid())
        if os.geteuid() and not is_ours and os.access(self.root, os.W_OK):
            # A user namespace knows one user and one group, and cannot write others' files.
            raise OSError("the folder belongs to another user or group")
        self._folders = {f for f in folders if not any(other in f.parents for other in folders)}
        if left_out := [folder for folder in folders if not self.holds(folder)]:
            raise OSError(f"an overlay of / leaves out {left_out[0]}")
        real_paths = list(map(os.path.realpath, shared))
        plan = {
            "temp": str(temp),
            "folders": sorted(map(str, self._folders)),
            "shared": real_paths,
            "kernel": _KERNEL_FOLDERS,
        }
        channel, child = socket.socketpair()
        stack.enter_context(channel)  # It closes after the descriptors, and so ends the helper.
        with child:
            helper = subprocess.Popen(
                [sys.executable, "-I", "-S", _HELPER, json.dumps(plan)],
                stdin=child.fileno(),
                stdout=subprocess.DEVNULL,
                preexec_fn=enter_network,
                start_new_session=True,  # Ctrl-C is for the agent.
            )
        reason, fds, *_ = socket.recv_fds(channel, 1024, 3)
        stack.callback(threading.Thread(target=helper.wait, daemon=True).start)
        if not fds:
            raise OSError(reason.decode())
        for fd in fds:
            os.set_inheritable(fd, False)
            stack.callback(os.close, fd)
        self._root_fd, *namespaces = fds

        def enter() -> None:
            folder = os.getcwd()
            if enter_network:
                enter_network()
            for fd in namespaces:
                os.setns(fd)
            os.chdir(folder)

        self.enter = enter

    def reach(self, path: Path) -> Path:
        return Path(f"/proc/self/fd/{self._root_fd}{path}")

    def holds(self, path: Path) -> bool:
        if Path("/") in self._folders:
            return not any(map(path.is_relative_to, _KERNEL_FOLDERS))
        return any(map(path.is_relative_to, self._folders))

    def left_out(self, folder: Path) -> Container[str]:
        return {path.name for path in map(Path, _KERNEL_FOLDERS) if path.parent == folder}


class Copy(View):
    is_throwaway = True

    def fill(self, temp: Path) -> None:
        if temp.is_relative_to(self.root):
            raise RetapeError(f"--scratch cannot copy {self.root}. Run it in a project's folder.")
        self._temp, self._copy = temp, temp / "copy" / self.root.name
        spellings = {str(self.root)}
        # The shell's name for the folder may lead through a symbolic link.
        logical = Path(os.environ.get("PWD", self.folder))
        spellings |= {str(p) for p in (logical, *logical.parents) if p.resolve() == self.root}
        names = "|".join(map(re.escape, spellings))
        self._root_pattern = re.compile(rf"(?<![\w.~-])(?:{names})(?=$|[/:;,'\"\s)])")
        with file_errors("copy", self.root):
            self._copy_tree(self.root, self._copy)
            own, common = git.folders(self.root)
            if own and common and own != self.root / ".git":
                self._copy_repository(own, common, temp / "git")

    def translate(self, text: str) -> str:
        return self._root_pattern.sub(lambda _: str(self._copy), text)

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self._temp)

    def _copy_tree(self, source: Path, target: Path) -> None:
        target.mkdir(parents=True)
        for entry in source.iterdir():
            mode = entry.lstat().st_mode
            if stat.S_ISLNK(mode):
                (target / entry.name).symlink_to(self._link_target(entry))
            elif not os.access(entry, os.R_OK):
                continue
            elif stat.S_ISDIR(mode):
                self._copy_tree(entry, target / entry.name)
            elif stat.S_ISREG(mode):
                with suppress(FileNotFoundError):
                    shutil.copy2(entry, target / entry.name)
        shutil.copystat(source, target)

    def _link_target(self, link: Path) -> str:
        """A link into the folder leads into the copy, and a link out of it leads where it did."""
        text = os.readlink(link)
        absolute = os.path.normpath(link.parent / text)
        if not Path(absolute).is_relative_to(self.root):
            return self.translate(absolute)
        return self.translate(text) if os.path.isabs(text) else text

    def _copy_repository(self, own: Path, common: Path, target: Path) -> None:
        """Gives the copy of a worktree or submodule a repository of its own."""
        self._copy_tree(common, target)
        own = target / own.relative_to(common)
        pointer = self._copy / ".git"
        pointer.unlink()
        pointer.write_text(f"gitdir: {own}\n")
        if own != target:
            (own / "commondir").write_text(f"{target}\n")
            (own / "gitdir").write_text(f"{pointer}\n")
        for file in (target / "config", own / "config.worktree"):
            if self.holds(file.resolve()):
                unset = ("config", "-f", str(file), "--unset", "core.worktree")
                git.Git(str(self._temp)).ask(*unset)


@contextmanager
def throwaway(
    folder: Path,
    home: Path | None,
    shared: Sequence[str],
    enter_network: Callable[[], None] | None,
    warn: Callable[[str], None],
) -> Iterator[View]:
    """An overlay, or else a copy. The paths in `shared` stay the real ones."""
    overlay = Overlay(folder)
    folders = [path for path in (overlay.root, *git.folders(overlay.root), home) if path]
    with ExitStack() as stack:
        temp = stack.enter_context(temp_folder(folders))
        view: View = overlay
        try:
            overlay.mount(stack, temp, folders, shared, enter_network)
        except OSError as error:
            warn(
                f"--scratch cannot use overlays here ({error}), so the agent ran in a copy of "
                f"{overlay.root}. What it writes elsewhere, the home included, stays."
            )
            view = copy = Copy(folder)
            copy.fill(temp)
            copy.enter = enter_network
        yield view
