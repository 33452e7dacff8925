"""The HTTP bindings, on aiohttp. They call the same service object as gRPC does, in process."""
