"""Logs, metrics and traces. Each wraps the server at start-up, so one that is off is not on any path."""

from importlib.util import find_spec

from a2a_grpc.errors import ConfigurationError

# prometheus_client keeps its values in the folder that this variable names.
SHARED_METRICS = "PROMETHEUS_MULTIPROC_DIR"


def require(extra: str, module: str) -> None:
    try:
        found = find_spec(module)
    except ModuleNotFoundError:  # of a package above it
        found = None
    if not found:
        raise ConfigurationError(f"{module} is not installed; install a2a-grpc with its [{extra}] extra")
