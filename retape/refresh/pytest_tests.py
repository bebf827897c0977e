"""Finds the pytest test that a cassette belongs to, from the cassette's path.

The test files are parsed and never imported, and nothing is read from the cassette.
"""

import ast
import os
import shlex
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

type _Function = ast.FunctionDef | ast.AsyncFunctionDef


class PytestTest(NamedTuple):
    module: Path
    name: str
    """`Class::test[parameters]`."""

    @property
    def record_command(self) -> str:
        node = f"{os.path.relpath(self.module)}::{self.name}"
        return shlex.join(["pytest", node, "--retape=record"])


def find(cassette: Path) -> PytestTest | None:
    """The test of cassettes/MODULE/TEST.jsonl, or the one whose marker names the cassette."""
    cassette = Path(os.path.abspath(cassette))
    stem, bracket, parameters = cassette.stem.partition("[")
    # Parameters that did not fit a file name end in a hash. The whole test is named then.
    suffix = bracket + parameters if parameters.endswith("]") else ""
    folder = cassette.parent
    if folder.parent.name == "cassettes":
        module = folder.parent.parent / f"{folder.name}.py"
        for names, _ in _functions(module):
            if ".".join(names) == stem:
                return PytestTest(module, "::".join(names) + suffix)
    top = next((each.parent for each in cassette.parents if each.name == "cassettes"), None)
    for module in sorted([*top.glob("test_*.py"), *top.glob("*_test.py")]) if top else ():
        for names, function in _functions(module):
            if cassette.with_stem(stem or "_") in _named_cassettes(module, function):
                return PytestTest(module, "::".join(names) + suffix)
    return None


def _functions(module: Path) -> Iterator[tuple[tuple[str, ...], _Function]]:
    """Each function and method of a module, with the names that lead to it."""

    def within(
        body: list[ast.stmt], outer: tuple[str, ...]
    ) -> Iterator[tuple[tuple[str, ...], _Function]]:
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from within(node.body, (*outer, node.name))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield (*outer, node.name), node

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(module.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    yield from within(tree.body, ())


def _named_cassettes(module: Path, function: _Function) -> Iterator[Path]:
    for marker in function.decorator_list:
        match marker:
            case ast.Call(func=ast.Attribute(attr="retape"), args=args, keywords=keywords):
                for name in [*args[:1], *(each.value for each in keywords if each.arg == "name")]:
                    if isinstance(name, ast.Constant) and isinstance(name.value, str):
                        is_path = name.value.endswith(".jsonl")
                        file = name.value if is_path else f"cassettes/{name.value}.jsonl"
                        yield module.parent / file
