"""A real S3 server, and workers that share nothing else with the client."""

import errno
import sys
import time

import fsspec
import pytest
from distributed import Client
from fsspec.implementations.memory import MemoryFileSystem

import distlda
from distlda import DistldaError
from distlda.errors import UnreachableError
from distlda.sources import walk
from distlda.storage import files
from tests.support.commands import (
    assert_same_tags,
    finish,
    read_result,
    start,
    wait_until,
)
from tests.support.commands import distlda as command
from tests.support.servers import SECRET, dask_cluster, tls_environment
from tests.support.stores import paint

SETTINGS = ("--set", "topics=4", "--set", "iterations=4")


@pytest.fixture
def uploaded(s3, bucket, collection):
    s3.put(str(collection), f"{bucket}/photos", recursive=True)
    return f"{bucket}/photos"


@pytest.mark.slow
def test_a_tls_cluster_whose_workers_see_no_disk_of_the_client(
    s3, bucket, uploaded, collection, weights, expected, tmp_path, tmp_path_factory, private_mounts
):
    tls = tls_environment(tmp_path / "certificates")
    private = tmp_path_factory.mktemp("private")
    hide = "".join(f"mount -t tmpfs none {folder} && " for folder in (collection, weights, private))
    prefix = [*private_mounts, "sh", "-c", hide + 'exec "$@"', "sh"]

    with dask_cluster(env=tls, protocol="tls", worker_prefix=prefix) as address:
        joined = ("--scheduler", address, "--partition-rows", 50)
        logs = command(
            "train",
            f"{uploaded}/train.csv",
            f"{bucket}/model",
            "--weights",
            weights,
            *SETTINGS,
            *joined,
            env=tls,
        )
        logs += command(
            "annotate",
            f"{bucket}/model",
            f"{uploaded}/train.csv",
            f"{bucket}/out.csv",
            "--top-k",
            9,
            *joined,
            env=tls,
        )
        assert_same_tags(read_result(f"{bucket}/out.csv"), expected)

        for source, store, hidden in (
            (collection, f"{bucket}/s", collection),
            (uploaded, private / "s", private),
        ):
            _, error = command(
                "ingest", source, store, "--weights", weights, *joined, "--quiet", env=tls, status=1
            )
            assert f"cannot see {hidden}/" in error
        without_certificate = {name: value for name, value in tls.items() if "CLIENT" not in name}
        without_certificate |= {
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": "None",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s",
        }
        _, error = command(
            "ingest", uploaded, f"{bucket}/s", *joined, env=without_certificate, status=1
        )
        assert "Cannot join the scheduler" in error
    assert SECRET not in "".join(logs)
    assert not any(
        SECRET.encode() in data for data in s3.cat(bucket, recursive=True, on_error="omit").values()
    )


def test_no_credential_enters_a_task_graph(bucket, uploaded, weights, monkeypatch):
    import cloudpickle

    graphs = []
    with dask_cluster(workers=1) as address, Client(address) as client:
        for name in ("compute", "persist"):

            def record(tasks, send=getattr(client, name), **options):  # noqa: B008
                graphs.append(cloudpickle.dumps(tasks))
                return send(tasks, **options)

            monkeypatch.setattr(client, name, record)
        distlda.train(f"{uploaded}/test.csv", f"{bucket}/model", weights=weights)
        distlda.annotate(f"{bucket}/model", f"{bucket}/model.store", f"{bucket}/out")
        with pytest.raises(DistldaError, match="cannot see memory://store"):
            distlda.ingest(uploaded, "memory://store")
        sampling = client.run(lambda dask_worker: "profile" in dask_worker.periodic_callbacks)
    assert list(sampling.values()) == [sys.version_info[:2] != (3, 11)]
    assert bucket.encode() in b"".join(graphs)
    assert SECRET.encode() not in b"".join(graphs)


def test_another_version_on_the_workers_is_named_first(photos, tmp_path):
    (other := tmp_path / "site/distlda-0.0.1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: distlda\nVersion: 0.0.1\n")
    with dask_cluster(workers=1, env={"PYTHONPATH": str(other.parent)}) as address:
        _, error = command("ingest", photos, tmp_path / "store", "--scheduler", address, status=1)
    assert f"has distlda 0.0.1, and this client has {distlda.__version__}" in error
    assert not (tmp_path / "store").exists()


@pytest.mark.slow
def test_the_server_stops_for_a_while(s3_server, s3, bucket, uploaded, model, expected):
    # One try for botocore, so that the outage reaches distlda's own retries.
    arguments = ("annotate", model, f"{uploaded}/train.csv", f"{bucket}/out", "--top-k", 9)
    running = start(*arguments, "--lease-timeout", 2, "--workers", 1, env={"AWS_MAX_ATTEMPTS": "1"})
    wait_until(lambda: s3.exists(f"{bucket}/out.store/receipts"))
    with s3_server.stopped():
        time.sleep(6)
        assert running.poll() is None
    finish(running)
    assert_same_tags(read_result(f"{bucket}/out"), expected)


def test_wrong_credentials_get_one_line(s3_server, uploaded, tmp_path):
    if not s3_server.is_minio:
        pytest.skip("moto accepts any credentials")
    _, error = command(
        "ingest", uploaded, tmp_path / "s", env={"AWS_SECRET_ACCESS_KEY": "hunter2"}, status=1
    )
    assert error.startswith(f"distlda: No access to {uploaded}")
    assert "hunter2" not in error


def test_changes_come_from_a_paged_listing(s3, bucket, uploaded, model, tmp_path, monkeypatch):
    monkeypatch.setattr(walk, "PAGE_KEYS", 50)
    arguments = (model, f"{uploaded}/test.csv", f"{bucket}/out")
    distlda.annotate(*arguments)
    s3.put_file(paint(tmp_path / "new.png", 0), f"{uploaded}/images/test-007.png")

    requests, send = [], type(s3)._call_s3

    async def counted(self, method, *args, **request):
        requests.append((method, request.get("Key", request.get("Prefix"))))
        return await send(self, method, *args, **request)

    monkeypatch.setattr(type(s3), "_call_s3", counted)
    assert distlda.annotate(*arguments)["computed"] == 1
    assert [key for method, key in requests if method == "get_object" and ".png" in key] == [
        "photos/images/test-007.png"
    ]
    assert len([key for _, key in requests if key and ".png" in key]) == 1
    assert sorted(f.url for f in walk.walk(uploaded)) == [
        f"s3://{key}" for key in s3.find(uploaded)
    ]


class Flaky(MemoryFileSystem):
    """Answers each path in `errors` with that many "slow down"s first."""

    protocol = "flaky"
    errors: dict = {}

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.replace("flaky://", "memory://"))

    def cat_file(self, path, **options):
        name = files.base_name(path)
        if self.errors.get(name, 0) > 0:
            self.errors[name] -= 1
            raise OSError(errno.EBUSY, "slow down")
        return super().cat_file(path, **options)


def test_passing_errors_are_retried_now_or_on_the_next_run(photos, weights, tmp_path, monkeypatch):
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    Flaky().put(str(photos), source := f"flaky://{tmp_path.name}", recursive=True)
    monkeypatch.setenv("DISTLDA_RETRY_SECONDS", "1")
    monkeypatch.setattr(Flaky, "errors", {"test-001.png": 2, "test-002.png": 10**6})
    summary = distlda.ingest(source, tmp_path / "store", weights=weights)
    assert (summary["computed"], summary["failed"]) == (39, 1)
    assert "slow down" in (tmp_path / "store/failures.csv").read_text()
    Flaky.errors.clear()
    summary = distlda.ingest(source, tmp_path / "store")
    assert (summary["computed"], summary["failed"]) == (1, 0)

    Flaky.errors.update({path.name: 10**6 for path in photos.iterdir()})
    monkeypatch.setattr("distlda.engine.engine.CPU_COUNT", 1)
    with pytest.raises(UnreachableError, match="again to resume"):
        distlda.ingest(source, tmp_path / "other", weights=weights)


def test_weights_may_lie_in_a_bucket(bucket, s3, weights, photos, tmp_path):
    s3.put(str(weights), f"{bucket}/weights", recursive=True)
    stores = {tmp_path / "near": weights, tmp_path / "far": f"{bucket}/weights"}
    for store, place in stores.items():
        command("ingest", photos, store, "--weights", place)
    assert len({str(distlda.info(store)["descriptor"]) for store in stores}) == 1
    _, error = command("ingest", photos, tmp_path / "none", "--weights", f"{bucket}/no", status=1)
    assert "does not hold the encoder" in error
