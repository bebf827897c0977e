"""Writes the code that takes a function's place, and hands each call to a hook."""

from __future__ import annotations

from types import CodeType

TYPE_CHECKING = False  # Importing `typing` or `inspect` would slow every Python process.
if TYPE_CHECKING:
    from typing import Any

_VARARGS, _VARKEYWORDS, _COROUTINE = 0x4, 0x8, 0x80
GENERATORS = 0x220
"""The flags of a generator's code, and of an async generator's."""
_PLACEHOLDER = "retape: the hook"


def is_async(code: CodeType) -> bool:
    return bool(code.co_flags & _COROUTINE)


def parameters(code: CodeType) -> tuple[list[str], list[str], str, str]:
    """The positional and the keyword-only names, then those after `*` and `**`, or else ""."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = next(names) if code.co_flags & _VARARGS else ""
    return positional, keyword, rest, next(names) if code.co_flags & _VARKEYWORDS else ""


def stub(code: CodeType, hook: Any, doc: str | None = None) -> CodeType:
    """Code with the parameters, free variables, name and place of `code`.

    The code returns `hook.call(cells, args, kwargs)`, where `cells` is a function whose closure
    holds the free variables.
    """
    positional, keyword, rest, options = parameters(code)
    declared = [*positional, f"*{rest}" if rest else "*" * bool(keyword), *keyword]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    declared.append(options and f"**{options}")
    args = "".join(f"{name}, " for name in positional) + (rest and f"*{rest},")
    kwargs = "".join(f"{name!r}: {name}, " for name in keyword) + (options and f"**{options}")
    free = ", ".join(code.co_freevars)
    opening = "pass" if doc is None else repr(doc)
    define, wait = ("async def", "await") if is_async(code) else ("def", "")
    source = (
        f"def outer({free}):\n"
        f" {define} stub({', '.join(filter(None, declared))}): {opening}; "
        f"return {wait} {_PLACEHOLDER!r}.call(lambda: [{free}], ({args}), {{{kwargs}}})"
    )
    new = compile(source, code.co_filename, "exec", dont_inherit=True)
    for _ in ("outer", "stub"):
        new = next(value for value in new.co_consts if isinstance(value, CodeType))
    kept = ("co_name", "co_qualname", "co_firstlineno")
    return new.replace(
        co_consts=tuple(hook if value == _PLACEHOLDER else value for value in new.co_consts),
        **{field: getattr(code, field) for field in kept if hasattr(code, field)},
    )
