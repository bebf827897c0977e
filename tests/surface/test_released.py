"""Everything in released.txt is a promise: the surface may grow, and may not shrink."""

from pathlib import Path

import click
import pytest

from tests.surface import current

RELEASED = Path(__file__).with_name("released.txt").read_text("utf-8").splitlines()


@pytest.fixture(scope="module")
def facts():
    return current.facts()


def broken(promised, facts):
    return sorted(set(promised) - set(facts))


def test_every_released_fact_still_holds(facts):
    lost = broken(RELEASED, facts)
    assert not lost, "\n".join(["These were released, and must keep working:", *lost])


def test_the_released_facts_are_sorted_and_unique():
    assert RELEASED
    assert sorted(set(RELEASED)) == RELEASED


def test_a_doctored_fact_is_reported(facts):
    real, doctored = (f"command retape runs {flag} is a flag" for flag in ("--json", "--jason"))
    assert broken([real, doctored], facts) == [doctored]


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1, c=2, *, d=3: None, False),
        (lambda a, b=1, *, c: None, True),
        (lambda a, c=2, b=1: None, True),
        (lambda a, *, b=1: None, True),
        (lambda a, b=2: None, True),
        (lambda a: None, True),
    ],
    ids=["optional", "required", "moved", "keyword-only", "default", "removed"],
)
def test_a_function_may_gain_only_optional_parameters(changed, breaks):
    before = current.signature_facts(lambda a, b=1: None, "f")
    assert bool(broken(before, current.signature_facts(changed, "f"))) == breaks


@pytest.mark.parametrize("required", [False, True])
def test_a_command_may_gain_only_optional_flags(required):
    grown = click.Command("c", params=[click.Option(["--new"], required=required)])
    before = current.command_facts(click.Command("c"), "c")
    assert bool(broken(before, current.command_facts(grown, "c"))) == required
