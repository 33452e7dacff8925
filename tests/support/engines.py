"""What the tests of the gRPC engines share."""

import asyncio
import gc
import socket

import pytest

from a2a_grpc.http2.server import Request, ServerConnection


@pytest.fixture(params=["grpcio", "nghttp2"])
def engine(request):
    return request.param


@pytest.fixture
async def nothing_escapes(caplog):
    """Fails a test in which an exception reaches the loop, or an error is logged."""
    escaped = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: escaped.append(context))
    yield
    assert escaped == []
    assert [record for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


def one_port(stack):
    """Options for `serve`. The port is held as workers hold theirs, so that no other test can take it."""
    held = stack.enter_context(socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{held.getsockname()[1]}"
    return {"grpc": address, "http": address, "grpc_engine": "nghttp2"}


def alive(*kinds):
    """Those of this loop."""
    loop = asyncio.get_running_loop()
    found = (each for each in gc.get_objects() if type(each) in kinds)
    return [each for each in found if getattr(each, "connection", each).loop is loop]


async def all_freed():
    """A task that serves a request would keep it alive. Looks are counted, as a busy machine takes seconds for one."""
    for _ in range(20):
        await asyncio.sleep(0.05)
        gc.collect()
        if not alive(Request, ServerConnection):
            return
    pytest.fail(f"still alive: {alive(Request, ServerConnection)}")
