"""Fills the small disk that holds a folder, under two servers on one file. test_space.py runs it."""

import asyncio
import io
import logging
import shutil
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import apsw

from a2a_grpc import Agent, InputRequired, Limits, Server
from a2a_grpc.limits import MIB
from a2a_grpc.store import space
from tests.support.callers import GrpcCaller, Refused
from tests.support.process import ROOT
from tests.support.tasks import eventually, output

agent = Agent("Test", "An agent under test")


@agent.handler
async def handler(ctx):
    if ctx.text == "ask":
        raise InputRequired("?")
    return "done"


async def start(stack, folder, keep):
    options = {"grpc": "127.0.0.1:0", "http": None, "limits": Limits(keep_finished=keep)}
    await (server := Server(agent, store=f"sqlite:///{folder}/tasks.db", **options)).start()
    stack.push_async_callback(server.stop, 0)
    return stack.push_async_exit(GrpcCaller(server))


async def fill(caller, size, times):
    for _ in range(times):
        await caller.send("SECRET" * (size // 6))


def take_the_rest(folder):
    with suppress(OSError), open(folder / "other", "ab", buffering=0) as file:
        for _ in range(100):
            file.write(bytes(MIB))
    assert shutil.disk_usage(folder).free == 0


async def main(folder, filler, size):
    logging.basicConfig(handlers=[logging.StreamHandler(), logging.StreamHandler(logged := io.StringIO())])
    async with AsyncExitStack() as stack:
        callers = [await start(stack, folder, 3 if filler == "another program" else 1e6) for _ in range(2)]
        parked = await callers[0].send("ask")
        if filler == "the store":
            sending = [asyncio.create_task(fill(caller, size, 1000)) for caller in callers * 2]
            await eventually(lambda: "A commit failed" in logged.getvalue(), 60)
            stack.enter_context(patch.object(Limits, "keep_finished", 0.1))  # or a slow machine would never fill it
        else:
            await fill(callers[0], size, 12 * MIB // size)
            sending = []
        if filler == "while stopped":
            await stack.aclose()
        if filler != "the store":
            take_the_rest(folder)
        if filler == "while stopped":
            callers = [await start(stack, folder, 0.1) for _ in range(2)]
        for each in sending:
            each.cancel()

        async def emptied():
            return (await callers[0].list())["totalSize"] == 1

        await eventually(emptied)
        for caller in callers:

            async def accepted(caller=caller):
                with suppress(Refused):
                    return await caller.send("again")

            assert output(await eventually(accepted)) == "done"
        assert await callers[1].get(parked["id"]) == parked
        await eventually(emptied)  # a send that the full disk held up may have been stored only now
        await eventually(lambda: sum((folder / name).stat().st_size for name in ("tasks.db", "tasks.db-wal")) < MIB)
    assert b"SECRET" not in (folder / "tasks.db").read_bytes()


async def upgrade(folder, _, size):
    """The disk has no room for a second copy of the file."""
    old = apsw.Connection(str(folder / "tasks.db"))
    old.pragma("journal_mode", "WAL")
    old.execute((ROOT / "tests/upgrade/format1.sqlite.sql").read_text()).fetchall()
    for seq in range(size // MIB):
        old.execute("INSERT INTO log VALUES ('padding', ?, 1, zeroblob(?))", [seq, MIB])
    old.close()
    async with AsyncExitStack() as stack:
        assert output(await (await start(stack, folder, 1e10)).send("hello")) == "done"
        assert shutil.disk_usage(folder).free > 8 * MIB


if __name__ == "__main__":
    space.PURGE_SECONDS = 2
    asyncio.run((upgrade if sys.argv[2] == "an upgrade" else main)(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
