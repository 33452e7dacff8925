"""Writes a store of each kind with whichever release of the package is imported, and dumps it beside this file.

Run `python -m tests.upgrade.write NAME` with the released package first on the path, before its format changes.
"""

import asyncio
import io
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import apsw.shell

from a2a_grpc import Push, Server, connect
from tests.support.postgres import Postgres
from tests.support.programs import find_program
from tests.support.tasks import eventually
from tests.upgrade import agents

HERE = Path(__file__).parent
WEBHOOK = "http://127.0.0.1:{:05}/hook"
# Dumps name port 0, at which nothing can listen, in place of the one that refused the webhooks.
NO_PORT = WEBHOOK.format(0).encode().hex()


async def fill(store, closed_port):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    push = Push(allow=["127.0.0.1"])
    server = Server(agents.make(f"http://{address}"), grpc=None, http=address, store=store, push=push)
    await server.start()
    keeper, boss, worker = [await connect(f"http://{address}/agents/{name}") for name in ("keeper", "boss", "worker")]
    await keeper.send("hello", context_id="finished", idempotency_key="once")
    await keeper.send("ask", {"n": [1.5, "é"]}, context_id="parked")
    await keeper.send("news", context_id="webhook", webhook=WEBHOOK.format(closed_port))
    async with keeper.stream("crash", context_id="running") as stream:
        await anext(aiter(stream))
    await (await boss.send("owls", context_id="delegating")).reply("first")
    await boss.send("bats", context_id="to cancel")
    await boss.send("hold", context_id="delegating and running", wait=False)

    async def holds():
        return [run async for run in worker.tasks(state="WORKING")]

    await eventually(holds)
    for client in (keeper, boss, worker):
        await client.close()
    await server.stop(0)


async def main(name):
    with socket.socket() as closed, TemporaryDirectory() as folder, Postgres() as postgres:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        await fill(f"sqlite:///{folder}/tasks.db", port)
        await fill(postgres.url, port)

        apsw.shell.Shell(stdout=(dump := io.StringIO()), db=apsw.Connection(f"{folder}/tasks.db")).process_command(
            ".dump"
        )
        command = [find_program("pg_dump"), "--inserts", "--no-owner", "--schema=a2a_grpc", postgres.url]
        dumps = {"sqlite": dump.getvalue(), "postgres": subprocess.check_output(command, text=True)}
    used = WEBHOOK.format(port).encode().hex()
    for kind, text in dumps.items():
        lines = [line for line in text.splitlines() if line and not line.startswith(("--", "\\"))]
        sql = "\n".join(lines).replace(used, NO_PORT).replace(used.upper(), NO_PORT)
        (HERE / f"{name}.{kind}.sql").write_text(sql + "\n")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
