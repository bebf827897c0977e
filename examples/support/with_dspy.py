"""The support agent on DSPy's ReAct. With the argument `text`, the model has a name that DSPy does
not know, so it is told to write its tool calls as text."""

import sys

import dspy
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS

model = dspy.LM(
    f"openai/{'unknown' if 'text' in sys.argv else MODEL}",
    api_base=CONNECTION["base_url"],
    api_key=CONNECTION["api_key"],
    model_type="chat",
    cache=False,  # A cached answer would make no request.
)
dspy.configure(lm=model)
agent = dspy.ReAct(dspy.Signature("task -> answer", INSTRUCTIONS), tools=TOOLS)
print(agent(task=TASK).answer)
