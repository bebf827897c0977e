"""`retape import` and `retape export`, which convert to and from vcrpy, HAR and OTLP files."""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import click

from retape import __version__, config
from retape.cassettes import atomic
from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.files import outline, reader
from retape.cassettes.files.writer import Writer
from retape.cassettes.formats import har_export, keys, otlp, readers, vcr_export, vcr_messages
from retape.cassettes.formats.losses import Losses
from retape.cassettes.model import Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.redaction.v1_redactor import V1Redactor
from retape.cassettes.settings import Settings
from retape.cli import output
from retape.history import lookup, store
from retape.reports.otlp_endpoint import post
from retape.reports.text import count, plain

_SUFFIXES = (".yaml", ".yml", ".json", ".har")


@click.command("import")
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@click.argument("name", required=False)
@click.option("--force", is_flag=True, help="Replace a cassette of that name.")
@click.option("--beside", is_flag=True, help="Write each cassette beside the file it comes from.")
def import_(file: Path, name: str | None, force: bool, beside: bool) -> None:
    """Make a cassette, redacted, from a vcrpy cassette or a HAR file.

    NAME is by default the file's own. If FILE is a folder, each file under it is imported, and the
    tree is kept under cassettes/, or under cassettes/NAME/.

    \b
    Example:
      retape import tests/cassettes/test_search.yaml search
      retape import tests/cassettes --beside
    """
    if beside and name:
        raise RetapeError("--beside names each cassette for its file. Leave out NAME.")
    settings = config.load()
    if os.path.isdir(file):
        _import_folder(file, file if beside else Path("cassettes", name or ""), force, settings)
        return
    target = (
        file.with_name(f"{_stem(file)}.jsonl") if beside else outline.locate(name or _stem(file))
    )
    _import_file(file, target, force, settings)


def _stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _import_file(file: Path, target: Path, force: bool, settings: Settings) -> int:
    """Returns the number of exchanges imported."""
    # Saves any interrupted recording in the folder before the target is checked.
    output.recover(target.parent)
    if os.path.exists(target) and not force:
        raise RetapeError(f"{target} exists. Give another NAME, or --force to replace it.")
    exchanges, warnings = readers.read_foreign(file)
    started = min((e.started for e in exchanges if e.started), default=datetime.now(UTC))
    header = Header(store.new_id(), started, secrets=keys.variables(exchanges))
    # Other recorders write masks such as `api_key=REDACTED`. The first rules go by the name alone,
    # so they turn a mask into a placeholder, which the agent's real value matches.
    writer = Writer(target, header, V1Redactor(settings.redact, os.environ, ()))
    for exchange in exchanges:
        writer.add(exchange)
    saved = writer.finish(Outcome(), force=True).cassette.exchanges
    # A scrubbed URL had a value removed by the tool that recorded it. URLs are checked after
    # redaction, which turns a scrubbed API key into a placeholder that a replay can match.
    if scrubbed := [e.request.url for e in saved if vcr_messages.is_scrubbed(e.request.url)]:
        warnings.append(
            f"{count(len(scrubbed), 'request')} can never match, having a scrubbed URL such as "
            f"{plain(scrubbed[0], 150)}. Put the value back, and import again."
        )
    output.warn(f"{file}: {warning}" for warning in warnings)
    if not exchanges:
        output.warn([f"{file} holds no interactions."])
    output.say(plain(f"imported {count(len(exchanges), 'exchange')} -> {target}"))
    return len(exchanges)


def _import_folder(folder: Path, destination: Path, force: bool, settings: Settings) -> None:
    problems: list[OSError] = []
    sources: dict[Path, list[Path]] = {}
    for parent, folders, names in folder.walk(on_error=problems.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (parent / name for name in sorted(names) if not name.startswith(".")):
            if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES):
                target = destination / parent.relative_to(folder) / f"{_stem(file)}.jsonl"
                sources.setdefault(target, []).append(file)
    if not sources and not problems:
        raise RetapeError(f"{folder} holds no {', '.join(_SUFFIXES)} file. Name another folder.")
    for problem in problems:
        output.say(plain(f"retape: cannot read {problem.filename}: {problem.strerror}."))
    imported, failed = [], len(problems)
    for target, files in sources.items():
        for file in files:
            try:
                if len(files) > 1:
                    raise RetapeError(
                        f"{file} is one of {len(files)} files that would become {target}. "
                        "Import it by itself, with a NAME."
                    )
                imported.append(_import_file(file, target, force, settings))
            except RetapeError as error:
                output.say(f"retape: {plain(str(error))}")
                failed += 1
    summary = f"imported {count(len(imported), 'file')} with {count(sum(imported), 'exchange')}"
    output.say(plain(f"{summary} -> {destination}{f'; {failed:,} failed' if failed else ''}"))
    if failed:
        sys.exit(2)


@click.command()
@click.argument("name")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["vcr", "har", "otlp"], case_sensitive=False),
    required=True,
    help="A vcrpy cassette, HAR 1.2, or OTLP/JSON spans.",
)
@click.option("-o", "--output", "file", type=output.FILE, help="Write here, and not to stdout.")
@click.option("--endpoint", metavar="URL", help="otlp: post the spans to this OTLP/HTTP receiver.")
@click.option("--content", is_flag=True, help="otlp: include arguments and results, redacted.")
def export(name: str, kind: str, file: Path | None, endpoint: str | None, content: bool) -> None:
    """Write a cassette for vcrpy or as HAR, or any run as OpenTelemetry spans.

    For otlp, NAME may also be a trace file, a run id or `last`.

    \b
    Example:
      retape export triage --format har -o triage.har
      retape export last --format otlp --endpoint http://localhost:4318
    """
    if kind != "otlp" and (endpoint is not None or content):
        raise RetapeError("--endpoint and --content are for spans. Add --format otlp.")
    file = output.check_writable(None if file == Path("-") else file)
    if file and file.exists() and os.path.exists(name) and file.samefile(name):
        raise RetapeError(f"{file} is the input, and would be lost. Choose another file.")
    losses = Losses()
    if kind == "otlp":
        _export_spans(name, file, endpoint, content, losses)
    elif name == "last":
        raise RetapeError(f"--format {kind} needs a cassette, and `last` is a trace. Give a NAME.")
    else:
        cassette = reader.read(outline.existing(name))
        if kind == "har":
            _write(har_export.encode(cassette, __version__, losses), file)
        else:
            as_json = file is not None and file.suffix.lower() == ".json"
            _write(vcr_export.encode(cassette, as_json, losses), file)
    output.warn(losses.warnings())


def _export_spans(
    name: str, file: Path | None, endpoint: str | None, content: bool, losses: Losses
) -> None:
    settings, now = config.load(), datetime.now(UTC)
    redactor = Redactor(settings.redact, os.environ)
    runs = lookup.runs(name, settings)
    spans = [span for run in runs for span in otlp.spans(run, redactor, content, now, losses)]
    service = os.environ.get("OTEL_SERVICE_NAME") or "retape"
    if file or endpoint is None:
        _write(otlp.encode(spans, service, __version__), file)
    if endpoint is not None:
        output.say(f"sent {count(post(endpoint, spans, service, redactor, os.environ), 'span')}")


def _write(data: bytes, file: Path | None) -> None:
    if file is None:
        # JSON may hold terminal control characters, which say_json escapes. YAML has none.
        if data.startswith(b"{"):
            output.say_json(data)
        else:
            click.echo(data, nl=False)
        return
    with file_errors("write", file):
        if file.exists() and not file.is_file():
            file.write_bytes(data)  # A pipe or a device, which a rename would replace.
            return
        atomic.write(file, [data])
    output.say(plain(f"exported -> {file}"))
