"""Every benchmark runs to its end on a tiny input. No time is checked."""

import subprocess
import sys

import pytest

from tests.support.commands import REPOSITORY

PROGRAMS = [
    path.stem
    for path in sorted((REPOSITORY / "benchmarks").glob("*.py"))
    if '__name__ == "__main__"' in path.read_text()
]


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_benchmark_runs(name):
    line = [sys.executable, "-m", f"benchmarks.{name}", "--tiny"]
    ran = subprocess.run(line, cwd=REPOSITORY, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert len(ran.stdout.splitlines()) > 1
