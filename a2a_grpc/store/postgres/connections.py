"""Connections to PostgreSQL. One that fails is dropped, never repaired, so nothing waits on a server that has gone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any, TypeAlias

import asyncpg

from a2a_grpc.limits import POSTGRES_SECONDS
from a2a_grpc.store.base import StoreDown

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

APPLICATION = "a2a-grpc"
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# A process that stops in a transaction loses it before those who wait for its locks give up.
IDLE_SECONDS, LOCK_SECONDS = POSTGRES_SECONDS * 0.4, POSTGRES_SECONDS * 0.6

# Plans are cached, and one that was made while a table was small must still be good when it is large.
_SESSION = f"""SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off;
    SET default_transaction_isolation = 'read committed'; SET lock_timeout = {LOCK_SECONDS * 1000:.0f}"""


class Connections:
    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: list[Connection] = []
        self._closed = False
        # Behind a pooler, nothing may outlive a transaction: no prepared statement, setting or LISTEN.
        self.pooled = True

    async def open(self) -> None:
        connection = await self.connect()
        try:
            # A pooler has to make up the process id that it announces.
            pid = await connection.fetchval("SELECT pg_backend_pid()", timeout=POSTGRES_SECONDS)
            self.pooled = pid != connection.get_server_pid()
        finally:
            connection.terminate()

    async def connect(self) -> Connection:
        connection: Connection = await asyncpg.connect(
            self._url,
            timeout=POSTGRES_SECONDS,
            command_timeout=POSTGRES_SECONDS,
            statement_cache_size=0 if self.pooled else 256,
            max_cached_statement_lifetime=0,
            server_settings={"application_name": APPLICATION},
        )
        try:
            if not self.pooled:
                await connection.execute(_SESSION)
        except BaseException:
            connection.terminate()
            raise
        return connection

    @asynccontextmanager
    async def borrow(self, lane: asyncio.Semaphore | None = None) -> AsyncIterator[Connection]:
        """A lane bounds how many connections one kind of work may take."""
        try:
            if lane:
                async with asyncio.timeout(POSTGRES_SECONDS) if lane.locked() else nullcontext():
                    await lane.acquire()
        except TimeoutError as error:
            raise StoreDown from error
        connection: Any = None
        try:
            if self._closed:
                raise StoreDown
            while connection is None or connection.is_closed():
                connection = self._idle.pop() if self._idle else await self.connect()
            yield connection
            if not self._closed:
                self._idle.append(connection)
                connection = None
        except FAILURES as error:
            if isinstance(error, (asyncpg.DataError, asyncpg.PostgresSyntaxError)):
                raise  # our fault, not an outage
            self._drop_idle()  # after a failover they are dead too, and each would take a timeout to find out
            raise StoreDown from error
        finally:
            if connection is not None:
                connection.terminate()
            if lane:
                lane.release()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    def close(self) -> None:
        self._closed = True
        self._drop_idle()
