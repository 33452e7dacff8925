"""Defaults that the command line shows without importing the server."""

GRPC_ADDRESS = "127.0.0.1:50051"
HTTP_ADDRESS = "127.0.0.1:8080"
STORE_URL = "sqlite:///a2a-tasks.db"
MASTRA_PREFIX = "/api"
