"""ProtoJSON, derived once from each message's descriptor.

Unlike `json_format` it always writes REQUIRED fields, writes whole numbers as integers, ignores
unknown fields, and reports errors with the path of the field. Requests are read strictly, and what
other agents send leniently.
"""

from a2a_grpc.protocol.wire.protojson.reading import from_json, loads, loads_request
from a2a_grpc.protocol.wire.protojson.writing import Json, dump_json, dumps, to_dumpable, to_json

__all__ = ["Json", "dump_json", "dumps", "from_json", "loads", "loads_request", "to_dumpable", "to_json"]
