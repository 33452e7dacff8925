"""A TCP relay on loopback, whose connections a test can cut."""

import asyncio
import re
from contextlib import suppress

from a2a_grpc import types as pb
from a2a_grpc.client.network import Origin


class Relay:
    """Stands before a client's interface. `card` is the client's card, naming only the relay."""

    def __init__(self, client):
        self._card, self._interface = client.card, client.interface
        self._origin = Origin.parse(client.interface.url)
        self._writers, self._tasks = set(), set()
        self.cuts = 0
        self.cut_on = None  # bytes which, coming from the server, are dropped along with the connection, once
        self.stall_on = None  # a pattern, from which on the server's bytes are dropped until the next cut
        self.stalled = asyncio.Event()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        here = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.card = pb.AgentCard(name=self._card.name, capabilities=self._card.capabilities)
        self.card.supported_interfaces.append(self._interface)
        self.card.supported_interfaces[0].url = self._interface.url.replace(str(self._origin), here)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def cut(self):
        self.cuts += 1
        for writer in self._writers:
            writer.transport.abort()
        self._writers.clear()

    async def _serve(self, near_reader, near_writer):
        self._tasks.add(asyncio.current_task())
        self._writers.add(near_writer)
        far_reader, far_writer = await asyncio.open_connection(self._origin.host, self._origin.port)
        self._writers.add(far_writer)
        await asyncio.gather(self._pump(near_reader, far_writer, False), self._pump(far_reader, near_writer, True))

    async def _pump(self, reader, writer, from_server):
        with suppress(OSError, RuntimeError):
            while data := await reader.read(65536):
                if from_server and self.cut_on and self.cut_on in data:
                    self.cut_on = None
                    return self.cut()
                if from_server and self.stall_on and (found := re.search(self.stall_on, data)):
                    self.stall_on = None
                    writer.write(data[: found.start()])
                    return self.stalled.set()
                writer.write(data)
        return writer.close()
