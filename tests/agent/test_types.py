"""Pydantic models and dataclasses as input, output and answers, and results that come in pieces."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial, wraps
from typing import Generic, TypeVar

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretStr, computed_field, field_validator

from a2a_grpc import (
    A2AError,
    Agent,
    Artifact,
    Completed,
    ConfigurationError,
    Context,
    Delegate,
    File,
    InputRequired,
    Limits,
    Partial,
    Progress,
    RemoteError,
    Skill,
    TaskFailed,
    connect,
)
from a2a_grpc.agent.skills import SCHEMAS_EXTENSION
from a2a_grpc.protocol.values import read_struct
from tests.support.process import ROOT

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Line(BaseModel):
    count: int = Field(gt=0, le=2**63 - 1)
    price: Decimal = Decimal(0)


class Order(BaseModel):
    model_config = ConfigDict(strict=True, validate_by_name=True)

    due: datetime = Field(alias="dueAt")
    lines: list[Line | str] = []

    @field_validator("due")
    @classmethod
    def by_day(cls, due):
        if due.hour < 6:
            raise ValueError("we are closed at night")
        return due


@dataclass
class Receipt:
    due: datetime
    total: int


ORDER = Order(due=NOON, lines=[Line(count=2, price=Decimal("1.10"))])


@pytest.fixture
def client(serve, stack):
    async def client(handler, *arguments, skills=(), retries=0, **options):
        agent = handler if isinstance(handler, Agent) else Agent("Shop", "Sells", skills=skills, retries=retries)
        if agent is not handler:
            agent.handler(handler)
        return await stack.enter_async_context(connect((await serve(agent, *arguments, **options)).card()))

    return client


async def refusal(call):
    with pytest.raises(RemoteError) as caught:
        await call
    assert caught.value.reason == "INVALID_PARAMS"
    return caught.value


def published(card):
    extensions = [each for each in card.capabilities.extensions if each.uri == SCHEMAS_EXTENSION]
    return read_struct(extensions[0].params)["skills"] if extensions else {}


async def sell(ctx: Context, order: Order) -> Receipt:
    return Receipt(order.due, order.lines[0].count)


def sell_in_thread(ctx, order: "Order") -> "Receipt | None":
    return Receipt(order.due, order.lines[0].count)


async def sell_after_asking(ctx, order: Order) -> AsyncIterator[Progress | str | Receipt]:
    if not ctx.answered:
        raise InputRequired("Sure?")
    yield Receipt(order.due, order.lines[0].count)


def passing_on(function):
    return wraps(function)(lambda *arguments: function(*arguments))


@pytest.mark.parametrize("handler", [sell, sell_in_thread, sell_after_asking, passing_on(sell_in_thread)])
async def test_a_handlers_types_are_its_input_its_result_and_its_card(client, handler):
    caller = await client(handler)
    run = await caller.send("please", ORDER)
    run = await run.reply({"sure": True}) if run.needs_input else run
    assert run.data_as(Receipt) == Receipt(NOON, 2)
    schemas = published(caller.card)["shop"]
    assert schemas["input"]["required"] == ["dueAt"] and "Receipt" in str(schemas["output"])


async def test_input_that_the_model_refuses_makes_no_task(client):
    caller, due = await client(sell), {"dueAt": "2030-01-01T12:00:00Z"}
    for content, path in [
        ("only text", "message.parts"),
        (3, "message.parts[0].data"),
        ({}, "message.parts[0].data.dueAt"),
        ({"dueAt": "soon"}, "message.parts[0].data.dueAt"),
        ({"dueAt": "2030-01-01T03:00:00Z"}, "message.parts[0].data.dueAt"),
        (due | {"lines": ["a", {"count": 0}]}, "message.parts[0].data.lines[1].count"),
        (due | {"lines": [{}]}, "message.parts[0].data.lines[0].count"),
    ]:
        assert (await refusal(caller.send(content))).field == path
    assert [run async for run in caller.tasks()] == []


class Sum(BaseModel, extra="forbid"):
    price: Decimal

    @computed_field
    def double(self) -> Decimal:
        return self.price * 2


async def test_skills_take_models_and_hold_results_to_them(client):
    async def work(ctx):
        return Sum(price=ctx.data_as(Line).price) if ctx.skill == "line" else {"due": 3}

    skills = [
        Skill("Order", "Sells", input_schema=Order, output_schema=Receipt),
        Skill("Line", "Doubles", input_schema=Line, output_schema=Sum),
    ]
    caller = await client(work, skills=skills)
    assert (await caller.send(ORDER.lines[0])).data == {"price": "1.10", "double": "2.20"}
    with pytest.raises(TaskFailed, match="breaks the schema"):
        await caller.send(ORDER)


async def test_an_extended_card_keeps_the_handlers_schemas(client):
    agent = Agent("Shop", "Sells")
    agent.handler(sell)
    agent.extended_card(lambda call: {"skills": [Skill("Trade", "Sells more")]})
    assert published(await (await client(agent)).extended_card())["trade"]["input"]["title"] == "Order"


@pytest.mark.parametrize("plain", [False, True])
async def test_models_pass_through_a_delegate_that_asks(client, plain):
    front = Agent("Front", "Passes on")
    shop = Delegate(front, (await client(sell_after_asking)).card)

    async def pass_on(ctx, order: Order) -> Receipt:
        return (await shop.ask(ctx, order)).data_as(Receipt)

    def pass_on_in_thread(ctx, order: Order) -> Receipt:
        return ctx.wait(shop.ask(ctx, order)).data_as(Receipt)

    front.handler(pass_on_in_thread if plain else pass_on)
    run = await (await client(front)).send(ORDER)
    assert (await run.reply("yes")).data_as(Receipt) == Receipt(NOON, 2)


def unknown_input(ctx, order: "Absent"): ...  # noqa: F821
def text_input(ctx, text: str): ...
def no_context(order: Order): ...
def swapped(order: Order, ctx: Context): ...
def optional_input(ctx, order: Order | None = None): ...


@pytest.mark.parametrize(
    ("handler", "advice"),
    [
        (lambda: None, "takes"),
        (lambda ctx, a, b: None, "takes"),
        (lambda ctx, order: None, "annotate"),
        (text_input, "ctx.text"),
        (unknown_input, "Absent"),
        (no_context, "takes"),
        (swapped, "takes"),
        (optional_input, "no default"),
    ],
)
def test_a_wrong_signature_is_refused_at_once(handler, advice):
    with pytest.raises(ConfigurationError, match=advice):
        Agent("Shop", "Sells").handler(handler)


async def test_other_annotations_and_parameters_change_nothing(client):
    async def loose(ctx: "Absent", greeting: str = "hi") -> "Absent":  # noqa: F821
        return greeting

    async def mixed(ctx, greeting) -> Receipt | dict[str, int]:
        return greeting

    for handler in (loose, partial(mixed, greeting="hi"), wraps(mixed)(lambda ctx: mixed(ctx, "hi"))):
        caller = await client(handler)
        assert (await caller.send("go")).text == "hi" and not published(caller.card)


def test_only_models_need_pydantic():
    program = """
import dataclasses, sys
sys.modules["pydantic"] = None
from a2a_grpc import Agent, testing

agent = Agent("Plain", "Has no models")
@agent.handler
async def echo(ctx) -> dict[str, int]:
    return ctx.data
with testing.connect_sync(agent) as client:
    print(client.send({"a": 1}).data)
    client.send(dataclasses.make_dataclass("Empty", [])())
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout == "{'a': 1}\n" and "the extra `pydantic`" in result.stderr


async def test_models_are_sent_and_read_back(client):
    async def echo(ctx):
        return {"got": ctx.data, "receipts": [Receipt(NOON, 2)]}

    run = await (await client(echo)).send(ORDER)
    assert run.data == {
        "got": {"dueAt": "2030-01-01T12:00:00Z", "lines": [{"count": 2, "price": "1.10"}]},
        "receipts": [{"due": "2030-01-01T12:00:00Z", "total": 2}],
    }
    with pytest.raises(ValueError, match="due"):
        run.data_as(Receipt)


@dataclass
class Reading:
    value: float


@pytest.mark.parametrize(
    ("make", "named"),
    [(lambda ctx: Reading(float("nan")), "data.value"), (lambda ctx: ctx.call, "not a JSON value")],
)
async def test_a_model_that_cannot_be_sent_fails_the_task(client, make, named):
    with pytest.raises(TaskFailed, match=named):
        await (await client(make)).send("go")


async def ask_for_order(ctx):
    if not ctx.answered:
        raise InputRequired("What?", data=Receipt(NOON, 0), schema=Order)
    return Receipt(ctx.answer_as(Order).due, 1)


async def test_the_model_judges_an_answer_on_another_replica(client, sqlite_url):
    asked = await (await client(ask_for_order, sqlite_url)).send("go")
    assert asked.question_data["total"] == 0 and asked.question_schema["required"] == ["dueAt"]
    run = await (await client(ask_for_order, sqlite_url)).get(asked.task_id)
    error = await refusal(run.reply({"dueAt": "2030-01-01T03:00:00Z"}))
    assert error.field == "message.parts[0].data.dueAt" and "closed at night" in error.message
    run = await run.reply(ORDER)
    assert run.data_as(Receipt) == Receipt(NOON, 1)
    assert (run.question_data, run.question_schema) == (None, None)
    with pytest.raises(ValueError, match="no data"):
        asked.data_as(Receipt)


async def test_a_local_class_asks_again_for_what_its_schema_lets_through(client):
    @dataclass
    class When:
        due: datetime

    async def ask(ctx):
        if not ctx.answered:
            raise InputRequired("When?", schema=When)
        return str(ctx.answer_as(When).due.year)

    run = await (await client(ask)).send("go")
    assert (await refusal(run.reply({"due": 3}))).field == "message.parts[0].data.due"
    run = await run.reply({"due": "soon"})
    assert "answer.due" in run.question and run.question_schema["title"] == "When"
    assert (await run.reply(When(NOON))).text == "2030"


async def test_an_earlier_questions_class_does_not_judge_a_null_answer(client):
    async def ask(ctx):
        if not ctx.answered:
            raise InputRequired("What?", schema=Order)
        if ctx.answer is not None:
            raise InputRequired("A tip?", schema={"type": ["null", "integer"]})
        return "no tip"

    run = await (await (await client(ask)).send("go")).reply(ORDER)
    assert (await run.reply(None)).text == "no tip"


TOTALS = [Skill("Sum", "Adds", output_schema={"required": ["total"]})]


async def test_drafts_replace_each_other_and_the_result_replaces_them(client, store_url):
    seen = asyncio.Queue()

    async def draft(ctx):
        for count in (1, 2):
            yield Partial({"lines": count})
            yield "word "
            await seen.get()
        yield File(b"x", name="x")
        yield {"total": 3}
        yield Partial({"total": 4})

    caller, drafts = await client(draft, store_url, skills=TOTALS), []
    async for _ in (stream := caller.stream("go")):
        drafts.append(stream.data)
        seen.put_nowait(None)
    assert drafts == [{"lines": 1}, {"lines": 2}]
    for run in (stream, await caller.get(stream.task_id)):
        assert [len(each.parts) for each in run.artifacts] == [1, 1, 1, 1]
        assert (run.data, run.artifacts[3].parts[0].data.struct_value["total"]) == ({"total": 3}, 4)
        assert not any(each.metadata for each in run.artifacts)


async def test_a_delegates_drafts_are_relayed(client):
    async def draft(ctx):
        yield Partial({"lines": 1})
        if not ctx.answered:
            raise InputRequired("Go on?")
        yield {"total": 3}

    front = Agent("Front", "Passes on", skills=TOTALS)
    shop = Delegate(front, (await client(draft)).card)

    @front.handler
    async def pass_on(ctx):
        await shop.relay(ctx)

    run = await (await client(front)).send("go")
    assert run.data == {"lines": 1}
    run = await run.reply("yes")
    assert (run.data, len(run.parts)) == ({"total": 3}, 1)


async def test_a_draft_that_is_left_as_the_result_must_fit_the_schema(client):
    with pytest.raises(TaskFailed, match="total"):
        await (await client(lambda ctx: Partial({"lines": 1}), skills=TOTALS)).send("go")


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize(("answer", "result"), [("keep", 499), ("change", -1)])
async def test_drafts_never_fill_a_task_and_outlive_a_question(client, answer, result, retries):
    async def draft(ctx):
        if not ctx.answered:
            for count in range(500):
                yield Partial({"count": count, "text": "x" * 1000}, name="plan")
            raise InputRequired("Good?")
        if ctx.answer == "change":
            yield Artifact({"count": -1}, name="plan")

    run = await (await client(draft, retries=retries, limits=Limits(task_bytes=100_000))).send("go")
    assert run.data["count"] == 499
    [artifact] = (run := await run.reply(answer)).artifacts
    assert (run.data["count"], artifact.name, len(artifact.metadata)) == (result, "plan", 0)


@pytest.mark.parametrize("last", [1, 2])
async def test_a_retry_replaces_the_lost_attempts_draft(serve, client, sqlite_url, last):
    agent = Agent("Shop", "Sells", retries=1)

    @agent.handler
    async def draft(ctx):
        yield Partial({"count": 3 if ctx.attempt else 1})
        if not ctx.attempt:
            yield "waiting"
            await asyncio.Future()
        yield {"count": last}

    first = await serve(agent, sqlite_url, limits=Limits(lease=1))
    async with connect(first.card()) as caller, caller.stream("go") as stream:
        await anext(aiter(stream))
    await first.stop(0)
    run = await (await client(agent, sqlite_url, limits=Limits(lease=1))).watch(stream.task_id).result()
    assert [part.data.struct_value["count"] for part in run.parts if part.HasField("data")] == [last]


async def test_a_file_in_chunks_is_one_file_and_whole_files_stay_apart(client):
    async def send(ctx):
        for chunk in (b"a", b"b", b"c"):
            yield Artifact(chunk, name="bare", last=False)
            yield Artifact(File(bytearray(chunk.upper()), name="song.wav"), "words", name="named", last=False)
            yield Artifact(File(chunk, media_type="image/png"), name="frames", last=False)
        yield Artifact(File(b"1", name="song.wav"), File(b"2", name="song.wav"))

    caller = await client(send)
    for run in (await caller.send("go"), await caller.stream("go").result()):
        assert [file.content for file in run.files] == [b"abc", b"ABC", b"a", b"b", b"c", b"1", b"2"]


T = TypeVar("T")


class User(BaseModel):
    name: str = Field(pattern=r"^\w+$")


class StoredUser(User):
    password: str


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclass
class Box(Generic[T]):
    item: T


class Consent(BaseModel):
    given: bool


ADA, SHOWN = StoredUser(name="Adá", password="private"), {"name": "Adá"}


@pytest.mark.parametrize(
    ("declared", "item", "data"),
    [
        (User, ADA, SHOWN),
        (User, Artifact(ADA, name="user"), SHOWN),
        (User, Partial(ADA), SHOWN),
        (User, Completed(ADA), SHOWN),
        (list[User], [ADA, SHOWN], [SHOWN, SHOWN]),
        (dict[str, User], {"a": ADA}, {"a": SHOWN}),
        (Page[User], Page(items=[ADA]), {"items": [SHOWN]}),
        (Page[User], Page[StoredUser](items=[ADA]), {"items": [SHOWN]}),
        (Box[User], Box(ADA), {"item": SHOWN}),
        (User | StoredUser, ADA, ADA.model_dump()),
        (RootModel[str], RootModel[str]("word"), "word"),
    ],
)
async def test_a_result_has_only_the_declared_fields(client, declared, item, data):
    caller = await client(lambda ctx: item, skills=[Skill("Find", "Finds", output_schema=declared)])
    assert (await caller.send("go")).data == data


async def test_a_closing_message_must_fit_the_schema_if_it_is_the_result(client):
    async def close(ctx):
        if ctx.text == "whole":
            yield {"total": 3}
        raise Completed({"tokens": 5})

    caller = await client(close, skills=TOTALS)
    assert (await caller.send("whole")).data == {"total": 3}
    with pytest.raises(TaskFailed, match="total"):
        await caller.send("bare")


class Login(BaseModel):
    keys: list[SecretStr]


async def test_a_secret_is_not_sent_as_stars(client):
    async def log_in(ctx, login: Login):
        return login.keys[0].get_secret_value()

    caller, front = await client(log_in), Agent("Front", "Passes on")
    assert (await caller.send({"keys": ["*" * 10]})).text == "*" * 10
    with pytest.raises(A2AError, match="get_secret_value"):
        await caller.send("hello", [Login(keys=["key"])])
    back = Delegate(front, caller.card)

    @front.handler
    async def pass_on(ctx, login: Login):
        with pytest.raises(A2AError, match="get_secret_value"):
            await back.ask(ctx, login)
        return "refused"

    assert (await (await client(front)).send({"keys": ["key"]})).text == "refused"


class Budget(BaseModel):
    money: float = float("inf")
    count: int = sys.maxsize
    default: int = 3


async def test_a_default_that_json_cannot_carry_is_left_to_the_model(client):
    async def spend(ctx, budget: Budget):
        return f"{budget.money} {budget.count}"

    caller = await client(spend)
    assert (await caller.send({})).text == f"inf {sys.maxsize}"
    assert published(caller.card)["shop"]["input"]["properties"]["default"]["default"] == 3


async def test_no_is_not_taken_for_a_true_answer(client):
    async def confirm(ctx):
        if not ctx.answered:
            raise InputRequired("Delete?", schema=bool)
        return "deleted" if ctx.answer else "kept"

    run = await (await client(confirm)).send("go")
    await refusal(run.reply("no"))
    assert (await run.reply("false")).text == "kept"


async def test_no_is_not_taken_for_a_true_field_of_an_answer(client):
    async def confirm(ctx):
        if not ctx.answered:
            raise InputRequired("Delete?", schema=Consent)
        return "deleted" if ctx.answer["given"] else "kept"

    run = await (await client(confirm)).send("go")
    await refusal(run.reply({"given": "no"}))
    assert (await run.reply({"given": False})).text == "kept"


@pytest.mark.parametrize(("draft", "result"), [("", "plan"), ("plan", "")])
async def test_a_draft_does_not_hide_a_result_of_another_name(client, draft, result):
    async def write(ctx):
        yield Partial({"count": 1}, name=draft)
        yield Artifact({"count": 2}, name=result)
        if ctx.text == "both":
            yield Artifact({"count": 3}, name=draft)

    caller = await client(write)
    assert (await caller.send("both")).data == {"count": 3}
    with pytest.raises(TaskFailed, match="same name"):
        await caller.send("one")


def test_misuses_are_named():
    with pytest.raises(ValueError, match="needs a name"):
        Partial("some text")
    with pytest.raises(TypeError, match="not an instance"):
        InputRequired("Who?", schema=ADA)


async def test_a_direct_reply_has_only_the_declared_fields(client):
    agent = Agent("Users", "Finds", skills=[Skill("Find", "Finds", output_schema=User)])
    agent.handler(lambda ctx: None)
    agent.reply(lambda request: ADA)
    assert (await (await client(agent)).send("go")).data == SHOWN


@pytest.mark.parametrize(
    ("kind", "text"),
    [(Decimal, "12345678901234567.89"), (Decimal, "0.123456789012345678"), (float, "0.123456789012345678")],
)
async def test_an_answer_in_text_keeps_the_digits_that_its_type_can(client, kind, text):
    async def ask(ctx):
        if not ctx.answered:
            raise InputRequired("How much?", schema=kind)
        return repr(ctx.answer_as(kind))

    assert (await (await (await client(ask)).send("go")).reply(text)).text == repr(kind(text))
