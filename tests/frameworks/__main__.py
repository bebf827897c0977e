"""`python -m tests.frameworks [NAME...]` installs the frameworks that are too large for the
development environment, and runs checks.py under each with loopback alone."""

import sys
from pathlib import Path

import pytest

from tests.agents import installing
from tests.agents.network import leave_the_network

PACKAGES = {
    "agno": "agno==3.1.10 openai==3.76.1",
    "crewai": "crewai==1.15.44",
    "dspy": "dspy==3.5.1",
    "llamaindex": "llama-index-core==0.14.26 llama-index-llms-openai==0.9.1",
    "smolagents": "smolagents[openai]==1.26.0",
    "strands": "strands-agents[openai]==1.70.0",
}
PYTHONS = ("3.12", "3.13", "3.11")


def main(names):
    if unknown := set(names) - PACKAGES.keys():
        sys.exit(f"No framework is named {min(unknown)}. Choose from {', '.join(PACKAGES)}.")
    for name in names:
        installing.install(name, PACKAGES[name], PYTHONS)
    leave_the_network()
    return pytest.main([str(Path(__file__).with_name("checks.py")), "-v", "-k", " or ".join(names)])


sys.exit(main(sys.argv[1:] or list(PACKAGES)))
