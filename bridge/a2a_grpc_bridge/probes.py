"""Pages for an orchestrator and a scraper. They take any Host and need no credentials."""

from collections.abc import Awaitable, Callable

from aiohttp import web

_FRESH = {"Cache-Control": "no-store"}


def add_probes(app: web.Application, is_ready: Callable[[], bool]) -> None:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="alive\n", headers=_FRESH)

    async def ready(_: web.Request) -> web.Response:
        if is_ready():
            return web.Response(text="ready\n", headers=_FRESH)
        return web.Response(text="not ready\n", status=503, headers=_FRESH)

    app.router.add_get("/healthz", live)
    app.router.add_get("/readyz", ready)


def add_metrics(app: web.Application, page: Callable[[], Awaitable[bytes]]) -> None:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await page(), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    app.router.add_get("/metrics", metrics)
