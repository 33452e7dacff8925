"""Uses MCP tools inside and speaks A2A outside. It needs `pip install mcp`.

Serve it with `a2a-grpc serve seller:agent`, and send it "rope". Set MCP_URL to use a running MCP server.
"""

import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from a2a_grpc import Agent, Context, Failed, InputRequired, Progress

WAREHOUSE = os.environ.get("MCP_URL") or StdioServerParameters(
    command=sys.executable, args=[str(Path(__file__).with_name("warehouse.py"))]
)

agent = Agent(name="Seller", description="Quotes a price for an item in the warehouse")


@agent.handler
async def quote(ctx: Context):
    yield Progress("Asking the warehouse")
    if "item" not in ctx.state:
        ctx.state["item"] = ctx.text
        raise InputRequired(f"We have {await use('stock', item=ctx.text)}. How many would you like?")
    cents = await use("price", item=ctx.state["item"], quantity=ctx.text)
    yield f"That comes to {cents / 100:.2f}."


async def use(tool: str, **arguments):
    # No session is kept between calls, so a task can wait for days and be answered on another replica.
    async with Client(WAREHOUSE) as warehouse:
        result = await warehouse.call_tool(tool, arguments)
    if result.is_error:
        raise Failed(result.content[0].text)
    return result.structured_content["result"]
