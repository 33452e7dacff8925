"""The measurements behind docs/benchmarks.md. Run `python -m benchmarks --help`."""

import os

# For this process and the servers that it starts. a2a-sdk reads its switch when it is imported.
os.environ.update(OTEL_INSTRUMENTATION_A2A_SDK_ENABLED="false", NODE_ENV="production", GRPC_VERBOSITY="ERROR")
