"""Lets a handler hand work to another agent.

A handler starts from the top after each answer, so every call is noted in `ctx.state`. In the run that follows a
delegate's question, calls that had finished give their result again, the one that asked is sent the answer, and any
that ran beside it are followed from where they are.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, Unpack

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.agent.content import Progress, to_part
from a2a_grpc.agent.context import Cancellation, Context, RunEnded
from a2a_grpc.agent.outcomes import AuthRequired, InputRequired
from a2a_grpc.arguments import as_list
from a2a_grpc.client.client import Client, ConnectOptions, connect
from a2a_grpc.client.discovery import Target
from a2a_grpc.client.options import SendOptions, call_options
from a2a_grpc.client.runs import Run, Stream
from a2a_grpc.errors import RemoteError, TaskFailed
from a2a_grpc.ids import digest
from a2a_grpc.limits import DELEGATE_CANCEL_SECONDS
from a2a_grpc.state.machine import WAITING, WORKING
from a2a_grpc.state.parts import spell
from a2a_grpc.values import read_struct
from a2a_grpc.wire.protojson import from_json, to_json

log = logging.getLogger("a2a_grpc")

STATE_KEY = "a2a_grpc.delegations"
# One call: the delegate's `name`, a digest of the `content`, the `turn` that last made it, and its `stage`, which is
# running, waiting, done or abandoned. Then the `task` or direct `message`, and digests of its `question` and of the
# `relayed` artifacts.
Step: TypeAlias = dict[str, Any]


class Delegate:
    """Another agent, which `owner`'s handler gives work to. Make it beside the agent, so that cancels can reach it."""

    def __init__(
        self,
        owner: Agent,
        target: Target,
        *,
        name: str = "",
        forward_headers: Sequence[str] = (),
        **options: Unpack[ConnectOptions],
    ) -> None:
        connect(target, **options)  # a bad option is refused now, and not in the first task
        self._owner, self._target = owner, target
        self._options: ConnectOptions = {"wait_for_ready": True, **options}
        self._forwarded = [header.lower() for header in as_list(forward_headers)]
        # Parked tasks find their delegate by it. A digest, because a URL may hold a secret.
        known_as = target if isinstance(target, str) else getattr(target, "name", None) or dict(target).get("name")  # type: ignore[arg-type]
        self._name = name or digest(f"{known_as}{options.get('tenant', '')}")
        owner.on_cancel(self._cancel_parked)

    async def relay(self, ctx: Context, *content: object, **options: Unpack[SendOptions]) -> Run:
        """Sends the content, or else the caller's message. The delegate's output becomes this task's as it comes."""
        return await self._delegate(ctx, content, options, relays=True)

    async def ask(self, ctx: Context, *content: object, **options: Unpack[SendOptions]) -> Run:
        """Like `relay`, but the output is only returned."""
        return await self._delegate(ctx, content, options, relays=False)

    def _connect(self, headers: Mapping[str, str]) -> Client:
        options = self._options.copy()
        if forwarded := {name: headers[name] for name in self._forwarded if name in headers}:
            if options.get("credentials") is None:
                options["credentials"] = forwarded
            else:
                options["headers"] = {**(options.get("headers") or {}), **forwarded}
        return connect(self._target, **options)

    async def _delegate(self, ctx: Context, content: tuple[object, ...], options: SendOptions, *, relays: bool) -> Run:
        content = content or tuple(ctx.message.parts)
        step = _step(ctx, self._name, content)
        async with self._connect(ctx.headers) as client:
            if step["stage"] == "done":
                if "message" in step:
                    return Run(client.link, options, pb.Task(), from_json(step["message"], pb.Message))
                return (await client.get(step["task"], **call_options(options))).check()
            handover = _Handover(ctx, client, step, {"idempotency_key": step["id"], **options}, relays)
            try:
                run = await handover.carry_out(content)
            except TaskFailed:
                step["stage"] = "done"  # the handler may catch it, and must then meet it again
                raise
            except BaseException as error:
                # The run parked for another call's question and takes no more output. The next one goes on with this.
                if isinstance(error, RunEnded) and _waiting(ctx.state[STATE_KEY]):
                    raise
                step["stage"] = "abandoned"
                if ctx.stop_reason in ("", "canceled") or self._owner.retries <= ctx.attempt:  # or a retry joins it
                    await handover.call_off()
                raise
        if run.status.state not in WAITING:
            step["stage"] = "done"
            return run
        step["stage"] = "waiting"
        step["relayed"] = {artifact.artifact_id: digest(spell(artifact.parts)) for artifact in run.artifacts}
        question = run.status.message
        step["question"] = digest(spell(question.parts))
        raise (InputRequired if run.needs_input else AuthRequired)(
            *question.parts, metadata=read_struct(question.metadata)
        )

    async def _cancel_parked(self, cancellation: Cancellation) -> None:
        for step in cancellation.state.get(STATE_KEY, ()):
            if step["name"] == self._name and step["stage"] in ("waiting", "running") and step.get("task"):
                if cancellation.was_running and step["stage"] == "running":
                    continue  # its own run sees to it
                async with self._connect(cancellation.headers) as client:
                    await _cancel(client, step["task"], {})


class _Handover:
    """One call's traffic with the delegate."""

    def __init__(self, ctx: Context, client: Client, step: Step, options: SendOptions, relays: bool) -> None:
        self._ctx, self._client, self._step, self._options, self._relays = ctx, client, step, options, relays
        self._stream: Stream | None = None
        self._opening: asyncio.Future[pb.StreamResponse | None] | None = None
        self._ids: dict[str, str] = {}

    async def carry_out(self, content: tuple[object, ...]) -> Run:
        step, options = self._step, self._options
        if not step.get("task"):
            run: Run = await self._read(self._client.stream(*content, **options))
        else:
            run = await self._go_on()
        if said := run.closing_message:
            await self._emit(pb.Artifact(parts=said.parts))
        if run.message:
            step["message"] = to_json(run.message)
        return run

    async def _go_on(self) -> Run:
        """A delegate that waits for a credential may have gone on by itself, and then needs no answer."""
        step, message, options = self._step, self._ctx.message, call_options(self._options)
        run = await self._client.get(step["task"], **options)
        for artifact in run.artifacts:
            if step.get("relayed", {}).get(artifact.artifact_id) != digest(spell(artifact.parts)):
                await self._relay(pb.TaskArtifactUpdateEvent(artifact=artifact))
        if step["stage"] == "waiting" and run.status.state in WAITING:
            key = digest(self._options["idempotency_key"] + step["turn"])
            try:
                return await self._read(run.stream_reply(*message.parts, idempotency_key=key))
            except RemoteError as error:
                if not (run.needs_auth and error.reason == "UNSUPPORTED_OPERATION"):
                    raise
        return await self._read(run.follow())

    async def _read(self, stream: Stream) -> Stream:
        self._stream, events = stream, stream.events()
        # Shielded, because a task cannot be canceled until its first event has told its id.
        self._opening = asyncio.ensure_future(anext(events, None))
        event = await asyncio.shield(self._opening)
        try:
            while event is not None:
                if event.HasField("artifact_update"):
                    await self._relay(event.artifact_update)
                else:
                    self._step["task"] = stream.task_id
                    for artifact in event.task.artifacts:
                        await self._relay(pb.TaskArtifactUpdateEvent(artifact=artifact))
                    status = stream.status
                    if stream.needs_auth:
                        break  # its stream may stay open, but our task parks
                    if status.state == WORKING and status.message.parts:
                        await self._emit(Progress(*status.message.parts))
                event = await anext(events, None)
        finally:
            await stream.close()
        self._step["task"] = stream.task_id
        return stream

    async def _relay(self, update: pb.TaskArtifactUpdateEvent) -> None:
        if self._relays:
            theirs, ours = update.artifact.artifact_id, pb.TaskArtifactUpdateEvent()
            if theirs not in self._ids:  # two delegates may use the same ids
                self._ids[theirs] = digest(f"{self._step['id']} {theirs}")
            ours.CopyFrom(update)
            ours.artifact.artifact_id = self._ids[theirs]
            if not ours.artifact.parts:
                ours.artifact.parts.add(text="")
            await self._ctx.emit(ours)

    async def _emit(self, item: object) -> None:
        if self._relays:
            await self._ctx.emit(item)

    async def call_off(self) -> None:
        if self._stream and self._opening:
            try:
                with suppress(Exception):
                    await asyncio.wait_for(self._opening, DELEGATE_CANCEL_SECONDS)
            finally:
                await self._stream.close()
        if task_id := (self._stream and self._stream.task_id) or self._step.get("task"):
            await _cancel(self._client, task_id, call_options(self._options))


async def _cancel(client: Client, task_id: str, options: Any) -> None:
    try:
        await client.cancel(task_id, **{**options, "timeout": DELEGATE_CANCEL_SECONDS})
    except (RemoteError, TimeoutError) as error:
        if getattr(error, "reason", "") != "TASK_NOT_CANCELABLE":
            log.warning("The delegated task %a could not be canceled: %a", task_id, str(error) or "timed out")


def _step(ctx: Context, name: str, content: tuple[object, ...]) -> Step:
    """This call's note, which is the last turn's if the call is being made again."""
    turn = f"{sum(message.role == pb.ROLE_USER for message in ctx.history)} {ctx.message.message_id}"
    steps: list[Step] = ctx.state.setdefault(STATE_KEY, [])
    waiting = _waiting(steps)
    steps[:] = [step for step in steps if step["turn"] == turn or (waiting and step["stage"] != "abandoned")]
    if len(waiting) > 1 and all(step["turn"] != turn for step in steps):
        # Of several questions the caller saw one. The others must not get its answer, and will be asked next.
        shown = next((digest(spell(each.parts)) for each in reversed(ctx.history) if each.role == pb.ROLE_AGENT), "")
        answered = next((step for step in waiting if step["question"] == shown), waiting[0])
        for each in waiting:
            each["stage"] = "waiting" if each is answered else "running"
    parts = [part for item in content for part in (item.parts if isinstance(item, pb.Message) else [to_part(item)])]
    given = digest(spell(parts))
    # Content made from `ctx.text` differs in the second turn, so failing an exact match, calls pair off in order.
    earlier = [step for step in steps if step["name"] == name and step["turn"] != turn]
    begun = next((each for each in earlier if each["stage"] != "running" or each.get("task")), None)
    if step := next((each for each in earlier if each["content"] == given), begun):
        step["turn"] = turn
    else:
        same = sum(each["name"] == name and each["content"] == given for each in steps)
        step_id = digest(f"{ctx.task_id} {turn} {name} {given} {same}")  # a retried run comes to the same one
        steps.append(step := {"id": step_id, "name": name, "content": given, "turn": turn, "stage": "running"})
    return step


def _waiting(steps: list[Step]) -> list[Step]:
    return [step for step in steps if step["stage"] == "waiting"]
