"""Separates noise from real changes in the output of a tool that runs inside the agent."""

from collections.abc import Sequence

from retape.cassettes import jsons
from retape.cassettes.settings import Rule
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff import drift, excused
from retape.replayer.json_changes import ABSENT, Change
from retape.replayer.noise.classifier import NoiseChanges, NoiseClassifier
from retape.replayer.noise.noise_free_key import scope
from retape.replayer.noise.rules import Applicable


def split(
    noise: NoiseClassifier, found: list[Change], applicable: Applicable
) -> tuple[list[Change], NoiseChanges]:
    """`NoiseClassifier.split`, for changes to an output."""
    real, noted = noise.split(found, applicable)
    if applicable.any:
        real = [change for change in real if not _is_noise_as_json(noise, change, applicable)]
    return real, noted


def _is_noise_as_json(noise: NoiseClassifier, change: Change, applicable: Applicable) -> bool:
    """Whether a field of a tool's output is excused in the JSON text that the model is sent.

    A trace holds that text parsed, where a pattern that includes the field's name cannot match.
    """
    if isinstance(change.path, str) or not change.path or ABSENT in (change.old, change.new):
        return False
    name = jsons.spell(change.path[-1])
    for colon in (": ", ":"):
        old, new = (f"{name}{colon}{jsons.spell(v)}" for v in (change.old, change.new))
        if not noise.split([Change(change.path, old, new)], applicable)[0]:
            return True
    return False


class Outputs:
    """Compares two answers to one call, in one run or in two, under the rules that a diff uses."""

    def __init__(self, runs: Sequence[Run], rules: Sequence[Rule]) -> None:
        self._runs, self._rules = {run.id: run for run in runs}, rules
        self._classifiers: dict[tuple[str, str], NoiseClassifier] = {}

    def changes(self, old: Step, new: Step) -> list[Change]:
        found = drift.step_changes(old, new)
        if not found or new.call_id is None:
            return found
        pair = old.run_id, new.run_id
        before, after = (self._runs[run_id] for run_id in pair)
        if pair not in self._classifiers:
            self._classifiers[pair] = excused.classifier(before, after)
        return split(self._classifiers[pair], found, Applicable(self._rules, scope(after, new)))[0]
