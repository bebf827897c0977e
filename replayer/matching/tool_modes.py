"""What a replay does with each tool that runs inside the agent."""

from collections.abc import Mapping

from retape.cassettes.settings import Tool, matches_glob


class ToolModes:
    def __init__(self, default: str | None, settings: Mapping[str, Tool]) -> None:
        self.default = default or "run"
        self._stated = {name: tool.replay for name, tool in settings.items() if tool.replay}

    def stated(self, tool: str) -> str | None:
        """The tool's own `replay` in the settings. An exact name wins over one with `*`."""
        matching = (mode for name, mode in self._stated.items() if matches_glob(name, tool))
        return self._stated.get(tool) or next(matching, None)

    def of(self, tool: str) -> str:
        return self.stated(tool) or self.default

    def serves_function(self, tool: str) -> bool:
        """A tool that has a `function` is served whatever the default is."""
        return self.stated(tool) in (None, "recorded")

    def uses(self, mode: str) -> bool:
        return mode == self.default or mode in self._stated.values()
