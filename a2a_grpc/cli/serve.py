"""`a2a-grpc serve`."""

from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from a2a_grpc.cli import units
from a2a_grpc.cli.console import start_beside_server
from a2a_grpc.cli.loading import load_agent
from a2a_grpc.engine.push.settings import Push
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.http2 import GrpcEngine
from a2a_grpc.limits import GRPC_ADDRESS, HTTP_ADDRESS, MASTRA_PREFIX, STORE_URL, Limits

_DEFAULT = Limits()


class ServeCommand(TyperCommand):
    """Shows sizes and times in its help as people write them."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        for option in self.params:
            if option.metavar in ("SIZE", "TIME") and isinstance(option.default, (int, float)):
                option.default = (units.size_text if option.metavar == "SIZE" else units.time_text)(option.default)


def _option(name: str, description: str, **settings: Any) -> Any:
    """Every option can also come from the environment: --keep-finished from A2A_KEEP_FINISHED."""
    return typer.Option(f"--{name}", envvar=f"A2A_{name.upper().replace('-', '_')}", help=description, **settings)


_limit = partial(_option, rich_help_panel="Limits")
_time = partial(_limit, parser=units.seconds, metavar="TIME")
_size = partial(_limit, parser=units.size, metavar="SIZE")
_security = partial(_option, rich_help_panel="Security")
_reach = partial(_option, rich_help_panel="How clients reach it")
_telemetry = partial(_option, rich_help_panel="Telemetry")


def serve(
    agents: Annotated[list[str], typer.Argument(metavar="MODULE:AGENT", envvar="A2A_AGENTS")],
    grpc: Annotated[str, _option("grpc", "HOST:PORT or unix:PATH for gRPC, or off.")] = GRPC_ADDRESS,
    http: Annotated[str, _option("http", "HOST:PORT or unix:PATH for HTTP, or off.")] = HTTP_ADDRESS,
    grpc_engine: Annotated[GrpcEngine, _option("grpc-engine", "auto is nghttp2 with the extra `fast`.")] = "auto",
    store: Annotated[str, _option("store", "sqlite:///PATH, postgresql://... or memory.")] = STORE_URL,
    workers: Annotated[int, _option("workers", "Processes that share the ports and the store.", min=1)] = 1,
    reload: Annotated[bool, _option("reload", "Restart when a Python file below this folder changes.")] = False,
    console: Annotated[bool, _option("console", "Open a page in your browser for talking with the agent.")] = False,
    legacy: Annotated[bool, typer.Option(envvar="A2A_LEGACY", help="Serve protocol 0.3 beside 1.0.")] = True,
    push: Annotated[bool, typer.Option(envvar="A2A_PUSH", help="Send push notifications.")] = True,
    push_allow: Annotated[
        list[str] | None, _option("push-allow", "A private host or network to admit as a webhook.")
    ] = None,
    request_bytes: Annotated[int, _size("max-request", "Largest request.")] = _DEFAULT.request_bytes,
    task_bytes: Annotated[int, _size("max-task", "Largest task.")] = _DEFAULT.task_bytes,
    in_flight_bytes: Annotated[
        int, _size("max-in-flight", "Large requests and replies under way.")
    ] = _DEFAULT.in_flight_bytes,
    runs: Annotated[int, _limit("max-runs", "Most tasks running at once.")] = _DEFAULT.runs,
    streams: Annotated[int, _limit("max-streams", "Most open streams.")] = _DEFAULT.streams,
    queued: Annotated[int, _limit("max-queued", "Most tasks in an agent's queue.")] = _DEFAULT.queued,
    keep_finished: Annotated[float, _time("keep-finished", "Life of a finished task.")] = _DEFAULT.keep_finished,
    keep_waiting: Annotated[float, _time("keep-waiting", "Longest wait for an answer.")] = _DEFAULT.keep_waiting,
    lease: Annotated[float, _time("lease", "Silence after which a process counts as dead.")] = _DEFAULT.lease,
    grace: Annotated[float, _time("grace", "Time for runs to end after SIGTERM.")] = _DEFAULT.grace,
    linger: Annotated[float, _time("linger", "Part of that in which new tasks are still taken.")] = _DEFAULT.linger,
    wait: Annotated[float, _time("max-wait", "Under overload, the longest wait to start a task.")] = _DEFAULT.wait,
    backlog: Annotated[int, _limit("max-backlog", "Most tasks waiting for their first commit.")] = _DEFAULT.backlog,
    chunk_delay: Annotated[
        float, _time("max-chunk-delay", "Under load, the longest wait of a chunk for its commit.")
    ] = _DEFAULT.chunk_delay,
    upload: Annotated[float, _time("max-upload", "Time for a request's body to arrive.")] = _DEFAULT.upload,
    keep_alive: Annotated[float, _time("keep-alive", "Time between pings on a silent stream.")] = _DEFAULT.keep_alive,
    connection_age: Annotated[
        float, _time("connection-age", "Age at which clients are asked to reconnect.")
    ] = _DEFAULT.connection_age,
    caller_rate: Annotated[float | None, _limit("max-caller-rate", "Most requests a second from one caller.")] = None,
    caller_runs: Annotated[int | None, _limit("max-caller-runs", "Most running tasks of one caller.")] = None,
    tls_cert: Annotated[Path | None, _security("tls-cert", "PEM certificate chain, for both ports.")] = None,
    tls_key: Annotated[Path | None, _security("tls-key", "Its PEM private key.")] = None,
    tls_client_ca: Annotated[Path | None, _security("tls-client-ca", "Require certificates from this CA.")] = None,
    signing_keys: Annotated[list[Path] | None, _security("signing-key", "A key file to sign cards with.")] = None,
    allow_anonymous: Annotated[bool, _security("allow-anonymous", "Serve beyond loopback with no auth.")] = False,
    public_url: Annotated[str, _reach("public-url", "The HTTP address for cards, behind a proxy.", metavar="URL")] = "",
    public_grpc: Annotated[str, _reach("public-grpc", "The gRPC address for cards.", metavar="HOST:PORT")] = "",
    mastra_prefix: Annotated[str, _reach("mastra-prefix", "The apiPrefix of Mastra's clients.")] = MASTRA_PREFIX,
    allowed_hosts: Annotated[list[str] | None, _reach("allow-host", "A name to accept in the Host header.")] = None,
    proxies: Annotated[list[str] | None, _reach("trusted-proxy", "Heed X-Forwarded-* from this network.")] = None,
    cors_origins: Annotated[list[str] | None, _reach("cors-origin", "A web origin that may call.")] = None,
    metrics: Annotated[str, _telemetry("metrics", "HOST:PORT for Prometheus metrics, or off.")] = "off",
    tracing: Annotated[bool, _telemetry("tracing", "Export OpenTelemetry spans, as OTEL_* variables say.")] = False,
    access_log: Annotated[bool, _telemetry("access-log", "Log each call when it ends.")] = False,
    log_format: Annotated[Literal["text", "json"], _telemetry("log-format", "How to write the log.")] = "text",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], _telemetry("log-level", "The least that is logged.")
    ] = "info",
) -> None:
    """Serve agents over gRPC and HTTP."""
    options = dict(locals())  # each worker calls this function again with them
    from a2a_grpc.server.supervisor import SupervisorPipe
    from a2a_grpc.telemetry import logs

    logs.configure(log_format, log_level)
    if console and not SupervisorPipe.current:
        start_beside_server(grpc, http, tls=bool(tls_cert))
    if (workers > 1 or reload) and not SupervisorPipe.current:
        from a2a_grpc.server.workers import run_workers

        if workers > 1 and store == "memory":
            raise ConfigurationError("workers cannot share the memory store; use SQLite or PostgreSQL")
        listeners = {"grpc": grpc, "http": http, "metrics": metrics}
        run_workers(partial(serve, **options), listeners, workers, grace, reload=reload)
        return

    from a2a_grpc.auth.tls import Tls
    from a2a_grpc.server.process import exit_soon, run
    from a2a_grpc.server.server import Server

    limits = Limits(**{limit.name: options[limit.name] for limit in fields(Limits) if limit.name in options})
    if (tls_cert or tls_key or tls_client_ca) and not (tls_cert and tls_key):
        raise ConfigurationError("TLS needs both --tls-cert and --tls-key")
    server = Server(
        [load_agent(target) for target in agents],
        grpc=None if grpc == "off" else grpc,
        http=None if http == "off" else http,
        grpc_engine=grpc_engine,
        store=store,
        limits=limits,
        push=Push(allow=push_allow or ()) if push else None,
        tls=Tls(tls_cert, tls_key, tls_client_ca) if tls_cert and tls_key else None,
        allow_anonymous=allow_anonymous,
        signing_keys=signing_keys or (),
        legacy=legacy,
        public_url=public_url,
        public_grpc=public_grpc,
        mastra_prefix=mastra_prefix,
        allowed_hosts=allowed_hosts or (),
        trusted_proxies=proxies or (),
        cors_origins=cors_origins or (),
        metrics=None if metrics == "off" else metrics,
        tracing=tracing,
        log_ids=log_format == "json",
        access_log=access_log,
        share_ports=SupervisorPipe.current is not None,
    )
    with ExitStack() as running:
        if tracing:
            from a2a_grpc.telemetry.tracing import exporting

            running.enter_context(exporting(next(iter(server.service.agents))))
        run(server)
    exit_soon()
