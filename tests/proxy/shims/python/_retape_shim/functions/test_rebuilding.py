import dataclasses
import enum
import json
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

import attrs
import pydantic
import pytest
from langchain_core.documents import Document

from retape.proxy.shims.python._retape_shim.functions import exceptions
from retape.proxy.shims.python._retape_shim.functions.rebuilding import rebuild, store_checked
from retape.proxy.shims.python._retape_shim.functions.storing import NotStorable


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    day: date


class Line(TypedDict):
    price: Decimal


@attrs.frozen
class Part:
    colour: Colour


@dataclasses.dataclass(frozen=True)
class Tree:
    part: Part
    below: "list[Tree]"


class Order(pydantic.BaseModel):
    number: UUID = pydantic.Field(alias="id")
    lines: list[Point] = []
    note: str | None = None


class Refused(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        ({"b": 1.0, "a": [None, True, 2**70]}, Any),
        ([(1, b"\xff"), {2}, {3: Path("a")}, timedelta(1.5), float("inf")], Any),
        ({"$type": "tuple", "value": []}, dict),
        ({"at": datetime(2024, 1, 2, tzinfo=UTC)}, dict[str, Any]),
        (date(2024, 1, 2), str | date),
        (None, Tree),
        (Tree(Part(Colour.RED), [Tree(Part(Colour.RED), [])]), Tree | None),
        ({"price": Decimal("1.50")}, Line),
        (Order(id=UUID(int=1), lines=[Point(1, date(2024, 1, 2))]), Order),
        ([(Document("tea", metadata={"page": (1, 2)}), 0.5)], list[tuple[Document, float]]),
    ],
)
def test_a_stored_value_is_rebuilt_with_its_types(value, hint):
    rebuilt = rebuild(json.loads(json.dumps(store_checked(value, hint))), hint, "result")
    assert (rebuilt, repr(rebuilt)) == (value, repr(value))


def test_a_value_that_would_not_come_back_is_refused_with_its_path():
    with pytest.raises(NotStorable, match=r"result\.a\[0\] is of type Part, and would be .* dict"):
        store_checked({"a": [Part(Colour.RED)]}, Any)
    with pytest.raises(NotStorable, match=r"result\[1\] is of type object"):
        store_checked([1, object()], list)
    with pytest.raises(NotStorable, match="does not fit the type Part"):
        rebuild({"size": 1}, Part, "result")


@pytest.mark.parametrize(
    "error", [KeyError("a"), FileNotFoundError(2, "No such file", "a.txt"), Refused(code=7)]
)
def test_an_exception_keeps_its_class_message_and_attributes(error):
    rebuilt = exceptions.rebuild(json.loads(json.dumps(exceptions.store(error))))
    assert (type(rebuilt), str(rebuilt), vars(rebuilt)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize("name", ["this:Error", "builtins:SystemExit", "builtins:print"])
def test_a_cassette_chooses_only_an_exception_class_that_is_loaded(name):
    data = {"classes": [name, "builtins:OSError"], "message": "no", "args": [], "attributes": {}}
    rebuilt = exceptions.rebuild(data)
    assert (type(rebuilt).__bases__, str(rebuilt)) == ((OSError,), "no")
    assert "this" not in sys.modules
