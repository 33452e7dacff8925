"""Reads server-sent events."""

from codecs import BOM_UTF8


class NamedEvent(bytes):
    """The data of an event that has a name other than the default one."""

    name: bytes


class EventParser:
    """Takes a stream's bytes, cut anywhere, and gives the data of each whole event."""

    __slots__ = ("_after_cr", "_data", "_first", "_line", "_name", "held")

    def __init__(self) -> None:
        self._line: list[bytes] = []  # pieces of an unfinished line, joined only once
        self._data: list[bytes] = []
        self._name = b""
        self._first = True
        self._after_cr = False
        self.held = 0  # bytes taken since the chunk that last ended an event or held only comments

    @property
    def inside_event(self) -> bool:
        return any(self._data) or b"".join(self._line).startswith(b"data:")

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        after_cr, self._after_cr = self._after_cr, chunk[-1] == 13
        if after_cr and chunk[0] == 10:
            chunk = chunk[1:]
        lines = chunk.splitlines()
        rest = lines.pop() if chunk and chunk[-1] not in b"\r\n" else b""
        if lines:
            if self._line:
                lines[0] = b"".join([*self._line, lines[0]])
                self._line = []
            if self._first:
                lines[0], self._first = lines[0].removeprefix(BOM_UTF8), False
        if rest:
            self._line.append(rest)
        events, data = [], self._data
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[6:] if line.startswith(b" ", 5) else line[5:])
            elif not line:
                event = b"\n".join(data)
                if self._name:
                    event = NamedEvent(event)
                    event.name, self._name = self._name, b""
                if event:
                    events.append(event)
                data.clear()
            elif line.startswith(b"event:") and (name := line[6:].strip()) != b"message":
                self._name = name
        self.held = self.held + len(chunk) if not events and (data or self._line) else 0
        return events
