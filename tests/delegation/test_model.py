"""Random handlers give the same results, output and downstream work whether or not their tasks park and restart.

Each program runs twice on real servers: once with every answer known beforehand, and once with every question put to
the caller, with restarts while it is parked and while it runs. A2A_MODEL_SEEDS sets how many programs are tried.
"""

import asyncio
import os
import random
from collections import Counter
from contextlib import AsyncExitStack
from itertools import count

import pytest

from a2a_grpc import Agent, Delegate, InputRequired, Limits, Server, TaskFailed, connect
from tests.support.tasks import eventually


class Maker:
    """Makes a program: phases, with the handler's own question between them. A node is [kind, name, ...]."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), count()
        self.skips, self.repeats = self.random.random() < 0.6, self.random.random() < 0.6
        self.keys = self.random.random() < 0.3
        self.joins = self.random.choice([["seq"], ["seq", "gather"], ["seq", "gather", "group"]])
        self.nested = {}
        self.phases = [self.node(3, [], top=True) for _ in range(self.random.choice([1, 1, 2, 3]))]

    def node(self, depth, sent, top):
        """`sent` is what this branch has sent so far. Only the top agent delegates to the middle one."""
        choice, name = self.random.choice, f"n{next(self.names)}"
        kinds = ["call"] * 4 + ["say", "plan", "pause"]
        kind = choice(self.joins if depth == 3 else kinds + self.joins * depth)
        if kind in ("seq", "gather", "group"):
            children = [self.node(depth - 1, sent if kind == "seq" else [], top) for _ in range(choice([2, 3]))]
            node = [kind, name, children]
        elif kind == "call":
            if self.repeats and sent and self.random.random() < 0.6:
                job = choice(sent)
            else:
                job = f"{choice(['quick', 'quick', 'slow', 'fail', 'direct', 'ask1', 'ask1', 'ask2'])} {name}"
                if top and self.random.random() < 0.15:
                    self.nested[job := f"nested {name}"] = None
                    self.nested[job] = self.node(1, [], top=False)
                sent.append(job)
            node = ["call", name, job, choice(["ask", "relay"]), name if self.keys else ""]
        else:
            node = [kind, name]
        return ["once", name, node] if self.skips and self.random.random() < 0.4 else node


class World:
    """Three agents: the top one, a middle one that it may delegate to, and a worker."""

    def __init__(self, program, *, parks):
        self.program, self.parks = program, parks
        self.jobs, self.plans, self.questions = Counter(), Counter(), Counter()
        self.worker, self.middle, self.top = Agent("Worker", ""), Agent("Middle", ""), Agent("Top", "", retries=1)
        self.worker.reply(self.reply)
        self.worker.handler(self.work)
        self.middle.handler(self.run_nested)
        self.top.handler(self.run_phases)

    def ask(self, ctx, question):
        """The answer, which the task has to park for if it has not come yet."""
        if not self.parks:
            return f"re {question}"
        if ctx.state.get("asked") != question:
            ctx.state["asked"] = question
            raise InputRequired(question)
        return ctx.answer

    async def reply(self, request):
        return f"said {request.text};" if request.text.startswith("direct") else None

    async def work(self, ctx):
        if "job" not in ctx.state:
            self.jobs[ctx.text] += 1
            ctx.state.update(job=f"{ctx.text} #{self.jobs[ctx.text]}", answers=[])
            yield f"began {ctx.state['job']};"
        job, answers = ctx.state["job"], ctx.state["answers"]
        await asyncio.sleep(random.random() * (0.06 if job.startswith("slow") else 0.003))
        if job.startswith("fail"):
            raise ValueError(job)
        while job.startswith("ask") and len(answers) < int(job[3]):
            answers.append(self.ask(ctx, f"{job} question {len(answers)}"))
        yield f"did {job} {answers};"

    async def run_nested(self, ctx):
        self.jobs[ctx.text] += not ctx.state.setdefault("begun", False)
        ctx.state["begun"] = True
        return f"{await self.run(ctx, self.program.nested[ctx.text], [self.to_worker_from_middle])};"

    async def run_phases(self, ctx):
        done = ctx.state.setdefault("phases", [])
        if done:
            assert ctx.answer == f"re phase {len(done)}"
        for phase in self.program.phases[len(done) :]:
            done.append(await self.run(ctx, phase, [self.to_worker, self.to_middle]))
            if len(done) < len(self.program.phases):
                self.ask(ctx, f"phase {len(done)}")
        return {"phases": done}

    async def run(self, ctx, node, delegates):
        kind, name, *rest = node
        match kind:
            case "seq":
                return [await self.run(ctx, child, delegates) for child in rest[0]]
            case "gather":
                return await asyncio.gather(*(self.run(ctx, child, delegates) for child in rest[0]))
            case "group":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self.run(ctx, child, delegates)) for child in rest[0]]
                return [task.result() for task in tasks]
            case "once":
                if name not in ctx.state:
                    ctx.state[name] = await self.run(ctx, rest[0], delegates)
                return ctx.state[name]
            case "plan":
                return await ctx.step(name, lambda: self.plan(f"{name} of {ctx.task_id}"))
            case "say":
                return await ctx.emit(f"note {name};")
            case "pause":
                return await asyncio.sleep(random.random() * 0.02)
        job, way, key = rest
        try:
            return pieces((await getattr(delegates[-job.startswith("nested")], way)(ctx, job, key=key)).text)
        except TaskFailed as failure:
            return f"failed after {failure.run.text}"

    def plan(self, name):
        self.plans[name] += 1
        return name.split()[0]

    async def play(self, store, chance):
        """What the caller ends up with, and what was done for it."""
        async with AsyncExitStack() as stack:
            worker = await stack.enter_async_context(serving(self.worker, "memory"))
            self.to_worker = Delegate(self.top, worker.grpc_url)
            self.to_worker_from_middle = Delegate(self.middle, worker.grpc_url)
            middle = await stack.enter_async_context(serving(self.middle, "memory"))
            self.to_middle = Delegate(self.top, middle.grpc_url)
            run = await self.converse(store, chance)
            for server in (middle, worker):
                async with connect(server.grpc_url) as client:
                    await eventually(lambda: all_ended(client))
        return run

    async def converse(self, store, chance):
        run, self.interrupted = None, False
        while True:
            async with serving(self.top, store) as server, connect(server.grpc_url) as client:
                while run is None or run.state not in ("COMPLETED", "FAILED"):
                    if run is None or run.needs_input:
                        self.questions[question := run and run.question] += 1
                        run = await client.send(f"re {question}", task_id=run.task_id if run else "", wait=False)
                    if self.parks and chance.random() < 0.15:
                        self.interrupted = True
                        await asyncio.sleep(chance.random() * 0.03)
                        break
                    try:
                        run = await client.watch(run.task_id).result()
                    except TaskFailed as failure:
                        run = failure.run
                    if run.needs_input and chance.random() < 0.3:
                        break
                else:
                    return run


class serving:
    def __init__(self, agent, store):
        self.server = Server(agent, grpc="127.0.0.1:0", http=None, store=store, limits=Limits(lease=0.5), push=None)

    async def __aenter__(self):
        return await self.server.__aenter__()

    async def __aexit__(self, *_):
        await self.server.stop(0)


async def all_ended(client):
    return all([run.state in ("COMPLETED", "FAILED", "CANCELED") async for run in client.tasks()])


def pieces(text):
    """Branches give their output in any order."""
    return sorted(text.replace("\n", "").replace("\\", "").split(";"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("A2A_MODEL_SEEDS", 40))))
async def test_parking_and_restarts_change_nothing(seed, sqlite_url):
    program, chance = Maker(seed), random.Random(seed)
    straight, parked = World(program, parks=False), World(program, parks=True)
    expected, run = await straight.play("memory", chance), await parked.play(sqlite_url, chance)
    assert expected.state == "COMPLETED"
    assert set(parked.questions.values()) == {1}
    assert parked.jobs <= straight.jobs
    assert parked.interrupted or set(parked.plans.values()) <= {1}  # a function that is cut off runs again
    if run.state == "FAILED" and program.skips and program.repeats and not program.keys:
        assert "which of them it skips cannot be told" in run.status.message.parts[0].text
        return
    assert run.state == "COMPLETED", run.status.message
    assert (run.data, pieces(run.text), parked.jobs) == (expected.data, pieces(expected.text), straight.jobs)
