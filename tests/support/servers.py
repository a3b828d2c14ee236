"""Real servers on loopback: S3, emulators of two more clouds, and a Dask cluster."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, contextmanager

import psutil

from tests.support.commands import REPOSITORY, free_port, is_listening, wait_until

SECRET = "loopback-only-secret-3f9a"
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class S3Server:
    """MinIO if it is on the PATH, and moto's server if not."""

    def __init__(self, folder, may_be_minio=True):
        self.port, self._folder = free_port(), folder
        self.is_minio = may_be_minio and bool(shutil.which("minio"))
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

    def core_seconds(self):
        return sum(psutil.Process(self._process.pid).cpu_times()[:2])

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


def gcs_environment(port):
    """Anonymous, and with none of gcsfs's probes of a metadata address or of Google."""
    return {
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
        "GCSFS_NO_TELEMETRY": "1",
        "NO_GCE_CHECK": "true",
        "FSSPEC_GCS": json.dumps({"token": "anon", "project": "loopback"}),
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    }


def azure_environment(port, secret=SECRET):
    """With a connection string, adlfs looks for no other credentials."""
    key = base64.b64encode(secret.encode()).decode()
    return {
        "AZURITE_ACCOUNTS": f"loopback:{key}",
        "AZURE_STORAGE_CONNECTION_STRING": (
            f"AccountName=loopback;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/loopback"
        ),
    }


@contextmanager
def emulator(protocol, folder):
    """Of Google Cloud Storage or of Azure. Gives the environment that leads a client to it."""
    port = free_port()
    if protocol == "gs":
        command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--quiet"]
        command += ["--host", "127.0.0.1", "--port", str(port)]
    else:
        command = ["azurite-blob", "--disableTelemetry", "--inMemoryPersistence", "--silent"]
        command += ["--skipApiVersionCheck", "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    environment = (gcs_environment if protocol == "gs" else azure_environment)(port)
    with subprocess.Popen(command, env=os.environ | environment, cwd=folder, **_QUIET) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield environment
        finally:
            process.kill()


def tls_environment(folder):
    """The recipes' TLS settings, with new certificates in `folder`."""
    script = REPOSITORY / "deploy/make-certificates.sh"
    subprocess.run(["sh", script, folder], check=True, capture_output=True)
    tls = {"DASK_CONFIG": str(REPOSITORY / "deploy/dask-tls.yaml")}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(folder / "tls.crt")
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = str(folder / "tls.key")
    return tls | {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(folder / "ca.crt")}


@contextmanager
def dask_cluster(
    workers=2, env=None, protocol="tcp", worker_prefix=(), memory_limit="auto", http_port=0
):
    """A scheduler and workers started as on a real cluster. Gives the scheduler's address."""
    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address = f"{protocol}://127.0.0.1:{port}"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--protocol", protocol]

    with ExitStack() as exits:

        def launch(command):
            environment = os.environ | (env or {})
            process = subprocess.Popen(command, env=environment, start_new_session=True, **_QUIET)
            exits.callback(process.wait)
            exits.callback(os.killpg, process.pid, signal.SIGKILL)

        ports = ["--port", str(port), "--dashboard-address", f"127.0.0.1:{http_port}"]
        launch([*dask, "scheduler", *ports, *loopback])
        wait_until(lambda: is_listening(port))
        limits = ["--nthreads", "1", "--memory-limit", memory_limit]
        loopback += ["--dashboard-address", "127.0.0.1:0"]
        for _ in range(workers):
            launch([*worker_prefix, *dask, "worker", address, *limits, *loopback])
        yield address
