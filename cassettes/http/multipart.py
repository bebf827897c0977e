"""Splits a multipart body, and takes out of its parts what a client makes up for each request."""

import re
from collections.abc import Callable

from retape.cassettes.http import fragments, intake
from retape.cassettes.identifiers import UUID
from retape.cassettes.model import Request, Response, media_type
from retape.startup import lazy_pattern

_BOUNDARY = lazy_pattern(rb'(?i)(\bboundary=)(?:"([^"\r\n]{1,200})"|([^\r\n";]{1,200}))')
_DELIMITER = lazy_pattern(rb"(?m)^--([^\r\n]{1,202})(?=\r?$)")
_BLANK_LINE = lazy_pattern(rb"(\r?\n\r?\n)")
_HEADER = lazy_pattern(rb"\r?\n([\w-]+):([^\r\n]*(?:\r?\n[ \t][^\r\n]*)*)")
_CONTENT_ID = lazy_pattern(rb"(?im)^content-id:([^\r\n]{1,300})")
_ID_USE = lazy_pattern(rb"(?im)^content-id:[^\r\n]{1,300}|\bcid:[^\s\"'<>]{1,300}")
# A UUID, a long hexadecimal number, or the numbers with which a message id begins.
_MADE_UP = lazy_pattern(rf"(?i){UUID}|\d{{9,}}\.\d+\.\d+|[0-9a-f]{{16,}}".encode())
# In the requests of a batch, these headers differ on each run or with each release of the client.
_UNCOUNTED_HEADER = lazy_pattern(
    rb"(?i)content-length|authorization|user-agent|x-goog-api-client|(x-ms-|x-amz-)?date"
    rb"|[\w-]*request-id|traceparent"
)


def parts(content_type: str, body: bytes) -> list[tuple[bytes, bytes]]:
    """The head and the content of each part, or nothing when the body is not well formed."""
    declared = _BOUNDARY.search(content_type.encode(errors="replace"))
    if declared is None:
        return []
    delimiter = b"--" + (declared[2] or declared[3])
    # Python's email package, and so Google's client, ends lines with a line feed alone.
    newline = b"\n" if body.lstrip().startswith(delimiter + b"\n") else b"\r\n"
    preamble, *pieces = (newline + _with_numbered_ids(body)).split(newline + delimiter)
    if preamble.strip() or not pieces or pieces.pop().strip() != b"--":
        return []
    split = []
    for piece in pieces:
        head = piece.partition(newline * 2)[0]
        nests = re.search(rb"(?i)content-type: *(multipart/|application/http)", head)
        head, _, content = (_without_framing(piece) if nests else piece).partition(newline * 2)
        split.append((re.sub(rb"\r?\n", b"\r\n", head), content))
    return split


def with_content_ids(response: Response, recorded: Request, request: Request) -> Response:
    """`response` with the made-up Content-IDs of `request`, in place of the recorded ones."""
    old, new = recorded.body, request.body
    is_multipart = media_type(request.headers).startswith("multipart/")
    if not (is_multipart and isinstance(old, bytes) and isinstance(new, bytes)):
        return response
    ids = dict(zip(_made_up_ids(old), _made_up_ids(new), strict=False))
    if not ids:
        return response

    def search(data: bytes) -> list[fragments.Span]:
        return [(*m.span(), ids[m[0]]) for m in _MADE_UP.finditer(data) if m[0] in ids]

    chunks = fragments.replace([chunk.data for chunk in response.chunks], search)
    return intake.rewritten(response, chunks)


def _made_up_ids(body: bytes) -> list[bytes]:
    """The random part of each Content-ID, in order of first use."""
    if not any(name in body for name in (b"Content-ID:", b"Content-Id:", b"content-id:")):
        return []  # Much quicker than the pattern, on a large upload.
    found = (token for value in _CONTENT_ID.findall(body) for token in _MADE_UP.findall(value))
    return list(dict.fromkeys(found))


def _with_numbered_ids(body: bytes) -> bytes:
    """Numbers the ids in Content-ID headers and `cid:` links. Elsewhere an id is data."""
    numbers = {token: b"id-%d" % n for n, token in enumerate(_made_up_ids(body), 1)}
    if not numbers:
        return body
    return _ID_USE.sub(lambda use: _MADE_UP.sub(lambda m: numbers.get(m[0], m[0]), use[0]), body)


def _without_framing(part: bytes) -> bytes:
    """A part that holds parts or a request, with the boundaries numbered, at any depth."""
    numbers: dict[bytes, bytes] = {}

    def number(declared: re.Match[bytes]) -> bytes:
        name = numbers.setdefault(declared[2] or declared[3], b"boundary-%d" % (len(numbers) + 1))
        return declared[1] + name

    def header(line: re.Match[bytes]) -> bytes:
        if _UNCOUNTED_HEADER.fullmatch(line[1]):
            return b""
        return _BOUNDARY.sub(number, line[0]) if line[1].lower() == b"content-type" else line[0]

    # The text between two lines that look like delimiters begins with a head only if the first of
    # them is a delimiter. That head declares any boundary that the following lines use.
    output, has_head = [], True
    for index, text in enumerate(_DELIMITER.split(part)):
        if index % 2:
            closing = b"" if text in numbers else b"--"
            name = numbers.get(text.removesuffix(closing))
            output.append(b"--" + (name + closing if name else text))
            has_head = bool(name) and not closing
        else:
            output.append(_with_headers(text, header) if has_head else text)
    return b"".join(output)


def _with_headers(part: bytes, replace: Callable[[re.Match[bytes]], bytes]) -> bytes:
    """`part` with each header replaced: its own, and those of the request that it holds."""
    pieces = _BLANK_LINE.split(part, maxsplit=2)
    heads = (0, 2) if b"application/http" in pieces[0].lower() else (0,)
    return b"".join(_HEADER.sub(replace, p) if n in heads else p for n, p in enumerate(pieces))
