"""Has ADK's RemoteA2aAgent say hello. Arguments: a card's URL or file, and "streaming" or "blocking"."""

import asyncio
import json
import sys

import httpx
from a2a.client import ClientConfig, ClientFactory
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner


def text(events):
    return "".join(
        part.text for event in events if event.content and event.author != "user" for part in event.content.parts
    )


async def main(card, mode):
    config = ClientConfig(streaming=False, httpx_client=httpx.AsyncClient())
    options = {"a2a_client_factory": ClientFactory(config)} if mode == "blocking" else {}
    runner = InMemoryRunner(RemoteA2aAgent(name="remote", agent_card=card, **options))
    ids = {"user_id": "user", "session_id": "session"}
    events = await runner.run_debug("hello", quiet=True, **ids)
    session = await runner.session_service.get_session(app_name=runner.app_name, **ids)
    print(json.dumps({"seen": text(events), "kept": text(session.events), "error": events[-1].error_message}))


asyncio.run(main(*sys.argv[1:]))
