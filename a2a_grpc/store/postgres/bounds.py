"""Bounds on waits and connections."""

POSTGRES_SECONDS = 5.0
POSTGRES_READERS, POSTGRES_WRITERS = 4, 2
