from contextlib import asynccontextmanager

import aiohttp
import grpc

from a2a_grpc import Agent
from tests.support.callers import GrpcCaller
from tests.support.tasks import output

KEYS = {"alice": "alice-key-0123456789", "bob": "bob-key-01234567890"}
ALICE, BOB = ({"X-API-Key": key} for key in KEYS.values())


def guarded(*schemes, name="Guarded", **options):
    """An agent that answers with who is calling."""
    agent = Agent(name, "Says who is calling", auth=schemes, **options)

    @agent.handler
    async def who(ctx):
        return f"{ctx.principal.scheme}/{ctx.principal.id}" if ctx.principal else "nobody"

    return agent


async def who(caller, headers=None):
    return output(await caller.send("hello", headers=headers))


@asynccontextmanager
async def over_tls(kind, server, authority, identity=None):
    """A caller with a new connection of its own."""
    async with kind(server) as caller:
        await caller.close()
        if isinstance(caller, GrpcCaller):
            credentials, options = authority.grpc_client(identity), [("grpc.use_local_subchannel_pool", 1)]
            caller.channel = grpc.aio.secure_channel(server.grpc_address, credentials, options)
        else:
            caller.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=authority.http_client(identity)))
        yield caller
