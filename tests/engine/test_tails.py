"""However chunks are grouped into tails and entries of the log, every reader gets each once and in order."""

import asyncio
import json
import random
from collections import defaultdict

import pytest

from a2a_grpc import Agent, Artifact, Limits, Progress
from a2a_grpc.engine import commit, streams
from a2a_grpc.protocol.wire.formats import JSON
from tests.support.callers import GrpcCaller, JsonRpcCaller
from tests.support.puppet import Puppet, follow, shows
from tests.support.replicas import replicas, shared_url  # noqa: F401
from tests.support.tasks import chunks, eventually, output, reaches, state, streamed_output, text
from tests.support.webhooks import LOCAL, inline


def texts(events):
    """What a reader has of each artifact, after these events."""
    found = defaultdict(str)
    for event in events:
        updates = [event["artifactUpdate"]["artifact"]] if "artifactUpdate" in event else []
        for artifact in event.get("task", {}).get("artifacts", updates):
            found[artifact["artifactId"]] += text(artifact)
    return found


@pytest.mark.parametrize("seed", range(2))
async def test_all_readers_get_each_chunk_once_and_in_order(serve, stack, store_url, receiver, seed, monkeypatch):
    monkeypatch.setattr(streams, "READER_BYTES", 600)  # so that a slow reader soon falls back on the store
    dice, script, name = random.Random(seed), [], ""
    for number in range(300):
        name = dice.choice(("", "b", "c")) if dice.random() < 0.08 else name
        chunk = f"{number}{dice.choice(('', 'é', '😀', chr(0))) * dice.choice((1, 1, 1, 1, 1, 40, 200))} "
        script.append((name, chunk, dice.choice((0, 0, 0.001, 0.004, 0.015))))
    told, may_end = [], asyncio.Event()

    async def handler(ctx):
        for name, chunk, pause in script:
            yield Artifact(chunk, name=name, last=False) if name else chunk
            told.append(chunk)
            await asyncio.sleep(pause)
        await may_end.wait()

    agent = Agent("Test", "An agent under test")
    agent.handler(handler)
    servers = [await serve(agent, store_url, push=LOCAL) for _ in range(1 if store_url == "memory" else 2)]
    callers = [stack.push_async_exit(kind(server)) for server in servers for kind in (GrpcCaller, JsonRpcCaller)]
    receiver.behaviour["slow"] = lambda _: asyncio.sleep(0.02)
    task_id = (
        await callers[0].send("go", configuration={"returnImmediately": True, **inline(f"{receiver.url}/quick")})
    )["id"]

    async def read_slowly(stream, pause):
        events = []
        with stream:
            while (ready := await stream.read(JSON)) is not None:
                events += map(json.loads, ready)
                await asyncio.sleep(pause)
        return events

    (head,) = await servers[0].service._engine.store.heads([task_id])
    readers, reads = [], []
    for moment in sorted(dice.sample(range(300), 10)):
        await eventually(lambda moment=moment: len(told) >= moment)
        readers.append(await follow(stack, dice.choice(callers).subscribe(task_id)))
        stream = await dice.choice(servers).service._engine.subscribe(head.scope, task_id)
        readers.append(asyncio.create_task(read_slowly(stream, dice.choice((0.01, 0.05)))))
        reads.append(texts([{"task": await dice.choice(callers).get(task_id)}]))
        if len(reads) == 3:
            late = {"taskId": task_id, "url": f"{receiver.url}/slow"}
            await callers[-1].call("CreateTaskPushNotificationConfig", late)
    may_end.set()

    whole = texts([{"task": await reaches(callers[-1], task_id, "COMPLETED")}])
    names = dict.fromkeys(name for name, _, _ in script)
    assert list(whole.values()) == ["".join(chunk for each, chunk, _ in script if each == name) for name in names]
    for events in await asyncio.gather(*readers):
        assert texts(events) == whole and state(events[-1]) == "COMPLETED"
        assert chunks(events) == told[len(told) - len(chunks(events)) :]
    assert all(whole[artifact].startswith(part) for read in reads for artifact, part in read.items())
    assert "".join(chunks(await receiver.sees("quick", "COMPLETED"))) == "".join(told)
    assert "".join(told).endswith(heard := "".join(chunks(await receiver.sees("slow", "COMPLETED")))) and heard


@pytest.mark.parametrize("retries", [0, 1])
async def test_a_tail_outlasts_its_process(replicas, stack, retries):  # noqa: F811
    puppet = Puppet()
    lost, heir = await replicas(puppet.handler, retries=retries, lease=0.5)
    task_id, said = (await lost.start("go"))["id"], ""
    for chunk in ("one ", "twö ", "three "):
        puppet.say(chunk)
        await shows(heir, task_id, said := said + chunk)
    assert (await heir.store._read("SELECT count(tail) FROM tasks"))[0][0] == 1
    watching = await follow(stack, heir.subscribe(task_id))
    lost.pause()
    puppet.say("never stored")
    if retries:
        await eventually(lambda: len(puppet.runs) == 2)
        lost.resume()
        await eventually(lambda: puppet.stops)
        puppet.say("one tw", "ö three four ")
        await shows(heir, task_id, said := said + "four ")
        puppet.say("five", None)
        said += "five"
    events = await watching
    assert (state(events[-1]), streamed_output(events)) == ("COMPLETED" if retries else "FAILED", said)
    assert output(await heir.get(task_id)) == said


@pytest.mark.parametrize(("limit", "expected"), [(Limits().chunk_delay, 0.03), (0.017, 0.017)])
async def test_chunks_wait_longer_when_many_tasks_stream_up_to_the_limit(serve, stack, clock, limit, expected):
    async def handler(ctx):
        await may_begin.wait()
        while True:
            yield "x"
            await asyncio.sleep(0.002)

    may_begin = asyncio.Event()
    caller = stack.push_async_exit(JsonRpcCaller(await serve(handler, limits=Limits(chunk_delay=limit))))
    for _ in range(150):
        await caller.start("go")
    clock.stop()
    may_begin.set()
    await eventually(lambda: any(timer.length == pytest.approx(expected, abs=1e-4) for timer in clock.timers))
    clock.resume()


@pytest.mark.parametrize("item", [Progress("halfway"), Artifact("halfway", name="other", last=False)])
async def test_other_output_does_not_wait_behind_a_chunk(serve, stack, clock, item, monkeypatch):
    monkeypatch.setattr(commit, "CHUNK_COMMIT_SECONDS", 3600)
    puppet = Puppet()
    caller = stack.push_async_exit(JsonRpcCaller(await serve(puppet.handler, limits=Limits(chunk_delay=3600))))
    task_id, said = (await caller.start("go"))["id"], ""
    for chunk in ("one ", "two "):
        puppet.say(chunk)
        await shows(caller, task_id, said := said + chunk)
    puppet.say("three ")
    await eventually(lambda: any(3500 < timer.length <= 3600 for timer in clock.timers))
    puppet.say(item)

    async def is_shown():
        return "halfway" in json.dumps(await caller.get(task_id))

    await eventually(is_shown)
    puppet.say(None)
