"""agent.py URL TASK...: an MCP client for either generation of the SDK.

Does the tasks with server.py over stdio, and then with the server at URL. For each server, prints
a line of what each task saw, in the order it saw it.
"""

import json
import os
import sys
from contextlib import AsyncExitStack

import _quick  # noqa: F401
import anyio
import mcp
from mcp import types

url, *tasks = sys.argv[1:]
seen = {}
changed = None


async def elicit(context, params):
    await anyio.sleep(0.1)  # Long enough for whatever does not wait to overtake.
    seen["buy"].append("elicited")
    return types.ElicitResult(action="accept", content={"name": os.environ.get("BUYER", "Ada")})


async def sample(context, params):
    await anyio.sleep(0.1)
    seen["buy"].append("sampled")
    content = types.TextContent(type="text", text="fine")
    return types.CreateMessageResult(role="assistant", content=content, model="none")


async def roots(context):
    seen["buy"].append("roots")
    return types.ListRootsResult(roots=[types.Root(uri="file:///shop", name="shop")])


async def notified(message):
    if isinstance(getattr(message, "root", message), types.ToolListChangedNotification):
        changed.set()


async def connect(stack, target):
    stdio = mcp.StdioServerParameters(
        command="retape",
        args=["mcp", "--", sys.executable, target],
        env={"PYTHONPATH": os.environ["SDK"]},
    )
    options = {
        "elicitation_callback": elicit,
        "sampling_callback": sample,
        "list_roots_callback": roots,
        "message_handler": notified,
        "client_info": types.Implementation(name="agent", version=str(os.getpid())),
    }
    if hasattr(mcp, "Client"):
        client = mcp.Client(target if "://" in target else stdio, **options)
        await stack.enter_async_context(client)
        await stack.enter_async_context(client.listen(tools_list_changed=True))
        return client
    from mcp.client.streamable_http import streamable_http_client

    transport = streamable_http_client(target) if "://" in target else mcp.stdio_client(stdio)
    read, write, *_ = await stack.enter_async_context(transport)
    session = await stack.enter_async_context(mcp.ClientSession(read, write, **options))
    await session.initialize()
    await anyio.sleep(float(os.environ.get("SETTLE", 0)) if target == url else 0)
    return session


async def perform(client, task):
    log = seen[task] = []

    async def progress(done, total, message):
        log.append(f"{message} {done:g}")

    name, arguments = {"buy": ("buy", {"item": "tea"}), "refund": ("refund", {"order": 7})}.get(
        task, ("price", {"item": task})
    )
    try:
        result = await client.call_tool(name, arguments, progress_callback=progress)
    except Exception as error:
        log.append(str(error))
        return
    log.append(result.content[0].text)
    if task == "buy":
        with anyio.fail_after(20):
            await changed.wait()


async def main(target):
    global changed
    changed = anyio.Event()
    seen.clear()
    async with AsyncExitStack() as stack:
        client = await connect(stack, target)
        for group in tasks:
            async with anyio.create_task_group() as together:
                for task in group.split("+"):
                    together.start_soon(perform, client, task)
    print(json.dumps(seen, sort_keys=True))


for target in ("server.py", url):
    anyio.run(main, target)
