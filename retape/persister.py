"""Lets a vcrpy or pytest-recording suite keep its recordings as retape cassettes, redacted."""

import os
import warnings
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import attrs
from vcr.persisters.filesystem import CassetteNotFoundError, FilesystemPersister

from retape import config
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import reader
from retape.cassettes.files.writer import Writer
from retape.cassettes.formats import vcr, vcr_export, vcr_matchers, vcr_messages
from retape.cassettes.model import SECRETS_V2, Exchange, Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.history import store

type _Path = str | os.PathLike[str]


class Persister:
    """A vcrpy persister. `name.yaml` is kept as `name.jsonl`, and is read until that exists."""

    _extra_paths: Sequence[_Path] = ()
    _rewrite = False

    @classmethod
    def install(cls, recorder: Any, pytest_config: Any = None) -> None:
        """Registers the persister with a `vcr.VCR`, and makes its matchers accept placeholders.

        Under pytest-recording, pass the hook's `config` too, so that `--record-mode=rewrite` works.
        """
        mode = pytest_config and pytest_config.getoption("--record-mode", None)
        # pytest-recording keeps a marker's extra cassettes in the persister that this replaces.
        extra_paths = getattr(recorder.persister, "extra_paths", ())
        options = {"_extra_paths": extra_paths, "_rewrite": mode == "rewrite"}
        recorder.register_persister(type(cls.__name__, (cls,), options))
        for name in vcr_matchers.COMPARED_PARTS.keys() & recorder.matchers.keys():
            recorder.register_matcher(name, vcr_matchers.lenient(name, recorder.matchers[name]))

    @classmethod
    def load_cassette(cls, cassette_path: _Path, serializer: Any = None) -> tuple[Any, ...]:
        """Raises RetapeError for a damaged cassette, so that vcrpy does not record over it."""
        own = [] if cls._rewrite else [cassette_path]
        found = []
        for path in dict.fromkeys(map(Path, [*own, *cls._extra_paths])):
            with suppress(CassetteNotFoundError):
                found.append(_load(path, serializer))
        if not found:
            raise CassetteNotFoundError(str(_target(cassette_path)))
        requests = [request for part in found for request in part[0]]
        responses = [response for part in found for response in part[1]]
        return requests, responses, *found[0][2:]

    @classmethod
    def save_cassette(
        cls, cassette_path: _Path, cassette_dict: Mapping[str, Any], serializer: Any = None
    ) -> None:
        """What vcrpy left unchanged keeps its timing, and what it cannot hold stays in the file."""
        target = _target(cassette_path)
        if cassette_dict.get("metadata"):
            warnings.warn(f"{target} cannot hold vcrpy's metadata: left out.", stacklevel=2)
        old = reader.read(target) if target.is_file() and not cls._rewrite else None
        before = old.exchanges if old else ()
        kept = [exchange for exchange in before if vcr_export.unheld(exchange)]
        originals: dict[str, deque[Exchange]] = defaultdict(deque)
        for exchange in before:
            if not vcr_export.unheld(exchange):
                originals[repr(_exchange(target, *vcr_export.interaction(exchange)))].append(
                    exchange
                )

        added: list[Exchange] = []
        last = max((exchange.order for exchange in before), default=0)
        for pair in zip(cassette_dict["requests"], cassette_dict["responses"], strict=True):
            exchange = _exchange(target, *pair)
            if same := originals and originals.get(repr(exchange)):
                kept.append(same.popleft())
            else:
                added.append(attrs.evolve(exchange, order=last + len(added) + 1))

        # The span of the recording decides which of its values are clock readings.
        now = datetime.now(UTC)
        started = min((e.started for e in added if e.started), default=now)
        header = (
            old.header if old and kept else Header(store.new_id(), started, features=(SECRETS_V2,))
        )
        writer = Writer(target, header, Redactor(config.load().redact, os.environ))
        for exchange in sorted(kept, key=lambda exchange: exchange.order) + added:
            writer.add(exchange)
        writer.finish(old.outcome if old and kept else Outcome(), force=True)


def _target(name: _Path) -> Path:
    path = Path(name)
    if path.suffix.lower() in (".yaml", ".yml", ".json", ".jsonl"):
        return path.with_suffix(".jsonl")
    return path.with_name(f"{path.name}.jsonl")


def _load(path: Path, serializer: Any) -> Sequence[Any]:
    if not _target(path).is_file():
        return tuple(FilesystemPersister.load_cassette(path, serializer))
    exchanges = reader.read(_target(path)).exchanges
    pairs = [vcr_export.interaction(e) for e in exchanges if not vcr_export.unheld(e)]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _exchange(target: Path, sent: Any, received: dict[str, Any]) -> Exchange:
    try:
        request = vcr_matchers.request(sent)
        response = vcr_messages.response(request.method, received)
    except ValueError as error:
        raise RetapeError(f"cannot write {target}: {error}. Check vcrpy's filters.") from None
    return Exchange(request, response, started=vcr.date(response))
