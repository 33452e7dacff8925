"""The real command: killed, restarted and asked to stop."""

import asyncio
import platform
import signal
import subprocess
import sys

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.callers import GrpcCaller, JsonRpcCaller
from tests.support.process import ROOT
from tests.support.tasks import eventually, output, patience, reaches, refused, state, status_text, streamed_output

WORKER = "tests.support.agents:agent"


async def test_after_kill_9_what_was_seen_is_stored_and_nothing_stays_working(spawn, sqlite_url):
    options = (WORKER, "--store", sqlite_url, "--lease", "1s")
    server = await spawn(*options)
    async with GrpcCaller(server) as caller:
        parked, silent = await caller.send("ask before"), await caller.start("sleep 600")
        async with caller.send_stream("count 100000") as stream:
            seen = [await anext(stream) for _ in range(50)]
            server.kill()
            with refused("UNAVAILABLE"):
                async for event in stream:
                    seen.append(event)

    async with JsonRpcCaller(await spawn(*options)) as caller:
        assert output(await caller.send("after", taskId=parked["id"])) == "before after"
        assert "stopped" in status_text(await reaches(caller, silent["id"], "FAILED"))
        assert output(await reaches(caller, seen[0]["task"]["id"], "FAILED")).startswith(streamed_output(seen))


@pytest.mark.parametrize("kind", [GrpcCaller, JsonRpcCaller])
async def test_sigterm_drains_and_settles(spawn, sqlite_url, kind):
    server = await spawn(WORKER, "--store", sqlite_url, "--grace", "3s", "--linger", "0")
    async with kind(server) as caller, GrpcCaller(server) as prober:

        async def health():
            return (await health_pb2_grpc.HealthStub(prober.channel).Check(health_pb2.HealthCheckRequest())).status

        async def is_not_serving():
            return await health() == health_pb2.HealthCheckResponse.NOT_SERVING

        assert await health() == health_pb2.HealthCheckResponse.SERVING
        parked = await caller.send("ask x")
        async with (
            caller.subscribe(parked["id"]) as idle,
            caller.send_stream("sleep 600") as slow,
            caller.send_stream("sleep 1") as quick,
        ):
            slow_id = (await anext(slow))["task"]["id"]
            await anext(idle), await anext(quick)
            server.process.send_signal(signal.SIGTERM)
            await eventually(is_not_serving)
            with refused("NOT_ACCEPTED"):
                await caller.send("sleep 0")
            assert state([event async for event in quick][-1]) == "COMPLETED"
            assert state([event async for event in slow][-1]) == "FAILED"
            with refused("UNAVAILABLE"):
                await anext(idle)
    assert await server.wait() == 0 and "Traceback" not in server.log

    async with kind(await spawn(WORKER, "--store", sqlite_url)) as caller:
        assert [state(await caller.get(each)) for each in (slow_id, parked["id"])] == ["FAILED", "INPUT_REQUIRED"]


@pytest.mark.parametrize("options", [(), ("--workers", "2")], ids=["alone", "workers"])
async def test_sigterm_lingers_until_a_second_signal(chores, sqlite_url, fetch, options):
    server = await chores("--store", sqlite_url, "--grace", "1h", "--linger", "10m", *options)
    server.process.terminate()

    async def is_not_ready():
        return {(await fetch(f"{server.http_url}/readyz"))[0] for _ in range(20)} == {503}

    await eventually(is_not_ready)
    for kind in (GrpcCaller, JsonRpcCaller):
        async with kind(server) as caller:
            assert state(await caller.send("hello")) == "COMPLETED"
    server.process.terminate()
    assert await server.wait() == 0


@pytest.mark.parametrize("options", [(), ("--workers", "2"), ("--reload",)], ids=["alone", "workers", "reload"])
async def test_ctrl_c_does_not_linger(chores, sqlite_url, options):
    server = await chores("--store", sqlite_url, "--grace", "1h", "--linger", "10m", *options)
    server.process.send_signal(signal.SIGINT)
    assert await server.wait() == 0 and "Traceback" not in server.log


SLOW_TO_HEAR = """
import signal, threading
from a2a_grpc import Agent

agent = Agent("Slow", "")
agent.handler(lambda ctx: "")

@agent.lifespan
async def delay_sigint():
    ours = signal.signal(signal.SIGINT, lambda *arguments: threading.Timer(0.2, ours, arguments).start())
    yield
"""


async def test_a_worker_that_is_slow_to_hear_ctrl_c_does_not_linger(spawn, tmp_path, sqlite_url):
    (tmp_path / "slow.py").write_text(SLOW_TO_HEAR)
    server = await spawn(
        "slow:agent", "--store", sqlite_url, "--linger", "10m", "--grace", "1h", "--workers", "2", cwd=tmp_path
    )
    server.process.send_signal(signal.SIGINT)
    assert await server.wait() == 0


async def test_a_second_signal_skips_the_grace_period_and_a_stuck_thread(spawn):
    server = await spawn("tests.support.agents:stuck", "--store", "memory", "--grace", "10m")
    async with GrpcCaller(server) as caller:
        await caller.start("go")
    server.process.send_signal(signal.SIGINT)
    await eventually(lambda: "Shutting down" in server.log)
    server.process.send_signal(signal.SIGINT)
    assert await server.wait() == 0


@pytest.mark.parametrize("options", [(), ("--workers", "2")], ids=["alone", "workers"])
async def test_threads_that_are_left_do_not_hold_up_the_exit(chores, sqlite_url, options):
    server = await chores("--store", sqlite_url, "--grace", "0.1s", *options)
    async with GrpcCaller(server) as caller:
        await caller.start("hang")
    server.process.terminate()
    assert await server.wait() == 0
    assert "without waiting for these threads: a2a-agent" in server.log


async def test_with_no_thread_left_the_exit_is_a_normal_one(chores, tmp_path):
    server = await chores("--store", "memory")
    async with GrpcCaller(server) as caller:
        await caller.send(f"exit {tmp_path}/bye")
    server.process.terminate()
    assert await server.wait() == 0 and (tmp_path / "bye").exists()


_BLOCKS = """
import re, time
from a2a_grpc import Agent
from a2a_grpc.server import process
process.LAST_SECONDS = 0.2
agent = Agent("Blocks", "Never gives the loop back")

@agent.handler
async def block(ctx):
    await ctx.flush()
    print("blocking", flush=True)
    time.sleep(600) if ctx.text == "sleep" else re.match("(a+)+b", "a" * 99)
"""


@pytest.mark.parametrize(("how", "grace", "signals"), [("sleep", "0.1s", 1), ("hold the GIL", "1h", 2)])
async def test_a_blocked_loop_does_not_hold_up_the_exit(spawn, tmp_path, stack, how, grace, signals):
    (tmp_path / "blocks.py").write_text(_BLOCKS)
    server = await spawn("blocks:agent", "--store", "memory", "--grace", grace, cwd=tmp_path)
    sending = asyncio.create_task(stack.push_async_exit(GrpcCaller(server)).send(how))
    await eventually(lambda: "blocking" in server.log)
    for number in (signal.SIGTERM, signal.SIGINT)[:signals]:
        server.process.send_signal(number)
    assert await server.wait() == 1 and " in block\n" in server.log
    with refused("UNAVAILABLE"):
        await sending


_FILLS = """
import asyncio, threading
from a2a_grpc import Agent
from a2a_grpc.limits import HANDLER_THREADS
agent, released, full = Agent("Fills", "Takes every thread"), threading.Event(), threading.Barrier(HANDLER_THREADS)

@agent.handler
async def fill(ctx):
    await asyncio.gather(*(asyncio.to_thread(hold) for _ in range(HANDLER_THREADS)))
    return "released"

def hold():
    if not full.wait():
        print("full", flush=True)
    released.wait()

@agent.reply
async def release(request):
    if request.text == "release":
        await asyncio.to_thread(released.set)
        return "done"
"""


async def test_a_hooks_to_thread_does_not_wait_for_a_handlers(spawn, tmp_path):
    (tmp_path / "fills.py").write_text(_FILLS)
    server = await spawn("fills:agent", "--store", "memory", cwd=tmp_path)
    async with GrpcCaller(server) as caller, patience():
        task = await caller.start("fill")
        await eventually(lambda: "full" in server.log)
        await caller.send("release")
        assert output(await reaches(caller, task["id"], "COMPLETED")) == "released"


async def test_a_users_mistake_gets_one_clear_line(serve, tmp_path):
    busy = await serve(lambda ctx: None)
    (tmp_path / "notes.txt").write_text("not a database, " * 100)
    free = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--store", "memory"]

    async def complaint(target, *options):
        command = [sys.executable, "-m", "a2a_grpc", "serve", target, *free, *options]
        result = await asyncio.to_thread(subprocess.run, command, cwd=ROOT, capture_output=True, text=True, timeout=100)
        assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
        assert "Task was destroyed" not in result.stderr
        return result.stderr

    assert "no module 'absent'" in await complaint("absent:agent")
    assert "try examples.poet:agent" in await complaint("examples.poet:bard")
    assert "not a database" in await complaint(WORKER, "--store", f"sqlite:///{tmp_path}/notes.txt")
    assert "cannot listen for gRPC" in await complaint(WORKER, "--grpc", busy.grpc_address)
    assert "cannot listen for HTTP" in await complaint(WORKER, "--http", busy.http_url.removeprefix("http://"))


@pytest.mark.parametrize("order", [1, -1])
def test_both_import_orders_with_the_official_sdk(order):
    imports = ["import a2a.types, a2a.compat.v0_3.a2a_v0_3_pb2", "from a2a_grpc import Server, types"][::order]
    check = "assert a2a.types.Task.FromString(types.Task(id='t').SerializeToString()).id == 't'"
    subprocess.run([sys.executable, "-c", "\n".join([*imports, check])], check=True)


_ALLOCATES = """
import asyncio, psutil, time
from concurrent.futures import ThreadPoolExecutor
from a2a_grpc.server import process as allocator

async def main():
    allocator.FREED_SECONDS = 0.01
    working, memory = asyncio.create_task(allocator._reuse_freed_memory()), psutil.Process().memory_info
    await asyncio.sleep(0)
    before = memory().rss
    [b"x" * 20_000_000 for _ in range(5)]
    assert memory().rss > before + 90_000_000
    while memory().rss > before + 10_000_000:
        await asyncio.sleep(0.01)
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda _: (len(b"x" * 20_000_000), time.sleep(0.1)), range(12)))
    while memory().rss > before + 80_000_000:
        await asyncio.sleep(0.01)

asyncio.run(main())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left as they are")
def test_freed_memory_is_kept_for_reuse_and_then_given_back():
    assert subprocess.run([sys.executable, "-c", _ALLOCATES], timeout=60).returncode == 0
