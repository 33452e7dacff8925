"""A receiver of push notifications, on loopback."""

from collections import defaultdict

from aiohttp import web

from a2a_grpc import Push
from tests.support.tasks import eventually, state

LOCAL = Push(allow=["127.0.0.1"], first_retry=0.01)


class Receiver:
    """Records every request by path. `behaviour` may give a path another reply than 200."""

    def __init__(self):
        self.requests, self.behaviour = defaultdict(list), {}

    async def handle(self, request):
        name = request.match_info["name"]
        self.requests[name].append((request.headers, await request.json()))
        return (name in self.behaviour and await self.behaviour[name](request)) or web.Response()

    def events(self, name):
        return [body for _, body in self.requests[name]]

    async def sees(self, name, wanted):
        await eventually(lambda: wanted in map(state, self.events(name)))
        return self.events(name)


async def listen(stack, handler):
    app = web.Application()
    app.router.add_post("/{name}", handler)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


def inline(url, **fields):
    return {"taskPushNotificationConfig": {"url": url, **fields}}
