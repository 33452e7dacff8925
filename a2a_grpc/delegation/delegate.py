"""What a handler calls."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast
from uuid import UUID

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.agent.content import refuse_secrets, to_message
from a2a_grpc.agent.context import Context
from a2a_grpc.client.client import ConnectOptions, connect
from a2a_grpc.client.credentials import checked_headers, names_set_by
from a2a_grpc.client.discovery import Target
from a2a_grpc.client.options import CallOptions, SendOptions, call_options, check_names
from a2a_grpc.client.runs import Run
from a2a_grpc.delegation.child import Child
from a2a_grpc.delegation.connection import Connection, known_as
from a2a_grpc.delegation.handover import Handover
from a2a_grpc.engine.steps.saved import Step
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.protocol.ids import digest
from a2a_grpc.protocol.parts import comparable
from a2a_grpc.protocol.values import as_list


class Delegate:
    """Another agent, which `owner`'s handler gives work to. Make it beside the agent, so that clean-up can reach it.

    `target` and the other options are those of `connect`. Stored calls find their delegate by its `name`, which is
    made from the target unless you give one. `forward_headers` names headers of the caller's request to pass on.
    """

    owner: Agent
    """The agent whose handler calls it."""
    name: str
    """The name that it was given, or an empty string."""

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
        self.owner, self.name = owner, name
        self._options: ConnectOptions = {"wait_for_ready": True, **options}
        self._forwarded = [header.lower() for header in as_list(forward_headers)]
        if self._forwarded and owner.queues:
            raise ConfigurationError(
                f"agent {owner.name!r} has a queue, so it cannot have forward_headers: headers are never stored, and "
                "a message that has waited may have none; give the Delegate credentials of its own"
            )
        own = options.get("credentials")
        if not callable(own) and (both := names_set_by(own).intersection(self._forwarded)):
            raise ConfigurationError(f"the header {min(both)} cannot be forwarded, as the credentials set it too")
        # Stored steps find their delegate by it. A digest, because a URL may hold a secret.
        self._name = name or digest(f"{known_as(target)}{options.get('tenant', '')}")
        self._settings = target, options, self._forwarded
        namesakes = owner.delegates.setdefault(self._name, [])
        self._namesake = next(
            (n for n, each in enumerate(namesakes) if each._settings == self._settings), len(namesakes)
        )
        if self._namesake == len(namesakes):
            self._connection: Connection = Connection(target, self._options)
            namesakes.append(self)
        else:
            self._connection = namesakes[self._namesake]._connection

    async def relay(self, ctx: Context, *content: object, key: str = "", **options: Unpack[SendOptions]) -> Run:
        """Sends the content, or else the caller's message. The delegate's output becomes this task's as it comes.

        A call with a `key` is made once for the task, whatever it says when the handler comes to it again.
        """
        return await self._delegate(ctx, content, key, options, relays=True)

    async def ask(
        self, ctx: Context, *content: object, key: str = "", park: bool = True, **options: Unpack[SendOptions]
    ) -> Run:
        """Does what `relay` does, but only returns the delegate's output. Your caller does not see it.

        With `park=False`, which needs a `key`, a question raises DelegateAsked and does not park your task.
        """
        if not park and key == "":
            raise ValueError("a call with park=False needs a key=, by which the next call finds its question")
        return await self._delegate(ctx, content, key, options, relays=False, parks=park)

    async def read_card(self, **options: Unpack[CallOptions]) -> pb.AgentCard | None:
        """The delegate's card, or None for a gRPC address. It does not wait for a delegate that is down."""
        at_once: ConnectOptions = {**self._options, "wait_for_ready": False, "retries": 0}
        return await connect(self._settings[0], **at_once).read_card(**options)

    async def _delegate(
        self,
        ctx: Context,
        content: tuple[object, ...],
        key: str,
        options: SendOptions,
        *,
        relays: bool,
        parks: bool = True,
    ) -> Run:
        if not hasattr(ctx, "run"):
            raise TypeError('a delegate takes the handler\'s context first, as in delegate.ask(ctx, "...")')
        check_names(options, SendOptions.__optional_keys__)
        parent, content = ctx.run, content or tuple(ctx.message.parts)
        steps, given = parent.steps(), _as_message(content, options)
        call = self._describe(given, key, options, relays=relays)
        if not (call.context_id or given.task_id or "context_id" in options) and steps.turn.shares_contexts:
            call.context_id = self._shared_context(ctx)
        step = await steps.find(call, parent.id)

        child = steps.children[step.name] = Child(self._connection, step, self._call_options(options, ctx.headers))
        sent: SendOptions = {**options, **child.options, "context_id": step.context_id}
        sent["idempotency_key"] = options.get("idempotency_key") or step.id
        step.message_id = step.message_id or given.message_id or sent["idempotency_key"]
        handover = Handover(parent, child, content, sent, relays=relays, parks=parks)
        await steps.perform(step, handover.carry_out)
        return await handover.result()

    def _describe(self, given: pb.Message, key: str, options: SendOptions, *, relays: bool) -> Step:
        """All that tells one call from another. Credentials are left out, because they change by themselves."""
        details = pb.Message(
            task_id=given.task_id, metadata=given.metadata, reference_task_ids=given.reference_task_ids
        )
        lengths = [len(part.text) for part in given.parts]
        shape = (self._namesake, relays, lengths, given.context_id, as_list(options.get("accept", ())))
        return Step(
            digest(f"call {self._name} {self._namesake} {key}") if key != "" else "",
            keyed=key != "",
            delegate=self._name,
            namesake=self._namesake,
            content=digest(comparable(given.parts)),
            details=digest(details.SerializeToString(deterministic=True) + repr(shape).encode()),
            context_id=given.context_id,
        )

    def _shared_context(self, ctx: Context) -> str:
        """The scope keeps apart callers who choose the same context id. Some agents take only a UUID."""
        return str(UUID(digest(f"{ctx.call.scope} {ctx.context_id} {self._name} {self._namesake}"), version=4))

    def _call_options(self, given: CallOptions, headers: Mapping[str, str]) -> CallOptions:
        options: Any = call_options(given)
        own = checked_headers(options.get("headers") or {})
        if forwarded := {name: headers[name] for name in self._forwarded if name in headers and name not in own}:
            if options.get("credentials") is None and self._options.get("credentials") is None:
                options["credentials"] = forwarded
            else:
                options["headers"] = forwarded | own
        return cast(CallOptions, options)

    # What the engine calls.

    def child(self, step: Step, headers: Mapping[str, str]) -> Child:
        """The step's task, as seen by a request with these headers."""
        return Child(self._connection, step, self._call_options({}, headers))

    async def disconnect(self) -> None:
        """Closes the shared connection. The next call opens another."""
        await self._connection.close()


def _as_message(content: tuple[object, ...], options: SendOptions) -> pb.Message:
    """What will be sent, but with only the ids that the handler has chosen."""
    given = content[0] if len(content) == 1 and isinstance(content[0], pb.Message) else pb.Message()
    task_id, context_id = options.get("task_id") or given.task_id, options.get("context_id") or given.context_id
    message = to_message(content, task_id, context_id, options.get("metadata"))
    refuse_secrets(content, message)
    message.message_id = given.message_id
    message.reference_task_ids.extend(as_list(options.get("references", ())))
    return message
