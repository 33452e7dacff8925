"""The client's scenarios, against other SDKs' servers."""

import sys

import pytest

from a2a_grpc import RemoteError, connect
from tests.interop import peers
from tests.interop.everyday import dialects, gap
from tests.interop.programs import served
from tests.support.scenarios import Scenarios


@pytest.fixture(scope="module")
def python_sdk():
    yield from served(sys.executable, "servers/script_sdk.py")


@pytest.fixture(scope="module")
def python_sdk_03():
    yield from served(peers.python03(), "servers/script_sdk03.py")


@pytest.fixture(scope="module")
def javascript_sdk():
    peers.node_modules()
    yield from served(peers.tool("node"), "servers/script_sdk.mjs")


@dialects("1.0")
class TestPythonSdk(Scenarios):
    @pytest.fixture
    def url(self, python_sdk):
        return python_sdk


@dialects("0.3")
class TestPythonSdk03(Scenarios):
    @pytest.fixture
    def url(self, python_sdk_03):
        return python_sdk_03

    @pytest.fixture(autouse=True)
    def known_gaps(self, request, dialect):
        gaps = {
            "test_bytes_come_back": "it wants base64 text where its schema has bytes",
            "test_webhooks": "it can neither list nor delete them",
        }
        if dialect != "jsonrpc-0.3" and (reason := gaps.get(request.node.originalname)):
            request.applymarker(gap(reason, RemoteError))

    async def test_the_default_is_the_binding_that_carries_files(self, url, dialect):
        async with connect(url) as client:
            assert client.interface.protocol_binding == "JSONRPC"


@dialects("1.0")
class TestJavaScriptSdk(Scenarios):
    @pytest.fixture
    def url(self, javascript_sdk):
        return javascript_sdk
