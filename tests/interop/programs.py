"""Runs a peer's program without blocking the loop, where the server under test may be running."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.interop.peers import HERE
from tests.support.tasks import eventually

QUIET = {"MASTRA_TELEMETRY_DISABLED": "1", "PYTHONUNBUFFERED": "1"}
READY = r"ready (.+)\n"


class Program:
    """A command, to which each use adds arguments. It runs in tests/interop unless told otherwise."""

    def __init__(self, stack, *command, cwd=HERE, env=None):
        self._stack, self._command, self._cwd = stack, command, cwd
        self._env = os.environ | QUIET | (env or {})

    def _spawn(self, arguments, **streams):
        command = [str(each) for each in (*self._command, *arguments)]
        process = self._stack.enter_context(subprocess.Popen(command, cwd=self._cwd, env=self._env, **streams))
        self._stack.callback(process.kill)
        return process

    async def run(self, *arguments, stdin="", seconds=110):
        """Its standard output, once it has succeeded."""
        pipe = subprocess.PIPE
        process = self._spawn(arguments, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8")
        output, errors = await asyncio.to_thread(process.communicate, stdin, seconds)
        assert process.returncode == 0, f"{process.args} ended with {process.returncode}:\n{output}\n{errors}"
        return output

    async def json(self, *arguments, stdin=""):
        """The JSON on the last line of its output."""
        return json.loads((await self.run(*arguments, stdin=stdin)).rstrip("\n").rpartition("\n")[2])

    def converse(self, *arguments):
        """A process with text pipes to and from it, which lasts as long as the stack."""
        return self._spawn(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", bufsize=1)

    async def start(self, *arguments, ready=READY):
        """Starts a server that lasts as long as the stack, and gives the first group of `ready` in its output."""
        log = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "log"
        with log.open("wb") as output:
            process = self._spawn(arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

        def announcement():
            assert process.poll() is None, log.read_text()
            return re.search(ready, log.read_text())

        return (await eventually(announcement, 100))[1]


def served(*command, cwd=HERE, ready=READY):
    """The body of a fixture that keeps a server running."""
    with ExitStack() as stack:
        yield asyncio.run(Program(stack, *command, cwd=cwd).start(ready=ready))
