"""What TLS costs, and HTTP on the port that gRPC uses."""

import socket

from benchmarks import processes
from benchmarks.bench import Contender
from benchmarks.section import CPU, Section
from benchmarks.sections.paced import paced
from benchmarks.sections.versus import ON_GRPCIO, WORKLOADS
from tests.support.authority import Authority

_FIGURES = {**CPU, "rate": "Tasks or events a second"}


def _workloads(bench, binding):
    return {column: each for column, each in (paced(bench) | WORKLOADS).items() if each.binding == binding}


def _tls(bench):
    (folder := bench.path(".tls")).mkdir()
    authority = Authority(folder)
    cert, key = authority.server()
    secure = ("--tls-cert", cert, "--tls-key", key)

    def serving(*options, **changes):
        return Contender(lambda bench: processes.ours(bench.sqlite(), *options), changes=changes)

    rows = {
        "nghttp2, plain": serving(),
        "nghttp2, TLS": serving(*secure, authority=authority),
        "grpcio, plain": serving(*ON_GRPCIO),
        "grpcio, TLS": serving(*ON_GRPCIO, *secure, authority=authority),
    }
    return bench.side_by_side(rows, _workloads(bench, "gRPC"), seconds=0.5, repeats=5)


TLS = Section(
    "tls",
    "TLS",
    "The paced events, bursts and tasks above, on SQLite. Each sample makes one connection, with a P-256 certificate.",
    _tls,
    _FIGURES,
)


def _on_one_port(bench):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return processes.ours(bench.sqlite(), port=probe.getsockname()[1])


ONE_PORT = Section(
    "one-port",
    "HTTP on the gRPC port",
    "JSON-RPC and SSE on SQLite, without TLS, where `--grpc` and `--http` name the same address. "
    "Over HTTP/1.1 each call in flight has a connection, and over HTTP/2 they all share one. "
    "On a machine that is too slow to start 1,000 paced streams within about half a second, the server refuses the "
    "rest as an [overload](deployment.md#overload). h2load does not try again, so that case fails.",
    lambda bench: bench.side_by_side(
        {
            "HTTP/1.1, a port of its own": Contender(lambda bench: processes.ours(bench.sqlite())),
            "HTTP/1.1, shared port": Contender(_on_one_port),
            "HTTP/2, shared port": Contender(_on_one_port, changes={"http2": True}),
        },
        _workloads(bench, "JSON-RPC"),
        seconds=0.5,
        repeats=5,
    ),
    _FIGURES,
)
