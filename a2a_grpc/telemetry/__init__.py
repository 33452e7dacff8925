"""Logs, metrics and traces. Each wraps the server at start-up, so one that is off is not on any path."""
