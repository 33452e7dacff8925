"""Cards and replies for agents that tests script."""

import json

from a2a_grpc import types as pb

CUT = object()  # in a scripted stream, where the connection breaks


def card_for(url, binding="JSONRPC", version="1.0"):
    interface = pb.AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
    return pb.AgentCard(supported_interfaces=[interface], capabilities=pb.AgentCapabilities(streaming=True))


def task(state, *chunks, question=None):
    status = {
        "state": f"TASK_STATE_{state}",
        "message": question and {"messageId": question, "parts": [{"text": question}]},
    }
    artifacts = [{"artifactId": "a", "parts": [{"text": chunk} for chunk in chunks]}] if chunks else []
    return {"id": "t", "contextId": "c", "status": status, "artifacts": artifacts}


def chunk(text):
    return {"artifactUpdate": {"artifact": {"artifactId": "a", "parts": [{"text": text}]}, "append": True}}


def said(text):
    return {"messageId": text, "role": "ROLE_AGENT", "parts": [{"text": text}]}


def message(text):
    return {"message": said(text)}


def status(state, text=None, task_id="t"):
    return {"statusUpdate": {"taskId": task_id, "status": task(state, question=text)["status"]}}


def output(*parts, artifact_id="a", **flags):
    return {"artifactUpdate": {"taskId": "t", "artifact": {"artifactId": artifact_id, "parts": list(parts)}, **flags}}


def framed(event):
    """As a server-sent event of JSON-RPC. A string is one already."""
    return event if isinstance(event, str) else f"data: {json.dumps({'id': 1, 'result': event})}\n\n"
