"""The keyword arguments that calls take, and the request that a send makes of them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, TypeVar, cast

from a2a_grpc import types as pb
from a2a_grpc.agent.content import refuse_secrets, to_message, to_metadata
from a2a_grpc.client.credentials import Credentials, checked_headers, names_set_by
from a2a_grpc.client.remote import ClientCall, RemoteAgent
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.protocol.ids import digest, new_id
from a2a_grpc.protocol.values import as_list


class CallOptions(TypedDict, total=False):
    """The keyword arguments that every call takes."""

    credentials: "Credentials | None"
    """Credentials for this call, in place of the client's."""
    headers: Mapping[str, str]
    """HTTP headers or gRPC metadata."""
    timeout: float | None
    """Seconds for the whole call, with its retries or its stream."""


class SendOptions(CallOptions, total=False):
    """The keyword arguments of a call that sends a message."""

    task_id: str
    """The task that the message is for. Without it, the message starts a task."""
    context_id: str
    """The conversation that the message continues."""
    metadata: Mapping[str, Any] | None
    """JSON values that go with the message."""
    accept: Sequence[str]
    """The media types that are wanted back."""
    references: Sequence[str]
    """The ids of other tasks that the message is about."""
    webhook: "str | pb.TaskPushNotificationConfig | None"
    """Where the agent should post the task's events."""
    history_length: int | None
    """The most messages of the task's history to get back."""
    idempotency_key: str
    """A retry key of your own. A send that repeats it joins the first one's task, if the agent supports that."""


Options = TypeVar("Options", bound=CallOptions)


def check_names(options: Mapping[str, Any], known: frozenset[str] = CallOptions.__optional_keys__) -> None:
    """A misspelt `credentials` must not go unnoticed."""
    if not options.keys() <= known:
        wrong, listed = min(options.keys() - known), ", ".join(sorted(known))
        raise TypeError(f"there is no option {wrong!r}; besides any in its signature, this call takes {listed}")


def new_call(remote: RemoteAgent, options: CallOptions, task_id: str = "") -> ClientCall:
    check_names(options)
    return ClientCall(remote.settings, options, _id("task_id", task_id))


def _id(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} is a string, not a {type(value).__name__}")
    return value


def call_options(options: CallOptions) -> CallOptions:
    """Those of a send's options that later calls about its task should have too."""
    return {name: value for name, value in options.items() if name in CallOptions.__optional_keys__}  # type: ignore[return-value]


def inherit(earlier: CallOptions, options: Options) -> Options:
    """Headers are merged by name, so that adding one does not drop the one that says who is calling."""
    merged: Any = {**call_options(earlier), **options}
    if "headers" in options:
        added = checked_headers(options["headers"] or {})
        if "credentials" not in options and (both := added.keys() & names_set_by(earlier.get("credentials"))):
            raise ConfigurationError(f"the header {min(both)} is given, but the Run's credentials set it too")
        merged["headers"] = checked_headers(earlier.get("headers") or {}) | added
    return cast(Options, merged)


def send_request(
    content: tuple[object, ...], options: SendOptions, call: ClientCall, remote: RemoteAgent
) -> pb.SendMessageRequest:
    """Also gives the call its Idempotency-Key and its task."""
    request = pb.SendMessageRequest()
    message, own_id = request.message, ""
    in_headers = call.headers.pop("idempotency-key", "")
    given_key = in_headers if options.get("idempotency_key") is None else options["idempotency_key"]
    key = given_key or new_id()
    if len(content) == 1 and type(content[0]) is str and content[0].isascii():  # nothing in it can be wrong
        message.message_id, message.role = key, pb.ROLE_USER
        message.parts.add().text = content[0]
    else:
        given = content[0] if len(content) == 1 and isinstance(content[0], pb.Message) else pb.Message()
        message.CopyFrom(to_message(content, given.task_id, given.context_id, role=pb.ROLE_USER))
        refuse_secrets(content, message)
        own_id = given.message_id
        message.message_id = own_id or key  # a repeat under the same key must be the same message
    if options:
        check_names(options, SendOptions.__optional_keys__)
        _configure(request, options)
    call.task_id = message.task_id
    if own_id and message.task_id and remote.is_ours and not given_key:
        # The agent knows a repeat by its whole content, and the task implies its context. Other servers need both.
        message.context_id = ""
    if given_key:
        call.headers |= checked_headers({"idempotency-key": key})
    elif not own_id:
        call.headers["idempotency-key"] = key
    elif remote.retries_need_key:  # anywhere else, a key would hide a repeat of the caller's own id from the agent
        # Credentials may be for a scheme that the card leaves out. Anonymous callers share ids, and are kept apart.
        call.headers["idempotency-key"] = (
            digest(message.SerializeToString(deterministic=True)) if call.has_credentials else key
        )
    return request


def _configure(request: pb.SendMessageRequest, options: SendOptions) -> None:
    message, configuration = request.message, request.configuration
    message.task_id = _id("task_id", options.get("task_id") or message.task_id)
    message.context_id = _id("context_id", options.get("context_id") or message.context_id)
    message.reference_task_ids.extend(as_list(options.get("references", ())))
    if metadata := to_metadata(options.get("metadata")):
        message.metadata.MergeFrom(metadata)
    if accept := options.get("accept"):
        configuration.accepted_output_modes.extend(as_list(accept))
    if webhook := options.get("webhook"):
        configuration.task_push_notification_config.CopyFrom(webhook_config(webhook))
    if (history_length := options.get("history_length")) is not None:
        configuration.history_length = history_length


def webhook_config(webhook: "str | pb.TaskPushNotificationConfig") -> pb.TaskPushNotificationConfig:
    if isinstance(webhook, str):
        return pb.TaskPushNotificationConfig(url=webhook)
    if not hasattr(webhook, "SerializeToString"):  # the official SDK's class is as good as ours
        raise TypeError(f"a webhook is a URL or a TaskPushNotificationConfig, not a {type(webhook).__name__}")
    return pb.TaskPushNotificationConfig.FromString(webhook.SerializeToString())
