"""Pairs the steps of two runs: equal calls first, then by similarity, parents and position."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate

from retape.cassettes.http.header_roles import role
from retape.cassettes.settings import Rule
from retape.cassettes.traces.mcp_steps import is_housekeeping
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.matching.nearest import likeness
from retape.replayer.noise.noise_free_key import NoiseFreeKey, call_key

_WINDOW = 8
"""How many unpaired steps on each side of a step's expected position it is compared with."""

type _Skips = tuple[int, _Skips] | None
"""A linked list, last pair first, of how many steps had been skipped at each pair."""


class Alignment:
    """Which step of the old run corresponds to which step of the new run."""

    def __init__(self, old: Run, new: Run, rules: Sequence[Rule] = ()) -> None:
        self.old, self.new = old, new
        self.pairs: dict[int, Step] = {}
        """The old step for each paired step number of the new run."""
        self.partners: dict[int, Step] = {}
        """The new step for each paired step number of the old run."""
        # A tool that runs inside the agent does not advance the position, because its number
        # depends on which calls were attributed to it.
        positions = accumulate(int(step.call_id is None) for step in old.steps)
        self._position = {
            step.step: position for step, position in zip(old.steps, positions, strict=True)
        }
        self._equal_groups: list[tuple[list[Step], list[Step]]] = []
        self._pair_equal(lambda step: step.args_sha and (step.tool, step.args_sha))
        self._pair_equal(call_key)
        noise_free = NoiseFreeKey(old, rules), NoiseFreeKey(new, rules)
        self._pair_equal(lambda step: noise_free[new.numbered.get(step.step) is step].key(step))
        # Tools come last, because they go by the pairs of the model calls that asked for them.
        for olds, news in sorted(self._equal_groups, key=lambda g: g[0][0].call_id is not None):
            self._pair_by_origin(olds, news)
        self._pair_similar(lambda step: step.tool, min_score=1.4)
        self._pair_similar(_family, min_score=0.55)

    def _pair(self, old: Step, new: Step) -> None:
        self.pairs[new.step], self.partners[old.step] = old, new

    def _unpaired(
        self, key: Callable[[Step], Hashable], with_misses: bool
    ) -> Iterable[tuple[list[Step], list[Step]]]:
        """The unpaired old and new steps for each `key` that both runs have."""
        groups: dict[Hashable, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
        for side, (run, paired) in enumerate(((self.old, self.partners), (self.new, self.pairs))):
            for step in run.steps:
                if step.step not in paired and (with_misses or not side or step.source != "miss"):
                    groups[key(step)][side].append(step)
        return [(olds, news) for name, (olds, news) in groups.items() if name and olds and news]

    def _expected_positions(self) -> dict[int, int]:
        """Where in the old run each new step would be, going by the pairs so far."""
        positions, position = {}, 0
        for step in self.new.steps:
            old = self.pairs.get(step.step)
            if step.call_id is None:
                position = self._position[old.step] if old else position + 1
            positions[step.step] = position
        return positions

    def _pair_equal(self, key: Callable[[Step], Hashable]) -> None:
        # Misses are left out: a recording equal to a miss was played to an earlier request.
        uneven = []
        for olds, news in self._unpaired(key, with_misses=False):
            if len(olds) == len(news):
                for old, new in zip(olds, news, strict=True):
                    self._pair(old, new)
                if len(olds) > 1:
                    self._equal_groups.append((olds, news))
            else:
                uneven.append((olds, news))
        expected = self._expected_positions() if uneven else {}

        def cost(old: Step, new: Step) -> float:
            distance = abs(self._position[old.step] - expected[new.step])
            mismatches = (old.output_sha != new.output_sha) + (not self._parents_match(old, new))
            return mismatches + distance / (distance + 1)

        for olds, news in uneven:
            if len(olds) < len(news):
                for old, new in _cheapest_pairing(olds, news, cost):
                    self._pair(old, new)
            else:
                for new, old in _cheapest_pairing(news, olds, lambda new, old: cost(old, new)):
                    self._pair(old, new)

    def _pair_by_origin(self, olds: list[Step], news: list[Step]) -> None:
        """Pairs equal calls anew, since those of parallel callers may start in any order.

        A replayed call goes with the recording whose answer it got, and a tool with the tool that
        the same model call asked for. The rest keep their order.
        """

        def answer(step: Step) -> Hashable:
            return self.new.replayed and (
                step.call_id or (step.call_id is None and step.output_sha)
            )

        def asker(step: Step) -> Hashable:
            if step.call_id is None or not step.parents:
                return None
            if self.old.numbered.get(step.step) is step:
                return step.parents[0]
            return (old := self.pairs.get(step.parents[0])) and old.step

        def variant(step: Step) -> Hashable:
            """The headers that choose among the answers to equal calls of two recordings."""
            run = self.old if self.old.numbered.get(step.step) is step else self.new
            if self.new.replayed or not run.cassette or step.step not in run.exchanges:
                return None
            headers = run.cassette.exchanges[run.exchanges[step.step]].request.headers
            choosing = ("selector", "version", "negotiation")
            return frozenset((k.lower(), v) for k, v in headers if role(k.lower()) in choosing)

        origins: list[Callable[[Step], Hashable]] = [
            lambda step: asker(step) and (asker(step), answer(step)),
            answer,
            asker,
            variant,
            lambda _: True,
        ]
        for origin in origins:
            waiting: dict[Hashable, deque[Step]] = defaultdict(deque)
            for old in olds:
                waiting[origin(old)].append(old)
            unpaired = []
            for new in news:
                if (key := origin(new)) and waiting[key]:
                    self._pair(waiting[key].popleft(), new)
                else:
                    unpaired.append(new)
            olds = sorted((old for rest in waiting.values() for old in rest), key=lambda s: s.step)
            news = unpaired

    def _parents_match(self, old: Step, new: Step) -> bool:
        """Whether a parent of `old` is paired with a parent of `new`, or neither has a parent."""
        paired = (self.pairs[number].step for number in new.parents if number in self.pairs)
        return any(number in old.parents for number in paired) or not (old.parents or new.parents)

    def _pair_similar(self, family: Callable[[Step], Hashable], min_score: float) -> None:
        """Pairs each new step with its best candidate, unless a later step fits that better."""
        groups = self._unpaired(family, with_misses=True)
        expected = self._expected_positions() if groups else {}
        candidates: dict[int, list[Step]] = {}
        rivals: dict[int, list[Step]] = defaultdict(list)
        for olds, news in groups:
            positions = [self._position[old.step] for old in olds]
            for new in news:
                middle = bisect_left(positions, expected[new.step])
                reach = len(olds) if len(olds) * len(news) < 2000 else _WINDOW
                candidates[new.step] = olds[max(0, middle - reach) : middle + reach]
                for old in candidates[new.step]:
                    rivals[old.step].append(new)
        likenesses: dict[tuple[int, int], float] = {}

        def score(old: Step, new: Step) -> float:
            pair = old.step, new.step
            if pair not in likenesses:
                likenesses[pair] = likeness((old.tool, old.args), (new.tool, new.args))
            distance = abs(self._position[old.step] - expected[new.step])
            same_parent = self._parents_match(old, new) and bool(new.parents)
            context = (
                0.3 * same_parent + 0.2 / (1 + distance) + 0.2 * (old.output_sha == new.output_sha)
            )
            return likenesses[pair] + context * (1 if old.tool == new.tool else 0.5)

        # In run order, so that a step's parents are paired before it is.
        for new in self.new.steps:
            free = [old for old in candidates.get(new.step, ()) if old.step not in self.partners]
            for old in sorted(free, key=lambda old: -score(old, new)):
                own_score = score(old, new)
                later = (rival for rival in rivals[old.step][:64] if rival.step > new.step)
                only_candidate = (
                    len(free) == 1 and old.tool == new.tool and len(rivals[old.step]) == 1
                )
                if (
                    own_score >= min_score
                    or only_candidate
                    or self._fills_same_slot(old, new, expected)
                ) and all(score(old, rival) <= own_score for rival in later):
                    self._pair(old, new)
                    break

    def _fills_same_slot(self, old: Step, new: Step, expected: dict[int, int]) -> bool:
        same_role = old.tool == new.tool or old.kind == "model"
        near = abs(self._position[old.step] - expected[new.step]) <= 1
        return same_role and (near or (self._parents_match(old, new) and bool(new.parents)))

    def moved(self) -> list[tuple[Step, Step]]:
        """The smallest set of pairs without which both runs are in the same order."""
        calls = (s for s in self.new.steps if s.call_id is None and not is_housekeeping(s))
        pairs = [(self.pairs[step.step], step) for step in calls if step.step in self.pairs]
        # The pairs that did not move are the longest increasing subsequence of old step numbers.
        tails: list[int] = []
        before: list[int] = []
        for index, (old, _) in enumerate(pairs):
            length = bisect_left(tails, old.step, key=lambda tail: pairs[tail][0].step)
            before.append(tails[length - 1] if length else -1)
            tails[length : length + 1] = [index]
        in_order, index = set(), tails[-1] if tails else -1
        while index >= 0:
            in_order.add(index)
            index = before[index]
        return [pair for index, pair in enumerate(pairs) if index not in in_order]


def _family(step: Step) -> Hashable:
    """A key shared by steps that may be the same call with another model or URL path."""
    if step.kind == "http":
        return step.tool.partition(" ")[0]
    return step.kind == "model" and "model"


def _cheapest_pairing(
    few: list[Step], many: list[Step], cost: Callable[[Step, Step], float]
) -> list[tuple[Step, Step]]:
    """Pairs each of `few` with one of `many`, keeping both orders, at the least total cost."""
    spare = len(many) - len(few)
    if spare > 16 and len(few) * spare > 5000:
        return list(zip(few, many, strict=False))
    # best[n]: the cost of the pairs so far with at most n of `many` skipped, and the skips.
    best: list[tuple[float, _Skips]] = [(0.0, None)] * (spare + 1)
    for index, step in enumerate(few):
        row: list[tuple[float, _Skips]] = []
        for skipped, (total, skips) in enumerate(best):
            total += cost(step, many[index + skipped])
            row.append(row[-1] if row and row[-1][0] <= total else (total, (skipped, skips)))
        best = row
    pairs, skips = [], best[-1][1]
    for index in reversed(range(len(few))):
        assert skips
        skipped, skips = skips
        pairs.append((few[index], many[index + skipped]))
    return pairs
