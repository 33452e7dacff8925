"""Makes requests to one agent, with credentials, deadlines and retries."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from random import uniform
from time import monotonic
from typing import Any, NamedTuple, Self, TypeAlias

from a2a_grpc import types as pb
from a2a_grpc.cards.keep_alive import read_keep_alive
from a2a_grpc.client.credentials import ClientCredentials, Credentials, Headers, checked_headers, headers_for
from a2a_grpc.client.network import Network, Origin
from a2a_grpc.client.routing import Endpoint, FirstContact, Member, RoundRobin, Router
from a2a_grpc.client.transports.files import FileGuard
from a2a_grpc.errors import CallTimeout, ConfigurationError, RemoteError
from a2a_grpc.limits import (
    CLIENT_RETRIES,
    DAY,
    FIRST_CONTACT_RETRIES,
    FIRST_RETRY_SECONDS,
    LONGEST_RETRY_AFTER,
    LONGEST_RETRY_SECONDS,
)
from a2a_grpc.protocol.headers import current_span, trace_headers
from a2a_grpc.protocol.wire.operations import (
    EXACT_SUBSCRIPTION_EXTENSION,
    IDEMPOTENCY_EXTENSION,
    REPLY_HOOK_PARAM,
    Operation,
)

# Headers with such names are treated as credentials.
is_secret = re.compile("auth|cookie|key|pass|secret|token").search
_LANGGRAPH_EXTENSION = "https://langchain.com/a2a/extensions/history-scope/v1"
# A longer timeout counts as none: grpc overflows on a distant deadline, and aiohttp on an infinite one.
_FOREVER = 365 * DAY


@dataclass(frozen=True, slots=True)
class Settings:
    network: Network
    headers: Headers
    credentials: "Credentials | None" = None
    tenant: str = ""
    timeout: float | None = None
    retries: int = CLIENT_RETRIES
    wait_for_ready: bool = False


class ClientCall:
    """One call by the user: its headers and credentials, and the deadline and retries that its requests share."""

    def __init__(self, settings: Settings, options: Mapping[str, Any], task_id: str = "") -> None:
        self.settings, self.task_id = settings, task_id
        self.credentials: Credentials | None = options.get("credentials")
        if self.credentials is None:
            self.credentials = settings.credentials
        extra = options.get("headers")
        self.headers = settings.headers | checked_headers(extra) if extra else settings.headers.copy()
        self.has_credentials = bool(self.credentials or (self.headers and any(map(is_secret, self.headers))))
        self.span = current_span()
        if self.span:
            self.headers |= trace_headers()
        timeout = options.get("timeout", settings.timeout)
        if timeout is not None and not isinstance(timeout, (int, float)):
            raise TypeError(f"timeout is a number of seconds, not {timeout!r}")
        self.deadline: float | None = monotonic() + timeout if timeout is not None and timeout < _FOREVER else None
        self.failures = 0  # in a row
        self.renewed = False
        self.sent = False

    def aside(self) -> Self:
        """For one try with the same credentials, which may outlast this call."""
        other = copy(self)
        other.settings, other.deadline = replace(self.settings, retries=0), None
        other.headers = {name: value for name, value in self.headers.items() if name != "idempotency-key"}
        return other

    def remaining(self) -> float | None:
        if self.deadline is None:
            return None
        if (left := self.deadline - monotonic()) <= 0:
            raise CallTimeout(self.task_id)
        return left

    async def headers_with_credentials(self, origin: Origin) -> Headers:
        self.settings.network.check_private(origin)
        if not self.credentials:
            return self.headers
        async with asyncio.timeout(self.remaining()):
            proof = await headers_for(self.credentials, self.settings.network)
        for name, value in proof.items():
            if self.headers.get(name, value) != value and self.credentials is self.settings.credentials:
                raise ConfigurationError(f"the header {name} is given, but the client's credentials set it too")
        return self.headers | proof

    async def pause(self, step: int, at_least: float = 0.0) -> None:
        delay = min(FIRST_RETRY_SECONDS * 2 ** min(step, 16), LONGEST_RETRY_SECONDS) * uniform(0.5, 1) + at_least
        await asyncio.sleep(min(delay, self.remaining() or delay))
        self.remaining()

    async def back_off(self, error: RemoteError, *, repeatable: bool, known: bool = True) -> None:
        """Waits for the next try, or raises. An agent that is not `known` to exist gets few: it may be a typo."""
        retries = self.settings.retries
        if not (known or self.settings.wait_for_ready):
            retries = min(retries, FIRST_CONTACT_RETRIES)
        refused = error.not_accepted or error.reason == "RESOURCE_EXHAUSTED"
        taken = error.sent and not refused  # the agent may have started on it
        self.sent, self.task_id = self.sent or taken, self.task_id or error.task_id
        wait = error.retry_after or 0.0
        if not error.transient or (taken and not repeatable) or self.failures >= retries or wait > LONGEST_RETRY_AFTER:
            error.sent = error.sent or self.sent
            if error.sent and error.reason == "UNAVAILABLE":
                error.task_id = self.task_id
            raise error
        self.failures += 1
        await self.pause(self.failures - 1, wait)


class Located(NamedTuple):
    card: pb.AgentCard | None
    interfaces: list[pb.AgentInterface]


Locator: TypeAlias = Callable[[ClientCall], Awaitable[Located]]


class RemoteAgent:
    """What an agent's card promises, and the interfaces through which requests reach it."""

    def __init__(
        self,
        located: Located,
        others: Sequence[Locator],
        settings: Settings,
        pinned: bool,
    ) -> None:
        """`others` find the further replicas of a list."""
        self._card = card = located.card
        self.settings = settings
        self.has_card = card is not None
        self.streams = card is None or card.capabilities.streaming
        promised = {extension.uri: extension.params for extension in card.capabilities.extensions} if card else {}
        self.deduplicates = IDEMPOTENCY_EXTENSION in promised
        self.repeats_cost_nothing = self.deduplicates and REPLY_HOOK_PARAM not in promised[IDEMPOTENCY_EXTENSION]
        self.is_ours = EXACT_SUBSCRIPTION_EXTENSION in promised
        self.is_langgraph = _LANGGRAPH_EXTENSION in promised
        # An agent that deduplicates needs no key from a caller that it has authenticated.
        self.retries_need_key = self.deduplicates and not (card and card.security_requirements)
        # Only our own server is known to stream just what it would return.
        self.streams_like_it_blocks = self.streams and self.is_ours
        # Our own server keeps to the schema, and a user who names the binding, or a gRPC address, knows the server.
        self._guards_files = self.has_card and not (pinned or self.is_ours)
        self._network = settings.network
        if self.is_ours or card is None:  # without a card, it may be
            keep_alive = read_keep_alive(promised.get(EXACT_SUBSCRIPTION_EXTENSION, {}))
            self._network = self._network.for_our_server(keep_alive, prompt_sends=self.repeats_cost_nothing)
        self.closed = False
        self._answered = False
        self._endpoints: list[Endpoint] = []
        self._checks: set[asyncio.Task[None]] = set()
        self._others, endpoints = others, self._add(located)
        endpoints[0].open()  # so that bad settings are refused now
        self._router: Router = FirstContact(endpoints, self._start)
        if others:
            members = [Member((), self._start, partial(self._add_replica, locate)) for locate in others]
            self._router = RoundRobin([Member(endpoints, self._start), *members])

    @property
    def interface(self) -> pb.AgentInterface:
        return self._router.current.interface

    async def replica_interfaces(self) -> list[pb.AgentInterface]:
        """The first of each. It raises for a replica whose card cannot be read."""
        others = [(await locate(ClientCall(self.settings, {}))).interfaces[0] for locate in self._others]
        return [self._endpoints[0].interface, *others]

    def _add(self, located: Located) -> list[Endpoint]:
        added = [Endpoint(each, self._network, guards_files=self._guards_files) for each in located.interfaces]
        self._endpoints += added
        return added

    async def _add_replica(self, locate: Locator, call: ClientCall) -> list[Endpoint]:
        located = await locate(call.aside())
        if _identity(located.card) != _identity(self._card):
            origin = Origin.of_target(located.interfaces[0].url)
            raise ConfigurationError(f"the card for {origin} has another name or other promises than the first")
        return self._add(located)

    def _start(self, check: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._checks.add(task := asyncio.create_task(check))
        task.add_done_callback(self._checks.discard)
        if self.closed:
            task.cancel()
        return task

    async def request(self, operation: Operation, request: Any, call: ClientCall, *, repeatable: bool = True) -> Any:
        """The response. For a stream, its first event and an iterator of the rest, which the caller must close."""
        endpoint, moves = None, 0
        while True:
            endpoint = endpoint or self._router.pick(call) or await self._router.find(call) or self._router.current
            if self.closed:
                raise RuntimeError("the client is closed")
            transport: Any = FileGuard(endpoint.open()) if endpoint.guarded else endpoint.open()
            headers, tried = call.headers, None
            if call.span:
                from a2a_grpc.client.spans import Traced  # it needs OpenTelemetry

                transport = Traced(transport, endpoint.interface, call.span)
            if (tenant := self.settings.tenant or endpoint.tenant) != request.tenant:  # a repeat may have another's
                request.tenant = tenant
            try:
                if call.has_credentials:
                    headers = await call.headers_with_credentials(transport.origin)
                tried = endpoint  # an issuer of tokens that is down says nothing of it
                if operation.response is pb.StreamResponse:
                    events = transport.stream(operation, request, headers, call.remaining())
                    if (first := await anext(events, None)) is None:
                        raise RemoteError("the stream ended before its first event", "UNAVAILABLE")
                    result: Any = first, events
                else:
                    result = await transport.call(operation, request, headers, call.remaining())
            except TimeoutError:
                raise CallTimeout(call.task_id) from None
            except RemoteError as error:
                if _renews(error, call, headers):
                    continue
                endpoint = await self._move_on(tried, error, call, moves) if tried else None
                moves = moves + 1 if endpoint else 0
                if not endpoint:
                    await call.back_off(error, repeatable=repeatable, known=self._answered)
            else:
                if not self._answered:
                    self._settle(endpoint)
                call.renewed = False
                return result

    def _settle(self, endpoint: Endpoint) -> None:
        self._answered, self._router = True, self._router.settle(endpoint)

    async def _move_on(self, tried: Endpoint, error: RemoteError, call: ClientCall, moves: int) -> Endpoint | None:
        """Where a request that was not taken can go at once. That counts as no retry."""
        if error.sent and not self._answered:
            self._settle(tried)
        untaken = error.not_accepted or not error.sent
        if self._router.leave(tried, error) and untaken and moves < len(self._endpoints):
            return await self._router.find(call)
        return None

    async def close(self) -> None:
        self.closed = True
        for check in self._checks:
            check.cancel()
        await asyncio.gather(*self._checks, return_exceptions=True)
        for endpoint in self._endpoints:
            await endpoint.close()


def _identity(card: pb.AgentCard | None) -> object:
    """What replicas must agree on, for a send to one to be repeated or followed at another."""
    if card is None:
        return None
    uris = {extension.uri for extension in card.capabilities.extensions}
    return card.name, card.capabilities.streaming, uris & {IDEMPOTENCY_EXTENSION, EXACT_SUBSCRIPTION_EXTENSION}


def _renews(error: RemoteError, call: ClientCall, headers: Headers) -> bool:
    """A token may be revoked before it expires, so a refused one is replaced, once."""
    credentials = call.credentials
    if error.reason == "UNAUTHENTICATED" and error.sent and isinstance(credentials, ClientCredentials):
        credentials.refused(headers)
        first, call.renewed = not call.renewed, True
        return first
    return False
