"""Every bound and default in one place."""

from dataclasses import dataclass, fields

from a2a_grpc.errors import ConfigurationError

KIB = 1024
MIB = 1024 * KIB
DAY = 24 * 60 * 60.0

GRPC_ADDRESS = "127.0.0.1:50051"
HTTP_ADDRESS = "127.0.0.1:8080"
STORE_URL = "sqlite:///a2a-tasks.db"
MASTRA_PREFIX = "/api"

# Protobuf parsers stop at 100 levels. A JSON object takes three, and the envelope takes the rest.
MAX_NESTING = 30
MAX_ID_LENGTH = 256
DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100
# A page of tasks ends early once it holds this much.
PAGE_BYTES = 3 * MIB
# A listing misses no task whose status is stored within this many seconds of the time that it bears.
LISTING_SLACK_SECONDS = 5

# Values in one request. A page of tasks ends before it holds more.
MAX_VALUES = 150_000
# What a value counts for against a task's limit, beyond its own bytes.
VALUE_BYTES = 192
# The values of a task that is no larger than this are not worth counting.
UNCOUNTED_BYTES = 4 * KIB
# Work on a message or a task that is larger than this leaves the event loop.
LARGE_BYTES = 64 * KIB
# Once it is known to have no more values than this, it may stay until it has this size.
FEW_VALUES, HUGE_BYTES = 2_000, 4 * MIB
# `earlier_tasks` stops before its tasks pass this, counted as for the limit on a task.
EARLIER_TASKS_BYTES = 64 * MIB
# CPU time for finding where a value breaks a schema.
SCHEMA_SEARCH_SECONDS = 0.15
# CPU time for all of a value's patterns, and the most that a text's length times a pattern's counted repeats may be.
PATTERN_SECONDS, PATTERN_STEPS = 0.2, 5_000_000

# A reply or an event counts against the budget for bytes in flight from this size, and is sent in slices of that.
COUNTED_REPLY_BYTES, SLICE_BYTES = 512 * KIB, 192 * KIB
# Seconds that a call waits for room in that budget, and after which one that stands still gives up its room.
BUDGET_WAIT_SECONDS, STALL_SECONDS = 5.0, 10.0

# Output that an agent may produce before it has to wait for a commit.
RUN_AHEAD_BYTES = 256 * KIB
# Events that one stream holds in memory, and reads from the store at a time once it lags.
READER_BYTES = 256 * KIB
# What an event counts for in those two, beyond its content.
EVENT_BYTES = 128
# A commit takes no more writes once it has this much.
COMMIT_BYTES = 8 * MIB
# Commits of further chunks of text are this many seconds apart, so that each holds many. One that holds the chunks of
# many tasks is followed by this much for each, which is about twenty times what it took.
CHUNK_COMMIT_SECONDS, CHUNK_TASK_SECONDS = 0.01, 0.000_2
# A task's latest chunks are kept in its own row, until they come to this many bytes.
TAIL_BYTES = 384
# A running task is snapshotted when the log since the last snapshot outgrows both that snapshot and this.
SNAPSHOT_TAIL_BYTES = 64 * KIB
# Seconds that an agent which never awaits may keep its output, and the loop, to itself.
SLICE_SECONDS = 0.002
# An agent that keeps the loop to itself for this long is named in a warning.
BLOCKED_SECONDS = 0.5
# A process whose loop has been blocked for longer than this counts as frozen.
FROZEN_SECONDS = 60.0
# Events a second that agents with merge_chunks send at once, in one process. Past that, their chunks wait and merge.
MERGED_EVENTS_PER_SECOND = 4_000
MERGED_EVENTS_BURST = 200
# Those that wait go out this far apart, together, so that they share a commit.
MERGED_TICK_SECONDS = 0.025
# Each handler and each hook has up to this many threads.
HANDLER_THREADS = 64
# An a2a-sdk executor that has not returned this long after AUTH_REQUIRED is waiting for a credential itself.
ADAPTER_AUTH_SECONDS = 0.1
# How long its `cancel` may take before its `execute` is interrupted.
ADAPTER_CANCEL_SECONDS = 5.0
# The memory store drops finished tasks, and then refuses new ones, to stay under this.
MEMORY_STORE_BYTES = 256 * MIB
# Freed memory that `serve` may keep for the next large message, and the seconds after which it is given back.
FREED_BYTES, FREED_SECONDS = 256 * MIB, 10.0
# Seconds after which a silent PostgreSQL counts as down. A commit has one more for each MiB.
POSTGRES_SECONDS = 5.0
# A process's connections for reads and for occasional writes. Commits, leases and hints take five more.
POSTGRES_READERS, POSTGRES_WRITERS = 4, 2
# A longer scope is stored as a digest. With a context id, it has to fit in one entry of a PostgreSQL index.
SCOPE_BYTES = KIB

# An HTTP/2 connection takes no new request while its unfinished requests and unread replies come to this much.
CONNECTION_BYTES = 64 * MIB
# Seconds for a new connection to say which HTTP it speaks.
GREETING_SECONDS = 120.0

# Messages that one run may be sent, and the size of a conversation's state.
MAX_LETTERS = 1000
CONVERSATION_BYTES = 16 * MIB
# Queued tasks whose headers a process keeps in memory, in case it is the one that runs them.
REMEMBERED_CALLS = 1000

MAX_WEBHOOKS = 16  # for one task
MAX_WEBHOOK_FIELD = 8 * KIB  # its URL, token or credentials
# Webhooks being served at once by one process, and connections to one receiver.
DELIVERIES = 10_000
DELIVERIES_PER_HOST = 512
# A notification takes no more of a backlog of chunks once it has this much.
NOTIFICATION_CHARACTERS = 16 * KIB
# Webhooks whose repeats a PushReceiver can still tell.
REMEMBERED_WEBHOOKS = 100_000

# For which a draining server answers gRPC health checks with NOT_SERVING, before it sends its clients away.
LAME_DUCK_SECONDS = 2.0
# For open calls to receive their last events at shutdown, once every run is settled.
FAREWELL_SECONDS = 2.0
# Seconds for which a peer may leave a ping unanswered, and for which a card may be cached.
PING_TIMEOUT_SECONDS = 20.0
CARD_MAX_AGE = 300
# Cards kept ready to serve: one for each agent and each name that callers reach it by.
CACHED_CARDS = 1024

MAX_CARD_BYTES = 4 * MIB
MAX_CARD_SIGNATURES = 32
MAX_TOKEN_BYTES = 16 * KIB
MAX_HEADER_BYTES = 2 * MAX_TOKEN_BYTES
MIN_RSA_BITS = 2048
MIN_SECRET_LENGTH = 16
# Verified tokens that one scheme remembers, and the clock skew allowed in their times.
TOKEN_CACHE_BYTES = 8 * MIB
CLOCK_SKEW_SECONDS = 30
# Certificates, names and proxy addresses that MutualTls and Sidecar need not judge again.
REMEMBERED_PEERS = 1024
# A JWK Set's size, how long it is used, the least time between two fetches, and the longest fetch.
JWKS_BYTES = 1 * MIB
JWKS_SECONDS = 300.0
JWKS_COOLDOWN_SECONDS = 5.0
JWKS_TIMEOUT_SECONDS = 5.0
# Past this size, a request's credentials are checked before its body is read.
UNCHECKED_BODY_BYTES = 64 * KIB
# Seconds between looks at the certificate files.
TLS_RELOAD_SECONDS = 2.0

# A client's largest reply or event, unless it is told otherwise.
MAX_REPLY_BYTES = 1024 * MIB
MAX_REDIRECTS = 5
REMEMBERED_CARDS = 256
# Seconds to make a connection, to fetch a card or a token, and for a stream to close after its last event.
CONNECT_SECONDS = 10.0
FETCH_SECONDS = 30.0
STREAM_END_SECONDS = 1.0
# Seconds of silence after which a client pings. Most gRPC servers hang up on pings less than five minutes apart.
CLIENT_PING_SECONDS = 330.0
# A gRPC failure this close to its deadline is a timeout, because deadlines are rounded on the wire.
DEADLINE_SLACK_SECONDS = 0.05
# Seconds for which an address that has failed is left alone, if another can be used.
RECHECK_SECONDS = 1.0
# Seconds for an interface to show a sign of life, where the card has another to try.
SILENT_INTERFACE_SECONDS = 2.0
# Seconds before a blocking send's deadline at which it asks for its task's id.
TASK_ID_SECONDS = 1.0
# Retries in a row, and fewer while an agent has never answered. The wait doubles from the first to the longest.
CLIENT_RETRIES = 8
FIRST_CONTACT_RETRIES = 2
FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 5.0
# An agent that asks for a longer wait than this is not retried.
LONGEST_RETRY_AFTER = 60.0

# Seconds for one try at canceling or reading a delegate's task.
DELEGATE_CANCEL_SECONDS = 10.0
# Seconds after which a delegate's card is read again, and its connection replaced.
DELEGATE_CONNECTION_SECONDS = 300.0
# Tasks of one context that are searched for a message whose reply was lost.
DELEGATE_SEARCHED_TASKS = 1000
# Seconds for which a running ctx.step may hold up a question.
PARKING_SECONDS = 300.0
# The largest ctx.state that is compared between one delegation and the next.
COMPARED_STATE_BYTES = 64 * KIB
# A task's clean-up: its first and longest pause, how long it tries to cancel, and how many processes it may outlast.
JOB_PAUSE_SECONDS = 0.5, 300.0
JOB_SECONDS = DAY
JOB_TAKEOVERS = 20
# Jobs that one process takes over at a time.
TAKEN_JOBS = 200


@dataclass(frozen=True, slots=True)
class Limits:
    """The bounds that an operator can set. Sizes are in bytes and times in seconds."""

    request_bytes: int = 16 * MIB  # the largest request, after decompression
    task_bytes: int = 64 * MIB  # the largest task, with all its messages and output
    runs: int = 10_000  # the most runs at once in each process
    streams: int = 50_000  # the most open streams in each process
    # Tasks that wait in one agent's queue, over all processes.
    queued: int = 100_000
    keep_finished: float = 7 * DAY  # how long a task is kept after it has ended
    keep_waiting: float = 30 * DAY  # how long a task may wait for an answer, or in a queue, before it fails
    # How long a process may be silent before others count it as dead, and settle its tasks.
    lease: float = 15.0
    # How long runs may go on after a request to shut down.
    grace: float = 20.0
    # How long new tasks are still taken after SIGTERM, so that proxies can notice. It is at most half of `grace`.
    linger: float = 3.0
    caller_rate: float | None = None  # the most requests a second from one caller, in each process
    caller_runs: int | None = None  # the most running tasks of one caller, in each process
    # Under overload, a task that has waited this long to start is refused.
    wait: float = 0.2
    # Tasks that may have started and not be stored yet. Further ones wait.
    backlog: int = 500
    # The longest that a chunk of text waits for others to share its commit, when many tasks are streaming.
    chunk_delay: float = 0.05
    # Large requests and replies on their way in or out, after decompression.
    in_flight_bytes: int = 256 * MIB
    # How long a request's body may take to arrive.
    upload: float = 30.0
    # The time between pings on a silent SSE stream or gRPC connection.
    keep_alive: float = 15.0
    # A connection this old is asked to make way for a new one. Calls that are open on it go on.
    connection_age: float = 300.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            may_be_zero = field.name in ("grace", "linger", "chunk_delay")
            if not (isinstance(value, int | float) and (value > 0 or (may_be_zero and value == 0))):
                least = "zero or above" if may_be_zero else "above zero"
                raise ConfigurationError(f"the limit {field.name} must be a number, {least}, not {value!r}")
