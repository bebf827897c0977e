"""Pairs the steps of two runs: by content first, then by likeness, the graph and position."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate

from retape.cassettes.settings import Rule
from retape.cassettes.traces.mcp_steps import is_housekeeping
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.matching.nearest import likeness
from retape.replayer.noise.noise_free_key import NoiseFreeKey, call_key

_WINDOW = 8
"""How many unpaired steps on each side of a step's expected place it is compared with."""

type Choices = tuple[int, Choices] | None


class Alignment:
    """`pairs` maps the number of a step in the new run to its step in the old."""

    def __init__(self, old: Run, new: Run, rules: Sequence[Rule] = ()) -> None:
        self.old, self.new = old, new
        self.pairs: dict[int, Step] = {}
        self.partners: dict[int, Step] = {}
        """The other way round."""
        # Tools that run inside the agent take no place: theirs depends on the calls they are given.
        places = accumulate(int(step.call_id is None) for step in old.steps)
        self._position = {step.step: place for step, place in zip(old.steps, places, strict=True)}
        self._pair_equal(lambda step: step.args_sha and (step.tool, step.args_sha))
        self._pair_equal(call_key)
        quiet = NoiseFreeKey(old, rules), NoiseFreeKey(new, rules)
        self._pair_equal(lambda step: quiet[new.numbered.get(step.step) is step].key(step))
        self._pair_alike(lambda step: step.tool, least=1.4)
        self._pair_alike(_family, least=0.55)

    def _pair(self, old: Step, new: Step) -> None:
        self.pairs[new.step], self.partners[old.step] = old, new

    def _unpaired(
        self, key: Callable[[Step], Hashable], misses: bool
    ) -> Iterable[tuple[list[Step], list[Step]]]:
        groups: dict[Hashable, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
        for side, (run, paired) in enumerate(((self.old, self.partners), (self.new, self.pairs))):
            for step in run.steps:
                if step.step not in paired and (misses or not side or step.source != "miss"):
                    groups[key(step)][side].append(step)
        return [(olds, news) for name, (olds, news) in groups.items() if name and olds and news]

    def _expected(self) -> dict[int, int]:
        """Where in the old run each new step would be, going by the pairs so far."""
        places, place = {}, 0
        for step in self.new.steps:
            old = self.pairs.get(step.step)
            if step.call_id is None:
                place = self._position[old.step] if old else place + 1
            places[step.step] = place
        return places

    def _pair_equal(self, key: Callable[[Step], Hashable]) -> None:
        # A miss equals only a recording that an earlier request has used up.
        uneven = []
        for olds, news in self._unpaired(key, misses=False):
            if len(olds) == len(news):
                for old, new in zip(olds, news, strict=True):
                    self._pair(old, new)
            else:
                uneven.append((olds, news))
        expected = self._expected() if uneven else {}

        def cost(old: Step, new: Step) -> float:
            distance = abs(self._position[old.step] - expected[new.step])
            strangers = (old.output_sha != new.output_sha) + (not self._kin(old, new))
            return strangers + distance / (distance + 1)

        for olds, news in uneven:
            if len(olds) < len(news):
                for old, new in _cheapest(olds, news, cost):
                    self._pair(old, new)
            else:
                for new, old in _cheapest(news, olds, lambda new, old: cost(old, new)):
                    self._pair(old, new)

    def _kin(self, old: Step, new: Step) -> bool:
        """Whether the two hang from paired steps, or both from none."""
        paired = (self.pairs[number].step for number in new.parents if number in self.pairs)
        return any(number in old.parents for number in paired) or not (old.parents or new.parents)

    def _pair_alike(self, family: Callable[[Step], Hashable], least: float) -> None:
        groups = self._unpaired(family, misses=True)
        expected = self._expected() if groups else {}
        olds_near: dict[int, list[Step]] = {}
        rivals: dict[int, list[Step]] = defaultdict(list)
        for olds, news in groups:
            places = [self._position[old.step] for old in olds]
            for new in news:
                middle = bisect_left(places, expected[new.step])
                reach = len(olds) if len(olds) * len(news) < 2000 else _WINDOW
                olds_near[new.step] = olds[max(0, middle - reach) : middle + reach]
                for old in olds_near[new.step]:
                    rivals[old.step].append(new)
        likenesses: dict[tuple[int, int], float] = {}

        def score(old: Step, new: Step) -> float:
            pair = old.step, new.step
            if pair not in likenesses:
                likenesses[pair] = likeness((old.tool, old.args), (new.tool, new.args))
            distance = abs(self._position[old.step] - expected[new.step])
            kin = self._kin(old, new) and bool(new.parents)
            context = 0.3 * kin + 0.2 / (1 + distance) + 0.2 * (old.output_sha == new.output_sha)
            return likenesses[pair] + context * (1 if old.tool == new.tool else 0.5)

        # In run order, so that a step's parents are paired before it is.
        for new in self.new.steps:
            free = [old for old in olds_near.get(new.step, ()) if old.step not in self.partners]
            for old in sorted(free, key=lambda old: -score(old, new)):
                own = score(old, new)
                later = (rival for rival in rivals[old.step][:64] if rival.step > new.step)
                only = len(free) == 1 and old.tool == new.tool and len(rivals[old.step]) == 1
                if (own >= least or only or self._in_place(old, new, expected)) and all(
                    score(old, rival) <= own for rival in later
                ):
                    self._pair(old, new)
                    break

    def _in_place(self, old: Step, new: Step, expected: dict[int, int]) -> bool:
        same_role = old.tool == new.tool or old.kind == "model"
        near = abs(self._position[old.step] - expected[new.step]) <= 1
        return same_role and (near or (self._kin(old, new) and bool(new.parents)))

    def moved(self) -> list[tuple[Step, Step]]:
        """The fewest pairs that, taken out, leave the others in one order in both runs."""
        calls = (s for s in self.new.steps if s.call_id is None and not is_housekeeping(s))
        pairs = [(self.pairs[step.step], step) for step in calls if step.step in self.pairs]
        tails: list[int] = []
        before: list[int] = []
        for index, (old, _) in enumerate(pairs):
            length = bisect_left(tails, old.step, key=lambda tail: pairs[tail][0].step)
            before.append(tails[length - 1] if length else -1)
            tails[length : length + 1] = [index]
        steady, index = set(), tails[-1] if tails else -1
        while index >= 0:
            steady.add(index)
            index = before[index]
        return [pair for index, pair in enumerate(pairs) if index not in steady]


def _family(step: Step) -> Hashable:
    """Steps that may be one call under two names: another model, or another path."""
    if step.kind == "http":
        return step.tool.partition(" ")[0]
    return step.kind == "model" and "model"


def _cheapest(
    few: list[Step], many: list[Step], cost: Callable[[Step, Step], float]
) -> list[tuple[Step, Step]]:
    """Pairs each of `few` with one of `many`, keeping both orders, at the least total cost."""
    spare = len(many) - len(few)
    if spare > 16 and len(few) * spare > 5000:
        return list(zip(few, many, strict=False))
    # best[n]: the cost of the pairs so far with at most n of `many` skipped, and their choices.
    best: list[tuple[float, Choices]] = [(0.0, None)] * (spare + 1)
    for index, step in enumerate(few):
        row: list[tuple[float, Choices]] = []
        for skipped, (total, choices) in enumerate(best):
            total += cost(step, many[index + skipped])
            row.append(row[-1] if row and row[-1][0] <= total else (total, (skipped, choices)))
        best = row
    pairs, choices = [], best[-1][1]
    for index in reversed(range(len(few))):
        assert choices
        skipped, choices = choices
        pairs.append((few[index], many[index + skipped]))
    return pairs
