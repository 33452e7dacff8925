import asyncio

import pytest

from a2a_grpc import Agent, Delegate, InputRequired, connect
from tests.support.scenarios import BINDINGS
from tests.support.tasks import eventually


@pytest.fixture(params=BINDINGS)
def binding(request):
    return request.param


class Worker:
    """A delegate that numbers its jobs. One that starts with "ask" has a question, and "hold" waits for `go`."""

    def __init__(self):
        self.jobs, self.contexts, self.go, self.agent = [], [], asyncio.Event(), Agent("Worker", "")
        self.agent.handler(self.work)

    async def work(self, ctx):
        if ctx.answer is not None:
            return f"{ctx.state['job']}={ctx.answer}"
        self.jobs.append(ctx.text)
        self.contexts.append(ctx.context_id)
        ctx.state["job"] = job = f"{ctx.text}{len(self.jobs)}"
        if job.startswith("ask"):
            raise InputRequired(f"{job}?")
        if job.startswith("hold"):
            await self.go.wait()
        return job

    def boss(self, handler, **options):
        """An agent whose handler also gets a Delegate for this worker."""
        agent = Agent("Boss", "", **options)
        delegate = Delegate(agent, self.server.http_url, name="worker")

        @agent.handler
        async def handle(ctx):
            return await handler(ctx, delegate)

        return agent

    async def reaches(self, *wanted):
        async def probe():
            return sorted([run.state async for run in client.tasks()]) == sorted(wanted)

        async with connect(self.server.grpc_url) as client:
            await eventually(probe)


@pytest.fixture
async def worker(serve):
    worker = Worker()
    worker.server = await serve(worker.agent)
    return worker
