"""The one way into the service. A listener turns its library's objects into a Call and bytes, and the reply back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from time import monotonic
from typing import Any, ClassVar, Protocol, TypeAlias

from a2a_grpc import types as pb
from a2a_grpc.auth.call import Call
from a2a_grpc.engine.streams import EventStream
from a2a_grpc.errors import A2AError, CallerLeft, InternalError, NotAccepted, Overloaded, TooLarge, Unavailable
from a2a_grpc.limits import COUNTED_REPLY_BYTES, LARGE_BYTES, SLICE_BYTES, UNCHECKED_BODY_BYTES
from a2a_grpc.protocol.bulk import off_loop, off_loop_if_large
from a2a_grpc.protocol.ids import new_id
from a2a_grpc.protocol.wire.bodies import Body, pieces_of
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, Method
from a2a_grpc.protocol.wire.formats import Format
from a2a_grpc.protocol.wire.operations import check_version
from a2a_grpc.service.admission import Admission
from a2a_grpc.service.budget import Budget, Share
from a2a_grpc.service.service import Service
from a2a_grpc.service.uploads import Uploads

log = logging.getLogger("a2a_grpc")

# Serves the call to its end, which for a stream is its last event.
Proceed: TypeAlias = Callable[[], Awaitable[Any]]
# Goes around every call, from before its body is read.
Interceptor: TypeAlias = Callable[[Call, Proceed], Awaitable[Any]]


class Binding(Protocol):
    name: ClassVar[str]
    lull: ClassVar[float]  # the longest that its listener takes between calls that arrived together, in seconds
    sends_slices: ClassVar[bool]  # False if its library takes each message whole, and makes a copy

    @property
    def method(self) -> Method | None:
        """None while only the body can tell."""

    def open(self, body: bytes, version: str) -> tuple[Method, Any]:
        """The method that is called, and what its codec reads. `version` is what the request asks for, if anything."""
        ...

    async def send(self, events: list[bytes], stream: EventStream, *, more: bool = False) -> None:
        """Writes a stream's events, or raises CallerLeft. With none, it may show that the stream is alive.

        `more` says that others follow, even if the stream has finished.
        """

    def send_now(self, events: list[bytes]) -> bool:
        """The same after an earlier `send`, if it can be done without waiting."""
        ...

    async def send_large(self, message: Share, stream: EventStream | None) -> None:
        """Writes one event, or with no stream the whole reply, without copying it."""


class Dispatcher:
    def __init__(self, service: Service, admission: Admission, versions: tuple[str, ...]) -> None:
        self.service, self.admission, self._versions = service, admission, versions
        self.budget, self.uploads = Budget(service.limits.in_flight_bytes), Uploads(service.limits.upload)
        self.interceptors: list[Interceptor] = []
        self.started = False
        self.starting: asyncio.Task[None] | None = None
        self._unchecked_bytes = min(UNCHECKED_BODY_BYTES, service.limits.request_bytes)

    def dispatch(self, call: Call, body: bytes | Body, binding: Binding) -> Awaitable[bytes | None]:
        """The reply, or None if it has gone to the binding. Raises only A2AError and CallerLeft."""
        if self.interceptors:
            return self._intercept(call, binding.name, binding.method, partial(self._dispatch, call, body, binding))
        return self._dispatch(call, body, binding)

    async def report_refusal(self, call: Call, error: A2AError, binding: str, method: Method | None = None) -> None:
        """Shows the interceptors an error that a listener sends, unless it came through them."""

        async def refuse() -> None:
            raise error

        if self.interceptors and not call.binding:
            with suppress(A2AError):
                await self._intercept(call, binding, method, refuse)

    async def _dispatch(self, call: Call, body: bytes | Body, binding: Binding) -> bytes | None:
        share = None
        try:
            if not (self.started or await self._finishes_starting()):
                raise NotAccepted("the server is not running", retry_after=1)
            if type(body) is bytes and len(body) <= self._unchecked_bytes:
                call.size = len(body)
                method, request = self._read(call, body, binding)
            else:
                method, request = await self._receive(call, body, binding, share := Share(self.budget, None))
            if type(request) is pb.SendMessageRequest and self.admission.is_queueing():
                await self.admission.wait(binding.lull)
            result = await getattr(self.service, method.operation.method)(request, call)
            if method.events:
                del request
                if share:  # the first event may repeat the request, and need its room
                    self.budget.release(share)
                await self._stream(result, method.events, call, binding)
                return None
            if self.interceptors:
                call.task_id = _task_id(result)
            write = method.response.write
            replies = [await off_loop(write, result) if call.size > LARGE_BYTES else write(result)]
            if len(replies[0]) < COUNTED_REPLY_BYTES:
                return replies[0]  # type: ignore[no-any-return]
            del request, result
            if share:
                self.budget.release(share)
            await self._send_large(replies, binding, None)
            return None
        except (A2AError, CallerLeft):
            raise
        except (Exception, SystemExit) as error:
            log.error("A request failed; reference %s", reference := new_id(), exc_info=error)
            raise InternalError(f"the server failed; its log has the details, under reference {reference}") from None
        finally:
            if share:
                self.budget.release(share)

    async def _finishes_starting(self) -> bool:
        """A worker's port is open a moment before it can serve, and a proxy cannot tell it from the others."""
        if self.starting:
            await asyncio.wait([self.starting])
        return self.started

    def _read(self, call: Call, body: bytes, binding: Binding) -> tuple[Method, Any]:
        method, given = binding.open(body, asked := asked_version(call))
        call.method = method.operation.name
        if asked != method.version:
            check_version(asked, self._versions)
        call.version = check_version(method.version, self._versions)  # the path or the name has the last word
        return method, method.request.read(given)

    async def _receive(self, call: Call, body: bytes | Body, binding: Binding, share: Share) -> tuple[Method, Any]:
        pieces, size = [], 0
        try:
            with self.uploads:
                share.cut = partial(self.uploads.cut_soon, asyncio.current_task())
                await self._make_room(call, share, 0 if isinstance(body, bytes) else body.size)
                async for piece in pieces_of(body):
                    pieces.append(piece)
                    if (size + len(piece)) // UNCHECKED_BODY_BYTES > size // UNCHECKED_BODY_BYTES:
                        share.moved = monotonic()
                    size += len(piece)
                    await self._make_room(call, share, size if isinstance(body, bytes) else max(size, body.size))
        finally:
            share.cut = None
            if not isinstance(body, bytes):
                del body.pieces  # their generator may refer back to it, and would keep its last until a collection
        data, call.size = b"".join(pieces), size
        pieces.clear()
        return await off_loop_if_large(size, self._read, call, data, binding)

    async def _make_room(self, call: Call, share: Share, size: int) -> None:
        """Credentials come first, so that a stranger cannot make us hold or parse a large body."""
        if size > UNCHECKED_BODY_BYTES and not share.size:
            await self.service.authenticate_early(call)
        if size > (limit := self.service.limits.request_bytes):
            raise TooLarge(f"the request is larger than the limit of {limit} bytes")
        if size > max(share.size, UNCHECKED_BODY_BYTES) and not await self.budget.grow(share, size):
            complaint = f"the server is at its limit of {self.budget.limit} bytes in flight"
            raise Overloaded(complaint, retry_after=1).by("max-in-flight")

    def _intercept(self, call: Call, binding: str, method: Method | None, proceed: Proceed) -> Awaitable[Any]:
        call.binding, call.method = binding, method.operation.name if method else call.method
        for interceptor in self.interceptors:
            proceed = partial(interceptor, call, proceed)
        return proceed()

    async def _stream(self, stream: EventStream, form: Format, call: Call, binding: Binding) -> None:
        with stream:
            if self.interceptors:
                call.task_id = _task_id(stream.opening)
            while (events := await stream.read(form, binding.send_now)) is not None:
                if sum(map(len, events)) < COUNTED_REPLY_BYTES:
                    await binding.send(events, stream)
                else:
                    await self._send_large(events, binding, stream)
                del events  # an idle stream holds none

    async def _send_large(self, messages: list[bytes], binding: Binding, stream: EventStream | None) -> None:
        """It empties the list, so that a stalled caller holds nothing but its share."""
        while messages:
            if stream and (small := list(takewhile(lambda message: len(message) < SLICE_BYTES, messages))):
                del messages[: len(small)]
                await binding.send(small, stream, more=bool(messages))
                continue
            try:
                async with asyncio.timeout(None) as deadline:
                    with Share(self.budget, partial(end_now, deadline)) as share:
                        share.data = messages.pop(0)
                        if not await self.budget.carry(share, sends_slices=binding.sends_slices):
                            # Not Overloaded, which would tell the caller that its request had no effect.
                            complaint = f"the reply does not fit the limit of {self.budget.limit} bytes in flight"
                            raise Unavailable(complaint, retry_after=1).by("max-in-flight")
                        await binding.send_large(share, stream)
            except TimeoutError:
                raise CallerLeft from None


def end_now(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(0)


def _task_id(reply: Any) -> str:
    task = getattr(reply, "task", reply)
    return task.id if isinstance(task, pb.Task) else ""


def asked_version(call: Call) -> str:
    return call.headers.get("a2a-version") or call.query("A2A-Version")


def announced_extensions(call: Call) -> tuple[tuple[str, str], ...]:
    """The header that tells the caller which extensions are active, if any are."""
    return ((DIALECTS[GRPC, call.version].extensions_header, ",".join(call.extensions)),) if call.extensions else ()
