"""One class for each binding. They make single requests in 1.0 messages: no retries, credentials or assembly."""

from a2a_grpc import types as pb
from a2a_grpc.client.network import Network
from a2a_grpc.client.transports.base import Transport as Transport
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, JSONRPC
from a2a_grpc.protocol.wire.multiplex import MULTIPLEX


def open_transport(interface: pb.AgentInterface, network: Network) -> Transport:
    """Call it in a running loop. Only the library that the binding needs is imported."""
    if interface.protocol_binding == MULTIPLEX:
        from a2a_grpc.client.transports.multiplex import MultiplexTransport

        return MultiplexTransport(interface.url, DIALECTS[GRPC, interface.protocol_version], network)
    dialect = DIALECTS[interface.protocol_binding, interface.protocol_version]
    if dialect.binding == GRPC:
        from a2a_grpc.client.transports.rpc import GrpcTransport

        return GrpcTransport(interface.url, dialect, network)
    from a2a_grpc.client.transports.http import JsonRpcTransport, RestTransport

    return (JsonRpcTransport if dialect.binding == JSONRPC else RestTransport)(interface.url, dialect, network)
