"""Installs each agent, and the pytest that it runs, into a folder of its own in .installed/."""

import glob
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.agents.agents import AGENTS

INSTALLED = Path(__file__).with_name(".installed").resolve()
PYTEST = "pytest==9.2.0"
_FAKETIME = ("/usr/lib/*/faketime", "/usr/lib*/faketime", "/usr/local/lib/faketime")


def agents(names):
    """The agents with these names, or else all, installed."""
    known = {agent.name: agent for agent in AGENTS}
    if unknown := set(names) - known.keys():
        sys.exit(f"No agent is named {min(unknown)}. Choose from {', '.join(known)}.")
    chosen = [known[name] for name in names or known]
    install("pytest", PYTEST)
    for agent in chosen:
        install(agent.name, agent.package, agent.pythons)
        programs(agent)  # Gets Node while there is a network.
    return chosen


def programs(agent):
    """The folders that the agent's PATH begins with."""
    own = INSTALLED / agent.name / ("bin" if "==" in agent.package else "node_modules/.bin")
    node = [] if "==" in agent.package else [_node()]
    return [str(folder) for folder in (INSTALLED / "pytest/bin", own, *node)]


def libfaketime():
    found = [path for folder in _FAKETIME for path in glob.glob(f"{folder}/libfaketimeMT.so.1")]
    return found[0] if found else sys.exit("Install libfaketime: apt-get install faketime")


def install(name, package, pythons=()):
    folder = INSTALLED / name
    stamp = folder / ".package"
    if stamp.exists() and stamp.read_text() == package:
        return
    print(f"Installing {package} ...", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    if "==" in package:
        subprocess.run([_python(pythons), "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *package.split()], check=True)
    else:
        env = {**os.environ, "PATH": f"{_node()}{os.pathsep}{os.environ['PATH']}"}
        quietly = ["--no-package-lock", "--no-audit", "--no-fund"]
        subprocess.run(
            ["npm", "install", "--prefix", folder, *quietly, package], env=env, check=True
        )
    stamp.write_text(package)


@cache
def _node():
    """The folder of a Node that is 24 or later."""
    if (node := shutil.which("node")) and _succeeds(node, "-e", _IS_NODE_24):
        return Path(node).parent
    return _from_conda_forge("nodejs=24", "Node 24")


_IS_NODE_24 = "process.exit(parseInt(process.versions.node) >= 24 ? 0 : 1)"


def _python(versions):
    if not versions:
        return sys.executable
    for version in versions:
        if (python := shutil.which(f"python{version}")) and _succeeds(
            python, "-m", "ensurepip", "--version"
        ):
            return python
    return _from_conda_forge(f"python={versions[0]}", f"Python {versions[0]}") / "python"


def _succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def _from_conda_forge(package, title):
    prefix = INSTALLED / package.replace("=", "-")
    if not (prefix / "bin").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"The agents need {title}. Put it on PATH, or micromamba, which can get it.")
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, package], check=True)
    return prefix / "bin"
