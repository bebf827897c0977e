from pathlib import Path

import pytest

from retape.refresh import pytest_tests

MODULE = """\ufeffimport pytest

def test_plain(): ...

class TestShop:
    async def test_refund(self, order): ...

@pytest.mark.retape("shared")
def test_named(): ...

@pytest.mark.retape(name="cassettes/old/first.jsonl")
def test_by_path(): ...
"""


@pytest.fixture(autouse=True)
def _tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tests").mkdir()
    Path("tests/test_a.py").write_text(MODULE, newline="\r\n")
    Path("tests/test_0_broken.py").write_text("def (")


@pytest.mark.parametrize(
    ("cassette", "node"),
    [
        ("test_a/test_plain", "tests/test_a.py::test_plain"),
        ("test_a/TestShop.test_refund[1.5]", "'tests/test_a.py::TestShop::test_refund[1.5]'"),
        ("test_a/TestShop.test_refund[a_b]-0123abcd", "tests/test_a.py::TestShop::test_refund"),
        ("shared", "tests/test_a.py::test_named"),
        ("shared[2]", "'tests/test_a.py::test_named[2]'"),
        ("old/first", "tests/test_a.py::test_by_path"),
    ],
)
def test_a_cassettes_path_gives_the_command_that_records_its_test(cassette, node):
    test = pytest_tests.find(Path(f"tests/cassettes/{cassette}.jsonl"))
    assert test.record_command == f"pytest {node} --retape=record"


@pytest.mark.parametrize("cassette", ["test_a/test_gone", "test_b/test_plain", "triage", "[1]"])
def test_a_cassette_that_no_test_uses_has_no_test(cassette):
    assert pytest_tests.find(Path(f"tests/cassettes/{cassette}.jsonl")) is None
