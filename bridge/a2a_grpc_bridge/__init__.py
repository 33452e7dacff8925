"""The HTTP bindings. They know no framework: aiohttp and ASGI each carry requests to them, and replies back."""
