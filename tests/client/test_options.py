"""The options of a call."""

import pytest
from aiohttp import web

from a2a_grpc import Agent, ConfigurationError, InputRequired, RemoteError, connect, testing
from tests.client.replies import card_for


async def test_a_webhook_of_another_type_is_refused_by_name():
    agent = Agent("Echo", "Repeats")

    @agent.handler
    async def echo(ctx):
        return ctx.text

    async with testing.connect(agent) as client:
        with pytest.raises(TypeError, match="a URL or a TaskPushNotificationConfig, not a dict"):
            await client.send("hi", webhook={"url": "http://127.0.0.1/"})


def named(name):
    (agent := Agent(name, "Says who it is")).handler(lambda ctx: f"{name}/{ctx.tenant}")
    return agent


@pytest.mark.parametrize("binding", [None, "jsonrpc", "rest"])
async def test_a_tenant_means_the_same_on_every_binding(serve, binding):
    url = (await serve([named("Poet"), named("Critic")])).http_url
    for path, tenant, answer in [
        ("", "critic", "Critic/"),
        ("/.well-known/agent-card.json", "critic", "Critic/"),
        ("/", "poet", "Poet/"),
        ("/agents/critic", "poet", "Critic/poet"),
        ("/agents/poet/", "acme", "Poet/acme"),
        ("/api/.well-known/critic/agent-card.json", "acme", "Critic/acme"),
    ]:
        async with connect(url + path, tenant=tenant, binding=binding) as client:
            assert (await client.send("who?")).text == answer
            assert client.card.name == answer.partition("/")[0]
    with pytest.raises(RemoteError, match="/agents/typo"):
        await connect(url, tenant="typo", binding=binding)
    with pytest.raises(ConfigurationError, match="names no agent"):
        await connect(url, tenant="..", binding=binding)


async def test_a_tenant_never_leads_from_an_agents_own_card_to_another_agent(serve):
    url = (await serve([named("Poet"), named("Critic")])).http_url
    card = await connect(url).read_card()
    for target, binding in (card, None), (f"{url}/agents/poet", "grpc"):
        with pytest.raises(ConfigurationError, match="would choose another"):
            await connect(target, tenant="critic", binding=binding)
    async with connect(card, tenant="acme", binding="rest") as client:
        assert (await client.send("who?")).text == "Poet/acme"


async def test_a_tenant_that_a_header_would_change_is_refused(serve, binding):
    async with connect((await serve(named("Poet"))).http_url, tenant=" x", binding=binding, version="0.3") as client:
        with pytest.raises(RemoteError, match="spaces"):
            await client.send("who?")


async def test_a_tenant_that_grpc_metadata_cannot_hold_is_refused(serve):
    async with connect((await serve(named("Poet"))).http_url, tenant="é", binding="grpc", version="0.3") as client:
        with pytest.raises(RemoteError, match="ASCII"):
            await client.send("who?")


async def test_a_header_is_not_dropped_for_the_clients_credentials(serve):
    server, user = await serve(lambda ctx: ctx.headers["authorization"]), {"Authorization": "Bearer user"}
    async with connect(server.http_url, credentials="service") as client:
        with pytest.raises(ConfigurationError, match="authorization is given"):
            await client.send("who?", headers=user)
        assert (await client.send("who?", headers=user, credentials="own")).text == "Bearer own"


@pytest.mark.parametrize("options", [{"headers": [("a", "b")]}, {"tenant": 5}])
def test_an_option_of_another_type_is_refused_by_name(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        connect("http://127.0.0.1:1", **options)


async def test_a_reply_that_is_cut_short_is_said_not_to_be_json(website):
    async def handle(request):
        return web.Response(text='{"task": {"id": "t"', content_type="application/json")

    card = card_for(await website(handle))
    card.supported_interfaces[0].protocol_binding = "HTTP+JSON"
    async with connect(card) as client:
        with pytest.raises(RemoteError, match="not a JSON object"):
            await client.send("hi")


async def test_a_header_for_a_runs_method_does_not_change_who_is_calling(serve):
    async def ask(ctx):
        raise InputRequired(f"{ctx.headers['authorization']} {ctx.headers.get('x-trace')}")

    async with connect((await serve(ask)).http_url, headers={"authorization": "service"}) as client:
        run = await client.send("hi", headers={"Authorization": "user"})
        assert (await run.reply("on", headers={"x-trace": "1"})).question == "user 1"
        run = await run.reply("on", credentials="own")
        assert run.question == "Bearer own None"
        with pytest.raises(ConfigurationError, match="Run's credentials"):
            await run.reply("on", headers={"Authorization": "other"})
