"""Record an agent's model and tool calls, replay them offline, and diff the runs.

The names in `__all__` are the whole public API. Every module under `retape` is private.
"""

from importlib import import_module as _import_module

__version__ = "0.1.0"
__all__ = [
    "Finding",
    "Persister",
    "ReplayError",
    "Report",
    "RetapeError",
    "Session",
    "Step",
    "Trace",
    "check",
    "diff",
    "load",
    "record",
    "replay",
]

TYPE_CHECKING = False  # The command and the pytest plugin import this, and must start quickly.
if TYPE_CHECKING:
    from retape.api import check, diff, load, record, replay
    from retape.cassettes.errors import RetapeError
    from retape.persister import Persister
    from retape.results import Finding, ReplayError, Report, Session, Step, Trace
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'retape' has no attribute {name!r}")
        module = "persister" if name == "Persister" else "api" if name.islower() else "results"
        return getattr(_import_module(f"retape.{module}"), name)

    def __dir__():
        return [*__all__, "__version__"]
