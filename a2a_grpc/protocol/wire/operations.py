"""The protocol's eleven operations and its versions."""

from dataclasses import dataclass

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from a2a_grpc import types as pb
from a2a_grpc.errors import VersionNotSupported

SERVICE_NAME = "lf.a2a.v1.A2AService"
CURRENT, LEGACY = "1.0", "0.3"
VERSIONS: tuple[str, ...] = (CURRENT, LEGACY)
# On a card: a send that repeats an Idempotency-Key header joins the first one's task, even after a restart.
IDEMPOTENCY_EXTENSION = "urn:a2a-grpc:extension:idempotency-key:1"
# Its parameter, present only if each repeat first calls a reply hook, whose work is not stored and so is done again.
REPLY_HOOK_PARAM = "replyHook"
EXACT_SUBSCRIPTION_EXTENSION = "urn:a2a-grpc:extension:exact-subscription:1"


@dataclass(frozen=True, slots=True)
class Operation:
    name: str  # in gRPC and JSON-RPC
    method: str  # of the service object
    request: type[Message]
    response: type[Message]

    @property
    def streams(self) -> bool:
        return self.response is pb.StreamResponse


OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("SendMessage", "send_message", pb.SendMessageRequest, pb.SendMessageResponse),
        Operation("SendStreamingMessage", "send_streaming_message", pb.SendMessageRequest, pb.StreamResponse),
        Operation("GetTask", "get_task", pb.GetTaskRequest, pb.Task),
        Operation("ListTasks", "list_tasks", pb.ListTasksRequest, pb.ListTasksResponse),
        Operation("CancelTask", "cancel_task", pb.CancelTaskRequest, pb.Task),
        Operation("SubscribeToTask", "subscribe_to_task", pb.SubscribeToTaskRequest, pb.StreamResponse),
        Operation(
            "CreateTaskPushNotificationConfig",
            "create_push_config",
            pb.TaskPushNotificationConfig,
            pb.TaskPushNotificationConfig,
        ),
        Operation(
            "GetTaskPushNotificationConfig",
            "get_push_config",
            pb.GetTaskPushNotificationConfigRequest,
            pb.TaskPushNotificationConfig,
        ),
        Operation(
            "ListTaskPushNotificationConfigs",
            "list_push_configs",
            pb.ListTaskPushNotificationConfigsRequest,
            pb.ListTaskPushNotificationConfigsResponse,
        ),
        Operation(
            "DeleteTaskPushNotificationConfig", "delete_push_config", pb.DeleteTaskPushNotificationConfigRequest, Empty
        ),
        Operation("GetExtendedAgentCard", "get_extended_card", pb.GetExtendedAgentCardRequest, pb.AgentCard),
    )
}


def minor_version(version: str) -> str:
    return ".".join(version.strip().split(".")[:2])


def check_version(requested: str, served: tuple[str, ...] = VERSIONS) -> str:
    """The major and minor version that an A2A-Version value asks for, or "" if it is empty."""
    if not requested or requested in served:
        return requested
    if (version := minor_version(requested)) not in served:
        raise VersionNotSupported(f"version {requested[:20]!a} is not supported; use {' or '.join(served)}")
    return version
