import pytest

from tests.interop import peers
from tests.interop.programs import Program

pytest.register_assert_rewrite("tests.interop.everyday")


@pytest.fixture
def node(stack):
    """Node, able to import the packages of package.json."""
    peers.node_modules()
    return Program(stack, peers.tool("node"))


@pytest.fixture
def python03(stack):
    """Python with a2a-sdk 0.3."""
    return Program(stack, peers.python03())
