"""Fills the templates. Every value passes through `_printable`, and is then escaped."""

import base64
import hashlib
import re
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from retape.cassettes.settings import Rule
from retape.cassettes.traces import cost
from retape.cassettes.traces.steps import Run, Step
from retape.pages import links, step_text, timeline, values
from retape.pages.pairing import Pairing, is_comparison
from retape.replayer.report import RANK, Finding, Report
from retape.reports import one_step, terminal, tree
from retape.reports.text import count, plain

_STYLE = "".join(
    (files("retape.pages") / "templates" / name).read_text(encoding="utf-8")
    for name in ("style.css", "lists.css")
)
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'"
)

_UNFOLDED_ROOTS = 3
_MAX_ROOTS = 50
_MAX_FOLLOWERS = 200
"""How many follow-on findings one page shows, divided among the root causes."""
_CHOSEN_STEP_CHARS = 300_000
_LINE = re.compile(r"[^\n\t]+")


def render(template: str, served: bool = True, **context: object) -> str:
    """Renders a template. With `served` false, the page is a file and links only to itself."""
    defaults = {"pairing": None}
    return _environment().get_template(f"{template}.html").render(defaults | context, served=served)


def run_page(checked: Report, page: int, chosen: int | None, **context: object) -> str:
    """The timeline page of the single run in `checked`, with that report's findings."""
    line = timeline.lay_out(checked.runs[0], page, chosen)
    return render(
        "run",
        served=True,
        run=checked.runs[0],
        line=line,
        chosen=chosen,
        prices=cost.prices(checked.runs[0]),
        limit=values.chars_per_value(2 * sum(len(section.rows) for section in line.sections)),
        chosen_limit=_CHOSEN_STEP_CHARS,
        **findings_context(checked),
        **context,
    )


def step_page(run: Run, step: Step) -> str:
    return render("step", served=True, run=run, step=step, prices=cost.prices(run))


def report_page(report: Report, rules: Sequence[Rule], served: bool = False) -> str:
    pairing = Pairing(report, rules) if is_comparison(report) else None
    return render(
        "report",
        served,
        pairing=pairing,
        prices=(cost.prices(report.runs[0]), cost.prices(report.runs[1], report.runs[0]))
        if pairing
        else (),
        limit=values.chars_per_value(
            4 * len(pairing.kept) if pairing else 8 * len(report.findings)
        ),
        **findings_context(report),
    )


def findings_context(report: Report) -> dict[str, object]:
    groups = list(report.groups().items())
    shown = groups[:_MAX_ROOTS]
    return {
        "report": report,
        "groups": shown,
        "unfolded": min(_UNFOLDED_ROOTS, sum(root.state == "new" for root, _ in shown)),
        "more_groups": len(groups) - len(shown),
        "most_followers": _MAX_FOLLOWERS // max(1, sum(bool(rest) for _, rest in shown)),
    }


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("retape.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        plain=lambda value, width: plain(str(value), width),
        counted=count,
        number="{:,}".format,
        duration=_duration,
        clock=_axis_label,
        dollars=lambda usd: "no price" if usd is None else cost.dollars(float(usd)),
    )
    environment.globals.update(
        style=Markup(_STYLE),
        policy=POLICY,
        values=values,
        step_text=step_text,
        is_unanswered=one_step.is_unanswered,
        latency=timeline.latency,
        totals=tree.totals,
        summary=terminal.summary,
        worst=_worst,
        url=links.url,
        run_url=links.run_url,
        diff_url=links.diff_url,
    )
    return environment


def _printable(value: object) -> object:
    """Escapes control and text-direction characters, but keeps newlines and tabs."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _LINE.sub(lambda line: plain(line[0]), value)
    return value


def _worst(findings: list[Finding]) -> str:
    return max((finding.severity for finding in findings), key=RANK.__getitem__)


def _axis_label(milliseconds: float) -> str:
    """A label for the time axis. Unlike `_duration`, the label always shows seconds."""
    if milliseconds < 60_000:
        return _duration(milliseconds)
    return str(timedelta(seconds=round(milliseconds / 1000))).removeprefix("0:")


def _duration(milliseconds: float) -> str:
    for unit, size, minimum in (("h", 3_600_000, 2), ("min", 60_000, 2), ("s", 1000, 1)):
        if milliseconds >= size * minimum:
            return f"{milliseconds / size:,.1f} {unit}"
    return f"{milliseconds:.0f} ms"
