"""tests/support/script.py's agent on a2a-sdk 0.3."""

import asyncio
import socket

import grpc
import uvicorn
from a2a import types
from a2a.grpc import a2a_pb2_grpc
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore, TaskUpdater
from a2a.utils import new_agent_text_message, new_task


def said(text):
    return [types.Part(root=types.TextPart(text=text))]


class Script(AgentExecutor):
    async def execute(self, context, queue):
        text = context.get_user_input()
        verb, _, rest = text.partition(" ")
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if verb == "direct":
            return await queue.enqueue_event(new_agent_text_message("no task"))
        if not context.current_task:
            await queue.enqueue_event(new_task(context.message))
        await task.start_work()
        if context.current_task:
            await task.add_artifact(said(f"answer: {text}"))
        elif verb == "count":
            for number in range(int(rest)):
                await task.add_artifact(said(f"{number} "), "numbers", append=number > 0)
                await asyncio.sleep(0.01)
        elif verb == "ask":
            await task.add_artifact(said("before"))
            return await task.requires_input(task.new_agent_message(said("Which?")), final=True)
        elif verb in ("fail", "reject"):
            return await (task.failed if verb == "fail" else task.reject)(task.new_agent_message(said("No luck")))
        elif verb == "hang":
            await asyncio.Event().wait()
        else:
            await task.add_artifact(context.message.parts)
        return await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


async def main():
    rpc, listener = grpc.aio.server(), socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    others = {"HTTP+JSON": f"{url}/rest", "GRPC": f"127.0.0.1:{rpc.add_insecure_port('127.0.0.1:0')}"}
    card = types.AgentCard(
        name="Script",
        description="",
        version="1",
        url=f"{url}/",
        additional_interfaces=[types.AgentInterface(url=each, transport=binding) for binding, each in others.items()],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=True),
        default_input_modes=[],
        default_output_modes=[],
        skills=[],
    )
    handler = DefaultRequestHandler(
        Script(), InMemoryTaskStore(), push_config_store=InMemoryPushNotificationConfigStore()
    )
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(card, handler), rpc)
    await rpc.start()
    app = A2AStarletteApplication(card, handler).build()
    app.mount("/rest", A2ARESTFastAPIApplication(card, handler).build())
    print("ready", url)
    await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([listener])


asyncio.run(main())
