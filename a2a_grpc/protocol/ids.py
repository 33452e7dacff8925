"""New ids, digests and timestamps."""

from hashlib import blake2b
from os import register_at_fork, urandom
from time import time_ns

_latest = 0
_millisecond, _time_part = 0, ""
_random_parts: list[str] = []  # made many at a time, to save a system call for each
register_at_fork(after_in_child=_random_parts.clear)


def new_id() -> str:
    """A UUIDv7. Ids that grow with time keep the stores' index writes on a few pages."""
    global _millisecond, _time_part
    if (millisecond := time_ns() // 1_000_000) != _millisecond:
        _millisecond, _time_part = millisecond, _time_prefix(millisecond)
    while True:
        try:
            return _time_part + _random_parts.pop()
        except IndexError:
            noise = urandom(9 * 64).hex(" ", 9).split()
            _random_parts.extend([f"7{each[:3]}-a{each[3:6]}-{each[6:]}" for each in noise])


def first_id_after(time: int) -> str:
    """Sorts after every id that was made up to that time, in microseconds."""
    return _time_prefix(time // 1000 + 1)


def _time_prefix(millisecond: int) -> str:
    return f"{millisecond >> 16:08x}-{millisecond & 0xFFFF:04x}-"


def digest(content: str | bytes) -> str:
    """Retry keys and delegations are stored under it, so it must never change."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return blake2b(data, digest_size=16).hexdigest()


def now() -> int:
    """Microseconds since 1970, never the same twice in one process, so that status times order its tasks."""
    global _latest
    time = time_ns() // 1000
    _latest = time if time > _latest else _latest + 1
    return _latest
