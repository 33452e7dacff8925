"""Wiring and lifecycle."""
