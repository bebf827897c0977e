"""The command line. Each command imports what it needs when it runs, so that starting is quick."""

import gc
import os
import sys

GC_THRESHOLD = 200_000
"""Nearly all that a command makes lives until it ends, so looking for cycles often is wasted."""


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    from retape.cassettes.errors import RetapeError
    from retape.cli.commands import cli

    try:
        cli(prog_name="retape")
    except RetapeError as error:
        _complain(str(error))
        sys.exit(2)
    except BrokenPipeError:
        os._exit(141)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        reason = f"{place}{error.strerror or error}"
        _complain(f"{reason}. Check the folder, the output and the room on the disk.")
        os._exit(2)  # Python's own exit would try the failed output again.
    finally:
        gc.freeze()  # Otherwise Python walks every object again on its way out.


def _complain(text: str) -> None:
    from retape.cli.output import say
    from retape.reports.text import plain

    say(f"retape: {plain(text)}")
