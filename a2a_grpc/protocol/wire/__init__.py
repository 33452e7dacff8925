"""Encodings, shared by the servers, the clients, push and signing."""
