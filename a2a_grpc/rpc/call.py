"""What gRPC can tell about a call's connection."""

from urllib.parse import unquote

from a2a_grpc.auth.call import Call


class GrpcCall(Call):
    """Its source is the servicer context."""

    __slots__ = ()

    def address(self) -> str:
        return peer_host(self.source.peer()) if self.source else ""

    def certificate(self) -> bytes:
        return self.source.auth_context().get("x509_pem_cert", [b""])[0] if self.source else b""


def peer_host(peer: str) -> str:
    """From gRPC's forms, such as ipv4:10.0.0.1:443 and ipv6:%5B::1%5D:443."""
    kind, _, place = unquote(peer).partition(":")
    return place.rpartition(":")[0].strip("[]") if kind in ("ipv4", "ipv6") else ""
