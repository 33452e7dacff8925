"""Agents that ask who is calling, and their callers."""

from contextlib import asynccontextmanager

import aiohttp
import grpc

from a2a_grpc import Agent, ApiKey, Basic, Extension, MutualTls, OAuth2, OpenIdConnect, Sidecar, Skill
from tests.support.callers import NO_TIMEOUT, GrpcCaller
from tests.support.keys import key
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
            connector = aiohttp.TCPConnector(ssl=authority.http_client(identity))
            caller.session = aiohttp.ClientSession(connector=connector, timeout=NO_TIMEOUT)
        yield caller


# For `a2a-grpc serve`.
anonymous = guarded()
by_certificate = guarded(MutualTls())


def awkward():
    """Its card has all that signers disagree on: non-ASCII text, empty values, numbers and every kind of scheme."""
    issuer, tokens = "https://id.example", {"audience": "poet", "keys": key()}
    return guarded(
        ApiKey(KEYS),
        Basic({"alice": "word"}),
        OAuth2(issuer, token_url=f"{issuer}/token", **tokens),
        OpenIdConnect(issuer, scopes=["a2a"], **tokens),
        Sidecar("127.0.0.6"),
        name="Poète 詩人 🎭",
        id="poet",
        skills=[Skill("Rhyme", "", input_schema={"properties": {"any": {}}, "required": []}), Skill("Chat", "\u2028")],
        extensions=[Extension("urn:x", params={"😀": 0, "\ufb33": [0.5, 1e21, 12345678901234567000, "", None, False]})],
    )
