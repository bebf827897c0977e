"""Single faults injected into generated runs. `pytest -s` prints the figures."""

import copy
import random
from collections import Counter

import attrs

from tests.support.runs import Use, compared, live, random_script, replay, stored

SEEDS = range(36)
DIALECTS = ("chat", "messages", None)


def places(script):
    for turn in script:
        for use in turn:
            if use.script is None:
                yield script, turn, use
            else:
                yield from places(use.script)


def other_argument(use):
    key, value = list(use.args.items())[-1]
    return {key: value + (1 if isinstance(value, int) else "x")}


def inject(fault, script, rng, dialect):
    """Changes `script`. Returns the faulty use's label, and whether a replay can show the fault.

    A fault "by the model" lies in its answer; the others lie in a tool's code or in the world.
    """
    candidates = list(places(script))
    if fault == "write and echo":
        candidates = [place for place in candidates if place[2].name == "get_item"]
    elif fault.endswith(" call"):
        candidates = [place for place in candidates if place[2].method]
    owner, turn, use = rng.choice(candidates)
    extra = Use("search", {"q": "unasked", "page": 1}, "GET", "extra")
    match fault:
        case "changed argument in a call":
            use.sends = other_argument(use)
        case "dropped call":
            use.calls = 0
        case "duplicated call":
            use.calls = 2
        case "changed output":
            use.gives = rng.choice(({"size": -1}, {"id": "r7000000"}))
            return use.label, not use.method
        case "lost field":
            use.gives = {rng.choice(("size", "id")): None}
            return use.label, not use.method
        case "added call":
            turn.insert(rng.randint(0, len(turn)), extra)
            return "extra", not dialect
        case "write and echo":
            write = Use("set_item", {**use.args, "note": "overwritten"}, "PUT", "extra")
            owner.insert(owner.index(turn), [write])
            return "extra", not dialect
        case "changed argument by the model":
            use.args = use.args | other_argument(use)
            return use.label, False
        case "dropped by the model":
            turn.remove(use)
            return use.label, False
        case "duplicated by the model":
            turn.append(attrs.evolve(use))
            return use.label, False
    return use.label, True


FAULTS = (
    "changed argument in a call",
    "dropped call",
    "duplicated call",
    "added call",
    "changed output",
    "lost field",
    "write and echo",
    "changed argument by the model",
    "dropped by the model",
    "duplicated by the model",
)


def comparisons(old, old_stored, script, replayable, shuffle=False):
    new = live(script, "new", old.agent.dialect, shuffle)
    yield "live", new, compared(old.run, new.run)
    yield "live, stored", new, compared(old_stored, stored(new.run))
    if replayable:
        new = replay(old, script, shuffle=shuffle)
        yield "replay", new, compared(old.run, new.run)
        yield "replay, stored", new, compared(old_stored, stored(new.run))
        new = replay(old, script, loose=True, shuffle=shuffle)
        yield "loose replay", new, compared(old.run, new.run)


def recordings():
    for seed in SEEDS:
        rng, dialect = random.Random(seed), DIALECTS[seed % 3]
        script = random_script(rng, dialect)
        old = live(script, dialect=dialect)
        yield seed, rng, script, old, stored(old.run)


def names(found, label, old, new, by_model):
    """A fault in a model's answer is named by that model step, with the tool's finding under it."""
    root = found[0]
    sides = {"old": old, "new": new}

    def about(finding):
        return any(sides[step.run_id].label(step) == label for step in finding.steps[:1])

    if not by_model:
        return about(root)
    asking = {
        (step.run_id, step.parents[0])
        for side in sides.values()
        for step in side.run.steps
        if step.call_id and side.label(step) == label
    }
    return any((step.run_id, step.step) in asking for step in root.steps) and any(
        about(finding) for finding in found if finding.caused_by is root
    )


def test_the_first_root_cause_names_the_injected_step():
    total, named, alone, wrong, unreported = Counter(), Counter(), Counter(), [], []
    faults = 0
    for seed, rng, script, old, old_stored in recordings():
        dialect = old.agent.dialect
        for fault in FAULTS if dialect else FAULTS[:-3]:
            faulty = copy.deepcopy(script)
            label, replayable = inject(fault, faulty, rng, dialect)
            by_model = bool(dialect) and (label == "extra" or fault.endswith("by the model"))
            faults += 1
            for mode, new, found in comparisons(old, old_stored, faulty, replayable):
                total[mode] += 1
                if all(finding.severity == "expected" for finding in found):
                    unreported.append((seed, fault, mode))
                elif names(found, label, old, new, by_model):
                    named[mode] += 1
                else:
                    wrong.append((seed, fault, mode, found[0].pattern, found[0].tool))
                alone[mode] += sum(not f.caused_by and f.severity != "expected" for f in found) <= 1
    for mode, count in total.items():
        print(
            f"\n{mode}: {named[mode]} of {count} named, {alone[mode]} with no second root", end=""
        )
    print(
        f"\n{faults} faults: {named.total()} of {total.total()} named, {len(unreported)} unreported"
    )
    assert not unreported
    assert all(named[mode] >= 0.95 * total[mode] for mode in total), wrong


def test_unchanged_and_reordered_runs_raise_nothing_above_expected():
    total, alarms = 0, []
    for seed, rng, script, old, old_stored in recordings():
        for shuffle in (False, True):
            for mode, _, found in comparisons(old, old_stored, script, True, shuffle):
                total += 1
                raised = [f for f in found if f.severity != "expected" or not shuffle]
                alarms += [(seed, mode, f.pattern, f.message) for f in raised]
        for turn in script:
            # A write and a call that are given the same id are not independent.
            if not any(use.method == "PUT" and use.needs for use in turn):
                rng.shuffle(turn)
        for mode, _, found in comparisons(
            old, old_stored, script, replayable=not old.agent.dialect
        ):
            total += 1
            alarms += [
                (seed, mode, f.pattern, f.message) for f in found if f.severity != "expected"
            ]
    print(f"\nunchanged or reordered: {len(alarms)} false alarms in {total} comparisons")
    assert not alarms
