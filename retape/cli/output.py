"""The options and the printing functions that the commands share."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from retape import settings_file, startup
from retape.cassettes.diagnostics import Notice
from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.files import unfinished
from retape.cassettes.files.outline import is_cassette
from retape.reports.text import count, notice_lines, plain

if TYPE_CHECKING:
    from retape.replayer.report import Report
    from retape.runner.setup import Options

REPORT_SUFFIXES = (".json", ".html", ".md", ".xml")
_MAX_WARNINGS = 10


def say(text: str, err: bool = True) -> None:
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def say_json(data: bytes) -> None:
    """Prints JSON, escaping the control characters that JSON itself lets through."""
    unsafe = r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    text = re.sub(unsafe, lambda match: f"\\u{ord(match[0]):04x}", data.decode())
    click.echo(text.encode(), nl=False)


def warn(warnings: Iterable[str]) -> None:
    print_notices([Notice("warning", text) for text in warnings])


def print_notices(notices: Iterable[Notice]) -> None:
    """Prints a run's notices: every error and debug line, and the first few warnings."""
    warned = 0
    for level, text in notices:
        warned += level == "warning"
        if level != "warning" or warned <= _MAX_WARNINGS:
            for line in notice_lines(level, text):
                say(f"retape: {level}: {line}")


def recover(*folders: Path) -> None:
    """Recovers the recordings that a crash left unfinished, and prints where they are."""
    for folder in dict.fromkeys((Path("cassettes"), *folders)):
        for path, calls in unfinished.recover(folder):
            say(
                f"retape: recovered {count(calls, 'call')} of an interrupted recording in "
                f"{plain(str(path))}. It replays as far as it got."
            )


def writable(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    return check_writable(path)


def check_writable(path: Path | None) -> Path | None:
    """Raises RetapeError if `path` is unwritable or is a cassette. Called before the agent runs."""
    if path:
        with file_errors("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch()
                path.unlink()
        if path.is_file() and path.stat().st_size and is_cassette(path):
            raise RetapeError(f"{path} is a cassette, and would be lost. Choose another file.")
    return path


def _report_files(
    context: click.Context, parameter: click.Parameter, paths: tuple[Path, ...]
) -> tuple[Path, ...]:
    for path in paths:
        if path.suffix.lower() not in REPORT_SUFFIXES:
            raise RetapeError(f"--report {path}: end its name in {', '.join(REPORT_SUFFIXES)}.")
        writable(context, parameter, path)
    return paths


class AgentCommand(click.Command):
    """A command of the form NAME -- COMMAND."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        agent = args[args.index("--") + 1 :] if "--" in args else []
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = "The agent's command goes after `--`."
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None
        # click would take the agent's first word for the name, and run the rest.
        if len(agent) > len(ctx.params.get("command") or ()):
            raise RetapeError(f"NAME is missing. Write: {ctx.command_path} NAME -- COMMAND")
        return rest


def take_scenario(
    name: str, command: tuple[str, ...], options: "Options"
) -> tuple[str, tuple[str, ...], "Options"]:
    """With no `command`, gives the scenario's name, command and options, and moves to its folder.

    Pass the paths on the command line through `anchored` first.
    """
    if command:
        return name, command, options
    scenario = startup.scenarios.required(name, click.get_current_context().info_name or "")
    return scenario.name, scenario.command, scenario.apply(options)


def anchored(path: Path, command: tuple[str, ...]) -> Path:
    """`path` in a form that still names the same file after `take_scenario`."""
    settings = None if command else settings_file.find()
    return path.absolute() if settings and settings.parent != Path() else path


FILE = click.Path(dir_okay=False, readable=False, path_type=Path)

agent_command = click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
trace_option = click.option(
    "--trace", type=FILE, callback=writable, help="Also write the run's trace to this file."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


scratch_option = click.option(
    "--scratch/--no-scratch",
    default=None,
    help="Run the agent over a throwaway view of this folder and the home: its writes vanish.",
)


isolate_option = click.option(
    "--isolate",
    is_flag=True,
    help="Run the agent where nothing but the replayer is reachable (Linux).",
)


def replay_options[F: Callable[..., object]](command: F) -> F:
    """A flag that is not given is None, so that the settings decide."""
    for flag, default, text in (
        (
            "--strict/--no-strict",
            None,
            "Match folders and generated values, such as clocks and request ids, exactly.",
        ),
        (
            "--loose",
            False,
            "Give a changed request its old answer, so that one rerun shows every difference.",
        ),
        ("--pace/--no-pace", None, "Answer at the recorded speed, not at once."),
    ):
        command = click.option(flag, is_flag=True, default=default, help=text)(command)
    return command


def input_options[F: Callable[..., object]](command: F) -> F:
    """The options for what a replayed agent reads apart from the network."""
    clock = click.option(
        "--clock",
        type=click.Choice(["recorded", "now"], case_sensitive=False),
        help="The time that a Python or Node agent sees.  [default: recorded]",
    )
    random = click.option(
        "--random",
        type=click.Choice(["recorded", "fresh"], case_sensitive=False),
        help="The random numbers that a Python or Node agent gets.  [default: recorded]",
    )
    tools = click.option(
        "--tools",
        type=click.Choice(["run", "recorded", "unchecked"], case_sensitive=False),
        help="Tools inside the agent: run and check them, give them their recorded results, or "
        "run them and let their results differ.  [default: run]",
    )
    return tools(scratch_option(clock(random(command))))


def report_options[F: Callable[..., object]](
    fail_on: str, explain: bool = True
) -> Callable[[F], F]:
    reports = click.option(
        "--report",
        "reports",
        type=FILE,
        multiple=True,
        callback=_report_files,
        help=f"Write the findings to a file: {', '.join(REPORT_SUFFIXES)}. Repeatable.",
    )
    gate = click.option(
        "--fail-on",
        type=click.Choice(["fatal", "suspicious", "expected", "never"], case_sensitive=False),
        default=fail_on,
        show_default=True,
        help="Exit with status 1 on a finding this severe.",
    )
    labels = click.option(
        "--explain", is_flag=True, help="Ask the model in the settings to label the findings."
    )
    return lambda command: reports(gate(labels(command) if explain else command))


def conclude(
    report: "Report",
    paths: Sequence[Path],
    explain: bool,
    as_json: bool = False,
    err: bool = False,
) -> NoReturn:
    """Shows and writes a report, and exits with its verdict."""
    if explain:
        warn(filter(None, [startup.explain.explain(report, startup.config.load(), os.environ)]))
    if as_json:
        click.echo(startup.report_files.as_json(report), nl=False)
    else:
        say("\n".join(startup.terminal.lines(report)), err)
    for path in paths:
        startup.report_files.write(report, path)
    sys.exit(0 if report.passed else 1)
