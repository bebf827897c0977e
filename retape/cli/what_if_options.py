"""The options of `retape replay` that send calls live or inject faults and answers."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from retape import startup
from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.limits import BODY_BYTES, MIB

if TYPE_CHECKING:
    from retape.replayer.server.what_if import Injection, Plan

_OPTIONS = (
    click.option(
        "--live",
        type=click.Choice(["model", "tools", "misses"], case_sensitive=False),
        multiple=True,
        help="Send these calls to the real services. Repeatable.",
    ),
    click.option(
        "--live-from",
        type=click.IntRange(1),
        metavar="STEP",
        help="Answer from the cassette up to this step, and go live from it.",
    ),
    click.option("--writes", is_flag=True, help="Let known writes go live too."),
    click.option(
        "--fault",
        "faults",
        multiple=True,
        metavar="STEP=503|timeout|disconnect",
        help="Fail a step, or a tool's first call, once. Any status will do. Repeatable.",
    ),
    click.option(
        "--answer",
        "answers",
        multiple=True,
        metavar="STEP=@FILE",
        help="Answer a step, or a tool's first call, with this file. Repeatable.",
    ),
    click.option("--save", metavar="NEW", help="Keep the result as a new cassette."),
)


def options[F: Callable[..., object]](command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def plan(
    live: tuple[str, ...],
    live_from: int | None,
    writes: bool,
    faults: tuple[str, ...],
    answers: tuple[str, ...],
) -> "Plan | None":
    """The plan that the options describe; None if nothing goes live or is injected."""
    if writes and not (live or live_from):
        raise RetapeError("--writes needs --live, --live-from or --update: nothing else goes live.")
    if not (live or live_from or faults or answers):
        return None
    injections = (*map(_fault, faults), *map(_answer, answers))
    return startup.what_if.Plan(frozenset(live), live_from, writes, injections=injections)


def _fault(text: str) -> "Injection":
    target, _, fault = text.rpartition("=")
    if not (target and re.fullmatch(r"[2-9]\d\d|timeout|disconnect", fault.lower(), re.ASCII)):
        raise RetapeError(f"--fault {text}: write STEP=503, STEP=timeout or STEP=disconnect.")
    return startup.what_if.Injection(target, fault.lower())


def _answer(text: str) -> "Injection":
    target, _, name = text.partition("=@")
    if not (target and name):
        raise RetapeError(f"--answer {text}: write STEP=@FILE.")
    with file_errors("read", name), Path(name).open("rb") as file:
        data = file.read(BODY_BYTES + 1)
    if len(data) > BODY_BYTES:
        raise RetapeError(f"{name} is past the limit of {BODY_BYTES // MIB} MiB for a body.")
    return startup.what_if.Injection(target, answer=data.removeprefix(b"\xef\xbb\xbf"))
