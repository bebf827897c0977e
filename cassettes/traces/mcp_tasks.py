"""Gives an MCP tool call that ran as a task its result, in place of the task's handle."""

from collections.abc import Iterable

from retape.cassettes.kinds import mcp
from retape.cassettes.model import Json
from retape.cassettes.traces.nodes import Node


def resolve(nodes: Iterable[Node]) -> set[Node]:
    """Sets the output and status of each such call. Returns its polls, which are not steps."""
    calls: dict[str, Node] = {}
    polls = set()
    for node in nodes:
        if node.api != mcp.API or node.source == "miss" or not isinstance(node.output, dict):
            continue
        if node.kind == "tool":
            if task := _task_id(node.output.get("task", node.output)):
                calls[task] = node
        elif call := calls.get(_task_id(node.args)):
            method = node.tool.partition(" ")[0]
            if method == "tasks/result":
                call.output, call.status = mcp.tool_result(node.output), node.status
                del calls[_task_id(node.args)]
                polls.add(node)
            elif method == "tasks/get" and node.status == "ok":
                call.output, call.status = _state(node.output)
                polls.add(node)
    return polls


def _task_id(value: Json) -> str:
    found = value.get("taskId") if isinstance(value, dict) else None
    return found if isinstance(found, str) else ""


def _state(task: dict[str, Json]) -> tuple[Json, str]:
    """The result that a poll carries or, without one, how far the task has got."""
    if isinstance(result := task.get("result"), dict):
        return mcp.tool_result(result), "error" if result.get("isError") else "ok"
    failed = task.get("status") in ("failed", "cancelled")
    state = {key: task[key] for key in ("status", "statusMessage", "error") if key in task}
    return state, "error" if failed else "ok"
