"""The MCP server that seller.py starts. Any other would do."""

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

SHELVES = {"rope": (12, 450), "lantern": (3, 1999)}  # how many, and the price in cents

tools = MCPServer("warehouse")


@tools.tool()
def stock(item: str) -> int:
    """How many of an item there are."""
    if item not in SHELVES:
        raise ToolError(f"we have {' and '.join(SHELVES)}, and nothing else")
    return SHELVES[item][0]


@tools.tool()
def price(item: str, quantity: int) -> int:
    """What a quantity costs, in cents."""
    if not 1 <= quantity <= (most := stock(item)):
        raise ToolError(f"the quantity must be from 1 to {most}")
    return SHELVES[item][1] * quantity


if __name__ == "__main__":
    tools.run()
