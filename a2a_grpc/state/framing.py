"""Puts serialized messages inside others without parsing them. Protobuf reads joined messages as one."""

from functools import lru_cache


@lru_cache(maxsize=4096)
def frame(field: int, size: int) -> bytes:
    """What goes before `size` bytes to make them the value of a field, which must be numbered below 16."""
    header = bytearray((field << 3 | 2,))
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header)
