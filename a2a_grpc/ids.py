"""New ids and timestamps."""

from os import urandom
from time import time_ns

_latest = 0


def new_id() -> str:
    """A UUIDv7. Ids that grow with time keep the stores' index writes on a few pages."""
    time, noise = f"{time_ns() // 1_000_000:012x}", urandom(9).hex()
    return f"{time[:8]}-{time[8:]}-7{noise[:3]}-a{noise[3:6]}-{noise[6:]}"


def now() -> int:
    """Microseconds since 1970, never the same twice in one process, so that status times order its tasks."""
    global _latest
    time = time_ns() // 1000
    _latest = time if time > _latest else _latest + 1
    return _latest
