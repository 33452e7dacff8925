"""The REST binding's routes, in both versions, and how a request is spread over path, query and body."""

from collections.abc import Mapping
from string import Formatter
from typing import Any, NamedTuple
from urllib.parse import quote

from a2a_grpc.errors import InvalidParams
from a2a_grpc.protocol.wire.dialects import Dialect
from a2a_grpc.protocol.wire.operations import LEGACY
from a2a_grpc.protocol.wire.protojson import Json

# Each agent has all of its HTTP routes under this and its id.
AGENTS_PATH = "/agents"
# 0.3 has its routes under this, and 1.0 under the tenant, if there is one.
LEGACY_PREFIX = "v1"


class Route(NamedTuple):
    verbs: tuple[str, ...]  # all are served; a client uses the first
    path: str  # its variables are fields of the 1.0 request

    @property
    def variables(self) -> list[str]:
        return [name for _, name, _, _ in Formatter().parse(self.path) if name]


# By the operation's 1.0 name. A route comes before any other whose variable would swallow its suffix.
_ROUTES = {
    "SendMessage": Route(("POST",), "/message:send"),
    "SendStreamingMessage": Route(("POST",), "/message:stream"),
    "CancelTask": Route(("POST",), "/tasks/{id}:cancel"),
    "SubscribeToTask": Route(("POST", "GET"), "/tasks/{id}:subscribe"),
    "GetTask": Route(("GET",), "/tasks/{id}"),
    "ListTasks": Route(("GET",), "/tasks"),
    "CreateTaskPushNotificationConfig": Route(("POST",), "/tasks/{task_id}/pushNotificationConfigs"),
    "ListTaskPushNotificationConfigs": Route(("GET",), "/tasks/{task_id}/pushNotificationConfigs"),
    "GetTaskPushNotificationConfig": Route(("GET",), "/tasks/{task_id}/pushNotificationConfigs/{id}"),
    "DeleteTaskPushNotificationConfig": Route(("DELETE",), "/tasks/{task_id}/pushNotificationConfigs/{id}"),
    "GetExtendedAgentCard": Route(("GET",), "/extendedAgentCard"),
}
_LEGACY_ROUTES = {
    name: Route(route.verbs[::-1], f"/{LEGACY_PREFIX}{route.path.replace('extendedAgentCard', 'card')}")
    for name, route in _ROUTES.items()
    if name != "ListTasks"
}
_BOOLEANS = {"true": True, "false": False}
# Such a tenant would make the path another route's, so it goes in the query or the body.
_NOT_A_PREFIX = ("", ".", "..", LEGACY_PREFIX, "tasks", "agents")
_IN_PATH = ("id", "taskId", "name", "parent")


def routes(dialect: Dialect) -> Mapping[str, Route]:
    return _LEGACY_ROUTES if dialect.version == LEGACY else _ROUTES


def read_query(query: Mapping[str, str]) -> Json:
    """A query string as the JSON of a request. ProtoJSON takes numbers as strings, but not booleans."""
    fields: Json = dict(query)
    for key in ("includeArtifacts", "include_artifacts"):
        if key in fields:
            fields[key] = _BOOLEANS.get(fields[key].lower(), fields[key])
    if (status := fields.get("status", "")).isascii() and status.isdecimal() and len(status) < 10:
        fields["status"] = int(status)
    return fields


class RestRequest(NamedTuple):
    verb: str
    path: str  # already quoted; it follows the interface's URL
    query: dict[str, str]
    body: Json | None


def write_request(dialect: Dialect, operation: str, request: Any) -> RestRequest:
    route, fields = routes(dialect)[operation], dialect.methods[operation].request.write(request)
    path = route.path.format_map({name: _segment(request, name) for name in route.variables})
    if fields.get("tenant", "") not in _NOT_A_PREFIX:
        del fields["tenant"]
        path = f"/{_segment(request, 'tenant')}{path}"
    if route.verbs[0] == "POST":
        return RestRequest("POST", path, {}, fields)
    query = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in fields.items()
        if key not in _IN_PATH
    }
    return RestRequest(route.verbs[0], path, query, None)


def _segment(request: Any, name: str) -> str:
    value = getattr(request, name)
    if value in ("", ".", ".."):  # these would lead to another route
        field = request.DESCRIPTOR.fields_by_name[name].json_name
        raise InvalidParams("cannot be part of a URL" if value else "is required", field=field)
    return quote(value, safe="")
