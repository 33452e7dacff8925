"""Serves agents that were written for other servers."""
