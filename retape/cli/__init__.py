"""The command line."""

import os
import sys

from retape import startup
from retape.cassettes.diagnostics import describe, is_debugging
from retape.cassettes.errors import RetapeError
from retape.reports.text import plain


def main() -> None:
    startup.collect_garbage_rarely()
    try:
        startup.commands.cli(prog_name="retape")
    except BrokenPipeError:
        os._exit(141)
    except OSError as error:
        _print_error(error, " Check the folder, the output and the room on the disk.")
        os._exit(2)  # Python's own exit would try the failed output again.
    except Exception as error:
        _print_error(error)
        sys.exit(2)


def script() -> None:
    """The installed command. Unlike `main`, it may end the process without raising SystemExit."""
    try:
        main()
    except SystemExit as end:
        if isinstance(end.code, int) and sys.stdout and sys.stderr:
            startup.exit_quickly(end.code)
        raise


def _print_error(error: Exception, advice: str = "") -> None:
    if is_debugging(os.environ):
        # An unforeseen exception's text may quote a secret, and no redactor is at hand here.
        text = f": {plain(str(error))}" if isinstance(error, RetapeError) else ""
        frames = "".join(startup.traceback.format_tb(error.__traceback__))
        startup.output.say(
            f"Traceback (most recent call last):\n{frames}{type(error).__name__}{text}"
        )
    startup.output.say(f"retape: {plain(describe(error))}{advice}")
