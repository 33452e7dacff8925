"""The replicas, and what is done to them."""

import asyncio
import signal
from itertools import count

from tests.support.callers import GrpcCaller, JsonRpcCaller
from tests.support.process import ServerProcess

LEASE = 2.0


class Cluster:
    def __init__(self, stack, folder, module, store, postgres):
        self._stack, self._folder, self._postgres = stack, folder, postgres
        self._arguments = [f"{module}:steady", f"{module}:fragile", "--store", store, "--push-allow", "127.0.0.1"]
        self._arguments += ["--lease", f"{LEASE}s", "--grace", "0.1s"]
        self._numbers = count()
        self._servers = [None] * 3
        self.callers = [()] * 3  # for each replica, one for each binding
        self.faults = {"kill -9": self._kill, "SIGSTOP": self._pause, "SIGTERM": self._terminate}
        if postgres:
            self.faults["database crash"] = self._crash_database

    async def start(self):
        await asyncio.gather(*map(self._start, range(3)))

    async def _start(self, index):
        server = ServerProcess(self._folder / f"replica-{next(self._numbers)}.log", *self._arguments)
        self._stack.callback(server.kill)
        self._servers[index] = await server.ready()
        self.callers[index] = [self._stack.push_async_exit(kind(server)) for kind in (GrpcCaller, JsonRpcCaller)]

    def check(self):
        for server in self._servers:
            assert server.process.poll() is None, f"a replica ended by itself:\n{server.log[-3000:]}"

    async def _kill(self, index):
        self._servers[index].kill()
        await self._start(index)

    async def _terminate(self, index):
        server = self._servers[index]
        server.process.terminate()
        assert await server.wait() == 0, server.log[-3000:]
        await self._start(index)

    async def _pause(self, index):
        process = self._servers[index].process
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE * 1.75)
        process.send_signal(signal.SIGCONT)

    async def _crash_database(self, _):
        await asyncio.to_thread(self._postgres.stop)
        await asyncio.sleep(0.5)
        await asyncio.to_thread(self._postgres.start)
