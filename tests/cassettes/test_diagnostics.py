import threading

import pytest

from retape.cassettes.diagnostics import Diagnostics, is_debugging


def test_an_error_in_a_thread_fails_the_run_without_quoting_the_exception():
    diagnostics, before = Diagnostics(), set(threading.enumerate())
    diagnostics.start_thread("the work stopped", lambda: {}["a secret"])
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
    [(level, text)] = diagnostics.take(str)
    assert (level, text) == ("error", diagnostics.first_error)
    assert text.startswith("the work stopped: internal error: KeyError in test_diagnostics.py")
    assert "a secret" not in text


def test_a_repeated_warning_is_taken_once_and_one_that_comes_meanwhile_waits():
    diagnostics = Diagnostics()
    diagnostics.warn("first")
    diagnostics.warn("first")
    assert diagnostics.take(lambda text: diagnostics.warn("late") or text) == [("warning", "first")]
    assert diagnostics.take(str.upper) == [("warning", "LATE")]


@pytest.mark.parametrize(("value", "on"), [("1", True), ("True", True), ("0", False), ("", False)])
def test_debugging_follows_the_variable(value, on):
    assert is_debugging({"RETAPE_DEBUG": value}) is on
