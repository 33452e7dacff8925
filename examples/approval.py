"""Pays small refunds at once, and waits for a person to approve large ones. The wait survives a restart.

a2a-grpc serve approval:agent
a2a-grpc chat http://127.0.0.1:8080      # type 250, and then yes
"""

import re
from decimal import Decimal

from a2a_grpc import Agent, Context, InputRequired, Rejected

agent = Agent(name="Refunds", description="Pays refunds, with a person's approval above 100")

LIMIT = 100
paid: dict[str, str] = {}  # stands in for a payment service


@agent.handler
async def refund(ctx: Context):
    if ctx.answer is None:
        if not re.fullmatch(r"\d+(\.\d\d)?", ctx.text.strip()):
            raise Rejected("Send only the amount, such as 12.50")
        ctx.state["amount"] = amount = ctx.text.strip()
        if Decimal(amount) > LIMIT:
            # The server refuses any other answer, and the question stays open.
            raise InputRequired(f"Refund {amount}?", schema={"enum": ["yes", "no"]})
    elif ctx.answer == "no":
        raise Rejected("The refund was not approved")
    await ctx.flush()  # the task is stored before any money moves
    paid[ctx.task_id] = ctx.state["amount"]
    return f"Refunded {ctx.state['amount']}"
