"""Where a listener binds."""

from typing import NamedTuple, Self

from a2a_grpc.errors import ConfigurationError


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not (host and "/" not in host and port.isdecimal() and int(port) < 65536):
            raise ConfigurationError(f"{text!r} is not an address such as 127.0.0.1:8080")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
