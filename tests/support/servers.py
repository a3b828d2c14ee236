"""Real servers on loopback: S3, and a Dask cluster."""

import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, contextmanager

from tests.support.commands import free_port, is_listening, wait_until

SECRET = "loopback-only-secret-3f9a"
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class S3Server:
    """MinIO if it is on the PATH, and moto's server if not."""

    def __init__(self, folder):
        self.port, self._folder, self.is_minio = free_port(), folder, bool(shutil.which("minio"))
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "loopback-only-key",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        if self.is_minio:
            command = ["minio", "server", "--address", f"127.0.0.1:{self.port}", str(self._folder)]
        settings = {
            "MINIO_ROOT_USER": self.environment["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        self._process = subprocess.Popen(command, env=os.environ | settings, **_QUIET)
        wait_until(self._is_ready)

    def _is_ready(self):
        page = "minio/health/cluster" if self.is_minio else "moto-api/"
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/{page}", timeout=5):
                return True
        except OSError:
            return False

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def stopped(self):
        """moto keeps its objects in memory, so it is frozen and not killed."""
        self.stop() if self.is_minio else self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.start() if self.is_minio else self._process.send_signal(signal.SIGCONT)


@contextmanager
def dask_cluster(workers=2, env=None, protocol="tcp", worker_prefix=(), memory_limit="auto"):
    """A scheduler and workers started as on a real cluster. Gives the scheduler's address."""
    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address = f"{protocol}://127.0.0.1:{port}"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    loopback += ["--protocol", protocol]

    with ExitStack() as exits:

        def launch(command):
            environment = os.environ | (env or {})
            process = subprocess.Popen(command, env=environment, start_new_session=True, **_QUIET)
            exits.callback(process.wait)
            exits.callback(os.killpg, process.pid, signal.SIGKILL)

        launch([*dask, "scheduler", "--port", str(port), *loopback])
        wait_until(lambda: is_listening(port))
        limits = ["--nthreads", "1", "--memory-limit", memory_limit]
        for _ in range(workers):
            launch([*worker_prefix, *dask, "worker", address, *limits, *loopback])
        yield address
