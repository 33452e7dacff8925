"""Where a listener binds."""

import re
import socket
from typing import NamedTuple, Self

from a2a_grpc.errors import ConfigurationError

_HOST = re.compile(r"(?:[\w:%-]{1,63}(?:\.|\Z))+")  # the resolver raises UnicodeError for an empty or longer label


class Address(NamedTuple):
    host: str
    port: int
    path: str = ""  # of a Unix socket

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.startswith("unix:") and (path := text.removeprefix("unix:").removeprefix("//")):
            return cls("localhost", 0, path)
        host, _, port = text.rpartition(":")
        host = host.strip("[]")
        if not (_HOST.fullmatch(host) and port.isdecimal() and int(port) < 65536):
            raise ConfigurationError(f"{text!r} is not an address such as 127.0.0.1:8080 or unix:/run/agent.sock")
        return cls(host, int(port))

    @property
    def authority(self) -> str:
        """For a URL."""
        return self.host if self.path else str(self)

    def check_vacant(self) -> None:
        """Both libraries replace a socket file that is in the way, even while a server listens on it."""
        if self.path:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                try:
                    probe.connect(self.path)
                except BlockingIOError:
                    pass  # its queue is full
                except OSError:
                    return
            raise ConfigurationError(f"cannot listen on {self}: another server is listening there")

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
