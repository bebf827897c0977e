"""The folders of unit tests mirror the folders of the source."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE_ROOTS = ("cassettes", "replayer", "proxy", "retape")
NOT_MIRRORED = {"agents", "frameworks", "e2e", "support", "fuzz", "formats", "surface"}

# These folders need no unit tests: tests/e2e covers them through the command or a server.
TESTED_END_TO_END = {
    "proxy",
    "cassettes",
    "proxy/agent",
    "proxy/shims/python",
    "proxy/shims/python/_retape_shim",
    "proxy/shims/python/_retape_shim/tools",
    "proxy/shims/python/_retape_shim/tools/adapters",
    "replayer/mcp",
    "replayer/net",
    "retape",
    "retape/cli",
    "retape/collector",
    "retape/collector/migrations",
    "retape/collector/migrations/versions",
    "retape/history",
    "retape/testing",
}


def folders(files, base):
    return {file.parent.relative_to(base).as_posix() for file in files}


MODULES = [file for top in SOURCE_ROOTS for file in (ROOT / top).rglob("*.py")]
SOURCE = folders((file for file in MODULES if file.name != "__init__.py"), ROOT)
TESTED = folders(
    (
        file
        for top in (ROOT / "tests").iterdir()
        if top.is_dir() and top.name not in NOT_MIRRORED
        for file in top.rglob("test_*.py")
    ),
    ROOT / "tests",
)


def test_each_test_folder_mirrors_a_source_folder():
    assert TESTED
    assert not TESTED - folders(MODULES, ROOT)


def test_each_source_folder_has_a_test_folder_or_is_tested_end_to_end():
    assert SOURCE
    assert not SOURCE - TESTED - TESTED_END_TO_END


def test_each_folder_listed_as_tested_end_to_end_exists():
    assert not TESTED_END_TO_END - SOURCE
