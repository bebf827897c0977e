"""The commands that convert to and from other tools' files."""

import os
from pathlib import Path

import click

from retape.cassettes.errors import RetapeError
from retape.cli import output
from retape.reports.text import count, plain


@click.command("import")
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@click.argument("name", required=False)
@click.option("--force", is_flag=True, help="Replace a cassette of that name.")
def import_(file: Path, name: str | None, force: bool) -> None:
    """Make a cassette, redacted, from a vcrpy cassette.

    NAME is by default the file's own.

    \b
    Example:
      retape import tests/cassettes/test_search.yaml search
    """
    from retape import config, sessions, store
    from retape.cassettes import outline
    from retape.cassettes.formats import vcr
    from retape.cassettes.model import Header, Outcome
    from retape.cassettes.redaction.redactor import Redactor
    from retape.cassettes.writer import Writer

    target = outline.locate(name or Path(file.name.removesuffix(".gz")).stem)
    output.recover(target.parent)
    if os.path.exists(target) and not force:
        raise RetapeError(f"{target} exists. Give another NAME, or --force to replace it.")
    redactor = Redactor(config.load().redact, os.environ)
    exchanges = vcr.read(file)
    started = min((e.started for e in exchanges if e.started), default=sessions.now())
    writer = Writer(target, Header(store.new_id(), started), redactor)
    for exchange in exchanges:
        writer.add(exchange)
    writer.finish(Outcome(), force=True)
    if not exchanges:
        output.warn([f"{file} holds no interactions."])
    output.say(plain(f"imported {count(len(exchanges), 'exchange')} -> {target}"))
