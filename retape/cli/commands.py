"""The list of commands. Only the one that runs is imported, so that starting is quick."""

import sys
from importlib import import_module

import click

from retape import __version__
from retape.cli.completion import cassette_names

# Each command's module in retape.cli, and its summary in `retape --help`.
COMMANDS = {
    "record": ("record", "Run an agent live, and record its calls in a cassette."),
    "replay": ("replay", "Rerun an agent offline, and diff it against the recording."),
    "test": ("test", "Replay the scenarios in the settings, with one summary."),
    "learn": ("learn", "Write rules for the values that vary by themselves."),
    "refresh": ("refresh", "Renew a cassette's answers from real traffic."),
    "serve": ("serve", "Replay or record for an agent started elsewhere."),
    "mcp": ("mcp", "Stand in for a stdio MCP server's command."),
    "runs": ("browse", "List the runs made in this folder, newest first."),
    "show": ("browse", "Print a run as a tree."),
    "diff": ("browse", "Compare two runs; by default, the latest with its baseline."),
    "check": ("check", "Look for bad patterns and broken invariants."),
    "ui": ("ui", "Browse and compare this folder's runs in a web page."),
    "prune": ("prune", "Remove old runs from this folder or from a collector."),
    "import": ("convert", "Make a cassette from a vcrpy cassette or a HAR file."),
    "export": ("convert", "Write a run for vcrpy, as HAR, or as OpenTelemetry spans."),
    "collector": ("collector", "Store a team's traces, and serve pages for them."),
    "push": ("collector", "Send runs to a collector."),
    "completion": ("completion", "Print a shell's completion script."),
}
# The module of each command that only programs run. Help and completion leave these out.
_HIDDEN = {"pytest-worker": "pytest_worker"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _HIDDEN:
            return _load(cmd_name)
        # An unknown name loads every command, so that click can suggest the closest one.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            self.add_command(_load(name))
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)  # click would exit with 1, which means a finding.


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="retape", message="%(prog)s %(version)s")
def cli() -> None:
    """Record an agent's model and tool calls, replay them offline, and diff the runs.

    \b
    Example:
      retape record triage -- python agent.py
      retape replay triage -- python agent.py
    """


def _load(name: str) -> click.Command:
    module, line = COMMANDS.get(name) or (_HIDDEN[name], "")
    defined = vars(import_module(f"retape.cli.{module}")).values()
    command = next(c for c in defined if isinstance(c, click.Command) and c.name == name)
    command.short_help = line
    for parameter in command.params:
        if isinstance(parameter, click.Argument) and parameter.name in ("name", "names"):
            parameter._custom_shell_complete = cassette_names
    return command
