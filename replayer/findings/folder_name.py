"""Says when a failed replay is explained by the name of the folder that it ran in."""

from retape.cassettes import jsons
from retape.replayer.json_changes import Change
from retape.replayer.noise import shapes
from retape.replayer.report import Amended, Report

_MOST_CHANGES = 20


class NamesFolder(Amended, frozen=True):
    old: str
    new: str

    def describe(self) -> tuple[str, str]:
        message, other_fix = self.difference.describe()
        return message, (
            f"{jsons.spell(self.new)} is the name of this run's folder, and only whole paths are "
            f"translated. Replay in a folder named {jsons.spell(self.old)}, or write a rule for "
            f"the name. If that is not the cause: {other_fix}"
        )


def explain(report: Report, name: str) -> None:
    """Replaces the fix of each root cause that has `name`, the working folder's, as a new word."""
    outcome = report.runs[0].outcome if report.runs else None
    if outcome and outcome.folders.get("cwd", "").endswith(f"/{name}"):
        return
    for root in filter(report.gates, report.groups()):
        olds = (_replaced_by(name, change) for change in root.changes[:_MOST_CHANGES])
        if old := next(filter(None, olds), None):
            root.detail = NamesFolder(root.detail, old, name)


def _replaced_by(name: str, change: Change) -> str | None:
    if not (isinstance(change.new, str) and name in change.new):
        return None
    tokens = shapes.varying(change) or ()
    return next((t.old for t in tokens if t.new == name and len(t.old.split()) == 1), None)
