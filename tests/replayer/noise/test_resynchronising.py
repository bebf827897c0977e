"""A real change shows all that caused the miss, and none of the noise around it."""

import pytest

from retape.cassettes.settings import Rule
from tests.support.builders import response
from tests.support.replays import recorded, replayed

RULES = [Rule(pattern=r"in (\d+\.\d+)s")]


def output(folder, seconds, edit=lambda lines: lines, end="\n"):
    names = ["cart", "tax", "stock", "mail", "login"]
    lines = [f"{folder}/{name}.py 3 passed in {seconds + n}s" for n, name in enumerate(names)]
    return end.join(edit(lines))


EDITS = {
    "word": lambda lines: [lines[0].replace("passed", "failed"), *lines[1:]],
    "two counts": lambda lines: [
        line.replace(" 3 ", " 12 ") if n in (1, 3) else line for n, line in enumerate(lines)
    ],
    "added line": lambda lines: [*lines[:2], "A warning was printed", *lines[2:]],
    "added words": lambda lines: [lines[0].replace(" in", " and one skipped in"), *lines[1:]],
}


@pytest.mark.parametrize("end", ["\n", "\\n", "; "])
@pytest.mark.parametrize("name", EDITS)
def test_the_old_text_of_a_change_has_this_runs_noise(name, end):
    made = recorded([{"out": output("/dev/shop", 0.25, end=end)}], folders={"cwd": "/dev/shop"})
    sent = output("/ci/build", 11.5, EDITS[name], end)
    [change] = replayed(made, [{"out": sent}], {"cwd": "/ci/build"}, rules=RULES).changes
    assert (change.old, change.new) == (output("/ci/build", 11.5, end=end), sent)


@pytest.mark.parametrize(
    "size", ["123456 bytes", "1,234,567", "12.5 MiB", "1m 30s", "Dec 26 09:07"]
)
def test_a_measurement_is_neither_bound_nor_rewritten(size):
    made = recorded([{"a": f"<{size}>"}] * 2, [response({"limit": size})] * 2)
    run = replayed(made, [{"a": "<7 bytes>"}, {"a": "<9 bytes>"}], rules=[Rule(pattern="<(.*)>")])
    assert run.passed and all(size in answer for answer in run.answers)
