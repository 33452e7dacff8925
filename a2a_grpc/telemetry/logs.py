"""Log formats. In both, text from a caller cannot pass for a record of its own or drive a terminal."""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime

from a2a_grpc.protocol.headers import trace_headers

# The ids that the current call or run adds to its records, and the `traceparent` that it came with.
labels: ContextVar[tuple[dict[str, str], str]] = ContextVar("a2a_grpc.labels")

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?P<trace_id>[0-9a-f]{32})-(?P<span_id>[0-9a-f]{16})-[0-9a-f]{2}")
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure(style: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if style == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], level=level.upper())
    logging.captureWarnings(True)


class TextFormatter(logging.Formatter):
    """Only a record's first line starts in the first column."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        task_id = getattr(record, "task_id", "")
        return f"{self.formatTime(record)} {record.levelname} {record.message}{f' (task {task_id})' if task_id else ''}"

    def format(self, record: logging.LogRecord) -> str:
        return "\n  | ".join(map(_printable, super().format(record).rstrip("\n").split("\n")))


def _printable(line: str) -> str:
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


class JsonFormatter(logging.Formatter):
    """One object to a line, in ASCII."""

    def format(self, record: logging.LogRecord) -> str:
        ids, received = labels.get(({}, ""))
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **ids,
        }
        if trace := _TRACEPARENT.match(trace_headers().get("traceparent", received)):
            entry |= trace.groupdict()
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            entry["stack"] = record.stack_info
        for name, value in vars(record).items():
            if name not in _NOT_EXTRA and value != "":
                entry.setdefault(name, value)
        try:
            return json.dumps(entry, default=str, allow_nan=False)
        except (TypeError, ValueError):  # an `extra` that JSON cannot hold must not lose the record
            return json.dumps({name: str(value) for name, value in entry.items()})
