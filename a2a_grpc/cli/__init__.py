"""The `a2a-grpc` command. Commands import what they need when they run, so that `--help` is quick."""

import sys

import typer

from a2a_grpc.cli.bench import bench, bench_compare
from a2a_grpc.cli.calling import add_commands
from a2a_grpc.cli.keygen import keygen
from a2a_grpc.cli.serve import ServeCommand, serve
from a2a_grpc.errors import ConfigurationError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command(cls=ServeCommand)(serve)
add_commands(app)
app.command()(keygen)
app.command()(bench)
app.command()(bench_compare)


@app.callback()
def _about() -> None:
    """Serve and call A2A agents."""


def main() -> None:
    try:
        app(prog_name="a2a-grpc")
    except ConfigurationError as error:
        print(f"a2a-grpc: {error}", file=sys.stderr)
        sys.exit(2)
