"""Moves the agent's wall clock by the nanoseconds in RETAPE_SHIM_CLOCK. Monotonic clocks stay real.

The replacements stay in place once they are made, and change nothing while the offset is zero.
`datetime` keeps its classes, since libraries such as pydantic break on a subclass.
"""

from __future__ import annotations

import sys
import time

from . import log, originals, real_clock
from .imports import on_import
from .settings import setting

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Code in these packages reads the real clock, as do pytest's plugins, named `pytest_*`.
_ON_REAL_CLOCK = {"retape", "_retape_shim", "mitmproxy", "_pytest", "xdist", "execnet"}
_UNPATCHED = "it may not follow the recorded clock. Replay with --clock now."

_offset_ns = 0
_offsets_before: list[int] = []


def install() -> None:
    """Sets the clock of a process that starts inside a replay."""
    if __package__ == "_retape_shim" and setting("RETAPE_SHIM_CLOCK") and not _offsets_before:
        real_clock.watch()
        start(setting("RETAPE_SHIM_CLOCK"))


def activate() -> None:
    """Sets the clock and the zone as the variables now say, until `deactivate`."""
    log.write("clock", 0, 0, 1)  # The process may have read the real clock already.
    if (first := _first_copy()) is not None:
        first.start(setting("RETAPE_SHIM_CLOCK"))
    else:
        start(setting("RETAPE_SHIM_CLOCK"))


def deactivate() -> None:
    """Restores the clock from before `activate`. The caller has restored TZ."""
    if (first := _first_copy()) is not None:
        first.deactivate()
    else:
        _move(_offsets_before.pop())


def start(offset: str) -> None:
    _offsets_before.append(_offset_ns)
    is_set = offset.removeprefix("-").isdecimal()
    if is_set:
        _patch_time()
        on_import("datetime", _patch_datetime, _UNPATCHED)
        on_import("uuid", _patch_uuid, _UNPATCHED)
        originals.show_to_time_machine()
    _move(int(offset) if is_set else 0)


def _first_copy() -> Any:
    """The copy of this module that was loaded at start-up, if this is another copy."""
    first = sys.modules.get("_retape_shim.clock")
    return first if __package__ != "_retape_shim" and hasattr(first, "start") else None


def _move(offset_ns: int) -> None:
    global _offset_ns
    if offset_ns != _offset_ns and "uuid" in sys.modules:
        # `uuid` never lets its time run backwards.
        names = vars(sys.modules["uuid"])
        names.update({name: None for name in names if name.startswith("_last_timestamp")})
    _offset_ns = offset_ns
    time.tzset()


def _callers_offset_ns() -> int:
    """The offset for the code that called the function that calls this one."""
    if not _offset_ns or originals.travels:
        return 0
    try:
        package = str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0]
    except ValueError:  # The caller is not Python code.
        return _offset_ns
    return 0 if package in _ON_REAL_CLOCK or package.startswith("pytest_") else _offset_ns


class _Function:
    """Replaces a function of `time`. Like a built-in, it does not become a method in a class."""

    def __init__(self, original: Any, moved: Callable[..., Any]) -> None:
        self.__wrapped__, self._moved = original, moved
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__, self.__doc__ = "time", original.__doc__

    def __call__(self, *args: Any) -> Any:
        offset_ns = _callers_offset_ns()
        if offset_ns:
            return self._moved(self.__wrapped__, offset_ns, *args)
        return self.__wrapped__(*args)

    def __reduce__(self) -> str:
        return str(self.__name__)


def _seconds(offset_ns: int) -> float:
    return (_time_ns() + offset_ns) / 1e9


def _reading(unit_ns: float) -> Callable[..., Any]:
    def moved(original: Any, offset_ns: int, *clock: Any) -> Any:
        value = original(*clock)
        if clock and clock[0] != time.CLOCK_REALTIME:
            return value
        return value + (offset_ns if unit_ns == 1 else offset_ns / unit_ns)

    return moved


def _from_seconds(original: Any, offset_ns: int, *args: Any) -> Any:
    is_now = not args or (len(args) == 1 and args[0] is None)
    return original(_seconds(offset_ns)) if is_now else original(*args)


def _from_fields(required: int) -> Callable[..., Any]:
    def moved(original: Any, offset_ns: int, *args: Any) -> Any:
        now = [_localtime(_seconds(offset_ns))] if len(args) == required else []
        return original(*args, *now)

    return moved


_time_ns, _localtime = time.time_ns, time.localtime
_TIME_FUNCTIONS = {
    "time": _reading(1e9),
    "time_ns": _reading(1),
    "clock_gettime": _reading(1e9),
    "clock_gettime_ns": _reading(1),
    "localtime": _from_seconds,
    "gmtime": _from_seconds,
    "ctime": _from_seconds,
    "asctime": _from_fields(0),
    "strftime": _from_fields(1),
}


def _patch_time() -> None:
    """Also replaces the functions in the modules that ran `from time import ...` earlier."""
    new = {}
    for name, moved in _TIME_FUNCTIONS.items():
        original = getattr(time, name, None)
        if type(original) is type(len):  # Otherwise it is replaced already, or the agent's mock.
            new[id(original)] = _Function(original, moved)
            originals.replaced[time, name] = original, new[id(original)]
    for module in list(sys.modules.values()) if new else ():
        # A subclass of the module type may load itself when it is looked at.
        names = vars(module) if type(module) is type(sys) else {}
        if names is not globals() and not new.keys().isdisjoint(map(id, list(names.values()))):
            names.update({k: new[id(v)] for k, v in list(names.items()) if id(v) in new})
    # freezegun finds the functions to freeze by the ids that they had when it was imported.
    known: Any = getattr(sys.modules.get("freezegun.api"), "_real_time_object_ids", set())
    known.update(map(id, new.values()))


def _patch_datetime(_: Any) -> None:
    classes = sys.modules.get("_datetime")
    if classes is None or (classes.date, "today") in originals.replaced:
        return  # The pure Python classes read `time.time`.
    date, datetime = classes.date, classes.datetime
    real_now, real_utcnow = vars(datetime)["now"], vars(datetime)["utcnow"]
    real_today = vars(date)["today"]

    def now(cls: Any, tz: Any = None) -> Any:
        offset_ns = _callers_offset_ns()
        if not offset_ns:
            return real_now(cls, tz)
        return vars(datetime)["fromtimestamp"](cls, _seconds(offset_ns), tz)

    def utcnow(cls: Any) -> Any:
        offset_ns = _callers_offset_ns()
        if sys.version_info >= (3, 12):  # noqa: UP036  The agent may run an older Python.
            import warnings

            text = "datetime.datetime.utcnow() is deprecated and scheduled for removal in a future"
            advice = "Use timezone-aware objects to represent datetimes in UTC"
            text = f"{text} version. {advice}: datetime.datetime.now(datetime.UTC)."
            warnings.warn(text, DeprecationWarning, stacklevel=2)  # As the original does.
        elif not offset_ns:
            return real_utcnow(cls)
        moment = vars(datetime)["fromtimestamp"](cls, _seconds(offset_ns), classes.timezone.utc)
        return moment.replace(tzinfo=None)

    def today(cls: Any) -> Any:
        offset_ns = _callers_offset_ns()
        if offset_ns and isinstance(time.time, _Function):  # The original follows a mock there.
            return cls.fromtimestamp(_seconds(offset_ns))
        return real_today(cls)

    methods: list[tuple[Any, Any]] = [(datetime, now), (datetime, utcnow), (date, today)]
    for owner, method in methods:
        name = method.__name__
        originals.replaced[owner, name] = vars(owner)[name], classmethod(method)
        originals.put(owner, name, originals.replaced[owner, name][1])


def _patch_uuid(module: Any) -> None:
    """`uuid1` prefers the C library's generator, which reads the real clock."""
    generate = module._generate_time_safe

    def generate_moved() -> Any:
        data, is_safe = generate()
        ticks = module.UUID(bytes=data).time + _callers_offset_ns() // 100
        low, middle, high = ticks & 0xFFFFFFFF, ticks >> 32 & 0xFFFF, ticks >> 48 & 0xFFF
        head = low << 32 | middle << 16 | 0x1000 | high
        return head.to_bytes(8, "big") + data[8:], is_safe

    if generate:
        module._generate_time_safe = generate_moved
