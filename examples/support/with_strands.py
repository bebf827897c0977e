"""The support agent on Strands Agents. With the argument `specs`, each tool is a specification
and a function of the whole call, like many in strands-agents-tools."""

import sys

from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.tools.tools import PythonAgentTool
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS


def from_specification(function):
    def run(call, **state):
        content = [{"json": function(**call["input"])}]
        return {"toolUseId": call["toolUseId"], "status": "success", "content": content}

    return PythonAgentTool(function.__name__, tool(function).tool_spec, run)


agent = Agent(
    model=OpenAIModel(client_args=CONNECTION, model_id=MODEL, stream=False),
    tools=list(map(from_specification if "specs" in sys.argv else tool, TOOLS)),
    system_prompt=INSTRUCTIONS,
    callback_handler=None,
)
print(agent(TASK))
