"""Calls agents, over any binding and version."""
