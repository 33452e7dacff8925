"""Drives a server with h2load, which costs far less than any server does, and checks what came back."""

import asyncio
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import aiohttp
import grpc
import orjson
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old
from google.protobuf.json_format import MessageToJson, ParseDict

from a2a_grpc import types as pb
from benchmarks.bench import IN_FLIGHT, Case, percentile
from benchmarks.processes import Failure, Server
from benchmarks.servers.script import CHUNK
from tests.support.authority import Authority

# Timestamps differ in length, and a stream may end its artifact with an event of its own.
_SIZE_TOLERANCE = 0.01
_GRPC_PREFIX = 5


def _send(binding, version, text, streams, waits):
    """The path and the body of a request."""
    message = {"messageId": "0198f3c2-7b1e-7a40-a3d5-6c1f0e9b2d47", "role": "ROLE_USER", "parts": [{"text": text}]}
    name, verb = ("SendStreamingMessage", "stream") if streams else ("SendMessage", "send")
    params = {"message": message} | ({} if waits else {"configuration": {"returnImmediately": True}})
    if version == "0.3":
        params["configuration"] = {"blocking": True}
        if binding == "JSON-RPC":
            message |= {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}]}
        else:
            message["content"] = message.pop("parts")
    if binding == "gRPC":
        package, schema = ("a2a.v1", old) if version == "0.3" else ("lf.a2a.v1", pb)
        return f"/{package}.A2AService/{name}", ParseDict(params, schema.SendMessageRequest()).SerializeToString()
    if binding == "REST":
        return f"{'/v1' if version == '0.3' else ''}/message:{verb}", orjson.dumps(params)
    method = f"message/{verb}" if version == "0.3" else name
    return "/", orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


async def count_tasks(server, state):
    request = pb.ListTasksRequest(status=state, page_size=1).SerializeToString()
    async with grpc.aio.insecure_channel(server.grpc_address) as channel:
        reply = await channel.unary_unary("/lf.a2a.v1.A2AService/ListTasks")(request)
    return pb.ListTasksResponse.FromString(reply).total_size


@dataclass
class Workload:
    """A blocking SendMessage, or with `chunks` a stream of that many."""

    binding: str
    chunks: int = 0
    version: str = "1.0"
    in_flight: int = IN_FLIGHT
    pause: float = 0  # between chunks
    asks: bool = False  # the task parks with a question
    queued: bool = False  # the reply comes while the task waits its turn
    merged: bool = False  # chunks may share an event
    http2: bool = False  # for JSON too; the sample that is checked in full still comes over HTTP/1.1
    authority: Authority | None = None  # of the server's certificate, for gRPC over TLS

    def __post_init__(self):
        text = f"stream {self.chunks} {self.pause}" if self.chunks else "ask" if self.asks else "reply"
        self.path, self.body = _send(self.binding, self.version, text, bool(self.chunks), not self.queued)

    def on(self, server: Server):
        sizes, completed = [], []

        async def check():
            if not sizes or not (self.pause or self.chunks > 10_000):  # those take seconds
                sizes.append(await self._sample(server))
            if self.merged:
                completed.append(await count_tasks(server, pb.TASK_STATE_COMPLETED))

        async def drive(calls):
            load = asyncio.to_thread(self._run, server, calls)
            (received, elapsed, latencies), lateness = await asyncio.gather(load, self._lateness(server))
            # h2load sees neither grpc-status nor JSON-RPC errors, but they change the size of a reply.
            low, high = min(sizes) * (1 - _SIZE_TOLERANCE), max(sizes) * (1 + _SIZE_TOLERANCE)
            if self.merged:  # sizes depend on timing, so the server's own count stands in
                done = await count_tasks(server, pb.TASK_STATE_COMPLETED) - completed[-1]
                if done != calls or received < calls * self.chunks * len(CHUNK):
                    raise Failure("some tasks did not complete, or some text did not arrive")
            elif not low <= received / calls <= high:
                raise Failure(f"replies averaged {received / calls:.0f} bytes, and a right one has {sizes[-1]}")
            figures = {f"p{rank}": percentile(latencies, rank) / 1000 for rank in (50, 99)} | lateness
            return figures | {"rate": calls * (self.chunks or 1) / elapsed}  # on h2load's clock, without its start

        most = self.in_flight if self.pause else Case.most  # paced agents all start together, once
        return Case(server, drive, units=self.chunks or 1, least=self.in_flight, most=most, check=check)

    def _run(self, server, calls):
        in_flight = str(min(self.in_flight, calls))
        if self.binding == "gRPC":
            origin = f"{'https' if self.authority else 'http'}://{server.grpc_address}"
            body = b"\0" + len(self.body).to_bytes(4) + self.body
            options = ["-m", in_flight, "-H", "content-type: application/grpc", "-H", "te: trailers"]
        else:
            origin, body = server.http_url, self.body
            options = [*(["-m"] if self.http2 else ["--h1", "-c"]), in_flight, "-H", "content-type: application/json"]
        with tempfile.TemporaryDirectory() as folder:
            data, log = Path(folder, "body"), Path(folder, "log")
            data.write_bytes(body)
            options += ["-n", str(calls), "-H", f"a2a-version: {self.version}", "-d", data, f"--log-file={log}"]
            command = ["h2load", *options, origin + self.path]
            output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
            if f" {calls} succeeded" not in output or f" {calls} 2xx" not in output:
                raise Failure("; ".join(re.findall(r"^(?:requests|status codes): .*", output, re.MULTILINE)))
            latencies = [int(line.split()[2]) for line in log.read_text().splitlines()]
        took, unit = re.search(r"finished in ([\d.]+)(\w+)", output).groups()
        seconds = float(took) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]
        return int(re.search(r"\((\d+)\) data", output)[1]), seconds, latencies

    async def _lateness(self, server):
        """Of the chunks of one more paced stream, which runs through the middle half of the others."""
        if not self.pause or self.merged:
            return {}
        await asyncio.sleep(self.chunks * self.pause / 4)
        start, events = time.monotonic(), replace(self, chunks=self.chunks // 2)._call(server)
        arrivals = [time.monotonic() - start async for _, event in events if CHUNK in event]
        if len(arrivals) != self.chunks // 2:
            raise Failure(f"the timed stream was refused or cut, and had {len(arrivals)} chunks")
        late = [(arrival - number * self.pause) * 1000 for number, arrival in enumerate(arrivals, 1)]
        return {"late": percentile(late, 50), "latest": max(late)}

    async def _sample(self, server):
        """Makes one call, checks the whole reply, and gives its size."""
        pieces = [piece async for piece in self._call(server)]
        size, events = sum(size for size, _ in pieces), [event for _, event in pieces if event]
        counts, expected = [event.count(CHUNK) for event in events], self.chunks or int(not (self.asks or self.queued))
        end = "INPUT_REQUIRED" if self.asks else "SUBMITTED" if self.queued else "COMPLETED|completed"
        if not events or not re.search(end, events[-1]):
            raise Failure(f"the task did not complete: {events[-1:]}")
        if sum(counts) != expected or (max(counts) > 1 and not self.merged):
            raise Failure(f"expected {expected} chunks, one an event, and got {sum(counts)} in {len(events)} events")
        states = re.findall("SUBMITTED|WORKING|COMPLETED", " ".join(events).upper())
        if self.chunks and states != ["SUBMITTED", "WORKING", "COMPLETED"]:
            raise Failure(f"every server must send the same events, and this one sent the states {states}")
        return size

    def _call(self, server):
        """Gives the size and the text of each piece of the reply. One that is no event has no text."""
        return (self._call_grpc if self.binding == "gRPC" else self._call_http)(server)

    async def _call_grpc(self, server):
        schema = old if self.version == "0.3" else pb
        kind = schema.StreamResponse if self.chunks else schema.SendMessageResponse
        if self.authority:
            channel = grpc.aio.secure_channel(server.grpc_address, self.authority.grpc_client())
        else:
            channel = grpc.aio.insecure_channel(server.grpc_address)
        async with channel:
            async for message in channel.unary_stream(self.path)(self.body, metadata=[("a2a-version", self.version)]):
                yield len(message) + _GRPC_PREFIX, MessageToJson(kind.FromString(message))

    async def _call_http(self, server):
        headers = {"content-type": "application/json", "a2a-version": self.version}
        async with aiohttp.request("POST", server.http_url + self.path, data=self.body, headers=headers) as response:
            async for line in response.content:
                yield len(line), line.decode() if line.startswith((b"data:", b"{")) else ""
