"""The task that one step gave a delegate."""

import asyncio
from contextlib import aclosing

from a2a_grpc.client.client import Client
from a2a_grpc.client.options import CallOptions
from a2a_grpc.client.runs import Run
from a2a_grpc.delegation import results
from a2a_grpc.delegation.connection import Connection
from a2a_grpc.engine.steps.saved import Step
from a2a_grpc.errors import RemoteError
from a2a_grpc.limits import DELEGATE_CANCEL_SECONDS, DELEGATE_SEARCHED_TASKS
from a2a_grpc.protocol.machine import TERMINAL


class Child:
    def __init__(self, connection: Connection, step: Step, options: CallOptions) -> None:
        self.connection, self.step, self.options = connection, step, options

    async def read(self, client: Client) -> Run | None:
        """None if its id is not known, and it cannot be found."""
        if task_id := await self._find(client):
            return await client.get(task_id, **self.options)
        return None

    async def _find(self, client: Client) -> str:
        """If the reply to its message was lost, it is the task of its context that has that message."""
        step = self.step
        if step.task_id or not step.context_id:
            return step.task_id
        try:
            async with aclosing(client.tasks(context_id=step.context_id, **self.options)) as runs:
                for _ in range(DELEGATE_SEARCHED_TASKS):
                    if (run := await anext(runs, None)) is None:
                        break
                    if any(message.message_id == step.message_id for message in run.task.history):
                        step.task_id = run.task_id
                        break
        except RemoteError as error:
            if error.transient:  # any other refusal means that the delegate does not list its tasks
                raise
        return step.task_id

    async def call_off(self) -> bool:
        async with asyncio.timeout(DELEGATE_CANCEL_SECONDS), self.connection.client(self.options) as client:
            if not await self._find(client):
                return False
            try:
                await client.cancel(self.step.task_id, **self.options)
            except RemoteError as error:
                if error.reason != "TASK_NOT_CANCELABLE":
                    raise
            return True

    async def look(self) -> bytes | None:
        async with asyncio.timeout(DELEGATE_CANCEL_SECONDS), self.connection.client(self.options) as client:
            if (run := await self.read(client)) is None:
                return None
        self.step.needs_input, self.step.alive = run.needs_input, run.status.state not in TERMINAL
        return None if self.step.alive else results.of_run(run)
