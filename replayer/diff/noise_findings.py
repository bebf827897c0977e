"""Reports every inexact match: one finding for each place at which values varied."""

from collections.abc import Hashable

from retape.cassettes.traces.steps import Run, Step
from retape.replayer.json_changes import Change
from retape.replayer.noise.substitutions import NoiseChanges, place_and_kinds
from retape.replayer.report import Detail, Finding

_REASONS = {
    "clock": "a clock reading",
    "id": "a generated id",
    "generated": "a generated id",
    "folder": "this run's folder",
    "order": "a list in another order",
    "rule": "a rule in the settings",
    "built-in": "a built-in rule",
    "credential": "a credential in its place",
}


class Noise(Detail, frozen=True):
    kinds: tuple[str, ...]
    step_count: int

    def describe(self) -> tuple[str, str]:
        steps = f", in {self.step_count} steps" * (self.step_count > 1)
        reasons = dict.fromkeys(_REASONS[kind] for kind in self.kinds)
        return f"Matched as {' and '.join(reasons)}{steps}.", ""


class NoiseFindings:
    def __init__(self) -> None:
        self._found: dict[Hashable, Finding] = {}
        self._counted: set[tuple[Finding, int]] = set()
        """A loosely matched step is noted twice: by the matcher, and by the diff."""

    def add(self, run: Run, step: Step, noted: NoiseChanges) -> None:
        tool = step.tool if step.kind == "model" else run.owner(step).tool
        for change, swaps in noted.items():
            place, kinds = place_and_kinds(change, swaps)
            finding = self._found.get((tool, place, *kinds))
            if finding is None:
                shown = (
                    Change(change.path, "(hidden)", "(hidden)") if "credential" in kinds else change
                )
                finding = Finding("noise", "expected", tool, [step], Noise(kinds, 1), [shown])
                self._found[tool, place, *kinds] = finding
            elif (finding, step.step) not in self._counted:
                finding.steps.append(step)
                finding.detail = Noise(kinds, len(finding.steps))
            self._counted.add((finding, step.step))

    def findings(self) -> list[Finding]:
        return list(self._found.values())
