"""tests/support/script.py's agent on a2a-sdk 1.x."""

import asyncio
import socket
import uuid

import grpc
import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as pb
from a2a.types import a2a_pb2_grpc
from starlette.applications import Starlette


class Script(AgentExecutor):
    async def execute(self, context, queue):
        text = context.get_user_input()
        verb, _, rest = text.partition(" ")
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if verb == "direct":
            reply = pb.Message(message_id=str(uuid.uuid4()), role=pb.ROLE_AGENT, parts=[pb.Part(text="no task")])
            return await queue.enqueue_event(reply)
        if not context.current_task:
            status = pb.TaskStatus(state=pb.TASK_STATE_SUBMITTED)
            await queue.enqueue_event(pb.Task(id=context.task_id, context_id=context.context_id, status=status))
        await task.start_work()
        if context.current_task:
            await task.add_artifact([pb.Part(text=f"answer: {text}")])
        elif verb == "count":
            for number in range(int(rest)):
                await task.add_artifact([pb.Part(text=f"{number} ")], "numbers", append=number > 0)
                await asyncio.sleep(0.01)
        elif verb == "ask":
            await task.add_artifact([pb.Part(text="before")])
            return await task.requires_input(task.new_agent_message([pb.Part(text="Which?")]))
        elif verb in ("fail", "reject"):
            end = task.failed if verb == "fail" else task.reject
            return await end(task.new_agent_message([pb.Part(text="No luck")]))
        elif verb == "hang":
            await asyncio.Event().wait()
        else:
            await task.add_artifact(list(context.message.parts))
        return await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


async def main():
    rpc, listener = grpc.aio.server(), socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    urls = {
        "JSONRPC": f"{url}/",
        "HTTP+JSON": f"{url}/rest",
        "GRPC": f"127.0.0.1:{rpc.add_insecure_port('127.0.0.1:0')}",
    }
    card = pb.AgentCard(
        name="Script",
        capabilities=pb.AgentCapabilities(streaming=True, push_notifications=True),
        supported_interfaces=[
            pb.AgentInterface(url=each, protocol_binding=binding, protocol_version="1.0")
            for binding, each in urls.items()
        ],
    )
    handler = DefaultRequestHandler(
        Script(), InMemoryTaskStore(), agent_card=card, push_config_store=InMemoryPushNotificationConfigStore()
    )
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), rpc)
    await rpc.start()
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
    app = Starlette(routes=[*routes, *create_rest_routes(handler, path_prefix="/rest")])
    print("ready", url)
    await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([listener])


asyncio.run(main())
