"""Numbers travel as doubles, and keep the digits that JavaScript and Go give them."""

import json
import math
from operator import ge, gt, le, lt

import pytest
from google.protobuf.struct_pb2 import Value

import a2a_grpc
from a2a_grpc import Agent, InputRequired, Skill
from a2a_grpc.agent.schemas import compile_schema
from a2a_grpc.protocol.values import read_struct, read_value, write_value
from a2a_grpc.protocol.wire.protojson import dump_json
from tests.support.callers import CALLERS, GrpcCaller, JsonRpcCaller, post
from tests.support.samples import seeded
from tests.support.tasks import collect, output, refused, state, status_text
from tests.support.webhooks import LOCAL, Receiver, inline, listen

WRITTEN = [1799064203123000000, 12345678901234567000, 25000000000000000000, -9223372036854776000, 10**21 - 100_000]


async def test_they_come_back_and_reach_the_handler_with_the_same_digits(serve, connect):
    async def mirror(ctx):
        yield ctx.data
        yield str([ctx.data["n"], ctx.metadata["n"]])

    server, data = await serve(mirror), {"n": WRITTEN}
    caller = connect(server)
    task = await caller.send({"data": data}, metadata=data)
    assert output(task) == str([WRITTEN, WRITTEN])
    events = await collect(caller.send_stream({"data": data}, metadata=data))
    (streamed, *_) = (event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event)
    shown = [float(number) for number in WRITTEN] if isinstance(caller, GrpcCaller) else WRITTEN
    for artifact in (task["artifacts"][0], streamed):
        assert artifact["parts"][0]["data"] == {"n": shown}
    async with JsonRpcCaller(server) as reader:
        assert repr((await reader.get(task["id"]))["history"][0]["metadata"]) == repr(data)


@pytest.mark.parametrize("kind", [kind for kind in CALLERS if "jsonrpc" in kind.name], ids=lambda kind: kind.name)
async def test_webhooks_get_the_same_digits(serve, stack, kind):
    receiver = Receiver()
    url = await listen(stack, receiver.handle)
    async with kind(await serve(lambda ctx: {"n": WRITTEN}, push=LOCAL)) as caller:
        await caller.send("go", configuration=inline(f"{url}/a"))
        events = await receiver.sees("a", "COMPLETED" if kind.version == "1.0" else "completed")
    assert json.dumps(WRITTEN) in json.dumps(events)


async def test_a_jsonrpc_id_keeps_its_digits(serve):
    body = b'{"jsonrpc":"2.0","id":25000000000000000001,"method":"ListTasks"}'
    _, reply = await post(await serve(lambda ctx: ""), body)
    assert reply["id"] == 25000000000000000001 and reply["result"]["tasks"] == []


async def test_an_answer_given_as_text_keeps_its_digits_or_is_refused(serve):
    async def ask(ctx):
        if ctx.answer is None:
            raise InputRequired("How many?", schema={"type": "integer", "maximum": 10**20})
        return repr(ctx.answer)

    async with JsonRpcCaller(await serve(ask)) as caller:
        for number in WRITTEN[:4]:
            task_id = (await caller.send("go"))["id"]
            with refused("INVALID_PARAMS", "message.parts[0].text") as caught:
                await caller.send(str(number + 1), taskId=task_id)
            assert "keep its digits" in caught.value.text
            assert output(await caller.send(str(number), taskId=task_id)) == str(number)


@pytest.mark.parametrize("binding", ["grpc", "jsonrpc", "rest"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_they_pass_through_our_client_and_saved_state(serve, binding, version):
    agent = Agent("Keeper", "Remembers", retries=1)  # which also saves the answer and the request's metadata

    @agent.handler
    async def keep(ctx):
        if ctx.answer is None:
            ctx.state["first"] = ctx.data
            raise InputRequired("And?")
        return {"n": [ctx.state["first"], ctx.answer]}

    data = {"n": WRITTEN}
    async with a2a_grpc.connect((await serve(agent)).http_url, binding=binding, version=version) as client:
        asked = await client.send(data)
        assert repr((await client.send(data, task_id=asked.task.id)).data) == repr({"n": [data, data]})


async def test_a_skills_schema_may_hold_them(serve):
    agent = Agent("Exact", "Takes one number", skills=[Skill("Take", "", input_schema={"const": WRITTEN[2]})])
    agent.handler(lambda ctx: "taken")
    async with JsonRpcCaller(await serve(agent)) as caller:
        assert output(await caller.send({"data": WRITTEN[2]})) == "taken"
        with refused("INVALID_PARAMS"):
            await caller.send({"data": WRITTEN[1]})


INT64 = {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}
LAST_INT64, PAST_INT64 = 9223372036854775000, 9223372036854776000  # neighbours among the numbers that travel


async def test_schemas_may_have_the_bounds_of_int64(serve):
    agent = Agent("Wide", "Takes two numbers", skills=[Skill("Take", "", input_schema={"items": INT64})])

    @agent.handler
    async def ask(ctx):
        if ctx.answer is None:
            raise InputRequired("And?", schema=INT64)
        return repr(ctx.answer)

    server, published = await serve(agent), {"type": "integer", "minimum": -LAST_INT64, "maximum": LAST_INT64}
    params = read_struct(server.card().capabilities.extensions[0].params)
    assert params == {"skills": {"take": {"input": {"items": published}}}}
    async with JsonRpcCaller(server) as caller:
        task = await caller.send({"data": [LAST_INT64, -LAST_INT64]})
        assert task["status"]["message"]["metadata"]["answerSchema"] == published
        for number in (PAST_INT64, -PAST_INT64):
            with refused("INVALID_PARAMS", "message.parts[0].data[0]"):
                await caller.send({"data": [number]})
            with refused("INVALID_PARAMS", "message.parts[0].data"):
                await caller.send({"data": number}, taskId=task["id"])
        assert output(await caller.send({"data": LAST_INT64}, taskId=task["id"])) == str(LAST_INT64)
    assert INT64["maximum"] == 2**63 - 1


@pytest.mark.parametrize(
    ("keyword", "holds"), [("minimum", ge), ("maximum", le), ("exclusiveMinimum", gt), ("exclusiveMaximum", lt)]
)
def test_a_rounded_bound_judges_every_number_as_the_exact_one_does(keyword, holds):
    for bound in (0, 7, 2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1, PAST_INT64, 10**21, 1 - 2**127):
        validator = compile_schema({keyword: bound})
        write_value(Value(), validator.schema)
        for double in (math.nextafter(bound, -math.inf), float(bound), math.nextafter(bound, math.inf)):
            number = read_value(Value(number_value=double))
            assert validator.is_valid(number) == holds(number, bound)


async def test_a_handlers_integer_is_not_changed_either(serve):
    async with JsonRpcCaller(await serve(lambda ctx: {"n": 2**60})) as caller:
        task = await caller.send("go")
    assert state(task) == "FAILED" and "data.n" in status_text(task)


def test_every_double_reads_as_a_number_that_writes_it_again():
    for rng in seeded(3000):
        double = rng.choice([-1, 1]) * math.ldexp(1 + rng.getrandbits(52) / 2**52, rng.randint(48, 75))
        number = json.loads(dump_json(read_value(Value(number_value=double))))
        write_value(again := Value(), number)
        assert again.number_value == double and repr(read_value(again)) == repr(number)
