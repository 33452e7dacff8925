"""Finds the programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest


def find_program(name):
    """Debian keeps these off the path."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: float(folder.parent.name))
    folders = [os.environ.get("PATH", ""), *map(str, reversed(versions)), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def need(program, package):
    """Its path. Without it the test is skipped, except in CI."""
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return find_program(program) or stop(f"{package} is not installed")
