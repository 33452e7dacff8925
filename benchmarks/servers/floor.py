"""The floor: grpc.aio and aiohttp on uvloop, sending canned bytes, one write for each event."""

import asyncio

import grpc
import orjson
import uvloop
from aiohttp import web

from a2a_grpc import types as pb
from a2a_grpc.protocol.ids import new_id
from a2a_grpc.protocol.records import Status, text_event
from a2a_grpc.protocol.wire.operations import SERVICE_NAME
from a2a_grpc.protocol.wire.protojson import to_json
from benchmarks.servers.script import CHUNK

CHUNKS = 100


def canned():
    """A reply and a stream of the same shape and size as real ones."""
    ids, artifact_id = {"task_id": new_id(), "context_id": new_id()}, new_id()
    said = pb.Message(message_id=new_id(), role=pb.ROLE_USER, parts=[pb.Part(text="reply")], **ids)
    task = pb.Task(id=said.task_id, context_id=said.context_id, history=[said])
    task.status.state = pb.TASK_STATE_SUBMITTED
    done = Status(pb.TASK_STATE_COMPLETED, 1_800_000_000_654_321)
    events = [
        pb.StreamResponse(task=task),
        Status(pb.TASK_STATE_WORKING, done.time).event(**ids),
        *(text_event(*ids.values(), artifact_id, CHUNK, index == 0, index == CHUNKS - 1) for index in range(CHUNKS)),
        done.event(**ids),
    ]
    done.write(task.status)
    task.artifacts.add(artifact_id=artifact_id, parts=[pb.Part(text=CHUNK)])
    return pb.SendMessageResponse(task=task), events


def grpc_handlers(reply, events):
    reply, events = reply.SerializeToString(), [event.SerializeToString() for event in events]

    async def send(request, context):
        return reply

    async def stream(request, context):
        for event in events:
            await context.write(event)

    async def subscribe(request, context):
        await context.write(events[0])
        await asyncio.Future()

    handlers = {
        "SendMessage": grpc.unary_unary_rpc_method_handler(send),
        "SendStreamingMessage": grpc.unary_stream_rpc_method_handler(stream),
        "SubscribeToTask": grpc.unary_stream_rpc_method_handler(subscribe),
    }
    return [grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)]


def http_handler(reply, events):
    reply, *events = (orjson.dumps({"jsonrpc": "2.0", "id": 1, "result": to_json(each)}) for each in (reply, *events))
    events = [b"data: " + event + b"\n\n" for event in events]

    async def handle(request):
        body = await request.read()
        if b'"SendMessage"' in body:
            return web.Response(body=reply, content_type="application/json")
        if b'"GetTask"' in body:  # a caller's first contact
            return web.Response(status=404)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        if b'"SubscribeToTask"' in body:
            await response.write(events[0])
            await asyncio.Future()
        for event in events:
            await response.write(event)
        return response

    return handle


async def main():
    pending = [("grpc.server.max_pending_requests", 50_000), ("grpc.server.max_pending_requests_hard_limit", 50_000)]
    rpc = grpc.aio.server(handlers=grpc_handlers(*canned()), options=pending)
    port = rpc.add_insecure_port("127.0.0.1:0")
    await rpc.start()
    app = web.Application()
    app.router.add_post("/", http_handler(*canned()))
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(f"grpc://127.0.0.1:{port} and http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await rpc.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main())
