"""Reads a cassette's YAML as plain data.

A Python tag names a class or a function. This module never imports or calls that name, and keeps
only the data under the tag.
"""

from collections.abc import Callable
from typing import Any

import yaml
from vcr.serializers import yamlserializer
from yaml.constructor import SafeConstructor

from retape.cassettes.limits import BODY_BYTES, MIB, NESTING

type _Constructor = Callable[[Any, Any], Any]

_YAML = "tag:yaml.org,2002:"
_STANDARD = {
    _YAML + name for name in ("null", "bool", "int", "float", "binary", "str", "seq", "map")
}
_PYTHON_SCALARS = {"none": "null", "bool": "bool", "bytes": "binary", "float": "float"} | {
    "int": "int",
    "long": "int",
}

_MAX_DEPTH = 2 * NESTING
"""Room for a body at the nesting limit, and for the levels around it."""

_NODE_BYTES = 64
"""The approximate memory cost of one value, apart from its text."""


def load(text: str) -> Any:
    """Dicts, lists and scalars only. Raises yaml.YAMLError for anything that cannot be read."""
    try:
        tags = _scan(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.scanner.ScannerError as error:
        if "invalid Unicode character escape" not in str(error.problem):
            raise
        # PyYAML writes surrogate escapes that libyaml, and so vcrpy, refuses to read.
        constructors = SafeConstructor.yaml_constructors | _constructors(
            _scan(text, yaml.SafeLoader)
        )
        loader = type("Loader", (yaml.SafeLoader,), {"yaml_constructors": constructors})
        return yaml.load(text, loader)
    return yamlserializer.with_custom_tags(_constructors(tags)).deserialize(text)


def _scan(text: str, loader: Any) -> set[str]:
    """The tags in `text`. Raises if building the document would exhaust the stack or memory."""
    tags: set[str] = set()
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    size = alias_bytes = 0
    for event in yaml.parse(text, loader):
        if tag := getattr(event, "tag", None):
            tags.add(tag)
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = _NODE_BYTES + len(event.value)
            size += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, size))
            size += _NODE_BYTES
            if len(open_collections) > _MAX_DEPTH:
                raise _error_at(event, f"it is nested more than {_MAX_DEPTH} levels deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise _error_at(event, "an alias is undefined, or refers to what holds it")
            size += sizes[event.anchor]
            alias_bytes += sizes[event.anchor]
            if alias_bytes > BODY_BYTES:
                raise _error_at(event, f"aliases expand past the limit of {BODY_BYTES // MIB} MiB")
    return tags


def _error_at(place: Any, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def _constructors(tags: set[str]) -> dict[str, _Constructor]:
    # JSON has no dates, so a timestamp stays a string. So does a bare `=` or `<<`.
    implicit = {_YAML + name for name in ("timestamp", "value", "merge")}
    table: dict[str, _Constructor] = dict.fromkeys((tags | implicit) - _STANDARD, _untagged)
    for python, standard in _PYTHON_SCALARS.items():
        table[f"{_YAML}python/{python}"] = table[_YAML + standard] = _scalar(standard)
    return table


def _scalar(name: str) -> _Constructor:
    construct = SafeConstructor.yaml_constructors[_YAML + name]

    def checked(loader: Any, node: Any) -> Any:
        try:
            return construct(loader, node)
        except (LookupError, ValueError):
            raise _error_at(node, f"a value is not a valid {name}") from None

    return checked


def _untagged(loader: Any, node: Any) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        data = loader.construct_sequence(node, deep=True)
    else:
        data = loader.construct_mapping(node, deep=True)
    if not node.tag.startswith((f"{_YAML}python/object/apply:", f"{_YAML}python/object/new:")):
        return data
    try:
        return _pickled_data(node.tag, data if isinstance(data, dict) else {"args": data})
    except (LookupError, TypeError, ValueError):
        return data


def _pickled_data(tag: str, pickled: dict[str, Any]) -> Any:
    """The data in a pickled object, taken from its constructor arguments or its state."""
    match tag.rpartition(".")[2], pickled:
        case "BytesIO" | "StringIO", {"state": [content, *_]}:
            return content
        case "bytearray", {"args": [str(content), "latin-1"]}:
            return content.encode("latin-1")
        case "iter", {"args": [list(chunks)]}:
            return [chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks]
        case "OrderedDict", {"args": [pairs]}:
            return dict(pairs)
        case (_, {"dictitems": content} | {"listitems": content} | {"args": [content]}):
            return content
    return pickled
