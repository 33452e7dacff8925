"""PostgreSQL, which any number of processes on any number of hosts can share."""
