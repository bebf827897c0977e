"""The reasons why a tool was not served, each with the setting that would help."""

import re
from typing import Literal

from retape.cassettes.dialects.text_tools import INTERPRETER
from retape.replayer.report import Detail

type Reason = Literal["no shim", "not found", "new call", "no result", "arguments", "not called"]

NO_SHIM = "tools can be served only in a Python agent that retape starts, with its shims on"
NO_SHIM_FIX = (
    "Use `--tools unchecked` to let the tools run and their results differ, and `--scratch` to "
    "throw away the files that they write."
)
UNREAD_FORM = (
    "warning: the model may ask for tools in a form that retape does not read, and such a tool "
    'runs for real. If the agent has one, give it a `function = "module:name"` and record again.'
)


class NotServed(Detail, frozen=True):
    tool: str
    reason: Reason
    function: str | None = None
    arguments: str = ""

    def describe(self) -> tuple[str, str]:
        tool = self.tool
        key = tool if re.fullmatch(r"[\w-]+", tool, re.ASCII) else f'"{tool}"'
        run = f'set `replay = "run"` or `"unchecked"` under [tools.{key}] to let it run.'
        point = f'Point at it with `function = "module:name"`, or {run}'
        withheld = "so the answer that asks for it was withheld"
        match self.reason:
            case "no shim":
                return f"{tool} cannot be served, {withheld}: {NO_SHIM}", NO_SHIM_FIX
            case "not found" if self.function:
                message = f"{self.function}, the function of {tool}, was not found, {withheld}"
                return message, f"Correct `function`, or {run}"
            case "not found" if tool == INTERPRETER:
                message = f"the tools that a model's code calls cannot be served, {withheld}"
                fix = 'Give each tool a `function = "module:name"` in the settings, record again'
                return message, f"{fix}, and {run}"
            case "not found":
                return f"the function of {tool} was not found in the agent, {withheld}", point
            case "new call":
                message = f"{tool} has no recorded result for {self.arguments}, and did not run"
                return message, f"Record again, or {run}"
            case "no result":
                message = f"{tool} did not run: no request shows its result, so none is recorded"
                fix = f'Record again with `function = "module:name"`, or {run}'
                return message, fix
            case "arguments":
                message = f"{tool} did not run: it was not given the model's {self.arguments}"
                return message, f"If the agent is meant to change the arguments, {run}"
        return (
            f"the function that was taken for {tool} was not called, so another may have run",
            point,
        )
