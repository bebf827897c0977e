"""Writes a report in the format that a file's name asks for."""

import json
from collections.abc import Callable
from pathlib import Path

from retape import config, startup
from retape.cassettes.errors import file_errors
from retape.replayer.report import Report
from retape.reports import junit, markdown


def as_json(report: Report) -> str:
    return json.dumps(report.to_json(), indent=2) + "\n"


def _as_html(report: Report) -> str:
    return startup.pages.report_page(report, config.load().rules)


_FORMATS: dict[str, Callable[[Report], str]] = {
    ".json": as_json,
    ".html": _as_html,
    ".md": markdown.render,
    ".xml": junit.render,
}


def write(report: Report, path: Path) -> None:
    with file_errors("write", path):
        path.write_text(_FORMATS[path.suffix.lower()](report), encoding="utf-8")
