"""The real clients of three clouds, against emulators and a server that only refuses."""

import json
import os
import shutil
import threading
import uuid
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

import distlda
from distlda import DistldaError
from distlda.storage import files
from distlda.storage.retry import RefusedError
from distlda.storage.store import FeatureStore
from tests.support import stores
from tests.support.commands import assert_same_tags, read_result
from tests.support.commands import distlda as command
from tests.support.servers import S3Server, azure_environment, emulator, gcs_environment

pytestmark = pytest.mark.slow


@contextmanager
def clients_of(protocol, environment):
    """fsspec reads its variables when it is imported, and keeps each client that it has made."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "gcs", json.loads(gcs_environment(0)["FSSPEC_GCS"]))
        kind = fsspec.get_filesystem_class(protocol)
        kinds = [kind, *kind.__subclasses__()]
        for one in kinds:
            patch.setattr(one, "_cache", {})
        yield


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Starts each on its first use. S3 is moto's, because MinIO refuses keys with `//`."""
    started = {}
    with ExitStack() as exits:

        def environment_of(protocol):
            if protocol == "az" and not shutil.which("azurite-blob") and not os.environ.get("CI"):
                pytest.skip("needs Azurite")
            if protocol not in started:
                folder = tmp_path_factory.mktemp(protocol)
                if protocol == "s3":
                    (server := S3Server(folder, may_be_minio=False)).start()
                    exits.callback(server.stop)
                    started[protocol] = server.environment
                else:
                    started[protocol] = exits.enter_context(emulator(protocol, folder))
            return started[protocol]

        yield environment_of


@pytest.fixture
def cloud(request, servers):
    """The URL of a new bucket."""
    with clients_of(request.param, servers(request.param)):
        fs, path = files.locate(url := f"{request.param}://test-{uuid.uuid4().hex[:12]}")
        fs.mkdir(path)
        yield url


def on(*protocols):
    return pytest.mark.parametrize("cloud", protocols, indirect=True)


@on("gs", "az")
def test_a_library_is_learnt_and_tagged_as_on_a_disk(cloud, tmp_path):
    photos = stores.library(tmp_path / "photos", range(45))
    stores.manifest(tmp_path / "m.csv", photos, range(45))
    for path in photos.rglob("*.*"):
        files.write(f"{cloud}/photos/{path.relative_to(photos)}", path.read_bytes())
    manifest = (tmp_path / "m.csv").read_text().replace(str(tmp_path), cloud)
    files.write(f"{cloud}/m.csv", manifest.encode())
    for root in (cloud, tmp_path):
        distlda.train(f"{root}/m.csv", f"{root}/model", descriptor="colour", method="ridge")
        distlda.annotate(f"{root}/model", f"{root}/photos", f"{root}/out")
    assert_same_tags(read_result(f"{cloud}/out"), read_result(tmp_path / "out"))

    stores.paint(tmp_path / "new.png", 99)
    files.write(f"{cloud}/photos/{path.relative_to(photos)}", (tmp_path / "new.png").read_bytes())
    night = distlda.annotate(f"{cloud}/model", f"{cloud}/photos", f"{cloud}/out")
    assert (night["computed"], night["reused"]) == (1, 44)
    assert distlda.prune(f"{cloud}/out.store")
    assert distlda.annotate(f"{cloud}/model", f"{cloud}/photos", f"{cloud}/out")["computed"] == 0


@on("s3", "gs", "az")
def test_a_key_is_taken_as_it_is_written(cloud, tmp_path):
    names = ["a.png", "12::30.png", "d//b.png", "a.png?versionId=1.png", "c#1.png", "[e] %20é.png"]
    for number, name in enumerate(names):
        stores.paint(tmp_path / "one.png", number)
        files.write(f"{cloud}/in/{name}", (tmp_path / "one.png").read_bytes())
    (tmp_path / "m.csv").write_text("\n".join(["image", *(f"{cloud}/in/{n}" for n in names)]))
    for source in (f"{cloud}/in", tmp_path / "m.csv"):
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        summary = distlda.ingest(source, tmp_path / "store", descriptor="colour", max_failures=1)
        assert (tmp_path / "store/failures.csv").read_text() == "image,cause\n"
        rows = FeatureStore(str(tmp_path / "store")).open().contents()
        contents = rows.parts[0].read(rows.store, ["content"])["content"].to_pylist()
        assert summary["computed"] == len(set(contents)) == len(names)


@on("gs", "az")
def test_a_second_writer_is_turned_away(cloud):
    with (
        FeatureStore(f"{cloud}/store").claim(lease_timeout=5),
        pytest.raises(DistldaError, match="Another run"),
        FeatureStore(f"{cloud}/store").claim(lease_timeout=20),
    ):
        pass


@on("az")
def test_directories_go_with_their_files_and_only_once_they_are_empty(cloud, monkeypatch):
    """Azurite has no ADLS Gen2, so this writes the blobs by which that shows its directories."""
    fs, container = files.locate(cloud)
    for folder in ("a", "a/b", "a/b/empty", "a-2"):
        with fs.open(f"{container}/{folder}", "wb", metadata={"hdi_isfolder": "true"}):
            pass
    for name in ("a/one", "a/b/two"):
        files.write(f"{cloud}/{name}", b"x")
    remove = fs.rm_file

    def remove_if_empty(path):
        assert not fs.find(path, withdirs=True) or fs.isfile(path)
        remove(path)

    monkeypatch.setattr(fs, "rm_file", remove_if_empty)
    files.remove_tree(f"{cloud}/a")
    assert list(files.entries(cloud)) == ["a-2"]


@on("gs", "az")
def test_a_bucket_that_is_not_there_gets_an_error_that_the_command_prints(cloud, photos):
    with pytest.raises(FileNotFoundError):
        distlda.ingest(photos, f"{cloud}-absent/store", descriptor="colour")


@on("s3")
def test_an_image_in_glacier_is_listed_with_its_cause(cloud, photos, tmp_path):
    fs, bucket = files.locate(cloud)
    for kind, path in zip(("STANDARD", "GLACIER"), photos.iterdir(), strict=False):
        fs.pipe_file(f"{bucket}/{kind}.png", path.read_bytes(), StorageClass=kind)
    options = {"descriptor": "colour", "max_failures": 1}
    assert distlda.ingest(cloud, tmp_path / "store", **options)["computed"] == 1
    assert "GLACIER.png is archived" in (tmp_path / "store/failures.csv").read_text()


@pytest.fixture
def refusing():
    """Answers every request with `status`, and with `code` where each cloud puts it."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # An upload to S3 waits for "100 Continue".

        def refuse(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = f"<Error><Code>{server.code}</Code><Message>said</Message></Error>"
            if "storage/v1" in self.path:
                body = json.dumps({"error": {"code": server.status, "message": server.code}})
            self.send_response(server.status)
            self.send_header("x-ms-error-code", server.code)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body.encode())

        do_GET = do_HEAD = do_PUT = do_POST = refuse

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        port = server.server_port
        s3 = S3Server(None).environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        server.environment = s3 | gcs_environment(port) | azure_environment(port)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("protocol", "status", "code", "message"),
    [
        ("s3", 401, "Unauthorized", "Check the credentials"),
        ("s3", 400, "KMS.DisabledException", "Check the key"),
        ("s3", 507, "XMinioStorageFull", "no room"),
        ("gs", 401, "Anonymous caller", "Check the credentials"),
        ("gs", 403, "Permission denied", "Check the credentials"),
        ("gs", 400, "Cloud KMS key is disabled", "Check the key"),
        ("gs", 400, "The name is invalid", "failed .*invalid"),
        ("az", 403, "AuthorizationFailure", "Check the credentials"),
        ("az", 409, "BlobArchived", "Restore it first"),
        ("az", 409, "BlobImmutableDueToPolicy", "failed .*BlobImmutableDueToPolicy"),
    ],
)
def test_a_refusal_is_explained_at_once(refusing, protocol, status, code, message):
    refusing.status, refusing.code = status, code
    with clients_of(protocol, refusing.environment):
        for operation in (files.read, lambda url: files.write(url, b"abc")):
            with pytest.raises(RefusedError, match=message):
                operation(f"{protocol}://bucket/key")


@pytest.mark.parametrize("protocol", ["gs", "az"])
def test_the_command_prints_a_refusal_as_one_line(refusing, protocol, tmp_path):
    refusing.status, refusing.code = 401, "NoAuthenticationInformation"
    source = f"{protocol}://bucket/photos"
    _, error = command("ingest", source, tmp_path / "store", env=refusing.environment, status=1)
    assert error.startswith(f"distlda: No access to {source}")
    assert error.count("\n") == 1
