"""Finds secrets that the text around them marks: a URL, a command, or a credential file."""

# ruff: noqa: E501 (a layout is one line)

import re
from collections.abc import Iterator
from functools import cache

from retape.cassettes.redaction import values
from retape.startup import lazy_pattern

# Abbreviations in the patterns below. Group 1 of each pattern is the secret.
_PARTS = {
    # An argument of a command, which may have quotes around it.
    "<argument>": r"""(?:\\{0,7}["'])?((?<=')[^'"\\\n]{1,256}|[^\s"'\\-][^\s"'\\]{0,256})""",
    # The rest of a command up to a flag.
    "<flags>": r"\b[^\n|;]{0,200}? ",
    "<word>": r"""[^\s"'\\]{1,512}+""",
    # A line break, with the number, file name or diff sign that a tool prints before a line.
    "<break>": r"\s{1,40}+(?:[\w./:-]{0,80}?\d{1,6}+(?:[:|-]|\xe2\x86\x92)?\s{0,40}+)?[+-]?\s{0,40}+",
    "<end>": r"""(?=[\n"\\]|\Z)""",
}
# The placeholder's name, a text whose absence skips the search, and the pattern.
_LAYOUTS = (
    ("password", "://", r"""://[^\s/:@"'\\]{0,128}+:([^\s/"'\\]{1,256})@(?=[\w\[{$])"""),
    ("password", "://", r"://((?=[\w-]{0,64}\d)[\w-]{20,256}+)[@:](?:x-oauth-basic@|@|(?<=@))"),
    ("password", "@tcp(", r""":([^\s:"'\\]{1,128})@tcp\("""),
    ("password", "jdbc:oracle", r"""jdbc:oracle:\w{1,8}:\w{1,64}/([^\s"'\\]{1,128})@"""),
    ("slack_webhook", "hooks.slack", r"hooks\.slack\.com/\w+/\w+/(?:\w+/){1,2}(\w{20,})"),
    ("discord_webhook", "/webhooks/", r"/api/webhooks/\d{10,}/([\w-]{30,})"),
    ("teams_webhook", "/IncomingWebhook/", r"/IncomingWebhook/([0-9a-z]{32})"),
    ("telegram_token", "/bot", r"/bot(\d{6,}:[\w-]{30,})"),
    ("telegram_token", ":AA", r"(?<!\d)(\d{8,10}:AA[\w-]{32,33})(?![\w-])"),
    ("client_secret", "Q~", r"(?<![\w~.])([\w~.]{3}\dQ~[\w~.-]{31,34})"),
    ("access_token", ".atlasv1.", r"(\w{14}\.atlasv1\.[\w=-]{60,})"),
    ("api_key", "-us", r"\b([0-9a-z]{32}-us\d\d?)\b"),
    ("oauth_code", "code=", r'authorization_code&(?:[^\s&"]{1,512}&){0,4}?code=([\w.~%/-]{16,})'),
    ("oauth_code", "code=", r"\?code=([\w.~%/-]{16,})&state="),
    ("bearer", "Bearer ", r"Bearer ((?=[\w.~+/-]{0,64}\d)[\w.~+/-]{16,}=*)"),
    ("password", "machine ", r"machine <word><break>(?:login <word><break>)?password +(<word>)"),
    ("password", "login ", r"login <word><break>password +(<word>)(?=\s*[\n\"\\]|\Z| account)"),
    ("password", ":543", r":543\d:[\w*-]{1,64}:[\w*.@-]{1,64}:(<word>)<end>"),
    ("password", ":6432:", r":6432:[\w*-]{1,64}:[\w*.@-]{1,64}:(<word>)<end>"),
    ("password", ":*:", r":(?:\*:[\w*-]{1,64}|\d{4,5}:\*):[\w*.@-]{1,64}:(<word>)<end>"),
    ("password", "curl", r""" (?:-u|-U|--user|--proxy-user)[ =]?\\*["']?[\w.@+/-]{0,64}:(<word>)"""),
    ("api_key", "curl", r""" (?:-u|--user) \\*["']?([\w-]{20,256}):(?![^\s"'\\])"""),
    ("password", "mysql", r"mysql(?:dump|admin)?<flags>-p<argument>"),
    ("password", "mariadb", r"mariadb<flags>-p<argument>"),
    ("password", "pw ", r"\b(?:bind|root)pw +<argument>"),
    ("token", "kubeadm", r"--token[ =]([a-z0-9]{6}\.[a-z0-9]{16})\b"),
    ("token", "vault login", r"vault login (?:token=)?((?=[\w.]{0,64}\d)[\w.]{20,256})"),
    ("client_token", "client_token", r'''auth\\*": ?\{\s*\\*"client_token\\*": ?\\*"(<word>)'''),
    ("password", "sshpass", r"sshpass -p ?<argument>"),
    ("password", " login ", r"(?:docker|podman|az|oc|registry|cf) login(?= )<flags>-p <argument>"),
    ("password", "mongo", r"mongo(?:sh|dump|restore|export|import)?(?= -| mongo)<flags>-p <argument>"),
    ("password", "redis-cli", r"redis-cli<flags>-a <argument>"),
    ("password", "sqlcmd", r"sqlcmd<flags>-P <argument>"),
    ("password", "ldap", r"ldap(?:search|add|modify)<flags>-w <argument>"),
    ("password", "htpasswd", r"htpasswd -[a-zA-Z]{0,3}b[a-zA-Z]{0,3} <word> <word> <argument>"),
    ("password", "-stdin", r"echo <argument>\\*[\"']? \| [^\n]{0,200}?--password-stdin"),
    ("password", 'variable ', r"""variable \\*"\w{0,64}?(?:password|secret|token|api_key)\\*" \{[^{}]{0,400}?default += \\*"(<word>)"""),
    ("password", " pass:", r" -pass(?:in|out|word)? pass:(<word>)"),
    ("password", "IDENTIFIED ", r"IDENTIFIED (?:WITH \w{1,32} )?BY <argument>"),
    ("password", "PASSWORD '", r"""PASSWORD '([^'"\\\n]{1,256})'"""),
    ("password", "ConvertTo-Sec", r"ConvertTo-SecureString (?:-String )?<argument>"),
    ("password", "Auth(", r"""Auth\(\\*["']<word>\\*["'], ?\\*["'](<word>)\\*["']\)"""),
    ("password", "auth=(", r"""auth=\(\\*["']<word>\\*["'], ?\\*["'](<word>)\\*["']\)"""),
    ("password", ".login(", r"""\.login\([^\s,]{1,128}, ?\\*["'](<word>)\\*["']\)"""),
    ("password_hash", ":$", r":(\$(?:apr1|[156y]|2[aby])\$[\w./$=]{20,200})"),
    ("private_key", "LS0tLS1CRUdJTi", r"(LS0tLS1CRUdJTi(?:BQUklW|BSU0EgUFJJ|BFQyBQUklW|BPUEVO)[\w+/=]+)"),
)  # fmt: skip
KEY_LINE_NAME = "private key"
"""The name of a private key's line. No field has this name, since it holds a space."""
_BY_HINT = tuple((hint.encode(), name, pattern) for name, hint, pattern in _LAYOUTS)

_KEY_START = lazy_pattern(
    rb"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?(?:-----| ----)|Private-Lines: \d+"
)
_KEY_END = lazy_pattern(rb"-----END [A-Z0-9 ]{0,20}PRIVATE KEY")
_KEY_LINE = lazy_pattern(rb"(?:[A-Za-z0-9+/=]++|\\++/|\\++u002[bB]|\\++u003[dD])++")
_KEY_STOP = lazy_pattern(rb"-----|---- END|Public-Lines")
_KEY_HEADER = lazy_pattern(rb"(?:Proc-Type|DEK-Info|Version|Comment): [^\n]{0,200}")
_SECRET_KIND = lazy_pattern(rb'kind\\*"?: ?\\*"?Secret\b')
_DATA_SECTION = lazy_pattern(rb'\bdata\\*"?:((?:(?!kind\\*"?:|metadata|\}|---).)*+)', re.DOTALL)
_DATA_ENTRY = lazy_pattern(rb'[\w"]: ?(?:\\*")?([A-Za-z0-9+/]{6,}+={0,2})(?=[\n"\\]|\Z)')
_SLICE_BYTES = 64 * 1024
_MAX_GAP = 160
"""The most text between two lines of a key: quotes, a file's name and a line number."""


def find(text: bytes) -> Iterator[tuple[int, int, str]]:
    """The start, end and name of each secret."""
    distinct = _distinct_strings(text) if len(text) > _SLICE_BYTES else text
    for hint, name, pattern in _BY_HINT:
        if hint in distinct:
            for match in _compiled(pattern).finditer(text):
                if not values.is_plain(match[1].decode(errors="replace")):
                    yield *match.span(1), name
    if b"Secret" in distinct and _SECRET_KIND.search(text):
        yield from ((start, end, "secret") for start, end in _kubernetes_values(text))
    if b"PRIVATE KEY" in distinct or b"Private-Lines" in distinct:
        yield from ((start, end, KEY_LINE_NAME) for start, end in _private_keys(text))


def _distinct_strings(text: bytes) -> bytes:
    """Each text between double quotes once, since a stream repeats most of them in every event.

    No hint holds a double quote, so the result holds the same hints as `text`.
    """
    slices, start = [], 0
    while start < len(text):  # Slices keep the list of strings small.
        end = text.find(b'"', start + _SLICE_BYTES) + 1 or len(text)
        slices.append(b'"'.join(set(text[start:end].split(b'"'))))
        start = end
    return b'"'.join(slices)


def _kubernetes_values(text: bytes) -> Iterator[tuple[int, int]]:
    """The base64 values under `data` in a Kubernetes Secret, whatever their names are."""
    for section in _DATA_SECTION.finditer(text):
        for entry in _DATA_ENTRY.finditer(text, *section.span(1)):
            if len(entry[1]) % 4 == 0 and not values.is_name(entry[1].decode()):
                yield entry.span(1)


def _private_keys(text: bytes) -> Iterator[tuple[int, int]]:
    """The lines of each private key, of which the start or the end may be cut off.

    Each line is a secret of its own, so the text between the lines keeps its form.
    """
    done = 0
    for begin in _KEY_START.finditer(text):
        if begin.start() >= done:
            done = begin.end()
            for start, done in _key_lines(text, begin.end()):
                yield start, done
    done = 0
    for end in _KEY_END.finditer(text):
        lines = list(_KEY_LINE.finditer(text, max(done, end.start() - 8192), end.start()))
        next_start, done = end.start(), end.end()
        for line in reversed(lines):
            if next_start - line.end() > _MAX_GAP or text.endswith(b"KEY", 0, line.end()):
                break
            if _is_key_line(line[0]):
                next_start = line.start()
                yield line.span()


def _key_lines(text: bytes, at: int) -> Iterator[tuple[int, int]]:
    last, is_first = at, True
    while (line := _KEY_LINE.search(text, at)) and line.start() - last <= _MAX_GAP:
        if _KEY_STOP.search(text, at, line.end()):
            return
        at = line.end()
        if header := _KEY_HEADER.match(text, line.start()):
            last = at = header.end() if b'"' not in header[0] else at
        elif _is_key_line(line[0]) or (not is_first and _is_last_line(line[0])):
            last, is_first = at, False
            yield line.span()


def _is_key_line(line: bytes) -> bool:
    text = line.decode()
    if len(text) >= 60 and text.count("/") < 8:
        return not (text.islower() and "/" in text)
    return values.looks_generated(text)


def _is_last_line(line: bytes) -> bool:
    return len(line) >= 4 and (line.endswith(b"=") or values.looks_generated(line.decode(), 8))


@cache
def _compiled(pattern: str) -> re.Pattern[bytes]:
    for abbreviation, part in _PARTS.items():
        pattern = pattern.replace(abbreviation, part)
    return re.compile(pattern.encode())
