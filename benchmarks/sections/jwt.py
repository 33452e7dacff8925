"""What a repeated token adds to a task."""

import copy
import json
import time

from joserfc import jwt

from a2a_grpc.auth.jose import generate_key, public_set
from a2a_grpc.load.scenarios import send
from a2a_grpc.protocol.ids import new_id
from benchmarks import processes
from benchmarks.generated import connect, generated
from benchmarks.section import CPU, Section, Target

_PLAIN, _KEYED, _TOKEN = "anonymous", "anonymous, with an Idempotency-Key", "the same JWT on each call"


async def _send_with_key(attempt):
    attempt.caller = copy.copy(attempt.caller)
    attempt.caller.headers = {"idempotency-key": new_id()}
    await send(attempt)


async def _measure(bench):
    key = generate_key("ES256")
    claims = {"iss": "https://issuer.example", "aud": "bench", "sub": "bench", "exp": int(time.time()) + 3600}
    token = jwt.encode({"alg": "ES256", "kid": key.kid}, claims, key)

    async def make_case(row, store):
        agent, credentials, scenario = row
        server = await bench.serve(processes.ours(store(), agent=agent), BENCH_KEYS=json.dumps(public_set([key])))
        return generated(server, await connect(bench, server, credentials=credentials), scenario)

    rows = {_PLAIN: ("agent", None, send), _KEYED: ("agent", None, _send_with_key), _TOKEN: ("guarded", token, send)}
    await bench.grid(rows, {"memory": lambda: "memory", "SQLite": bench.sqlite}, make_case, seconds=0.6, repeats=5)


JWT = Section(
    "jwt",
    "A repeated JWT",
    "gRPC tasks, each with its own message id. An authenticated caller's message is always deduplicated, which "
    "on SQLite commits its retry key before the agent runs, so a quick task takes two commits. The middle row does "
    "that too, with no token, as our client always does.",
    _measure,
    CPU,
    [
        Target(f"JWT over {row}; {store}", (_TOKEN, store), (row, store), at_most=1.1)
        for row in (_PLAIN, _KEYED)
        for store in ("memory", "SQLite")
    ],
)
