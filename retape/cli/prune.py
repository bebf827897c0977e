"""`retape prune`."""

import time

import click

from retape import startup
from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import duration
from retape.cli import output
from retape.cli.collector_options import require_collector_extra
from retape.history import pruning, store
from retape.history.retention import Rule, Selection, StoredRun
from retape.reports.text import count, plain

_MOST_LISTED = 20
_WHY_SPARED = {
    "baseline": "that a kept replay was judged against",
    "unsent": "that `retape push` has yet to send",
    "unfinished": "that may still be being written",
}


@click.command()
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Keep the N newest runs.")
@click.option("--older-than", "age", metavar="AGE", help="Remove runs older than 12h, 30d, 8w…")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@click.option(
    "--db",
    metavar="URL",
    help="Prune this collector's database, a SQLite file or postgresql://USER@HOST/NAME.",
)
def prune(keep: int | None, age: str | None, dry_run: bool, db: str | None) -> None:
    """Remove old runs from .retape/runs, or from a collector's database.

    The baseline of a kept replay stays, and so does a run that is still being written or has yet
    to be sent. Cassettes are never touched.

    \b
    Example:
      retape prune --keep 100 --dry-run
      retape prune --older-than 30d --db .retape/collector.db
    """
    rule = _rule(keep, age)
    if db is None:
        _prune_folder(rule, dry_run)
    else:
        _prune_database(db, rule, dry_run)


def _rule(keep: int | None, age: str | None) -> Rule:
    if age is None and keep is not None:
        return Rule(keep=keep)
    if age is None or keep is not None:
        raise RetapeError("prune needs either --keep N or --older-than AGE. Give one of them.")
    try:
        return Rule(since=time.time() - duration(age).total_seconds())
    except ValueError as error:
        raise RetapeError(f"--older-than: {error}.") from None


def _prune_folder(rule: Rule, dry_run: bool) -> None:
    if not store.FOLDER.is_dir():
        _say(f"There is no {store.FOLDER} in this folder, so nothing was removed.")
        return
    pruned = pruning.prune(rule, dry_run)
    unused = (pruned.baselines, "unused baseline"), (pruned.values, "unused large value")
    also = [count(number, noun) for number, noun in unused if number]
    _print_removed(pruned.runs, also, pruned.freed_bytes, dry_run)


def _prune_database(db: str, rule: Rule, dry_run: bool) -> None:
    require_collector_extra()
    pruned = startup.collector_pruning.prune(db, rule, dry_run)
    _print_removed(pruned.runs, [], pruned.freed_bytes, dry_run)
    if pruned.file_bytes:
        before, after = map(_size, pruned.file_bytes)
        _say(f"the database's files went from {before} to {after}")


def _print_removed(runs: Selection, also: list[str], freed_bytes: int, dry_run: bool) -> None:
    listed = runs.removed if dry_run else runs.removed[:_MOST_LISTED]
    for run in listed:
        _say(_row(run))
    if more := len(runs.removed) - len(listed):
        _say(f"and {count(more, 'older run')}")
    removed, freed, kept = "removed", "freed", "kept"
    if dry_run:
        removed, freed, kept = "would remove", "would free", "would keep"
    what = ", ".join([count(len(runs.removed), "run"), *also])
    _say(f"{removed} {what}; {freed} {_size(freed_bytes)}")
    spared = (f"{n:,} {_WHY_SPARED[reason]}" for reason, n in runs.spared.items() if n)
    including = " and ".join(spared)
    _say(f"{kept} {count(len(runs.kept), 'run')}{including and f', including {including}'}")


def _row(run: StoredRun) -> str:
    return f"{run.id}  {time.strftime('%Y-%m-%d %H:%M', time.localtime(run.time))}  {run.label}"


def _size(size: int) -> str:
    for unit, name in ((10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return count(size, "byte")


def _say(text: str) -> None:
    output.say(plain(text.rstrip()), err=False)
