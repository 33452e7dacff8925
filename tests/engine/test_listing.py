"""ListTasks."""

import asyncio

import pytest

import a2a_grpc
from a2a_grpc import InputRequired
from tests.support.callers import GrpcCaller, JsonRpcCaller
from tests.support.replicas import Hold
from tests.support.tasks import output, refused


async def handler(ctx):
    if ctx.text == "ask":
        raise InputRequired("?")
    return "x" * int(ctx.text)


@pytest.fixture(params=[GrpcCaller, JsonRpcCaller])
async def caller(request, serve, store_url):
    async with request.param(await serve(handler, store_url)) as caller:
        yield caller


async def walk(caller, **filters):
    pages = [await caller.list(**filters)]
    while token := pages[-1].get("nextPageToken"):
        pages.append(await caller.list(pageToken=token, **filters))
    return pages


async def test_filters_pages_and_totals(caller):
    tasks = [await caller.send("ask" if n % 3 == 0 else "1", contextId=f"c{n % 2}") for n in range(12)]
    tasks.append(await caller.send("1", taskId=tasks.pop(0)["id"]))  # a new status moves it to the front
    tasks.reverse()
    parked, since = {"status": "TASK_STATE_INPUT_REQUIRED"}, {"statusTimestampAfter": tasks[6]["status"]["timestamp"]}

    def is_parked(task):
        return task["status"]["state"] == parked["status"]

    for filters, expected in [
        ({}, tasks),
        ({"contextId": "c1"}, [task for task in tasks if task["contextId"] == "c1"]),
        (parked, [task for task in tasks if is_parked(task)]),
        (since, tasks[:7]),
        ({"contextId": "c0", **parked, **since}, [t for t in tasks[:7] if is_parked(t) and t["contextId"] == "c0"]),
    ]:
        pages = await walk(caller, pageSize=3, **filters)
        assert expected and [task["id"] for page in pages for task in page["tasks"]] == [t["id"] for t in expected]
        assert {page["totalSize"] for page in pages} == {len(expected)}
        assert len(pages) == -(-len(expected) // 3)


async def test_artifacts_and_history_are_given_on_request(caller):
    await caller.send("3")
    assert "artifacts" not in (await caller.list())["tasks"][0]
    (task,) = (await caller.list(includeArtifacts=True, historyLength=0))["tasks"]
    assert output(task) == "xxx" and "history" not in task


async def test_a_page_of_large_tasks_ends_early_and_skips_none(caller):
    ids = [(await caller.send("2000000"))["id"] for _ in range(5)]
    pages = await walk(caller, includeArtifacts=True)
    assert len(pages) > 1 and [task["id"] for page in pages for task in page["tasks"]] == ids[::-1]
    assert len(await walk(caller)) == 1


async def test_a_bad_request_names_its_field(caller):
    await caller.send("1"), await caller.send("1")
    token = (await caller.list(pageSize=1))["nextPageToken"]
    for params in [
        {"pageSize": -1},
        {"pageSize": 101},
        {"historyLength": -1},
        {"status": 99},
        {"contextId": "a\0"},
        {"pageToken": "nonsense"},
        {"pageToken": "é"},
        {"pageToken": token[:-2]},
        {"pageToken": token, "contextId": "another"},
    ]:
        with refused("INVALID_PARAMS", next(iter(params))):
            await caller.list(**params)


async def test_no_task_is_missed_while_statuses_change(serve, store_url):
    notes = {}

    async def reporter(ctx):
        notes[ctx.task_id] = queue = asyncio.Queue()
        while True:
            await ctx.progress(await queue.get())
            await ctx.flush()
            queue.task_done()

    async with a2a_grpc.connect((await serve(reporter, store_url)).grpc_url) as client:
        for filters in ({}, {"state": "WORKING"}, {"context_id": "c"}):
            for _ in range(7):
                await client.send("go", context_id="c", wait=False)
            there, listed = set(notes), []
            async for run in client.tasks(page_size=3, **filters):
                listed.append(run.task_id)
                await client.send("new", context_id="c", wait=False)
                for task_id in there:
                    notes[task_id].put_nowait("more")
                await asyncio.gather(*(notes[task_id].join() for task_id in there))
            assert there <= set(listed) and len(set(listed)) == len(listed)


async def test_a_status_that_is_stored_late_is_not_missed(serve, store_url):
    """The answer's time is earlier than the start of the listing, and it is stored after the first page."""
    server = await serve(handler, store_url)
    async with GrpcCaller(server) as caller:
        ids = [(await caller.send("ask"))["id"] for _ in range(5)]
        hold = Hold(server._engine.store, "commit")
        canceling = asyncio.create_task(caller.cancel(ids[0]))
        await hold.reached()
        pages = [await caller.list(pageSize=2)]
        hold.release()
        await canceling
        while token := pages[-1].get("nextPageToken"):
            pages.append(await caller.list(pageSize=2, pageToken=token))
    assert {task["id"] for page in pages for task in page["tasks"]} == set(ids)
