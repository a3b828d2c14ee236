"""An installed copy runs the main job away from the checkout."""

import json
import subprocess
import sys

import pytest

from tests.support.commands import REPOSITORY


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_clean_environment_runs_the_demo(origin, weights, tmp_path):
    def run(*words):
        ran = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    run(sys.executable, "-m", "venv", "environment")
    pip, package = tmp_path / "environment/bin/pip", f"git+file://{REPOSITORY}"
    if origin == "wheel":
        run(pip, "wheel", "--no-deps", REPOSITORY)
        (package,) = tmp_path.glob("*.whl")
    run(pip, "install", "--constraint", REPOSITORY / "constraints.txt", package)
    summary = json.loads(run(pip.with_name("distlda"), "demo", "--weights", weights, "--json"))
    assert summary["evaluate"]["map"] > 0.75
