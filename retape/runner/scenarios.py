"""Finds the scenarios in the settings. A scenario's paths start at the settings file's folder."""

import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import attrs

from retape import config, settings_file
from retape.cassettes import settings
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.runner.setup import Options, Setup

_EXAMPLE = 'Under [scenarios] in retape.toml, write for example: refund = "python agent.py"'
_OPTIONS = ("tools", "scratch", "clock", "random")


@attrs.frozen
class Scenario:
    name: str
    folder: Path
    """The absolute folder of the settings file."""
    stated: settings.Scenario
    settings: settings.Settings

    @property
    def command(self) -> tuple[str, ...]:
        return self.stated.command

    @property
    def cassette(self) -> Path:
        return self.folder / outline.locate(self.name)

    def apply(self, options: Options) -> Options:
        """Gives this process the scenario's folder and variables, and fills the unset `options`."""
        stated = self.stated
        cwd = Path(os.path.normpath(self.folder / os.path.expanduser(stated.cwd)))
        if not os.path.isdir(cwd):
            raise RetapeError(f"the scenario's cwd, {cwd}, is not a folder. Correct the settings.")
        if Path.cwd() != self.folder:
            os.chdir(self.folder)
            os.environ["PWD"] = str(self.folder)
        os.environ.update(stated.env)
        unset = {name: getattr(stated, name) for name in _OPTIONS if getattr(options, name) is None}
        return options._replace(
            **unset, output=options.output or stated.output, cwd=None if cwd == self.folder else cwd
        )

    def enter(self, options: Options) -> Setup:
        """Does `apply`, and sets up a run of the scenario."""
        return Setup(outline.locate(self.name), self.apply(options), self.settings)


def load() -> list[Scenario]:
    """All scenarios that apply in the current folder, in the order of the settings."""
    path = settings_file.find()
    if path is None:
        return []
    folder, loaded = Path(os.path.abspath(path)).parent, config.load()
    return [Scenario(name, folder, stated, loaded) for name, stated in loaded.scenarios.items()]


def find(name: str) -> Scenario | None:
    """The scenario with this name, or whose cassette is the file `name`."""
    path = os.path.realpath(name)
    return next((s for s in load() if name == s.name or path == os.path.realpath(s.cassette)), None)


def required(name: str, verb: str) -> Scenario:
    """The scenario for `retape VERB NAME` with no command."""
    if scenario := find(name):
        return scenario
    raise RetapeError(
        f"no command was given, and {name} is not a scenario in the settings. "
        f"{_guess(name, load())}Write: retape {verb} {name} -- COMMAND"
    )


def select(patterns: Sequence[str]) -> list[Scenario]:
    """The scenarios that match a pattern, or all if there is none. Never empty."""
    known = load()
    if not known:
        raise RetapeError(f"the settings have no scenario. {_EXAMPLE}")
    chosen = set()
    for pattern in patterns or ["*"]:
        names = {s.name for s in known if settings.matches_glob(pattern, s.name)}
        if not names and (scenario := find(pattern)):
            names = {scenario.name}
        if not names:
            first = known[0].name
            raise RetapeError(
                f"no scenario matches {pattern}. {_guess(pattern, known)}Give a name from "
                f"[scenarios], or a pattern in quotes, as in: retape test '{first[:3]}*'"
            )
        chosen |= names
    return [scenario for scenario in known if scenario.name in chosen]


def _guess(name: str, known: Sequence[Scenario]) -> str:
    close = get_close_matches(name.lower(), [scenario.name for scenario in known], n=1)
    return f"Did you mean {close[0]}? " if close else ""
