import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def private_mounts():
    """A prefix that runs a command with mounts of its own."""
    prefix = ["unshare", "--map-root-user", "--mount"]
    trial = [*prefix, "mount", "-t", "tmpfs", "none", "/tmp"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs Linux mount namespaces")
    return prefix
