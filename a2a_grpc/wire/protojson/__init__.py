"""ProtoJSON, derived once from each message's descriptor.

Unlike `json_format` it always writes REQUIRED fields, writes whole numbers as integers, ignores
unknown fields, and reports errors with the path of the field.
"""

from a2a_grpc.wire.protojson.reading import from_json, loads
from a2a_grpc.wire.protojson.writing import Json, dumps, to_json

__all__ = ["Json", "dumps", "from_json", "loads", "to_json"]
