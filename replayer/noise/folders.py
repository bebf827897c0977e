"""Pairs the folders of two runs by role, in each spelling that traffic gives a path."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from urllib.parse import quote, quote_plus

from retape.replayer.noise.substitutions import Difference, Substitution, Token
from retape.startup import lazy_pattern

ROLES = ("cwd", "repository", "home", "temp")
"""Where one folder had two roles, the earlier role decides how an answer names it."""
LINK = "_link"
"""Follows a role, for the folder's path through a symbolic link."""
CONTEXT_CHARS = 16
"""How much text on each side of a path `is_whole` needs."""

_FOLDER = lazy_pattern(r"(?=.{2,4096}\Z)(?:/(?!\.\.?(?:/|\Z))[^/\x00-\x1f\ud800-\udfff]+)+")
# Scripts that are written without spaces are left out: their prose follows a path directly.
_LETTER = r"0-9A-Za-z_\u00c0-\u052f"
_NAME_CONTINUES = lazy_pattern(
    rf"[.-]*(?:[{_LETTER}]|\\+u0(?:0[c-fC-F]|[1-4])|%[CDcd][0-9A-Fa-f]%)",
)
_ENDS_IN_NAME = lazy_pattern(rf"[{_LETTER}.~]\Z")
# An escape, a colour code, a compiler's flag or an ellipsis is not the end of another path.
_ENDS_IN_SEPARATOR = lazy_pattern(
    r"(?:\\[nrt]|\\u00[0-3][0-9a-fA-F]|%[0-9A-F]{2}|\[[\d;]*[mK]|(?<!\S)-[A-Za-z]|\.\.\.)\Z"
)
_SEPARATOR = lazy_pattern(r"/|%2[Ff]|-")


def valid(folders: Mapping[str, str]) -> dict[str, str]:
    """The absolute paths, other than "/", that have a known role. A cassette may hold anything."""
    keys = (key for role in ROLES for key in (role, role + LINK))
    return {key: folders[key] for key in keys if _FOLDER.fullmatch(folders.get(key, ""))}


def spellings(path: str) -> list[str]:
    """The ways to write `path`. Each position in the list is the same way for every path."""
    in_json = []
    for ascii_only in (False, True):
        for slash in ("/", r"\/"):
            text = json.dumps(path, ensure_ascii=ascii_only)[1:-1].replace("/", slash)
            for _ in range(3):
                in_json += [text, text.replace(r"\/", "/").replace("/", r"\/")]
                text = json.dumps(text, ensure_ascii=False)[1:-1]
    encoded = quote(path, safe="")
    dashed = [re.sub(r"[^0-9A-Za-z]", "-", path), path.replace("/", "-")]
    return [
        in_json[0],
        path,
        *in_json[1:],
        *(path.replace(" ", "\\" * count + " ") for count in (1, 2, 4)),
        f"file://{quote(path)}",
        quote(path),
        quote(path, safe="/:@!$&'()*+,;="),
        encoded,
        quote_plus(path),
        re.sub("%..", lambda escape: escape[0].lower(), encoded),
        quote(encoded),
        *(f"/{name}" for name in dashed),
        *dashed,
    ]


def is_whole(spelled: str, before: str, after: str, anywhere: bool = False) -> bool:
    """Whether `spelled`, between these texts, is a folder and not a part of another name.

    With `anywhere`, a path of several components may also be the end of a longer path or a URL.
    """
    is_long = len(_SEPARATOR.findall(spelled)) > 1
    if spelled.startswith(("-", "/-")):
        # "-app" may be a flag, so a dashed path of one component counts only after a slash.
        starts = spelled[0] == "/" or (is_long and not _ends_in_name(before))
        return starts and not after[:1].isalnum()
    if not spelled.endswith("/") and _NAME_CONTINUES.match(after):
        return False
    return (anywhere and is_long) or not _ends_in_name(before)


def occurrences(spelled: str, text: str) -> Iterator[int]:
    start = text.find(spelled)
    while start >= 0:
        if _is_whole_at(spelled, text, start):
            yield start
        start = text.find(spelled, start + 1)


def from_home(path: str, folders: Mapping[str, str]) -> str | None:
    """`path` as `~/…`, if it lies in the home folder."""
    homes = (folders[key] for key in ("home", "home" + LINK) if key in folders)
    return next((f"~{path[len(home) :]}" for home in homes if path.startswith(f"{home}/")), None)


class Folders:
    """The folders of an old run, and those that a new run has in their place."""

    def __init__(self, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        self._old, self._new = valid(old), dict(new)
        if "repository" not in new and "cwd" in new and "repository" in self._old:
            # A copy of a checkout may have no .git.
            root = self._old["repository"]
            up = posixpath.relpath(root, self._old.get("cwd", root))
            self._new["repository"] = posixpath.normpath(posixpath.join(new["cwd"], up))

    def _pairs(self) -> Iterator[tuple[str, str]]:
        for key, old in self._old.items():
            role = key.removesuffix(LINK)
            for new in filter(None, map(self._new.get, (key, role, role + LINK))):
                yield old, new
                if new == "/":
                    yield f"{old}/", new
                if role in ("cwd", "repository") and (short := from_home(old, self._old)):
                    yield short, from_home(new, self._new) or new

    @cached_property
    def translations(self) -> list[dict[str, list[str]]]:
        """For each old folder, longest first: its spellings, each with the new ones, best first.

        Empty if no folder differs. A folder that is the same in both runs is listed too, since it
        may lie inside one that differs.
        """
        pairs = dict.fromkeys(self._pairs())
        if all(old == new for old, new in pairs):
            return []
        found: dict[str, dict[str, list[str]]] = {}
        for old, new in pairs:
            for before, after in zip(spellings(old), spellings(new), strict=True):
                known = found.setdefault(old, {}).setdefault(before, [])
                known += [after] * (after not in known)
        return [found[old] for old in sorted(found, key=len, reverse=True)]

    def tokens(self, difference: Difference) -> Iterator[Token]:
        old, new, at, shift, floor = difference
        for translation in self.translations:
            for before, afters in translation.items():
                # Where one folder lies inside the other, the texts agree past the shorter's end.
                reach = len(before) + max(map(len, afters))
                start = old.rfind(before, max(floor, at - reach), at + len(before))
                if start < 0 or not _is_whole_at(before, old, start):
                    continue
                for after in afters:
                    covers = at <= start + len(before) or before in after or after in before
                    if covers and after != before and new.startswith(after, start + shift):
                        yield Token(start, Substitution(before, after, "folder"))


def inferred(old: str, new: str, folders: Mapping[str, str]) -> dict[str, str]:
    """By role, the other absolute paths that `old` has where `new` has one of `folders`."""
    found: dict[str, str] = {}
    longest_first = sorted(valid(folders).items(), key=lambda item: -len(item[1]))
    for role, folder in longest_first:
        longer = tuple(path for _, path in longest_first if len(path) > len(folder))
        starts = [at for at in occurrences(folder, new) if not new.startswith(longer, at)]
        for start in starts[:8] if not role.startswith("temp") else ():
            if path := _path_in_place_of(old, new, start, start + len(folder)):
                found[role] = path
                break
    return valid(found)


def _path_in_place_of(old: str, new: str, start: int, end: int) -> str | None:
    rest = re.split(r"[\s\"'\\]", new[end : end + 256], maxsplit=1)[0]
    end += len(rest)
    # The text around the path may hold other differences, so less and less of it is required.
    for size in (24, 8, 2):
        before = re.escape(new[max(0, start - size) : start]) or r"\A"
        after = re.escape(new[end : end + size // 2]) or r"\Z"
        for match in re.finditer(rf"{before}(/[^\n\"\\]{{1,512}}?){re.escape(rest)}{after}", old):
            if next(occurrences(match[1], new), None) is None or new.startswith(
                f"{match[1]}/", start
            ):
                return match[1]
    return None


def _is_whole_at(spelled: str, text: str, start: int) -> bool:
    end = start + len(spelled)
    before, after = text[max(0, start - CONTEXT_CHARS) : start], text[end : end + CONTEXT_CHARS]
    return is_whole(spelled, before, after, anywhere=True)


def _ends_in_name(text: str) -> bool:
    return bool(_ENDS_IN_NAME.search(text)) and not _ENDS_IN_SEPARATOR.search(text)
