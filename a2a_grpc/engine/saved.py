"""What a checkpoint holds. This is a storage format: only ever add to it."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from a2a_grpc import types as pb
from a2a_grpc.call import Call, Principal
from a2a_grpc.errors import InvalidParams
from a2a_grpc.wire.protojson import Json, from_json, to_json


@dataclass(slots=True)
class Retry:
    """Enough to start a run again: who asked, and how far its output had come. It holds no credentials."""

    request: Json  # without the message, which is in the history
    tenant: str
    extensions: list[str]
    principal: Json | None
    answer: Any
    attempt: int = 0
    moves: int = 0  # attempts that an orderly shutdown ended, which do not count against the agent's retries
    made: int = 0
    named: dict[str, str] = field(default_factory=dict)
    positions: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, request: pb.SendMessageRequest, call: Call, answer: Any) -> Self:
        modes = pb.SendMessageConfiguration(accepted_output_modes=request.configuration.accepted_output_modes)
        bare = to_json(pb.SendMessageRequest(metadata=request.metadata, configuration=modes))
        del bare["message"]
        who = call.principal
        principal: Json | None = None
        if who:
            principal = {"id": who.id, "scheme": who.scheme, "issuer": who.issuer}
            principal |= {"scopes": sorted(who.scopes), "claims": dict(who.claims)}
        return cls(bare, call.tenant, list(call.extensions), principal, answer)

    def restore(self, scope: str, message: pb.Message) -> tuple[pb.SendMessageRequest, Call]:
        request = from_json(self.request, pb.SendMessageRequest)
        request.message.CopyFrom(message)
        who = self.principal
        principal = Principal(**{**who, "scopes": frozenset(who["scopes"])}) if who else None
        return request, Call(
            {}, tenant=self.tenant, principal=principal, scope=scope, extensions=tuple(self.extensions)
        )


def save(state: Json, retry: Retry | None = None) -> bytes:
    try:
        # Each library silently alters something that the other refuses: NaN and dates here, number keys there.
        json.dumps(state, allow_nan=False)
        return orjson.dumps({"state": state, "retry": retry}) if state or retry else b""
    except (TypeError, ValueError) as error:
        raise InvalidParams("must hold only JSON values", field="ctx.state") from error


def restore(checkpoint: bytes) -> tuple[Json, Retry | None]:
    if not checkpoint:
        return {}, None
    saved = orjson.loads(checkpoint)
    return saved["state"], Retry(**saved["retry"]) if saved["retry"] else None


def moved(checkpoint: bytes) -> bytes:
    """The same checkpoint, for a run that a shutdown hands to another process."""
    state, retry = restore(checkpoint)
    assert retry
    retry.moves += 1
    return save(state, retry)
