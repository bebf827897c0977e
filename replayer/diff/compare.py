"""Forwards `diff` to the modules that do not yet import it from `findings.comparison`."""

from retape.replayer.findings.comparison import diff

__all__ = ["diff"]
