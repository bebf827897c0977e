"""The report on two runs, for `diff`, the Python API, the pages and the collector."""

from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run
from retape.replayer.findings.comparison import diff
from retape.replayer.report import Report, report


def compare(old: Run, new: Run, settings: Settings, fail_on: str) -> Report:
    """Runs that different releases may have traced go through `rereading.comparable` first."""
    findings = diff(old, new, settings)
    return report(findings, [old, new], fail_on, settings.severity, tools=settings.tools)
