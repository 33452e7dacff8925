"""The tests have the source's folders, and share code only through modules that hold no tests."""

import ast

from tests.support.process import ROOT

TESTS = ROOT / "tests"


def packages(folder):
    return {path.parent.name for path in folder.glob("[!_]*/__init__.py")}


def test_the_folders_are_those_of_the_source():
    parts = packages(ROOT / "a2a_grpc") | {"bridge", "benchmarks"}
    tested = {path.parent.name for path in TESTS.glob("*/test_*.py")}
    assert tested == parts | {"chaos", "interop", "support", "upgrade"}
    assert packages(TESTS) == tested
    assert {path.stem for path in TESTS.glob("test_*.py")} == {"test_docs", "test_examples", "test_layout"}


def imported_names(path):
    """The parts of every name that it imports from the tests."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                names = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if names[0] == "tests" or getattr(node, "level", 0):
                    yield from names


def test_no_test_module_is_imported():
    folders = [path.parent for top in (TESTS, ROOT / "benchmarks") for path in top.glob("*/__init__.py")]
    files = [path for folder in (TESTS, ROOT / "benchmarks", *folders) for path in folder.glob("*.py")]
    assert [(path, name) for path in files for name in imported_names(path) if name.startswith("test_")] == []
