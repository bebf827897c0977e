"""Converts between retape's models and plain data."""

from collections.abc import Callable
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from typing import Any

import attrs
import cattrs

from retape.cassettes.model import Json

converter = cattrs.Converter(omit_if_default=True)

_TYPE_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def _without_coercion(value: Json, kind: type) -> Json:
    # By default cattrs coerces, which reads "false" as True and null as "None".
    if type(value) is int and kind in (int, float) and abs(value) >= 2**63:
        raise ValueError("the number is out of range")
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"expected {_TYPE_NAMES[kind]}")


for _kind in _TYPE_NAMES:
    converter.register_structure_hook(_kind, _without_coercion)


@converter.register_structure_hook_factory(attrs.has)
def _from_object(kind: type) -> Callable[[Json, type], Any]:
    # By default cattrs reads any text or list as a model in which every field has its default.
    hook: Callable[[Json, type], Any] = converter.gen_structure_attrs_fromdict(kind)

    def checked(value: Json, _: type) -> Any:
        if not isinstance(value, dict):
            raise ValueError("expected an object")
        return hook(value, kind)

    return checked


converter.register_structure_hook_func(lambda kind: kind is Json, lambda value, _: value)
converter.register_unstructure_hook_func(lambda kind: kind is Json, lambda value: value)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def moment(text: Json, _: type = datetime) -> datetime:
    if not isinstance(text, str):
        raise ValueError("expected an RFC 3339 time")
    value = datetime.fromisoformat(text.upper())
    if value.utcoffset() and value.year in (MINYEAR, MAXYEAR):
        # Such a time means "never", and converting it to UTC could overflow.
        return value.replace(tzinfo=UTC)
    return value if value.tzinfo else value.replace(tzinfo=UTC)


converter.register_structure_hook(datetime, moment)
converter.register_unstructure_hook(datetime, timestamp)


class StructureError(ValueError):
    """Data does not fit a model. `path` is a JSONPath to the first value that is wrong."""

    def __init__(self, reason: str, path: str) -> None:
        super().__init__(f"{reason} @ {path}")
        self.reason, self.path = reason, path


def structure[T](data: Json, kind: type[T]) -> T:
    """Raises StructureError."""
    try:
        return converter.structure(data, kind)
    except Exception as error:  # Hooks fail in many ways on data of the wrong shape.
        # cattrs gives each problem only as text: its reason, " @ " and its path.
        problem = cattrs.transform_error(error, format_exception=_describe)[0]
        reason, _, path = problem.rpartition(" @ $")
        raise StructureError(reason, f"${path}") from None


def _describe(error: BaseException, kind: Any) -> str:
    if type(error) is ValueError:
        return str(error)
    choices = getattr(getattr(kind, "__value__", kind), "__args__", ())
    if choices and all(isinstance(choice, str) for choice in choices):
        return f"expected one of {', '.join(choices)}"
    return cattrs.v.format_exception(error, kind)
