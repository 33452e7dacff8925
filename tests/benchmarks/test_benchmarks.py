import json
import re
import subprocess
import sys

import pytest

from a2a_grpc import Failed
from benchmarks.h2load import Workload
from benchmarks.processes import ROOT, Failure
from benchmarks.sections.profile import shares
from tests.support.programs import need


@pytest.fixture(autouse=True)
def h2load():
    need("h2load", "h2load")


def test_a_quick_run_writes_the_results_the_page_and_the_chart(tmp_path):
    chosen = ["--row", "a2a-grpc, memory", "--row", "floor", "--column", "gRPC task", "--column", "SSE"]
    command = [sys.executable, "-m", "benchmarks", "versus", "--quick", "--seconds", "0.1", *chosen]
    subprocess.run([*command, "--output", tmp_path], cwd=ROOT, check=True)

    cells = json.loads((tmp_path / "benchmarks/results.json").read_bytes())["versus"]["cells"]
    assert [cell["rate"][0] > 0 for row in cells.values() for cell in row.values()] == [True] * 4
    assert "**not measured**" in (tmp_path / "docs/benchmarks.md").read_text()
    assert "a2a-grpc, memory" in (tmp_path / "docs/benchmarks.svg").read_text()
    assert re.search(r"\| a2a-sdk, both in memory [ |]+\n", (tmp_path / "README.md").read_text())  # no old figure stays


def test_a_profile_tells_threads_apart_by_what_they_run():
    loop = [(1, "(/usr/lib/libpython3.11.so)"), (1, "([kernel.kallsyms])")]
    writer = [(2, "(/env/apsw/__init__.so)"), *[(2, "([kernel.kallsyms])")] * 2]
    poller = [(3, "([kernel.kallsyms])")] * 5
    assert {name: share for name, share in shares(loop + writer + poller, 1).items() if share} == {
        "Loop: Python": 0.1,
        "Loop: kernel": 0.1,
        "SQLite's writer": 0.1,
        "SQLite's writer: kernel, with fsync": 0.2,
        "gRPC's own threads": 0.5,
    }


@pytest.mark.parametrize("binding", ["gRPC", "JSON-RPC"])
async def test_errors_do_not_count_as_speed(serve, binding):
    outcomes = iter(["token "])

    async def works_once(ctx):
        return next(outcomes, None) or Failed()

    case = Workload(binding).on(await serve(works_once))
    await case.check()
    with pytest.raises(Failure, match="replies averaged"):
        await case.drive(50)
    with pytest.raises(Failure, match="did not complete"):
        await case.check()
