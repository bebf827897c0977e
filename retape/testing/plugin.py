"""The hooks that pytest calls. The recorder and replayer are imported only for marked tests."""

import os
import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from retape import startup

if TYPE_CHECKING:
    from retape.results import Trace
    from retape.testing.marked import MarkedTest

_RUNNING: pytest.StashKey["MarkedTest"] = pytest.StashKey()
_COLLECTED: pytest.StashKey[list[pytest.Item]] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("retape")
    group.addoption(
        "--retape",
        choices=("replay", "record", "new", "off"),
        default="replay",
        type=str.lower,
        help="what marked tests do: replay offline (the default), record, record only the "
        "missing cassettes (new), or run live with no cassette (off)",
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
    if early_config.known_args_namespace.retape == "replay":
        for name in early_config.getini("retape_keys"):
            os.environ[name] = os.environ.get(name) or startup.placeholders.supplied(name)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "retape(name=None, loose=False, strict=False, fail_on='fatal', clock=None, random=None): "
        "answer the test's calls from a cassette in cassettes/ beside its file",
    )
    config.stash[_COLLECTED] = []
    if config.option.retape_unused:
        config.option.collectonly, config.option.verbose = True, -2


def pytest_itemcollected(item: pytest.Item) -> None:
    item.config.stash[_COLLECTED].append(item)
    if item.config.option.retape != "off" and item.get_closest_marker("retape"):
        # The shim is installed at collection, so that it also tracks the connections that unmarked
        # tests leave open.
        startup.shim.install()


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    config = terminalreporter.config
    if config.option.retape_unused:
        if terminalreporter.stats.get("error"):
            terminalreporter.write_line("retape: cannot list unused cassettes: collection failed")
            return
        paths = startup.cassette_names.unused(config.stash[_COLLECTED], config.args)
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
    with startup.marked.MarkedTest(item, marker, mode) as item.stash[_RUNNING]:
        yield


@pytest.fixture
def retape_trace(request: pytest.FixtureRequest, _retape: None) -> "Trace":
    """The steps that the marked test has made so far."""
    if _RUNNING in request.node.stash:
        running: MarkedTest = request.node.stash[_RUNNING]
        return running.trace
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
    except BaseException:
        running.after_call(sys.exception())
        raise
    running.after_call(None)
    return result


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if _RUNNING in item.stash:
        item.stash[_RUNNING].reported(report)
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
        del item.stash[_RUNNING]
        running.after_teardown(failed)
