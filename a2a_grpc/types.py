"""The protocol's messages: Task, Message, Part, AgentCard and the rest of A2A 1.0, as protobuf classes."""

from a2a_grpc._pb.v1_pb2 import *  # noqa: F403
