"""The package works when it is installed away from the checkout."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.project import NO_BYTECODE

ROOT = Path(__file__).parents[2]
AGENT = """
    import os, urllib.request
    print(urllib.request.urlopen(os.environ["URL"]).read().decode())
"""

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")


def output(*command, env=None, **options):
    env = os.environ | NO_BYTECODE | (env or {})
    result = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def build_tools(tmp_path_factory):
    """Variables that give a build what pyproject.toml requires, which is installed only once."""
    folder = tmp_path_factory.mktemp("build-tools")
    requires = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    output(sys.executable, "-m", "pip", "install", "--target", folder, *requires)
    return {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with a copy of the working tree, since setuptools writes beside the source."""
    source = tmp_path_factory.mktemp("source")
    listing = output("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    git = (
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "core.compression=0",
    )
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add the working tree"]):
        output(*git, *arguments, cwd=source)
    return source


def build_wheel(source, dist, build_tools):
    (source / "cassettes" / "private.jsonl").write_text("{}\n")
    build = sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check"
    output(*build, "-o", dist, source, cwd=dist, env=build_tools)  # By way of the sdist.
    [file] = dist.glob("*.whl")
    return file


def install(requirement, folder, build_tools):
    """Makes an environment that has its own retape, and gives its site-packages.

    It borrows the dependencies from ours. A folder named in a .pth file does not have its own
    .pth files read, so our editable retape stays out of reach.
    """
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    output(
        *pip,
        "install",
        "--no-deps",
        "--no-build-isolation",
        requirement,
        env=build_tools,
        cwd=folder,
    )
    [site] = folder.glob("lib/*/site-packages")
    ours = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    (site / "borrowed.pth").write_text("\n".join(ours))
    return site


def files_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {
            name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name
        }


def check_holds_all_the_source_under_one_package_and_no_recording(names):
    assert {name.partition("/")[0] for name in names} == {"retape"}
    assert [name for name in names if name.endswith(".jsonl")] == []
    source = {
        str(file.relative_to(ROOT))
        for pattern in ("*.py", "*.schema.json", "py.typed")
        for file in (ROOT / "retape").rglob(pattern)
    } | {
        f"retape/{file.relative_to(ROOT)}"
        for pattern in ("*.py", "*.schema.json")
        for folder in ("cassettes", "proxy", "replayer")
        for file in (ROOT / folder).rglob(pattern)
    }
    assert source - names == set()


def test_a_copy_installed_from_git_equals_the_wheel_and_records_and_replays(
    source, project, origin, tmp_path_factory, build_tools
):
    wheel = build_wheel(source, tmp_path_factory.mktemp("dist"), build_tools)
    files = files_in(wheel)
    check_holds_all_the_source_under_one_package_and_no_recording(set(files))

    folder = tmp_path_factory.mktemp("environment")
    site = install(f"git+{source.as_uri()}", folder, build_tools)
    installed = [file for file in (site / "retape").rglob("*") if file.is_file()]
    assert {str(file.relative_to(site)): file.read_bytes() for file in installed} == files
    python, retape = folder / "bin" / "python", folder / "bin" / "retape"

    script = "import retape.cassettes, retape.proxy, retape.replayer\n"
    script += "for p in retape, retape.cassettes, retape.proxy, retape.replayer: print(p.__file__)"
    found = project.run(python, "-c", script).stdout.splitlines()
    assert [Path(file).is_relative_to(site) for file in found] == [True] * 4
    [distribution] = importlib.metadata.distributions(name="retape", path=[str(site)])
    [built] = importlib.metadata.distributions(name="retape", path=[str(wheel)])
    for name in ("METADATA", "entry_points.txt"):
        assert built.read_text(name) == distribution.read_text(name)
    for needed in map(Requirement, distribution.requires):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            assert importlib.metadata.version(needed.name) in needed.specifier, needed

    origin.routes["/answer"] = lambda call: {"answer": 42}
    project.env["URL"] = f"{origin.url}/answer"
    project.write("agent.py", AGENT)
    recorded = project.run(retape, "record", "run", "--", python, "agent.py")
    connections = origin.connections
    replayed = project.run(retape, "replay", "run", "--", python, "agent.py")

    assert replayed.stdout == recorded.stdout == '{"answer": 42}\n'
    assert origin.connections == connections
