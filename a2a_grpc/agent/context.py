"""A handler's view of its request and its task."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast, overload

from a2a_grpc import types as pb
from a2a_grpc.agent.content import File, Progress, files_of, first_data, text_of
from a2a_grpc.agent.conversation import Conversation
from a2a_grpc.agent.outcomes import InputRequired
from a2a_grpc.agent.schemas import read_as
from a2a_grpc.agent.skills import skill_of
from a2a_grpc.auth.call import Call, Principal
from a2a_grpc.errors import InvalidParams
from a2a_grpc.protocol.machine import AUTH_REQUIRED, WORKING
from a2a_grpc.protocol.values import read_struct

if TYPE_CHECKING:
    from a2a_grpc.engine.run import HandlerRun

T = TypeVar("T")


class Request:
    """A message and who sent it. The reply hook gets this much; a handler gets a Context."""

    __slots__ = ("call", "request")

    request: pb.SendMessageRequest
    """The whole request."""
    call: Call
    """How the request arrived."""

    def __init__(self, request: pb.SendMessageRequest, call: Call) -> None:
        self.request = request
        self.call = call

    @property
    def message(self) -> pb.Message:
        """The whole message."""
        return self.request.message

    @property
    def text(self) -> str:
        """The message's text parts, one to a line."""
        return text_of(self.request.message.parts[:])

    @property
    def data(self) -> Any:
        """The message's first data part, or None."""
        return first_data(self.message.parts)

    @overload
    def data_as(self, kind: type[T]) -> T: ...
    @overload
    def data_as(self, kind: object) -> Any: ...
    def data_as(self, kind: object) -> Any:
        """`data` as an instance of a model or a dataclass. Data that does not fit raises InvalidParams."""
        return read_as(kind, self.data)

    @property
    def files(self) -> list[File]:
        """The message's file parts."""
        return files_of(self.message.parts)

    @property
    def context_id(self) -> str:
        """The id of the message's context. Two callers may choose the same one, so key nothing by it."""
        return self.message.context_id

    @property
    def metadata(self) -> dict[str, Any]:
        """The request's metadata, overlaid with the message's."""
        return read_struct(self.request.metadata) | read_struct(self.message.metadata)

    @property
    def skill(self) -> str:
        """The id of the skill that was asked for. If any skill has a schema, it is the one that the message fits."""
        return skill_of(self.message)

    @property
    def accepted_output_modes(self) -> list[str]:
        """The media types that the caller wants back. It is empty if they named none."""
        return self.request.configuration.accepted_output_modes[:]

    @property
    def extensions(self) -> tuple[str, ...]:
        """URIs of the agent's extensions that this caller asked for."""
        return self.call.extensions

    @property
    def principal(self) -> Principal | None:
        """Who is calling, or None if the caller is anonymous."""
        return self.call.principal

    @property
    def tenant(self) -> str:
        """The tenant that the request named, or an empty string."""
        return self.call.tenant

    @property
    def headers(self) -> Mapping[str, str]:
        """HTTP headers or gRPC metadata, by lower-case name. They are never stored, so a retry has none."""
        return self.call.joined_headers()

    @property
    def request_state(self) -> Mapping[str, Any]:
        """What the application that hosts the server has attached to the request. It is never stored either."""
        return self.call.state


@dataclass(frozen=True, slots=True)
class Cancellation:
    """What the cancel hook gets: the canceled task and its saved state."""

    task: pb.Task
    """The task, with its messages and output."""
    state: dict[str, Any]
    """The task's `ctx.state`, as it was last saved."""
    was_running: bool
    """Whether its handler was running. If so, the handler gets CancelledError as well."""
    call: Call = field(repr=False)
    """How the request to cancel arrived."""
    had_started: bool = True
    """False if the task was still waiting for its first run."""

    @property
    def task_id(self) -> str:
        """The task's id."""
        return self.task.id

    @property
    def headers(self) -> Mapping[str, str]:
        """The cancel request's headers. They are never stored, so a process that takes the hook over has none."""
        return self.call.joined_headers()


class RunEnded(RuntimeError):
    """A Context was used by code that outlived its run."""


class Context(Request):
    """What a handler gets: its message, its task, and the means to send output and save its work."""

    __slots__ = ("answer", "run", "state")
    conversation_type: ClassVar = Conversation

    state: dict[str, Any]
    """The task's private dict of JSON values. It is saved when the task parks, and at each checkpoint."""
    answer: Any
    """The answer to the last question, checked against its schema. It is None in the first run."""

    def __init__(
        self, request: pb.SendMessageRequest, call: Call, run: "HandlerRun", state: dict[str, Any], answer: Any
    ) -> None:
        self.request, self.call = request, call
        self.run = run  # for delegates and adapters
        self.state, self.answer = state, answer

    @property
    def resources(self) -> Any:
        """What the agent's lifespan has yielded."""
        return self.run.agent.resources

    @property
    def answered(self) -> bool:
        """Whether this run's message is the answer to a question. It tells an answer of `null` from no answer."""
        return sum(message.role == pb.ROLE_USER for message in self.run.history()) > 1

    @overload
    def answer_as(self, kind: type[T]) -> T: ...
    @overload
    def answer_as(self, kind: object) -> Any: ...
    def answer_as(self, kind: object) -> Any:
        """`answer` as an instance of a pydantic model or a dataclass. If the type refuses it, the task asks again."""
        if not self.answered:
            raise LookupError("there is no answer yet; look at ctx.answered first")
        try:
            return read_as(kind, self.answer)
        except InvalidParams as error:
            raise InputRequired(f"Please answer again: {error.inside('answer')}", schema=cast(type, kind)) from None

    @property
    def task_id(self) -> str:
        """The task's id."""
        return self.message.task_id

    @property
    def history(self) -> list[pb.Message]:
        """The task's messages and questions, oldest first, ending with this run's message. Only for reading."""
        return self.run.history()

    @property
    def skill(self) -> str:
        """The id of the skill that the task's first message was for."""
        return skill_of(self.run.history()[0])

    @property
    def conversation(self) -> Conversation:
        """This caller's context: an id to key a framework's memory by, a private state, and the turns so far."""
        return self.run.conversation()

    @property
    def attempt(self) -> int:
        """0, or how many times this run has been started again after losing its process."""
        return self.run.attempt

    @property
    def stop_reason(self) -> str:
        """Why CancelledError was raised: "canceled", "timeout", "shutdown", "replaced", "failed" or "parked"."""
        return self.run.stop_reason

    async def emit(self, item: object) -> None:
        """Does what `yield item` does, from any coroutine."""
        await self.run.emit(item)

    async def progress(self, *content: object) -> None:
        """Does what `yield Progress(*content)` does."""
        await self.run.emit(Progress(*content))

    async def flush(self) -> None:
        """Returns once the task and all its output so far are stored. Call it before a side effect."""
        await self.run.flush()

    async def checkpoint(self) -> None:
        """Flushes, and saves `state`. A retry starts from the latest checkpoint."""
        await self.run.checkpoint()

    async def step(self, name: str, function: Callable[[], Any]) -> Any:
        """Calls the function, async or not, and stores its JSON result. From then on this name gives that result."""
        return await self.run.step(name, function)

    async def listen(self) -> None:
        """From now until the run ends, the task takes messages, which wait to be received in order."""
        await self.run.listen()

    async def receive(self, timeout: float | None = None) -> Request | None:
        """The next message that is sent to this task, or None after `timeout` seconds. It does `listen` first."""
        message = await self.run.receive(timeout)
        return None if message is None else Request(pb.SendMessageRequest(message=message), self.call)

    async def earlier_tasks(self, limit: int = 20) -> list[pb.Task]:
        """The latest other tasks of this context, oldest first. It stops before they pass 64 MiB together."""
        return await self.run.earlier_tasks(limit)

    @asynccontextmanager
    async def auth_required(self, *content: object) -> AsyncIterator[None]:
        """Shows AUTH_REQUIRED while the block waits for a credential that comes some other way.

        Streams stay open, and the task takes messages, which `receive` gives.
        """
        await self.run.set_state(AUTH_REQUIRED, content)
        await self.run.flush()
        try:
            yield
        finally:
            if not self.stop_reason:
                await self.run.set_state(WORKING, ())
