"""An MCP server for either generation of the SDK. Given a listening socket, it speaks HTTP."""

import os
import sys
from pathlib import Path
from typing import Annotated

import _quick  # noqa: F401
import anyio
from mcp import types
from pydantic import BaseModel

try:
    from mcp.server.mcpserver import Context, Elicit, Resolve
    from mcp.server.mcpserver import MCPServer as Server

    MODERN = True
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as Server

    MODERN = False

server = Server("shop", log_level="CRITICAL")


class Consent(BaseModel):
    name: str


@server.tool(annotations=types.ToolAnnotations(readOnlyHint=True))
async def price(item: str, ctx: Context) -> dict[str, int]:
    for done in (1, 2, 3):
        await ctx.report_progress(done, 3, item)
        await anyio.sleep(0.01)
    return {item: len(item)}


@server.tool()
def refund(order: int) -> str:
    raise ValueError("no such order")


WRITES = types.ToolAnnotations(readOnlyHint=False)

if MODERN:

    def consent() -> Elicit[Consent]:
        return Elicit("Who is buying?", Consent)

    @server.tool(annotations=WRITES)
    async def buy(item: str, buyer: Annotated[Consent, Resolve(consent)], ctx: Context) -> str:
        await ctx.report_progress(1, 1, "sold")
        await ctx.notify_tools_changed()
        return f"{item} for {buyer.name}"

else:

    @server.tool(annotations=WRITES)
    async def buy(item: str, ctx: Context) -> str:
        roots = await ctx.session.list_roots()
        buyer = await ctx.elicit("Who is buying?", Consent)
        question = types.SamplingMessage(
            role="user", content=types.TextContent(type="text", text=f"Praise {item}")
        )
        praise = await ctx.session.create_message([question], max_tokens=9)
        await ctx.report_progress(1, 1, "sold")
        await ctx.session.send_tool_list_changed()
        return f"{praise.content.text} {item} for {buyer.data.name} in {roots.roots[0].name}"


if descriptor := os.environ.get("LISTENER"):
    import uvicorn

    uvicorn.run(server.streamable_http_app(), fd=int(descriptor), log_level="critical")
else:
    Path("server-started").touch()
    print("listening", file=sys.stderr)
    server.run()
