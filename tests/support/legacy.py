"""1.0 JSON to and from the two JSON forms of 0.3, for the callers. It shares no code with the product."""

import re

KINDS = {"task": "task", "message": "message", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}
JSONRPC_NAMES = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
    "CancelTask": "tasks/cancel",
    "SubscribeToTask": "tasks/resubscribe",
    "CreateTaskPushNotificationConfig": "tasks/pushNotificationConfig/set",
    "GetTaskPushNotificationConfig": "tasks/pushNotificationConfig/get",
    "ListTaskPushNotificationConfigs": "tasks/pushNotificationConfig/list",
    "DeleteTaskPushNotificationConfig": "tasks/pushNotificationConfig/delete",
    "GetExtendedAgentCard": "agent/getAuthenticatedExtendedCard",
}
GRPC_NAMES = {
    "SubscribeToTask": "TaskSubscription",
    "ListTaskPushNotificationConfigs": "ListTaskPushNotificationConfig",
    "GetExtendedAgentCard": "GetAgentCard",
}


def without(fields, *keys):
    return {key: value for key, value in fields.items() if key not in keys}


def file_keys(proto):
    raw, url = ("fileWithBytes", "fileWithUri") if proto else ("bytes", "uri")
    return {"raw": raw, "url": url, "mediaType": "mimeType", "filename": "name"}


def old_part(part, proto):
    keys = file_keys(proto)
    old = without(part, *keys)
    if "data" in part and not isinstance(part["data"], dict):
        old = {"data": {"value": part["data"]}, "metadata": {**part.get("metadata", {}), "data_part_compat": True}}
    if "data" in part and proto:
        old["data"] = {"data": old["data"]}
    if "raw" in part or "url" in part:
        old["file"] = {keys[key]: value for key, value in part.items() if key in keys}
    return old if proto else {"kind": next((kind for kind in ("file", "data") if kind in old), "text"), **old}


def old_webhook(config):
    webhook = without(config, "taskId")
    if given := config.get("authentication"):
        webhook["authentication"] = {"schemes": [given.get("scheme", "")], **without(given, "scheme")}
    return webhook


def old_request(method, params, proto):
    if method.startswith("Send"):
        params = dict(params)
        if given := params.get("message"):
            parts = [old_part(part, proto) for part in given["parts"]]
            role = given["role"].removeprefix("ROLE_").lower()
            extra = {"content": parts} if proto else {"parts": parts, "kind": "message", "role": role}
            params["message"] = without(given, "parts") | extra
        if given := params.pop("configuration", None):
            params["configuration"] = options = without(given, "returnImmediately", "taskPushNotificationConfig")
            options["blocking"] = not given.get("returnImmediately")
            if config := given.get("taskPushNotificationConfig"):
                options["pushNotification" if proto else "pushNotificationConfig"] = old_webhook(config)
        return params
    if "Push" not in method:
        return {"name": f"tasks/{params['id']}", **without(params, "id")} if proto and "id" in params else params
    task_id, config_id = params.get("taskId", ""), params.get("id", "")
    if method.startswith("Create"):
        config = {"pushNotificationConfig": old_webhook(params)}
        return {"parent": f"tasks/{task_id}", "config": config} if proto else {"taskId": task_id, **config}
    if method.startswith("List"):
        return {"parent": f"tasks/{task_id}", **without(params, "taskId")} if proto else {"id": task_id}
    name = f"tasks/{task_id}/pushNotificationConfigs/{config_id}"
    return {"name": name} if proto else {"id": task_id, "pushNotificationConfigId": config_id}


def new_part(old, proto):
    assert proto or old["kind"] in old
    part = without(old, "kind", "file")
    part |= {new: old["file"][key] for new, key in file_keys(proto).items() if key in old.get("file", ())}
    if "data" in part:
        part["data"] = part["data"]["data"] if proto else part["data"]
        assert isinstance(part["data"], dict)
        if part.get("metadata", {}).get("data_part_compat"):
            part["data"] = part["data"]["value"]
            if metadata := without(part.pop("metadata"), "data_part_compat"):
                part["metadata"] = metadata
    return part


def new_content(old, proto):
    """Of a task, message, artifact, status or event."""
    new = {}
    for key, value in without(old, "kind", "final").items():
        if key in ("parts", "content"):
            new["parts"] = [new_part(part, proto) for part in value]
        elif key in ("history", "artifacts"):
            new[key] = [new_content(item, proto) for item in value]
        elif key in ("status", "artifact", *KINDS.values()):
            new[key] = new_content(value, proto)
        elif key == "state" and proto:
            assert value != "TASK_STATE_CANCELED"
            new[key] = value.replace("CANCELLED", "CANCELED")
        elif key in ("state", "role") and not proto:
            new[key] = ("ROLE_" if key == "role" else "TASK_STATE_") + value.upper().replace("-", "_")
        else:
            new[key] = value
    return new


def new_config(old, proto):
    config = {"taskId": re.match("tasks/([^/]+)/", old["name"])[1] if proto else old["taskId"]}
    config |= old["pushNotificationConfig"]
    if given := config.get("authentication"):
        config["authentication"] = {"scheme": given["schemes"][0], **without(given, "schemes")}
    return config


def new_reply(method, old, proto):
    if method.startswith("Delete"):
        assert old == ({} if proto else None)
        return {}
    if method.startswith("List"):
        page = old if proto else {"configs": old} if old else {}
        return {
            key: [new_config(each, proto) for each in value] if key == "configs" else value
            for key, value in page.items()
        }
    if "Push" in method:
        return new_config(old, proto)
    if method == "GetExtendedAgentCard":
        return old
    if not proto and method not in ("GetTask", "CancelTask"):
        old = {KINDS[old["kind"]]: old}
    return new_content(old, proto)
