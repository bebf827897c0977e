"""The public surface of the code as it stands, one fact a line.

A release adds its facts to the frozen list:

    python -m tests.surface.current | LC_ALL=C sort -u -o tests/surface/released.txt \\
        - tests/surface/released.txt

Each name, choice and default is a fact of its own, so that an addition changes no older fact.
What a caller must supply is one fact for the whole call, so that a new requirement changes it.
"""

import inspect
import json
import re
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Literal, TypeAliasType, get_args, get_origin

import attrs
import click
import pytest

import retape
from retape.cassettes.settings import Settings
from retape.cli.commands import cli
from tests.surface import outputs, routes

ROOT = Path(__file__).parents[2]


def facts():
    return {
        *command_facts(cli, "retape"),
        *_entry_points(),
        *_settings(Settings, ""),
        *_python_names(),
        *_cassette_schema(),
        *_documented_variables(),
        *routes.collector(),
        *outputs.facts(),
    }


def command_facts(command, name, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    arguments = [p for p in parameters if isinstance(p, click.Argument)]
    yield f"command {name}"
    # A command that requires fewer parameters than it did breaks no caller.
    required = sum(p.required for p in parameters)
    for number in range(required, max(required, len(arguments)) + 1):
        yield f"command {name} requires {number} parameters"
    for parameter in parameters:
        info = parameter.to_info_dict()
        if parameter in arguments:
            spellings = [f"argument {arguments.index(parameter) + 1}"]
        else:
            spellings = parameter.opts + parameter.secondary_opts
        details = ["is a flag" if info.get("is_flag") else f"has nargs {parameter.nargs}"]
        details += ["may be repeated"] * parameter.multiple
        details += ["is optional"] * (not parameter.required)
        details += [f"accepts {choice}" for choice in info["type"].get("choices", ())]
        if isinstance(parameter.default, str | int | float | Path):
            details.append(f"defaults to {json.dumps(parameter.default, default=str)}")
        variables = parameter.envvar or []
        details += [f"reads {v}" for v in ([variables] if type(variables) is str else variables)]
        yield from (f"command {name} {s} {detail}" for s in spellings for detail in details)
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from command_facts(
                command.get_command(context, child), f"{name} {child}", context
            )


def _entry_points():
    """An entry point's target is private, so the fact is that it loads."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name != "dev")
    for group, points in (
        {"console_scripts": project["scripts"]} | project["entry-points"]
    ).items():
        for name, target in points.items():
            loaded = EntryPoint(name, target, group).load()
            yield f"entry point {group} {name}"
            if group == "pytest11":
                yield from _pytest_plugin(loaded)


def _settings(kind, key):
    if isinstance(kind, TypeAliasType):
        yield from _settings(kind.__value__, key)
    elif get_origin(kind) is Literal:
        yield from (f"setting {key} accepts {value}" for value in get_args(kind))
    elif get_origin(kind) is dict:
        yield from _settings(get_args(kind)[1], f"{key}.*")
    elif get_origin(kind) in (tuple, list):
        yield from _settings(get_args(kind)[0], f"{key}[]")
    elif attrs.has(kind):
        for field in attrs.fields(attrs.resolve_types(kind)):
            inner = f"{key}.{field.name}".removeprefix(".")
            yield from _settings(field.type, inner)
            if isinstance(field.default, str | int | float):
                yield f"setting {inner} defaults to {json.dumps(field.default)}"
        required = sorted(f.name for f in attrs.fields(kind) if f.default is attrs.NOTHING)
        yield f"setting {key or '(top)'} requires {required}"
    elif kind in (str, int, float, bool):
        yield f"setting {key} takes {kind.__name__}"
    else:
        for member in get_args(kind):
            yield from _settings(member, key)


def _python_names():
    for name in retape.__all__:
        value, name = getattr(retape, name), f"retape.{name}"
        yield f"python {name}"
        if inspect.isclass(value):
            yield from _class(value, name)
        else:
            yield from signature_facts(value, name)


def _class(kind, name):
    for base in kind.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in retape.__all__:
            yield f"python {name} inherits {base.__name__}"
    for owner in (base for base in kind.__mro__ if base.__module__ != "builtins"):
        members = dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
        if inspect.isfunction(constructor := members.get("__init__")) and not attrs.has(owner):
            assigned = re.findall(r"\bself\.(\w+)(?=[^=(\n]* = )", inspect.getsource(constructor))
            members = dict.fromkeys(assigned) | members
        for member in (member for member in members if not member.startswith("_")):
            yield f"python {name}.{member}"
            if inspect.isroutine(method := getattr(kind, member, None)):
                yield from signature_facts(method, f"{name}.{member}")


def signature_facts(function, name):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = []
    for position, p in enumerate(parameters, 1):
        subject = f"python {name}({p.name})"
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield f"{subject} is at position {position}"
        if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield f"{subject} may be given by keyword"
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{subject} is {p.kind.description}"
        elif p.default is p.empty:
            required.append(p.name)
        else:
            yield f"{subject} defaults to {p.default!r}"
    yield f"python {name} requires {sorted(required)}"


class _Registrations:
    """Takes the place of pytest's parser and config, and notes what a plugin registers."""

    def __init__(self):
        self.facts, self.stash = [], pytest.Stash()
        self.option, self.retape_unused, self.retape_writes = self, False, False

    def getgroup(self, *_):
        return self

    def addoption(self, *spellings, action="store", choices=(), default=None, **_):
        details = [f"has action {action}", f"defaults to {default!r}"]
        details += [f"accepts {choice}" for choice in choices]
        self.facts += [f"pytest option {s} {detail}" for s in spellings for detail in details]

    def addini(self, name, help, type=None, **_):
        self.facts.append(f"pytest ini {name} takes {type}")

    def addinivalue_line(self, _, line):
        name, options = re.match(r"(\w+)\((.*?)\):", line).groups()
        self.facts += [f"pytest marker {name}({option})" for option in options.split(", ")]


def _pytest_plugin(plugin):
    registrations = _Registrations()
    plugin.pytest_addoption(registrations)
    plugin.pytest_configure(registrations)
    yield from registrations.facts
    fixture = type(pytest.fixture(lambda: None))
    for name, value in vars(plugin).items():
        if isinstance(value, fixture) and not name.startswith("_"):
            yield f"pytest fixture {name}"


def _cassette_schema():
    (path,) = ROOT.glob("cassettes/**/cassette.schema.json")
    schema = json.loads(path.read_text("utf-8"))
    for line in schema["oneOf"]:
        name = line["$ref"].rpartition("/")[2]
        yield from routes.schema_facts(line, schema, f"cassette {name} ", is_input=True)


def _documented_variables():
    for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        names = set(re.findall(r"\bRETAPE_[A-Z_]+", path.read_text("utf-8")))
        # RETAPE_CORPUS is read by the project's tests alone.
        yield from (f"variable {name}" for name in names - {"RETAPE_CORPUS"})


if __name__ == "__main__":
    print(*sorted(facts()), sep="\n")
