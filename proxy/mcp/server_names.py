"""Names a stdio server by its command, leaving out what differs between machines."""

import os
import re
from collections.abc import Sequence

from retape.cassettes import jsons, placeholders

_LAUNCHER = re.compile(
    r"(python|pypy)[\d.]*t?|node|npx|bunx?|deno|tsx|uvx?|pipx|poetry|run|env|(ba)?sh|-[muy]|--yes"
)
_SCRIPT = re.compile(r".*\.(py|[cm]?[jt]s|jar|sh|rb)")
_TEMPORARY = re.compile(r"(/private)?(/var)?/(tmp|folders)/")


def server_name(command: Sequence[str], folder: str, home: str) -> str:
    """`command` is already redacted; `folder` is its working directory."""
    words = [os.path.basename(command[0]), *(_portable(w, folder, home) for w in command[1:])]
    words = [placeholders.ANY.sub("", word) for word in words]
    while len(words) > 1 and _LAUNCHER.fullmatch(words[0]):
        del words[0]
    name = host(next((word for word in words if not word.startswith("-")), ""))
    return name if len(words) == 1 else f"{name}-{jsons.sha(words)[:6]}"


def host(text: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", text.lower()).strip("-.")[-60:] or "server"


def _portable(word: str, folder: str, home: str) -> str:
    # The file system is not read, because the server may not be installed at replay.
    flag, path = word.split("=", 1) if re.match(r"[\w-]+=/", word) else ("", word)
    if not path.startswith("/"):
        return word.removeprefix("./")
    path = os.path.normpath(path)
    if path == folder or path.startswith(f"{folder}/"):
        return flag + os.path.relpath(path, folder)
    if path == home or (_TEMPORARY.match(path) and not _SCRIPT.fullmatch(path)):
        return flag
    return flag + os.path.basename(path)
