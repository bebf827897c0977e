"""The support agent on LlamaIndex. With the argument `react`, the model asks for tools in text."""

import asyncio
import sys

from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.llms.openai import OpenAI
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS


async def main():
    model = OpenAI(MODEL, api_base=CONNECTION["base_url"], api_key=CONNECTION["api_key"])
    kind = ReActAgent if "react" in sys.argv else FunctionAgent
    print(await kind(llm=model, tools=TOOLS, system_prompt=INSTRUCTIONS, streaming=False).run(TASK))


asyncio.run(main())
