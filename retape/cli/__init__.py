"""The command line. Each command imports what it needs when it runs, so that starting is quick."""

import gc
import os
import sys

import click

from retape import __version__
from retape.cassettes.errors import RetapeError
from retape.cli.browse import check, diff, runs, show
from retape.cli.collector import collector, push
from retape.cli.completion import complete_names, completion
from retape.cli.convert import export, import_
from retape.cli.learn import learn
from retape.cli.mcp import mcp
from retape.cli.output import say
from retape.cli.record import record
from retape.cli.refresh import refresh
from retape.cli.replay import replay
from retape.cli.serve import serve
from retape.cli.ui import ui
from retape.reports.text import plain

GC_THRESHOLD = 200_000
"""Nearly all that a command makes lives until it ends, so looking for cycles often is wasted."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)  # click would exit with 1, which means a finding.


@click.group(
    cls=_Commands,
    commands=[
        record,
        replay,
        learn,
        refresh,
        serve,
        mcp,
        runs,
        show,
        diff,
        check,
        ui,
        import_,
        export,
        collector,
        push,
        completion,
    ],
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


complete_names(cli)


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    try:
        cli(prog_name="retape")
    except RetapeError as error:
        say(f"retape: {plain(str(error))}")
        sys.exit(2)
    except BrokenPipeError:
        os._exit(141)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        reason = plain(f"{place}{error.strerror or error}")
        say(f"retape: {reason}. Check the folder, the output and the room on the disk.")
        os._exit(2)  # Python's own exit would try the failed output again.
    finally:
        gc.freeze()  # Otherwise Python walks every object again on its way out.
