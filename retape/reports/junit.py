"""A report as JUnit XML, with a case for each root cause."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from click import unstyle

from retape.cassettes.traces.steps import Step
from retape.replayer.report import Report
from retape.reports import terminal
from retape.reports.markdown import details
from retape.reports.text import plain


def render(report: Report) -> str:
    """A case fails when its root cause, or a finding that follows from it, fails the gate."""
    suites = Element("testsuites", name="retape")
    suite = SubElement(suites, "testsuite", name="retape")
    # CI systems treat a file with no test cases as an error.
    if report.passed:
        SubElement(suite, "testcase", classname="retape", name=f"fail-on {report.fail_on}")
    if report.objection:
        case = SubElement(suite, "testcase", classname="retape", name="the command")
        SubElement(case, "failure", message=plain(report.objection, 600))
    seen: Counter[str] = Counter()
    for root, followers in report.groups().items():
        name = unstyle(terminal.title(root))
        seen[name] += 1
        if seen[name] > 1:  # Some CI systems drop cases whose names repeat.
            name += f" ({seen[name]})"
        case = SubElement(suite, "testcase", classname=f"retape.{root.pattern}", name=name)
        case.set("time", _seconds(root.steps[:1]))
        if any(map(report.gates, [root, *followers])):
            body = SubElement(case, "failure", type=root.pattern, message=plain(root.message, 600))
        else:
            body = SubElement(case, "system-out")
        body.text = "\n".join(details(root, followers))
    for case in suite:
        case.attrib.setdefault("time", _seconds([]))
    steps = report.runs[-1].steps if report.runs else []
    time = _seconds([step for step in steps if step.call_id is None])
    failures = len(suite.findall("testcase/failure"))
    for element in (suites, suite):
        element.attrib |= {"tests": str(len(suite)), "failures": str(failures), "errors": "0"}
        element.set("time", time)
    lines = [*report.notes, terminal.summary(report)]
    SubElement(suite, "system-out").text = "\n".join(plain(line, 600) for line in lines)
    return document(suites)


def document(suites: Element) -> str:
    indent(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(suites, encoding="unicode")}\n'


def _seconds(steps: list[Step]) -> str:
    return f"{sum(max(0, step.latency_ms or 0) for step in steps) / 1000:.3f}"
