"""Serves an a2a-sdk AgentExecutor, unchanged."""

import asyncio
import logging
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import Message as Protobuf

from a2a_grpc import types as pb
from a2a_grpc.adapters.relay import Event, Relay, Starting
from a2a_grpc.agent.agent import Agent, Extension, Skill
from a2a_grpc.agent.context import Cancellation, Context
from a2a_grpc.auth.call import Call, conversation_id, make_scope
from a2a_grpc.engine.failures import BadOutput
from a2a_grpc.errors import BY_REASON, ConfigurationError, InternalError
from a2a_grpc.limits import ADAPTER_CANCEL_SECONDS
from a2a_grpc.protocol.values import read_struct
from a2a_grpc.service.gate import asked_extensions

try:
    from a2a.auth.user import User
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.context import ServerCallContext
    from a2a.server.events import EventQueue
    from a2a.types import a2a_pb2 as sdk
    from a2a.utils import errors as sdk_errors
except ImportError as error:
    raise ImportError("serving an AgentExecutor needs a2a-sdk 1.4 or later: install the extra `sdk`") from error

log = logging.getLogger("a2a_grpc")

M = TypeVar("M", bound=Protobuf)

_EVENTS: dict[type, type[Event]] = {
    sdk.Message: pb.Message,
    sdk.Task: pb.Task,
    sdk.TaskStatusUpdateEvent: pb.TaskStatusUpdateEvent,
    sdk.TaskArtifactUpdateEvent: pb.TaskArtifactUpdateEvent,
}


def from_executor(executor: AgentExecutor, card: sdk.AgentCard | None = None, **options: Any) -> Agent:
    """An Agent that runs the executor. The card describes it, and `options`, which are Agent's, override the card."""
    if isinstance(executor, type) or not hasattr(executor, "execute"):
        raise ConfigurationError(f"from_executor takes an AgentExecutor instance, not {executor!r}")
    if card is None and not {"name", "description"} <= options.keys():
        raise ConfigurationError("from_executor needs an AgentCard, or name= and description=")
    if options.get("retries"):
        raise ConfigurationError("an executor makes no checkpoints, so it cannot have retries")
    if card is not None and _is_protected(card) and "auth" not in options:
        raise ConfigurationError(
            f"the card of {card.name!r} declares security, which nothing would enforce; "
            "pass auth=[...], or auth=[] if a proxy checks callers"
        )
    agent = Agent(**{**(_describe(card) if card is not None else {}), **options})
    agent.defers_task = True
    agent.handler(partial(_handle, executor, agent, {}))
    agent.on_cancel(partial(_cancel_parked, executor, agent))
    return agent


def _is_protected(card: sdk.AgentCard) -> bool:
    return bool(
        card.security_requirements or card.security_schemes or any(s.security_requirements for s in card.skills)
    )


def _describe(card: sdk.AgentCard) -> dict[str, Any]:
    """Where the agent is served, and what the server can do, are not the card's to say."""
    return {
        "name": card.name,
        "description": card.description,
        "version": card.version or Agent.version,
        "skills": [_skill(skill) for skill in card.skills],
        "input_modes": card.default_input_modes[:],
        "output_modes": card.default_output_modes[:],
        "enforce_input_modes": False,  # a2a-sdk does not, and ADK's cards leave out the data parts that it needs
        "extensions": [
            Extension(each.uri, each.description, required=each.required, params=read_struct(each.params))
            for each in card.capabilities.extensions
        ],
        "provider": (card.provider.organization, card.provider.url) if card.HasField("provider") else None,
        "documentation_url": card.documentation_url or None,
        "icon_url": card.icon_url or None,
    }


def _skill(skill: sdk.AgentSkill) -> Skill:
    lists = {name: getattr(skill, name)[:] for name in ("tags", "examples", "input_modes", "output_modes")}
    return Skill(skill.name, skill.description, id=skill.id, **lists)


async def _handle(executor: AgentExecutor, agent: Agent, starting: Starting, context: Context) -> None:
    relay = Relay(context, starting, _context_id(agent, context.call, context.context_id))
    try:
        await _execute(executor, agent, context, relay)
    finally:
        relay.release()


async def _execute(executor: AgentExecutor, agent: Agent, context: Context, relay: Relay) -> None:
    task = await relay.open()
    if relay.over:
        return
    request = RequestContext(
        _call_context(agent, context.call, context.context_id),
        _convert(context.request, sdk.SendMessageRequest),
        context.task_id,
        relay.context_id,  # which it puts in the message too
        _shown(task, relay.context_id) if task else None,
    )
    queue = _Queue(relay)
    # In a task of its own, because `cancel` expects to find `execute` still running.
    work = asyncio.create_task(_attempt(executor, request, queue))
    try:
        await asyncio.wait([work])
    except asyncio.CancelledError:
        try:
            if context.stop_reason == "canceled":
                await _cancel(executor, _shown(relay.task(), relay.context_id), request.call_context, queue)
        finally:
            work.cancel()
            await asyncio.wait([work])
        raise
    if (error := work.result()) is None:
        await relay.finish()
    elif relay.over:
        log.warning("An executor failed after its last event", exc_info=error, extra={"task_id": context.task_id})
    elif not isinstance(error, sdk_errors.A2AError):
        raise error
    else:
        mapping = next(filter(None, map(sdk_errors.A2A_ERROR_MAPPING.get, type(error).__mro__)), None)
        relay.refuse(BY_REASON.get(mapping.reason if mapping else "", InternalError)(error.message))


async def _attempt(executor: AgentExecutor, request: RequestContext, queue: EventQueue) -> BaseException | None:
    try:
        await executor.execute(request, queue)
    except BaseException as error:  # a SystemExit that ended a task would end the loop
        return error
    return None


async def _cancel_parked(executor: AgentExecutor, agent: Agent, cancellation: Cancellation) -> None:
    """A running task is seen to by the process that runs it, where the executor's own state is."""
    if cancellation.had_started and not cancellation.was_running:
        call, own_id = cancellation.call, cancellation.task.context_id
        task = _shown(cancellation.task, _context_id(agent, call, own_id))
        await _cancel(executor, task, _call_context(agent, call, own_id), _Queue(None))


async def _cancel(executor: AgentExecutor, task: sdk.Task, call: ServerCallContext, queue: EventQueue) -> None:
    """The task is already canceled, so neither the executor's events nor its refusal can change it."""
    request = RequestContext(call, sdk.CancelTaskRequest(id=task.id), task.id, task.context_id, task)
    try:
        async with asyncio.timeout(ADAPTER_CANCEL_SECONDS):
            await executor.cancel(request, queue)
    except Exception as error:
        log.warning("An executor's cancel did not succeed", exc_info=error, extra={"task_id": task.id})


class _Queue(EventQueue):
    def __init__(self, relay: Relay | None) -> None:
        self._relay = relay

    async def enqueue_event(self, event: Any) -> None:
        if type(event) not in _EVENTS:
            raise BadOutput(f"it published a {type(event).__name__}, which is no A2A event")
        if self._relay:
            await self._relay.publish(_convert(event, _EVENTS[type(event)]))


class _Caller(User):
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def is_authenticated(self) -> bool:
        return True

    @property
    def user_name(self) -> str:
        return self._name


def _context_id(agent: Agent, call: Call, own_id: str) -> str:
    """Frameworks key their memory by it, so two callers never get the same, unless nothing tells callers apart."""
    all_are_one = not (agent.auth or agent.scope_hook) and call.scope == make_scope(agent.id, "", "")
    return own_id if all_are_one else conversation_id(call.scope, own_id)


def _shown(task: pb.Task, context_id: str) -> sdk.Task:
    shown = _convert(task, sdk.Task)
    shown.context_id = context_id
    for message in (*shown.history, *([shown.status.message] if shown.status.HasField("message") else ())):
        message.context_id = context_id
    return shown


def _call_context(agent: Agent, call: Call, own_id: str) -> ServerCallContext:
    context = ServerCallContext(
        state={"headers": dict(call.joined_headers()), "principal": call.principal, "caller_context_id": own_id},
        tenant=call.tenant,
        requested_extensions=asked_extensions(call).union(call.extensions),  # a queue stores no headers
    )
    if call.principal:
        # Frameworks keep sessions under this name, and two schemes may each have an "alice".
        context.user = _Caller(call.principal.id if len(agent.auth) == 1 else call.principal.identity)
    return context


def _convert(message: Protobuf, kind: type[M]) -> M:
    """The two libraries' classes differ, and their bytes do not."""
    return kind.FromString(message.SerializeToString())
