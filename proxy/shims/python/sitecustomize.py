"""Python runs this module at start-up, because retape puts its folder first on PYTHONPATH."""

import os
import sys


def _start() -> None:
    if sys.version_info >= (3, 9):  # noqa: UP036  The agent may run any Python.
        import _retape_shim  # type: ignore[import-not-found]

        _retape_shim.install()
        if os.environ.get("RETAPE_SHIM_FUNCTIONS"):
            __import__("_retape_shim.functions").functions.activate(at_start_up=True)
        _retape_shim.serve_tools()

    # Restore the agent's sys.path, and run any sitecustomize that this module shadows.
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_start()
