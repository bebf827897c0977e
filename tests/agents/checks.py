"""Records one agent and replays it in each way. A check gives what went wrong, or nothing."""

import json
import re
from datetime import date, timedelta

from tests.agents import scripted_model
from tests.agents.agents import MODEL_PORT, RIGHT
from tests.agents.checkout import CASSETTE, TASK, Checkout, make_repository
from tests.agents.installing import libfaketime

CHECKS = ("record", "replay", "elsewhere, later", "untouched", "changed task", "changed file")
DAYS = 3
KEY = "dummy-key-for-the-scripted-model"


def run(agent, folder):
    """Yields the result of each of CHECKS. The output of each command goes to `folder`."""
    repository = make_repository(folder / "origin")
    here = Checkout(agent, repository, folder / "dev/shop")
    earlier = Checkout(agent, repository, folder / "laptop/shop")
    clone = Checkout(agent, repository, folder / "runner/build")
    past = {"LD_PRELOAD": libfaketime(), "FAKETIME": f"-{DAYS}d"}
    problem = record(earlier, folder / "record-earlier.log", past)
    problem = problem or move_date(earlier)
    problem = problem or record(here, folder / "record.log", {})
    yield problem
    if problem:
        return
    clone.take_cassette(earlier)
    checkouts = here, earlier, clone
    before = [checkout.contents() for checkout in checkouts]
    yield passes(*here.replay(folder / "replay.log", env={agent.key: KEY}))
    yield passes(*clone.replay(folder / "elsewhere.log"))
    # A word of another length would also change the size of aider's history, which `ls` shows.
    changed_task = here.replay(folder / "task.log", task=TASK.replace("failing", "skipped"))
    after = [checkout.contents() for checkout in checkouts]
    touched = {
        path for a, b in zip(before, after, strict=True) for path, _ in a.items() ^ b.items()
    }
    yield ", ".join(sorted(map(str, touched)))
    yield fails_for(*changed_task, "skipped")
    file = clone.folder / "cart.py"
    file.write_text(file.read_text().replace("buyer", "payer"))
    # An agent that begins with `git status` meets the change there, before it reads the line.
    yield fails_for(*clone.replay(folder / "file.log"), "payer", "M cart.py", "Changes not staged")


def record(checkout, log, env):
    file = checkout.folder / "cart.py"
    turns = checkout.agent.script(str(file))
    with scripted_model.serving(MODEL_PORT, turns):
        status = checkout.retape(log, "record", env={checkout.agent.key: KEY, **env})
    if status or turns:
        return f"{log.name}: exit status {status}, with {len(turns)} of the model's turns left"
    if RIGHT not in file.read_text():
        return f"{log.name}: the agent did not fix {file.name}"
    if "1 failed" not in (checkout.folder / CASSETTE).read_text():
        return f"{log.name}: the model never saw the test fail"
    return ""


def move_date(checkout):
    """Moves a date that libfaketime could not, and checks that the cassette holds no later one."""
    cassette, today = checkout.folder / CASSETTE, date.today()
    text = cassette.read_text()
    if label := checkout.agent.date_label:
        text = re.sub(rf"(?<={re.escape(label)})[\d-]{{10}}", str(today - timedelta(DAYS)), text)
        cassette.write_text(text)
    return f"the earlier recording holds today's date, {today}" * (str(today) in text)


def root_causes(report):
    """The findings that fail the replay, or from which one that does follows."""
    findings = report["findings"]
    fatal = (n for n, f in enumerate(findings) if (f["severity"], f["state"]) == ("fatal", "new"))
    roots = {n if findings[n]["caused_by"] is None else findings[n]["caused_by"] for n in fatal}
    return [findings[n] for n in sorted(roots)]


def described(findings):
    return "; ".join(f"{f['message']} {json.dumps(f['changes'])}" for f in findings)


def passes(status, report):
    requests = report["summary"]["requests"]
    if status == 0 and requests["cassette"] and not requests["miss"]:
        return ""
    return f"exit status {status}: {described(root_causes(report))}"


def fails_for(status, report, *signs):
    """There must be one root cause, and every change in it must show one of the signs."""
    roots = root_causes(report)
    shown = [str(change["new"]) for root in roots for change in root["changes"]]
    is_named = shown and all(any(sign in text for sign in signs) for text in shown)
    if status == 1 and len(roots) == 1 and is_named:
        return ""
    return f"exit status {status}, {len(roots)} root causes: {described(roots)}"
