from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from retape.cassettes.traces.steps import Run, Step
from retape.replayer.json_changes import Change
from retape.replayer.report import Advice, Finding, Text, report
from retape.reports import junit, markdown

MARKUP = ["`", "```", "~~~", "\n", "\r", "|", "<b>", "]]>", "&", "[a](b)", "@team", "# ", "*", "\\"]
ILLEGAL = ["\x00", "\x1b[31m", "\x85", "\ud800", "\uffff"]
texts = st.lists(st.sampled_from([*MARKUP, *ILLEGAL, " "]), max_size=6).map("".join)


def finding(text="search", severity="fatal", **more):
    step = Step("run", 2, text, {}, "00")
    return Finding(
        "changed", severity, text, [step], Text(text, text), [Change((text,), 1, text)], **more
    )


def saying(text):
    root = finding(text, advice=Advice("stale", "fatal", text))
    result = report([root, finding(text, caused_by=root)], [], "fatal")
    result.notes.append(text)
    return result


def outside_code(document):
    blocks = MarkdownIt("commonmark").enable("table").parse(document)
    tokens = [token for block in blocks for token in block.children or [block]]
    return [(t.type, "" if t.type in ("fence", "code_inline") else t.content) for t in tokens]


@given(texts.filter(bool))
def test_recorded_text_changes_nothing_outside_code_in_markdown(text):
    document = markdown.render(saying(text))
    assert outside_code(document) == outside_code(markdown.render(saying("plain")))
    document.encode()


@given(texts)
def test_recorded_text_leaves_junit_valid_and_its_elements_alone(text):
    root = ElementTree.fromstring(junit.render(saying(text)).encode())
    tags = [element.tag for element in root.iter()]
    assert tags == ["testsuites", "testsuite", "testcase", "failure", "system-out"]


def test_a_case_fails_for_each_root_cause_whose_group_fails_the_gate():
    mild = finding("mild", "expected")
    findings = [finding(), finding(), mild, finding(caused_by=mild)]
    findings += [finding("old", state="known"), finding("odd", "suspicious")]
    suite = ElementTree.fromstring(junit.render(report(findings, [], "fatal")))[0]
    assert (suite.get("tests"), suite.get("failures")) == ("5", "3")
    assert len({case.get("name") for case in suite.findall("testcase[failure]")}) == 3


def test_a_pass_has_a_case():
    suite = ElementTree.fromstring(junit.render(report([], [], "fatal")))[0]
    assert len(suite.findall("testcase")) == 1
    assert suite.get("failures") == "0"


def test_markdown_fits_in_a_comment_and_says_what_it_left_out():
    document = markdown.render(report([finding("x" * 900) for _ in range(500)], [], "fatal"))
    assert len(document) < 65_536
    assert f"and {500 - document.count('### ')} more root causes" in document


def test_junit_times_are_the_seconds_that_the_calls_took():
    steps = [Step("run", n, "search", {}, "00", latency_ms=ms) for n, ms in ((1, 1500), (2, 250))]
    found = Finding("changed", "fatal", "search", steps[1:], Text("It changed."))
    root = ElementTree.fromstring(junit.render(report([found], [Run("run", steps)], "fatal")))
    assert [each.get("time") for each in (root, root[0], root[0][0])] == ["1.750", "1.750", "0.250"]
