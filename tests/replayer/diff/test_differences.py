import random

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.cassettes.settings import Settings, SeverityRule
from retape.replayer.report import Finding, Text, report
from retape.reports import terminal
from tests.support import builders
from tests.support.builders import cassette, request, response
from tests.support.runs import CHAT, Use, compared, live, random_script, replay, stored, traced

GET = Use("get_item", {"item_id": 417}, "GET", "get")
OTHER = Use("get_item", {"item_id": 555}, "GET", "other")
PUT = Use("set_item", {"item_id": 417, "note": "closed"}, "PUT", "put")
SEARCH = Use("search", {"q": "crash", "page": 2}, "GET", "search")
SUM = Use("calculate", {"formula": "1+1"}, label="sum")
STALE = evolve(SEARCH, sends={"page": 1})


def between(old, new, dialect=None):
    return compared(live(old, "old", dialect).run, live(new, "new", dialect).run)


def replayed(old, new, dialect="chat", loose=False):
    recorded = live(old, dialect=dialect)
    return compared(recorded.run, replay(recorded, new, loose).run)


def answered(old, new, sent=None):
    sent = sent or request(method="GET")
    return compared(traced(cassette([(sent, old)], "old")), traced(cassette([(sent, new)], "new")))


def kinds(findings):
    return [(finding.pattern, finding.severity) for finding in findings]


def roots(findings):
    return [(f.pattern, f.severity, f.tool) for f in findings if f.caused_by is None]


@pytest.mark.parametrize(
    ("new", "cause", "severity"),
    [
        ({"rows": [{"n": 2}]}, "environment", "suspicious"),
        ({"rows": []}, "environment", "suspicious"),
        ({"rows": [{"n": None}]}, "environment", "suspicious"),
        ({"rows": [{"n": 1, "m": 1}]}, "tool", "suspicious"),
        ({"rows": [{}]}, "tool", "fatal"),
        ({"rows": [{"n": "1"}]}, "tool", "fatal"),
    ],
)
def test_drift_tells_values_from_shape(new, cause, severity):
    [finding] = answered(response({"rows": [{"n": 1}]}), response(new))
    assert (finding.pattern, finding.cause, finding.severity) == ("drift", cause, severity)


def test_another_api_version_is_the_tools_drift():
    [finding] = answered(*(response({}, headers={"api-version": v}) for v in "12"))
    assert (finding.pattern, finding.cause, finding.severity) == ("drift", "tool", "suspicious")


def test_a_models_drift_is_expected():
    sent = request({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}, CHAT)
    answers = (response({"choices": [{"message": {"content": text}}]}) for text in "ab")
    [finding] = answered(*answers, sent)
    assert (finding.pattern, finding.cause, finding.severity) == ("drift", "model", "expected")


def test_response_ids_and_clocks_are_no_drift():
    old = {"n": 1, "request_id": "9f3c1a7e", "timestamp": "2026-03-02T12:00:00Z"}
    new = {"n": 1, "request_id": "04d2be65", "timestamp": "2026-03-09T08:00:00Z"}
    assert answered(response(old), response(new)) == []


@pytest.mark.parametrize("dialect", [None, "chat"])
def test_after_a_differing_write_only_a_read_of_that_resource_is_an_echo(dialect):
    write, other = evolve(PUT, sends={"note": "open"}), evolve(OTHER, gives={"size": -1})
    found = between([[PUT], [GET], [OTHER]], [[write], [GET], [other]], dialect)
    [echo] = [finding for finding in found if finding.pattern == "echo"]
    assert (echo.severity, echo.caused_by) == ("expected", found[0])
    assert [root[0] for root in roots(found)] == ["changed", "drift"]


def test_a_read_echoes_a_write_that_only_the_baseline_made():
    found = between([[PUT], [GET]], [[GET]])
    assert kinds(found) == [("missing", "suspicious"), ("echo", "expected")]
    assert found[1].caused_by is found[0]


def test_a_read_after_an_unchanged_write_still_drifts():
    found = between([[PUT], [GET]], [[PUT], [evolve(GET, gives={"size": -1})]])
    assert kinds(found) == [("drift", "suspicious")]


def test_a_write_that_the_baseline_did_not_make_is_a_mutation():
    assert kinds(between([[OTHER]], [[OTHER], [PUT]])) == [("mutation", "fatal")]
    assert ("mutation", "fatal") in kinds(between([[PUT]], [[evolve(PUT, sends=OTHER.args)]]))


def test_order_matters_only_between_steps_that_share_data():
    assert kinds(between([[GET], [OTHER]], [[OTHER], [GET]])) == [("reordered", "expected")]
    found = replayed([[PUT], [GET]], [[GET], [PUT]], dialect=None)
    assert kinds(found) == [("reordered", "suspicious")]


@pytest.mark.parametrize("dialect", ["chat", "messages"])
def test_a_model_may_ask_for_independent_tools_in_any_order(dialect):
    within_a_turn = between([[GET, SUM, SEARCH]], [[SEARCH, GET, SUM]], dialect)
    across_turns = between([[GET], [SUM], [SEARCH]], [[SEARCH], [GET], [SUM]], dialect)
    assert {finding.severity for finding in within_a_turn + across_turns} == {"expected"}
    assert ("reordered", "suspicious") in kinds(between([[PUT], [GET]], [[GET], [PUT]], dialect))


def test_a_read_that_overtakes_a_write_is_one_root_cause():
    assert [root[0] for root in roots(between([[PUT], [GET]], [[GET], [PUT]]))] == ["reordered"]


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [(0, 1, ["fatal"]), (1, 2, ["fatal"]), (1, 0, ["expected"]), (1, 1, [])],
)
def test_outcome_compares_exit_statuses(old, new, found):
    runs = traced(cassette([], "old", old)), traced(cassette([], "new", new))
    assert kinds(compared(*runs)) == [("outcome", severity) for severity in found]


def test_all_that_follows_a_miss_folds_under_the_tool_that_made_it():
    first, *rest = replayed([[SEARCH], [GET], [SUM]], [[STALE], [GET], [SUM]])
    assert roots([first, *rest]) == [("changed", "fatal", "search")]
    assert [str(change) for change in first.changes] == ['$.page: "2" -> "1"']
    assert {"missing", "outcome"} <= {finding.pattern for finding in rest}


def test_a_miss_in_a_sub_agent_explains_the_tools_that_never_ran():
    def script(use):
        return [[Use("delegate", {"topic": "bugs"}, script=[[use, SUM]]), GET]]

    for loose in (False, True):
        wrong = evolve(OTHER, sends={"item_id": 556})
        found = replayed(script(OTHER), script(wrong), loose=loose)
        assert roots(found) == [("changed", "fatal", "get_item")]


@pytest.mark.parametrize("place", [0, 3, 6])
def test_one_inserted_step_is_one_finding(place):
    old = [[evolve(SEARCH, args={"q": "crash", "page": page})] for page in range(6)]
    new = [*old[:place], [evolve(SEARCH, args={"q": "crash", "page": 9})], *old[place:]]
    [added], [missing] = between(old, new), between(new, old)
    assert (added.pattern, added.steps[0].step) == ("added", place + 1)
    assert (missing.pattern, missing.steps[0].step) == ("missing", place + 1)
    assert kinds(replayed(old, new, dialect=None)) == [("added", "fatal")]


def test_two_independent_bugs_under_loose_are_two_roots():
    old = [[SEARCH], [SUM], [GET]]
    new = [[STALE], [SUM], [evolve(GET, sends={"item_id": 418})]]
    both = [("changed", "fatal", "search"), ("changed", "fatal", "get_item")]
    assert roots(replayed(old, new, loose=True)) == both
    assert roots(replayed(old, new)) == both[:1]


@pytest.mark.parametrize("dialect", ["chat", "messages"])
@pytest.mark.parametrize("loose", [False, True])
def test_a_miss_only_in_a_tools_result_is_fatal_drift_on_that_tool(dialect, loose):
    found = replayed([[SUM], [GET]], [[evolve(SUM, gives={"size": -1})], [GET]], dialect, loose)
    assert roots(found) == [("drift", "fatal", "calculate")]
    assert [change.where for change in found[0].changes] == ["$.size"]


def test_a_tool_and_its_call_drift_as_one_finding():
    found = between([[GET]], [[evolve(GET, gives={"size": -1})]], "chat")
    assert [(f.pattern, f.tool) for f in found if f.severity != "expected"] == [
        ("drift", "get_item")
    ]


def test_settings_change_a_severity_by_pattern_and_tool():
    old, new = live([[GET]], "old", None), live([[GET], [SEARCH], [OTHER]], "new", None)
    rules = Settings(severity=(SeverityRule("fatal", "added", "*/555"),))
    assert kinds(compared(old.run, new.run, rules)) == [("added", "fatal"), ("added", "suspicious")]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(), st.sampled_from(["chat", "messages", None]))
def test_an_agents_run_has_no_diff_with_itself(seed, dialect):
    run = live(random_script(random.Random(seed), dialect) * 2, dialect=dialect).run
    assert compared(run, run) == compared(run, stored(run)) == []


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["GET", "PUT", "POST"]),
            st.sampled_from([builders.URL, CHAT]),
            builders.objects,
            builders.values,
            st.sampled_from([200, 500]),
        ),
        max_size=5,
    )
)
def test_any_traffic_has_no_diff_with_itself(calls):
    pairs = [(request(body, url, verb), response(*answer)) for verb, url, body, *answer in calls]
    run = traced(cassette(pairs * 2))
    assert compared(run, run) == compared(run, stored(run)) == []


def test_the_terminal_shows_the_worst_of_many_followers():
    root = Finding("drift", "expected", "t", [], Text(""))
    rest = [Finding("changed", "suspicious", "t", [], Text(""), caused_by=root) for _ in range(4)]
    rest.append(Finding("outcome", "fatal", None, [], Text("The agent failed."), caused_by=root))
    assert "The agent failed." in "".join(terminal.lines(report([root, *rest], [], "fatal")))
