"""The hooks that pytest calls. The backend loads or starts retape only for marked tests."""

import os
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from .. import backend
from . import names, summary
from .marked import MarkedTest

__all__ = [
    "_retape",
    "pytest_addoption",
    "pytest_configure",
    "pytest_itemcollected",
    "pytest_load_initial_conftests",
    "pytest_runtest_call",
    "pytest_runtest_makereport",
    "pytest_runtest_teardown",
    "pytest_terminal_summary",
    "pytest_terminal_summary_before_failures",
    "pytest_unconfigure",
    "retape_trace",
]

_RUNNING: pytest.StashKey[MarkedTest] = pytest.StashKey()
_COLLECTED: pytest.StashKey[list[pytest.Item]] = pytest.StashKey()
_SUMMARY: pytest.StashKey[list[str]] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("retape")
    group.addoption(
        "--retape",
        choices=("replay", "record", "new", "update", "accept", "off"),
        default="replay",
        type=str.lower,
        help="what marked tests do: replay offline (the default), record, record only the "
        "missing cassettes (new), rewrite failing cassettes with the model live (update) or with "
        "the recorded answers (accept), or run live with no cassette (off)",
    )
    group.addoption(
        "--retape-writes",
        action="store_true",
        help="let --retape=update send the writes that a cassette cannot answer",
    )
    group.addoption(
        "--retape-unused",
        action="store_true",
        help="list the cassettes that no collected test uses, and run nothing",
    )
    parser.addini(
        "retape_keys",
        "secret variables that get a placeholder when unset, for clients made at import time",
        type="args",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.retape in ("replay", "accept"):
        for name in early_config.getini("retape_keys"):
            os.environ[name] = os.environ.get(name) or backend.placeholder(name)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "retape(name=None, loose=False, strict=False, fail_on='fatal', clock=None, random=None, "
        "tools=None): answer the test's calls from a cassette in cassettes/ beside its file",
    )
    if config.option.retape_writes and config.option.retape != "update":
        raise pytest.UsageError("--retape-writes applies only to --retape=update.")
    config.stash[_COLLECTED] = []
    if config.option.retape_unused:
        config.option.collectonly, config.option.verbose = True, -2


def pytest_unconfigure() -> None:
    backend.stop()


def pytest_itemcollected(item: pytest.Item) -> None:
    item.config.stash[_COLLECTED].append(item)
    if item.config.option.retape != "off" and item.get_closest_marker("retape"):
        # The shim is installed at collection, so that it also tracks the connections that unmarked
        # tests leave open.
        backend.install_shim()


@pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
def pytest_terminal_summary_before_failures(
    terminalreporter: "pytest.TerminalReporter",
) -> Generator[None, object, object]:
    terminalreporter.config.stash[_SUMMARY] = summary.prepare(terminalreporter)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    """pytest calls this after it prints the failures, and before it lists the failed tests."""
    config = terminalreporter.config
    summary.write(terminalreporter, config.stash[_SUMMARY])
    if config.option.retape_unused:
        if terminalreporter.stats.get("error"):
            terminalreporter.write_line("retape: cannot list unused cassettes: collection failed")
            return
        paths = names.unused(config.stash[_COLLECTED], config.args)
        terminalreporter.section(f"{len(paths)} unused cassette{'s' * (len(paths) != 1)}")
        for path in paths:
            terminalreporter.write_line(os.path.relpath(path))


@pytest.fixture(autouse=True)
def _retape(request: pytest.FixtureRequest) -> Iterator[None]:
    """Opens after the fixtures of wider scope, and closes after the test's own."""
    item, mode = request.node, request.config.option.retape
    if mode == "off" or not (marker := item.get_closest_marker("retape")):
        yield
        return
    with MarkedTest(item, marker, mode) as item.stash[_RUNNING]:
        yield


@pytest.fixture
def retape_trace(request: pytest.FixtureRequest, _retape: None) -> Any:
    """The steps that the marked test has made so far."""
    if _RUNNING in request.node.stash:
        return request.node.stash[_RUNNING].run.trace
    if request.config.option.retape == "off":
        pytest.skip("--retape=off makes no trace")
    pytest.fail("the retape_trace fixture needs @pytest.mark.retape on the test", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    if _RUNNING not in item.stash:
        return (yield)
    running = item.stash[_RUNNING]
    running.before_call()
    try:
        result = yield
    except BaseException as error:
        running.after_call(error)
        raise
    running.after_call(None)
    return result


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    summary.attach(item, report)
    if _RUNNING in item.stash:
        item.stash[_RUNNING].reported(report, call.excinfo.value if call.excinfo else None)
        if report.when == "teardown":
            del item.stash[_RUNNING]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, object, object]:
    """Finishes the run in this hook, as a fixture cannot see another fixture's teardown fail."""
    __tracebackhide__ = True
    if _RUNNING not in item.stash:
        return (yield)
    running, failed = item.stash[_RUNNING], True
    try:
        result = yield
        failed = False
        return result
    finally:
        running.after_teardown(failed)
