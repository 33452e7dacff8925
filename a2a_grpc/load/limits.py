"""The load generator's bounds."""

from a2a_grpc.limits import MIB

# A payload file or a saved result.
MAX_LOAD_FILE_BYTES = 64 * MIB
# Calls or subscribers in flight.
MAX_LOAD_CALLS = 100_000
# Calls due each second in one process. It could not even count many more as late.
MAX_LOAD_RATE = 50_000
