"""PostgreSQL, which any number of processes on any number of hosts can share."""

from a2a_grpc.store.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
