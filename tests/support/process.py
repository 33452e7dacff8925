"""The real command, in a process of its own."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

from tests.support.tasks import eventually

ROOT = Path(__file__).parents[2]


class ServerProcess:
    def __init__(self, log, target, *options, cwd=ROOT, env=None, python=sys.executable):
        self._log = log
        listen = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        command = [python, "-m", "a2a_grpc", "serve", target, *listen, *options]
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output)

    @property
    def log(self):
        return self._log.read_text()

    async def ready(self):
        def announcement():
            assert self.process.poll() is None, self.log
            return re.search(r"grpcs?://(\S+) and (https?://[^\s\"]+)", self.log)

        self.grpc_address, self.http_url = (await eventually(announcement, 60)).groups()
        return self

    async def wait(self):
        return await asyncio.to_thread(self.process.wait, 60)

    def kill(self):
        self.process.kill()
        self.process.wait()
