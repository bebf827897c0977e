"""The cassette that a name stands for, and the scenario or pytest test that it belongs to."""

import os
import shlex
from pathlib import Path

import attrs

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.refresh import pytest_tests
from retape.runner import scenarios


@attrs.frozen
class Target:
    name: str
    path: Path
    scenario: scenarios.Scenario | None = None
    test: pytest_tests.PytestTest | None = None

    @property
    def settings_folder(self) -> Path | None:
        """Where the search for settings starts. A test's settings are those of its own folder."""
        return self.test.module.parent if self.test else None

    @property
    def rerun_advice(self) -> str:
        """The words, from "run" on, that say how to run the cassette's agent again."""
        # The recorded command is not shown: an untrusted cassette would choose what is pasted.
        name = shlex.quote(self.name)
        if self.scenario:
            return f"run the scenario's command with: retape refresh {name} --rerun"
        if self.test:
            return f"run its test live, writes included: {self.test.record_command}"
        return f"run: retape refresh {name} -- COMMAND"

    def check_exists(self) -> None:
        if os.path.isfile(self.path):
            return
        if self.scenario:
            command = shlex.join(["retape", "record", self.scenario.name])
        elif self.test:
            command = self.test.record_command
        else:
            outline.existing(self.name)
            return
        raise RetapeError(f"{self.path} not found. To make it, run: {command}")


def find(name: str) -> Target:
    if scenario := scenarios.find(name):
        return Target(name, Path(os.path.relpath(scenario.cassette)), scenario)
    path = outline.locate(name)
    return Target(name, path, test=pytest_tests.find(path))
