"""As much of tests/support/script.py's agent as fasta2a can serve."""

import asyncio
import socket
import uuid

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage


class Script(Worker):
    async def run_task(self, params):
        task_id, context_id, parts = params["id"], params["context_id"], params["message"]["parts"]
        text = parts[0].get("text", "")
        verb, _, rest = text.partition(" ")

        async def stop(state, words):
            said = {"role": "agent", "message_id": str(uuid.uuid4()), "parts": [{"text": words}]}
            await self.storage.update_task(task_id, state, new_messages=[said])
            await self.publish_status(task_id, context_id, state, said)

        await self.storage.update_task(task_id, "working")
        await self.publish_status(task_id, context_id, "working")
        if await self.storage.load_context(context_id) == "asked":  # fasta2a gives an answer a task of its own
            await self.storage.update_context(context_id, "answered")
            parts = [{"text": f"answer: {text}"}]
        elif verb == "count":  # as Pydantic AI's worker streams: every chunk appends, and then the whole replaces them
            chunks = [f"{number} " for number in range(int(rest))]
            for chunk in chunks:
                artifact = {"artifact_id": task_id, "parts": [{"text": chunk}]}
                await self.publish_artifact(task_id, context_id, artifact, append=True, last_chunk=False)
                await asyncio.sleep(0.01)
            parts = [{"text": "".join(chunks)}]
        elif verb == "ask":
            await self.storage.update_context(context_id, "asked")
            return await stop("input-required", "Which?")
        elif verb == "fail":
            return await stop("failed", "No luck")
        elif verb == "hang":
            return None  # the task stays working. To wait here would hold up the worker, and so the cancel
        artifact = {"artifact_id": task_id, "parts": parts}
        await self.storage.update_task(task_id, "completed", new_artifacts=[artifact])
        return await self.publish_artifact(task_id, context_id, artifact)

    async def cancel_task(self, params):
        if await self.storage.load_task(params["id"]):  # an error about an unknown task would end the worker
            await self.storage.update_task(params["id"], "canceled")

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return result


async def main():
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    broker, storage = InMemoryBroker(), InMemoryStorage()
    app = FastA2A(name="Script", url=url, broker=broker, storage=storage)
    async with app.task_manager, Script(broker, storage).run():
        print("ready", url)
        await uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning")).serve([listener])


asyncio.run(main())
