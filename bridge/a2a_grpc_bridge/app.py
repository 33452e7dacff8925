"""Puts the HTTP bindings on an aiohttp application."""

from collections.abc import Callable

from aiohttp import web

from a2a_grpc import types as pb
from a2a_grpc.service.service import Service
from a2a_grpc_bridge.cards import CardPage
from a2a_grpc_bridge.jsonrpc import JsonRpc
from a2a_grpc_bridge.responses import EventSender


def add_routes(app: web.Application, service: Service, card: Callable[[], pb.AgentCard], prefix: str = "") -> None:
    jsonrpc = JsonRpc(service, EventSender())
    for path in {prefix or "/", f"{prefix}/"}:
        app.router.add_post(path, jsonrpc.handle)
    app.router.add_get(f"{prefix}/.well-known/agent-card.json", CardPage(card).handle)
