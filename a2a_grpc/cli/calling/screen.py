"""Results go to standard output and everything else to standard error, with no control characters from an agent."""

import json
import os
import re
import stat
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

from a2a_grpc.errors import ConfigurationError

# Control characters, bar tab and line ends, and the marks that reorder text.
_UNSAFE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")


class Exit(IntEnum):
    OK = 0
    TASK_FAILED = 1
    USAGE = 2
    WAITING = 3
    REFUSED = 4
    UNREACHABLE = 5
    UNTRUSTED = 6
    TIMEOUT = 7
    RUNNING = 8
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def escape_controls(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class Screen:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.followed_task = ""  # the id of the task being followed
        self._mid_line = False
        self._held = ""  # a carriage return that may be half of a line end
        # A file gets the text exactly. A pipe does not, because it so often ends at a terminal.
        self._exact = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
        stdout: Any = sys.stdout
        stdout.reconfigure(encoding=None if stdout.isatty() else "utf-8", errors="backslashreplace")

    def write(self, text: str) -> None:
        if not self._exact:
            text = self._held + text
            self._held = "\r" if text.endswith("\r") else ""
            text = escape_controls(text.removesuffix("\r"))
        if text:
            self._mid_line = not text.endswith("\n")
            try:
                print(text, end="", flush=True)
            except OSError as error:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
                if isinstance(error, BrokenPipeError):
                    raise
                raise ConfigurationError(f"cannot write the output: {error.strerror}") from None

    def end_line(self) -> None:
        if self._mid_line or self._held:
            self.write("\n")

    def line(self, text: str) -> None:
        self.end_line()
        self.write(f"{text}\n")

    def json(self, value: Any) -> None:
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        self.line(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text))

    def table(self, rows: Iterable[Sequence[str]]) -> None:
        """Aligned on a terminal, and otherwise separated by tabs."""
        cells = [[escape_controls(" ".join(cell.split())) for cell in row] for row in rows]
        if not sys.stdout.isatty():
            for row in cells:
                self.line("\t".join(row))
        elif cells:
            from rich.console import Console
            from rich.table import Column, Table
            from rich.text import Text

            grid = Table.grid(*(Column(no_wrap=not index) for index in range(len(cells[0]))), padding=(0, 2))
            for row in cells:
                grid.add_row(*map(Text, row))  # as Text, so that none of it is read as markup
            Console().print(grid)

    def note(self, text: str, *, faint: bool = False) -> None:
        on_terminal = sys.stderr.isatty()
        if on_terminal and sys.stdout.isatty() and self._mid_line:
            self.end_line()
        text = escape_controls(text)
        print(
            f"\x1b[2m{text}\x1b[0m" if faint and on_terminal and "NO_COLOR" not in os.environ else text, file=sys.stderr
        )

    def error(self, reason: str, message: str) -> None:
        self.note(f"a2a-grpc: {message}")
        if self.as_json:
            self.json({"error": {"reason": reason, "message": message}})
