"""The peers are the versions that docs/interop.md names."""

import json

from tests.interop.peers import HERE


async def test_node_has_the_pinned_packages(node):
    for name, pin in json.loads((HERE / "package.json").read_text())["dependencies"].items():
        installed = await node.run("--print", f"require('./node_modules/{name}/package.json').version")
        assert installed.strip() == pin.rpartition("@")[2]


async def test_python03_has_the_old_sdk(python03):
    assert await python03.run("-c", "import importlib.metadata as m; print(m.version('a2a-sdk'))") == "0.3.26\n"
