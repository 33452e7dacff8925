"""An error's google.rpc details, as protobuf for gRPC and as JSON for the other bindings."""

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2

from a2a_grpc.errors import DOMAIN, A2AError
from a2a_grpc.wire.operations import LEGACY
from a2a_grpc.wire.protojson import Json


def _details(error: A2AError) -> list[Message]:
    details = [error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN)]
    if error.field:
        violation = {"field": error.field, "description": error.message}
        details.append(error_details_pb2.BadRequest(field_violations=[violation]))
    if error.retry_after is not None:
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(round(error.retry_after * 1000))
        details.append(retry)
    return details


def status_bytes(error: A2AError) -> bytes:
    status = status_pb2.Status(code=code_pb2.Code.Value(error.grpc_status), message=str(error))
    for detail in _details(error):
        status.details.add().Pack(detail)
    return status.SerializeToString()  # type: ignore[no-any-return]


def details_json(error: A2AError) -> list[Json]:
    return [
        {"@type": f"type.googleapis.com/{detail.DESCRIPTOR.full_name}", **MessageToDict(detail)}
        for detail in _details(error)
    ]


def jsonrpc_error(error: A2AError, version: str) -> Json:
    """Also the whole body of a REST error in 0.3, whose clients may expect `data` to be an object."""
    details = details_json(error)
    data = {"details": details} if version == LEGACY else details
    return {"code": error.jsonrpc_code, "message": str(error), "data": data}


def rest_error(error: A2AError) -> Json:
    status = {"code": error.http_status, "status": error.grpc_status, "message": str(error)}
    return {"error": {**status, "details": details_json(error)}}
