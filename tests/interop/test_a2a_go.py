"""Our client against a2a-go's server."""

import pytest

from a2a_grpc import RemoteError, connect
from tests.interop import peers
from tests.interop.everyday import Everyday, dialects, gap
from tests.interop.programs import served
from tests.support.scenarios import Scenarios


@pytest.fixture(scope="module")
def url():
    yield from served(peers.go_server())


@pytest.fixture
def addresses(url):
    return [url, f"{url}/", f"{url}/.well-known/agent-card.json", f"{url}/dual"]


@dialects("1.0", "0.3")
class TestA2aGo(Everyday, Scenarios):
    @pytest.fixture(autouse=True)
    def known_gaps(self, request, dialect):
        if request.node.originalname == "test_bytes_come_back" and dialect in ("grpc-0.3", "rest-0.3"):
            request.applymarker(gap("it wants base64 text where its schema has bytes", (RemoteError, AssertionError)))


@pytest.mark.parametrize("path", ["", "/dual"], ids=["1.0", "dual"])
async def test_the_card_keeps_its_security(url, path):
    async with connect(url + path) as client:
        [requirement] = client.card.security_requirements
        assert requirement.schemes["token"].list == ["read", "write"]
        assert client.card.security_schemes["token"].http_auth_security_scheme.scheme == "bearer"


async def test_the_cards_first_interface_is_used(url):
    async with connect(url) as client:
        assert client.interface.url == f"{url}/1.0/jsonrpc"


@pytest.mark.parametrize("binding", ["grpc", "rest"])
async def test_a_file_is_not_sent_where_it_would_be_spoilt(url, binding):
    async with connect(url, binding=binding, version="0.3") as pinned:
        pinned.card.ClearField("supported_interfaces")
        pinned.card.supported_interfaces.append(pinned.interface)
    async with connect(pinned.card) as client:
        assert (await client.send("hi")).text == "hi"
        with pytest.raises(RemoteError, match="may not arrive"):
            await client.send("echo", b"\0\xff")


async def test_a_grpc_address_needs_no_card(url):
    async with connect(url, binding="grpc") as client, connect(client.interface.url) as direct:
        assert direct.card is None
        assert [text async for text in direct.stream("count 3")] == ["0 ", "1 ", "2 "]
