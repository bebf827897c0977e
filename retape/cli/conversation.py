"""`show --conversation`, which git also runs as a textconv."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from retape import config
from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.files import outline
from retape.cassettes.settings import Settings
from retape.cli import output
from retape.history import lookup
from retape.reports import conversation


def show(name: str) -> None:
    """git gives up the whole diff if a textconv fails, so any file that exists is printed."""
    try:
        settings = config.load()
    except RetapeError as error:
        output.warn([f"{error} The default settings are used."])
        settings = Settings()
    is_file = (
        name != "last" and os.path.isfile(name) and not os.path.isfile(f"cassettes/{name}.jsonl")
    )
    try:
        if is_file:
            outline.outline(Path(name))
        runs = lookup.runs(name, settings)
    except RetapeError as error:
        if not is_file:
            raise
        output.warn([f"{error} The file is printed as it is."])
        output_lines(_file_lines(Path(name)))
    else:
        output_lines(line for run in runs for line in conversation.lines(run))


def _file_lines(path: Path) -> Iterator[str]:
    with file_errors("read", path), path.open(encoding="utf-8", errors="backslashreplace") as file:
        for line in file:
            yield from conversation.text_lines(line.removesuffix("\n"))


def output_lines(lines: Iterable[str]) -> None:
    """Prints the lines, through the pager on a terminal."""
    if sys.stdout.isatty():
        click.echo_via_pager("\n".join(lines))
    else:
        sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
        sys.stdout.buffer.flush()
