"""How a delegation ended, as bytes. This is a storage format: a SendMessageResponse, or JSON for a failed call."""

from typing import Any, NoReturn

import orjson

from a2a_grpc import types as pb
from a2a_grpc.client.runs import Run
from a2a_grpc.errors import CallTimeout, RemoteError


class StoredRun(Run):
    """A result that is only for reading. A call made through it would escape its task's record and clean-up."""

    def __init__(self, reply: pb.SendMessageResponse) -> None:
        self._options, self._task = {}, reply.task
        self._message = reply.message if reply.HasField("message") else None

    @property
    def _remote(self) -> NoReturn:  # type: ignore[override]
        raise RuntimeError("this delegation is over; to go on, call the Delegate again")


def of_run(run: Run) -> bytes:
    reply = pb.SendMessageResponse(message=run.message) if run.message else pb.SendMessageResponse(task=run.task)
    return reply.SerializeToString()


def of_error(error: RemoteError | TimeoutError) -> bytes:
    names = ("message", "reason", "sent", "task_id", "field", "retry_after", "challenge")
    return orjson.dumps({name: getattr(error, name) for name in names if hasattr(error, name)})


def read(result: bytes) -> Run:
    """Raises what the call raised, but not for a task that failed."""
    if not result.startswith(b"{"):
        return StoredRun(pb.SendMessageResponse.FromString(result))
    fields: dict[str, Any] = orjson.loads(result)
    error = RemoteError(fields["message"]) if "message" in fields else CallTimeout(fields.get("task_id", ""))
    vars(error).update(fields)
    raise error
