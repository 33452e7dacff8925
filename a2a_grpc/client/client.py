"""The client, and the function that opens one."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Literal, Self, TypeVar, Unpack

from a2a_grpc import types as pb
from a2a_grpc.client import runs
from a2a_grpc.client.answers import checked_task, read_task, with_history_answer, with_langgraph_answer
from a2a_grpc.client.assembly import invalid_response
from a2a_grpc.client.credentials import checked_headers
from a2a_grpc.client.discovery import Source, Target, check_dialect, choose_interfaces, find_card, has_card, sources_of
from a2a_grpc.client.network import OWN_CHANNEL, FilePath, Network, Origin
from a2a_grpc.client.options import CallOptions, SendOptions, check_names, new_call, webhook_config
from a2a_grpc.client.remote import ClientCall, Located, RemoteAgent, Settings
from a2a_grpc.client.runs import Run, StateName, Stream
from a2a_grpc.client.tenants import url_of_tenant
from a2a_grpc.errors import ConfigurationError, UntrustedCard
from a2a_grpc.http2 import GrpcEngine
from a2a_grpc.protocol.ids import new_id
from a2a_grpc.protocol.values import as_list
from a2a_grpc.protocol.wire.operations import OPERATIONS

T = TypeVar("T")

_MAX_FRUITLESS_PAGES = 100


class ConnectOptions(CallOptions, total=False):
    """The options of `connect`. Its `credentials`, `headers` and `timeout` are the defaults for every call."""

    binding: Literal["grpc", "jsonrpc", "rest"] | None
    """The binding to use, in place of the best that the card offers."""
    version: Literal["1.0", "0.3"] | None
    """The protocol version to use."""
    tenant: str
    """The tenant that every request names."""
    extensions: Sequence[str]
    """The URIs of the extensions to ask for."""
    verify: Any
    """The keys that must have signed the card, as `verify_card` takes them."""
    check_card: Callable[[pb.AgentCard], Any] | None
    """A function that refuses a card by raising or by returning False."""
    retries: int
    """How many times a failed call is tried again, where that is safe."""
    wait_for_ready: bool
    """Whether a call waits for an agent that cannot be reached yet."""
    ca: FilePath | None
    """A PEM file of the certificate authorities to trust."""
    cert: FilePath | None
    """A PEM file with the client's certificate, for mutual TLS."""
    key: FilePath | None
    """A PEM file with the private key of `cert`."""
    allow_cleartext: bool
    """Whether credentials may go beyond loopback without TLS."""
    max_reply_bytes: int
    """The size of the largest reply or event to accept."""
    grpc_engine: GrpcEngine
    """What speaks gRPC: "grpcio", "nghttp2" or "auto"."""
    channel_options: Mapping[str, str | int] | Sequence[tuple[str, str | int]]
    """Options for grpcio's channel."""
    interceptors: Sequence[Any]
    """Client interceptors of grpc.aio."""
    compression: Literal["gzip", "deflate"] | None
    """How gRPC requests are compressed."""


def connect(target: Target, **options: Unpack[ConnectOptions]) -> "Client":
    """A client for a URL, a card, a gRPC address or channel, or a list of replicas. Use `async with`, or await it."""
    return Client(target, options)


class Client:
    """Calls one agent. Concurrent calls may share it, each with its own credentials."""

    card: pb.AgentCard | None = None
    """The agent's card. There is none for a gRPC target."""

    def __init__(self, target: Target, options: ConnectOptions) -> None:
        check_names(options, ConnectOptions.__optional_keys__)
        for name, least in (("retries", 0), ("max_reply_bytes", 1)):
            if not isinstance(value := options.get(name, least), int) or value < least:
                raise ConfigurationError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if not isinstance(tenant := options.get("tenant") or "", str):
            raise ConfigurationError(f"tenant must be a string, not {tenant!r}")
        self._sources, self._options = sources_of(target), options
        self._opened: RemoteAgent | None = None
        headers = checked_headers(options.get("headers") or {})
        if extensions := options.get("extensions"):
            headers |= checked_headers({"a2a-extensions": ",".join(as_list(extensions))})
        network = Network(**_fields_of(Network, options), channel=target if self._sources == [OWN_CHANNEL] else None)
        check_dialect(options.get("binding"), options.get("version"), network)
        for source in self._sources:
            if isinstance(source, str) and (network.shapes_channel or not has_card(source)):
                network.engine_for(Origin.of_target(source))  # one that cannot serve is refused now
        self.settings = Settings(**_fields_of(Settings, {**options, "network": network, "headers": headers}))

    async def open(self, **for_card: Unpack[CallOptions]) -> Self:
        """Reads the card and chooses its interfaces. `async with` and `await` do this."""
        if self._opened is None:
            source, located = await self._from_first(self._locate, self.settings, for_card)
            others = [partial(self._locate, each) for each in self._sources if each is not source]
            if self._opened is None:
                self.card = located.card
                self._opened = RemoteAgent(located, others, self.settings, bool(self._options.get("binding")))
        return self

    async def read_card(self, **options: Unpack[CallOptions]) -> pb.AgentCard | None:
        """Fetches, verifies and checks the card. The client need not be open, so any interfaces will do."""
        headers = self.settings.headers | checked_headers(options.get("headers") or {})
        return (await self._from_first(self._read_card, replace(self.settings, headers=headers), options))[1]

    async def _from_first(
        self, read: Callable[[Source, ClientCall], Coroutine[Any, Any, T]], settings: Settings, options: CallOptions
    ) -> tuple[Source, T]:
        """Asks all replicas at once. If none answers, it raises what is least likely to pass."""
        check_names(options)
        if len(self._sources) == 1:
            return self._sources[0], await read(self._sources[0], ClientCall(settings, options))
        calls = [(source, ClientCall(settings, options)) for source in self._sources]
        reads = {asyncio.create_task(read(source, call)): source for source, call in calls}
        pending = set(reads)
        try:
            while pending:
                done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for each in done:
                    if not each.exception():
                        return reads[each], each.result()
        finally:
            for each in pending:
                each.cancel()
            await asyncio.gather(*reads, return_exceptions=True)
        errors = (error for each in reads if (error := each.exception()))
        raise min(errors, key=lambda error: getattr(error, "transient", False))

    async def _locate(self, source: Source, call: ClientCall) -> Located:
        card, options = await self._read_card(source, call), self._options
        url = source if isinstance(source, str) else ""
        return Located(card, choose_interfaces(card, url, options.get("binding"), options.get("version"), call))

    async def _read_card(self, source: Source, call: ClientCall) -> pb.AgentCard | None:
        card = await find_card(source, call, trusted := self._options.get("verify"))
        if card and (other := url_of_tenant(card, source, call.settings.tenant)):
            card = await find_card(other, call, trusted)
        if check := self._options.get("check_card"):
            if card is None:
                raise ConfigurationError("a gRPC target has no card to check; give its HTTP address or its card")
            verdict = check(card)
            if (await verdict if inspect.isawaitable(verdict) else verdict) is False:
                raise UntrustedCard("the card was refused by check_card")
        return card

    async def close(self) -> None:
        """Closes the connections. Calls in flight fail, and their tasks go on."""
        if self._opened:
            await self._opened.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.open().__await__()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def remote(self) -> RemoteAgent:
        """The connection that calls go through."""
        if self._opened is None:
            raise RuntimeError("the client is not open; use `async with connect(...)` or `await connect(...)`")
        return self._opened

    @property
    def interface(self) -> pb.AgentInterface:
        """The binding, version and URL in use."""
        return self.remote.interface

    async def send(self, *content: object, wait: bool = True, **options: Unpack[SendOptions]) -> Run:
        """Sends text, files, JSON data and models, and waits until the task ends or needs something."""
        return await runs.send(self.remote, content, options, wait=wait)

    def stream(self, *content: object, **options: Unpack[SendOptions]) -> Stream:
        """Like `send`, but gives the answer as it comes. The message is sent at the first read."""
        return Stream(self.remote, options, content=content)

    def watch(self, task_id: str, *, to_end: bool = False, **options: Unpack[CallOptions]) -> Stream:
        """Streams a task from its start, until it ends or, without `to_end`, waits for its caller."""
        return Stream(self.remote, options, task_id=task_id, to_end=to_end)

    async def get(self, task_id: str, *, history_length: int | None = None, **options: Unpack[CallOptions]) -> Run:
        """The task as it stands. Unlike a send, it does not raise for one that failed."""
        call = new_call(self.remote, options, task_id)
        task = await read_task(self.remote, pb.GetTaskRequest(id=task_id, history_length=history_length), call)
        return Run(self.remote, options, task if self.remote.is_ours else with_history_answer(task))

    async def cancel(self, task_id: str, **options: Unpack[CallOptions]) -> Run:
        """Asks the agent to cancel a task, and gives the task as it then stands."""
        return await runs.cancel(self.remote, task_id, options)

    async def tasks(
        self,
        *,
        context_id: str = "",
        state: StateName | Literal[""] = "",
        since: datetime | None = None,
        artifacts: bool = False,
        history_length: int | None = None,
        page_size: int | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Run, None]:
        """Each task once, the latest first. Pages are fetched as they are needed."""
        request = pb.ListTasksRequest(
            context_id=context_id,
            status=_state_named(state) if state else None,
            status_timestamp_after=since and since.astimezone(),
            include_artifacts=artifacts or None,
            history_length=history_length,
            page_size=page_size,
        )
        async for task in self._listed("ListTasks", request, "tasks", options):
            checked_task(task)
            if artifacts and not self.remote.is_ours:
                with_history_answer(
                    await with_langgraph_answer(self.remote, task, new_call(self.remote, options, task.id))
                )
            yield Run(self.remote, options, task)

    async def add_webhook(
        self, task_id: str, webhook: str | pb.TaskPushNotificationConfig, **options: Unpack[CallOptions]
    ) -> pb.TaskPushNotificationConfig:
        """Has the task's events posted to a URL."""
        config = webhook_config(webhook)
        config.task_id, config.id = task_id, config.id or new_id()  # with an id, a retry adds no second one
        return await self._request("CreateTaskPushNotificationConfig", config, options)  # type: ignore[no-any-return]

    async def get_webhook(
        self, task_id: str, webhook_id: str, **options: Unpack[CallOptions]
    ) -> pb.TaskPushNotificationConfig:
        """One of the task's webhooks."""
        request = pb.GetTaskPushNotificationConfigRequest(task_id=task_id, id=webhook_id)
        return await self._request("GetTaskPushNotificationConfig", request, options)  # type: ignore[no-any-return]

    async def webhooks(self, task_id: str, **options: Unpack[CallOptions]) -> list[pb.TaskPushNotificationConfig]:
        """All of the task's webhooks."""
        request = pb.ListTaskPushNotificationConfigsRequest(task_id=task_id)
        return [config async for config in self._listed("ListTaskPushNotificationConfigs", request, "configs", options)]

    async def remove_webhook(self, task_id: str, webhook_id: str, **options: Unpack[CallOptions]) -> None:
        """Stops the posts to one webhook."""
        request = pb.DeleteTaskPushNotificationConfigRequest(task_id=task_id, id=webhook_id)
        await self._request("DeleteTaskPushNotificationConfig", request, options)

    async def extended_card(self, **options: Unpack[CallOptions]) -> pb.AgentCard:
        """The card for this caller. The client does not act on it."""
        return await self._request("GetExtendedAgentCard", pb.GetExtendedAgentCardRequest(), options)  # type: ignore[no-any-return]

    async def _request(self, name: str, request: Any, options: CallOptions) -> Any:
        call = new_call(self.remote, options, getattr(request, "task_id", ""))
        return await self.remote.request(OPERATIONS[name], request, call)

    async def _listed(self, name: str, request: Any, field: str, options: CallOptions) -> AsyncGenerator[Any, None]:
        """Each item once, since one that changes meanwhile may be on several pages."""
        given, fruitless = set(), 0
        while fruitless < _MAX_FRUITLESS_PAGES:
            page, fruitless = await self._request(name, request, options), fruitless + 1
            for item in getattr(page, field):
                if (key := (item.id, getattr(item, "url", ""))) not in given:  # a webhook may have no id
                    given.add(key)
                    fruitless = 0
                    yield item
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
        raise invalid_response(f"{fruitless} pages in a row with nothing new")


def _fields_of(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in kind.__annotations__}


def _state_named(name: str) -> str:
    full = "TASK_STATE_" + name.upper().replace("-", "_").removeprefix("TASK_STATE_")
    known = pb.TaskState.keys()[1:]
    if full not in known:
        names = ", ".join(each.removeprefix("TASK_STATE_").lower() for each in known)
        raise ConfigurationError(f"{name!r} is not a task state; there are {names}")
    return full
