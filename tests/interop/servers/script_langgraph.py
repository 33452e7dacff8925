"""As much of tests/support/script.py's agent as a graph can be. `langgraph dev` serves it."""

import asyncio
import json

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


class State(MessagesState):
    order: dict  # the server makes each key of a data part a key of the graph's input


async def play(state):
    content = state["messages"][-1].content  # a list of blocks, if the message has a file
    verb, _, rest = state["messages"][-1].text.partition(" ")
    if verb == "count":
        model = GenericFakeChatModel(messages=iter(["".join(f"{number} " for number in range(int(rest)))]))
        return {"messages": [await model.ainvoke(state["messages"])]}  # the server streams its tokens
    if verb == "ask":
        content = f"answer: {interrupt('Which?')}"
    elif verb == "fail":
        raise ValueError("No luck")
    elif verb == "hang":
        await asyncio.Event().wait()
    elif verb == "quiet":
        return {}
    elif verb == "order":
        content = json.dumps(state["order"])
    elif verb == "file":
        content = [{"type": "file", "base64": "AP8=", "mime_type": "application/x-test", "filename": "two.bin"}]
    return {"messages": [AIMessage(content)]}


graph = StateGraph(State).add_node(play).add_edge(START, "play").compile()
