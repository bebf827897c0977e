"""Writes the results of a suite in the format that a file's name asks for."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from click import unstyle

from retape import startup
from retape.cassettes.errors import file_errors
from retape.reports import junit
from retape.reports.markdown import MAX_CHARACTERS, fenced
from retape.reports.text import plain
from retape.suite import summary
from retape.suite.result import Result

_JUNIT_TAGS = {
    "failed": "failure",
    "missing": "failure",
    "error": "error",
    "interrupted": "error",
}


class Suite(NamedTuple):
    results: Sequence[Result]
    unused: Sequence[str] = ()
    wording: summary.Wording = summary.SCENARIOS

    def details(self) -> list[str]:
        """The summary less its verdict, with every changed answer quoted."""
        wording = self.wording._replace(most_answers=sys.maxsize)
        return list(map(unstyle, summary.lines(self.results, wording, self.unused)))[:-1]

    def details_of(self, result: Result) -> list[str]:
        return Suite([result], (), self.wording).details()


def write(suite: Suite, path: Path) -> None:
    text = _FORMATS[path.suffix.lower()](suite)
    with file_errors("write", path):
        path.write_text(text, encoding="utf-8")


def as_json(suite: Suite) -> str:
    fields = (
        "name",
        "cassette",
        "status",
        "message",
        "warnings",
        "behaviour",
        "revision",
        "report",
    )
    document = {
        "verdict": summary.verdict(suite.results).lower(),
        "summary": Counter(result.status for result in suite.results),
        f"{suite.wording.noun}s": [
            {name: getattr(result, name) for name in fields} for result in suite.results
        ],
        "unused_cassettes": suite.unused,
    }
    return json.dumps(document, indent=2) + "\n"


def _as_markdown(suite: Suite) -> str:
    results = suite.results
    blocks = [f"## retape: {summary.verdict(results)}", summary.totals(results, suite.wording)]
    if text := "\n".join(suite.details()):
        blocks.append(fenced(text[:MAX_CHARACTERS].split("\n")))
    if len(text) > MAX_CHARACTERS:
        blocks.append("… and more; `--report FILE.json` holds it all.")
    return "\n\n".join(blocks) + "\n"


def _as_junit(suite: Suite) -> str:
    suites = Element("testsuites", name="retape")
    cases = SubElement(suites, "testsuite", name="retape")
    for result in suite.results:
        name, seconds = plain(result.name), f"{result.seconds:.3f}"
        case = SubElement(cases, "testcase", classname="retape", name=name, time=seconds)
        text = "\n".join(suite.details_of(result))
        if not result.ok:
            reason = result.message or (result.causes[0].title if result.causes else result.status)
            SubElement(case, _JUNIT_TAGS[result.status], message=plain(reason, 600)).text = text
        elif text:
            SubElement(case, "system-out").text = text
    counts = {f"{tag}s": str(len(cases.findall(f"testcase/{tag}"))) for tag in ("failure", "error")}
    for element in (suites, cases):
        element.attrib |= {"tests": str(len(suite.results)), **counts}
    return junit.document(suites)


def _as_html(suite: Suite) -> str:
    return startup.pages.render(
        "suite",
        served=False,
        suite=suite,
        verdict=summary.verdict(suite.results),
        counts=summary.totals(suite.results, suite.wording),
    )


_FORMATS: dict[str, Callable[[Suite], str]] = {
    ".json": as_json,
    ".html": _as_html,
    ".md": _as_markdown,
    ".xml": _as_junit,
}
