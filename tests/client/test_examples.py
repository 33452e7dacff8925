import runpy

import pytest

from a2a_grpc import RemoteError, TaskFailed, TaskRejected, testing
from tests.support.process import ROOT


async def test_approval(sqlite_url):
    example = runpy.run_path(ROOT / "examples/approval.py")
    async with testing.connect(example["agent"], store=sqlite_url) as client:
        assert (await client.send("12.50")).text == "Refunded 12.50"
        approved, declined = await client.send("250"), await client.send("900")
        with pytest.raises(RemoteError, match="breaks the schema"):
            await approved.reply("maybe")
        with pytest.raises(TaskRejected):
            await declined.reply("no")
    async with testing.connect(example["agent"], store=sqlite_url) as client:
        assert (await client.send("yes", task_id=approved.task_id)).text == "Refunded 250"
    assert list(example["paid"].values()) == ["12.50", "250"]


async def test_orchestrator(monkeypatch):
    example = runpy.run_path(ROOT / "examples/orchestrator.py")
    async with testing.serve([example["researcher"], example["writer"]]) as specialists:
        for name in ("researcher", "writer"):
            monkeypatch.setenv(f"{name.upper()}_URL", f"{specialists.http_url}/agents/{name}")
        async with testing.connect(runpy.run_path(ROOT / "examples/orchestrator.py")["editor"]) as client:
            asked = await client.send("owls")
            assert asked.question == "Short or long?"
            assert list((await asked.reply("long")).text.splitlines()) == example["FACTS"]["owls"]
            with pytest.raises(TaskFailed, match="only otters and owls"):
                await client.send("eels")
