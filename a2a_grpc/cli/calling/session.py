"""What every calling command shares: the connection's options, and exit codes in place of tracebacks."""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from a2a_grpc.cli import units
from a2a_grpc.cli.calling.inputs import read_headers, read_json_file
from a2a_grpc.cli.calling.screen import Exit, Screen
from a2a_grpc.errors import A2AError, ConfigurationError, RemoteError, TaskFailed, UntrustedCard

if TYPE_CHECKING:
    from a2a_grpc.client.client import Client

_SCHEME = r"[\w+]+://|unix(?:\+tls)?:"

TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
_JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, one value to a line.")]
AS_JSON = inspect.Parameter("as_json", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=False, annotation=_JsonFlag)


def _option(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="Connection", **settings)


def _connect(
    agent: Annotated[
        str,
        typer.Argument(metavar="AGENT", help="Its URL, its card's URL or file, a gRPC address, or a list: A,B."),
    ],
    token: Annotated[str | None, _option("A bearer token.", envvar="A2A_TOKEN")] = None,
    header: Annotated[list[str] | None, _option("A header to send.", "--header", "-H", metavar="NAME:VALUE")] = None,
    binding: Annotated[str | None, _option("grpc, jsonrpc or rest.")] = None,
    protocol: Annotated[str | None, _option("1.0 or 0.3.", metavar="VERSION")] = None,
    tenant: Annotated[str, _option("The tenant, or one of a server's several agents.")] = "",
    timeout: Annotated[float | None, _option("Give up after this long.", parser=units.seconds, metavar="TIME")] = None,
    verify: Annotated[str | None, _option("Keys that must have signed the card.", metavar="FILE|URL")] = None,
    ca: Annotated[Path | None, _option("Authorities to trust, in PEM form.")] = None,
    cert: Annotated[Path | None, _option("A client certificate, in PEM form.")] = None,
    key: Annotated[Path | None, _option("Its private key.")] = None,
    allow_cleartext: Annotated[
        bool, _option("Go without TLS, even with credentials or after https.", "--allow-cleartext")
    ] = False,
) -> "Client":
    from a2a_grpc.client.client import connect

    is_file = not re.match(_SCHEME, agent) and (agent.endswith(".json") or os.path.isfile(agent))
    return connect(
        read_json_file(agent) if is_file else re.split(f", ?(?={_SCHEME})", agent),
        credentials=token or None,
        headers=read_headers(header or []),
        binding=binding,  # type: ignore[arg-type]  # the client checks both
        version=protocol,  # type: ignore[arg-type]
        tenant=tenant,
        timeout=timeout,
        verify=verify,
        ca=ca,
        cert=cert,
        key=key,
        allow_cleartext=allow_cleartext,
    )


def with_open_client(command: Callable[..., Exit | None]) -> Callable[..., None]:
    """Makes a command of a function that takes an open BlockingClient, a Screen and its own options."""

    @wraps(command)
    def opening(client: "Client", screen: Screen, **given: Any) -> Exit | None:
        from a2a_grpc.client.blocking import BlockingClient, wait_for

        with BlockingClient(wait_for(client)) as opened:
            return command(opened, screen, **given)

    return with_unopened_client(opening)


def with_unopened_client(command: Callable[..., Exit | None], *, prints_json: bool = True) -> Callable[..., None]:
    """The same for a function that takes a Client which is not open yet."""
    target, *connection = inspect.signature(_connect).parameters.values()
    own = list(inspect.signature(command).parameters.values())[2:]
    if prints_json:
        own.append(AS_JSON)

    def run(*, as_json: bool = False, **given: Any) -> None:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own log repeats what our errors say
        screen = Screen(as_json)
        with _exit_codes(screen):
            client = _connect(**{each.name: given.pop(each.name) for each in (target, *connection)})
            code = command(client, screen, **given)
        raise typer.Exit(code or Exit.OK)

    run.__signature__ = inspect.Signature([target, *own, *connection])  # type: ignore[attr-defined]
    run.__name__, run.__doc__, run.__annotations__ = command.__name__, command.__doc__, {}
    return run


@contextmanager
def _exit_codes(screen: Screen) -> Iterator[None]:
    try:
        yield
        return
    except TaskFailed as error:
        screen.note(f"a2a-grpc: {error}")
        code = Exit.TASK_FAILED
    except RemoteError as error:
        screen.error(error.reason, str(error))
        code = Exit.UNREACHABLE if error.reason in ("UNAVAILABLE", "TLS_FAILED") else Exit.REFUSED
    except UntrustedCard as error:
        screen.error("UNTRUSTED_CARD", str(error))
        code = Exit.UNTRUSTED
    except (ConfigurationError, A2AError) as error:
        screen.error("USAGE", str(error))
        code = Exit.USAGE
    except UnicodeError as error:
        source = "standard input" if isinstance(error, UnicodeDecodeError) else "an argument"
        screen.error("USAGE", f"{source} is not UTF-8 text; send other content with --file")
        code = Exit.USAGE
    except TimeoutError as error:
        screen.error("TIMEOUT", str(error) or "timed out")
        code = Exit.TIMEOUT
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except BrokenPipeError:
        code = Exit.BROKEN_PIPE
    if screen.followed_task and code in (Exit.TIMEOUT, Exit.INTERRUPTED, Exit.UNREACHABLE):
        screen.note(f"Task {screen.followed_task} was not canceled; `a2a-grpc watch` follows it again.")
    raise typer.Exit(code)
