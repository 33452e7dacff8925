import pytest

from a2a_grpc import Push
from tests.support.scenarios import BINDINGS, Scenarios
from tests.support.script import agent


@pytest.mark.parametrize("dialect", [f"{binding}-{version}" for version in ("1.0", "0.3") for binding in BINDINGS])
class TestOurServer(Scenarios):
    @pytest.fixture
    async def url(self, serve):
        return (await serve(agent, push=Push(allow=["127.0.0.1"]))).http_url
