"""The manual's examples run, and its links and drawings match the product."""

import ast
import inspect
import re
import subprocess
import sys
from types import ModuleType

import pytest

from a2a_grpc.engine.phases import MOVES
from a2a_grpc.protocol.machine import TRANSITIONS, state_name
from tests.support.process import ROOT

README, MANUAL = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


async def test_the_first_screen_runs(spawn, tmp_path):
    agent, client = BLOCK.findall(README.read_text())
    (tmp_path / "poet.py").write_text(agent)
    server = await spawn("poet:agent", cwd=tmp_path)
    client = client.replace("http://127.0.0.1:8080", server.http_url)
    for command in (["-c", client], ["-m", "a2a_grpc", "chat", server.http_url]):
        printed = subprocess.check_output([sys.executable, *command], input="the sea\ncheerful\n", text=True)
        assert printed.strip() == "A cheerful song of the sea"


@pytest.mark.parametrize(
    "page", [each for each in MANUAL if BLOCK.search(each.read_text())], ids=lambda page: page.name
)
async def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "manual", module := ModuleType("manual"))
    text = page.read_text()
    for block in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]  # so that tracebacks give the page's lines
        result = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
        if inspect.isawaitable(result):
            await result


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_table_of_states_is_the_state_machine():
    manual = (ROOT / "docs/design.md").read_text()
    for state, following in TRANSITIONS.items():
        assert f"| {state_name(state)} | {', '.join(sorted(map(state_name, following))) or 'nothing'} |" in manual


def test_the_table_of_phases_is_the_runs():
    manual = (ROOT / "docs/design.md").read_text()
    for phase, following in MOVES.items():
        moves = ", ".join(each.name for each in sorted(following)) or "nothing"
        assert re.search(rf"^\| {phase.name} \| [^|]+ \| {moves} \|$", manual, re.MULTILINE)
