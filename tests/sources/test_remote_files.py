"""Looking up and reading files on servers that are slow to answer, or refuse."""

import errno
import os
import random
import threading
from collections import Counter
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec.asyn
import pytest
from botocore.exceptions import ClientError
from PIL import Image
from s3fs import S3FileSystem
from s3fs.errors import translate_boto_error

from distlda import DistldaError
from distlda.errors import UnreachableError
from distlda.sources import folders, lookup, slices, walk
from distlda.sources.fetch import fetch
from distlda.sources.kinds import check_source
from distlda.sources.listing import Entry
from distlda.storage import retry
from tests.support.listings import list_in, list_once, make, rows_of, write_tar
from tests.support.sidecars import xmp


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    """Pauses take no time, and only they count toward the limit."""
    slept = Counter()
    clock = SimpleNamespace(
        monotonic=lambda: slept[threading.get_ident()],
        sleep=lambda seconds: slept.update({threading.get_ident(): seconds}),
    )
    monkeypatch.setattr(retry, "time", clock)
    monkeypatch.setenv("DISTLDA_RETRY_SECONDS", "2")


@pytest.fixture
def web(tmp_path):
    """Serves `tmp_path`. `failures` lists, by name, the statuses that come before the file."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, waiting = tmp_path / self.path[1:], server.failures.get(self.path[1:])
            status = waiting.pop() if waiting else 200 if path.is_file() else server.absent
            data = path.read_bytes() if status == 200 else b""
            if data and "Range" in self.headers:
                start, end = map(int, self.headers["Range"][6:].split("-"))
                status, data = 206, data[start : end + 1]
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Last-Modified", formatdate(path.stat().st_mtime if data else 0))
            self.end_headers()
            self.wfile.write(data if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.failures, server.absent = {}, 404
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_busy_web_server_is_asked_again_and_never_taken_for_a_missing_file(web, tmp_path):
    names = ["busy.jpg", "down.jpg", "private.jpg", "gone.jpg"]
    make(tmp_path, dict.fromkeys(names[:3], b"abc"))
    make(tmp_path, {"m.csv": "image\n" + "\n".join(f"{web.url}/{name}" for name in names)})
    web.failures = {"busy.jpg": [503] * 3, "down.jpg": [503] * 999, "private.jpg": [403] * 99}
    rows, _ = list_once(tmp_path / "m.csv")
    assert [row["version"].partition(":")[0] for row in rows] == [
        "3",
        "unknown",
        "unknown",
        "missing",
    ]
    web.failures["busy.jpg"] = [503, 429]
    busy, down, private = fetch([Entry("", [], row["url"], "") for row in rows[:3]])
    assert busy == b"abc"
    assert isinstance(down, UnreachableError)
    assert "503" in str(down)
    assert "No access" in str(private)


def test_a_file_on_the_web_that_changes_and_keeps_its_size_has_a_new_version(web, tmp_path):
    make(tmp_path, {"a.jpg": b"abc"})
    first, again = (walk.find_file(f"{web.url}/a.jpg").version for _ in range(2))
    os.utime(tmp_path / "a.jpg", (10**9, 10**9))
    assert first == again != walk.find_file(f"{web.url}/a.jpg").version


def test_a_web_server_that_is_down_stops_the_listing(web):
    web.absent = 503
    with pytest.raises(UnreachableError, match="503"):
        lookup.find_files(f"{web.url}/{number}.jpg" for number in range(20))


@pytest.mark.parametrize("absent", [403, 404])
def test_shards_on_a_web_server_that_has_no_page_for_their_folder(web, tmp_path, absent):
    web.absent = absent
    for number in range(2):
        write_tar(tmp_path / f"00{number}.tar", {"a.jpg": b"abc", "a.txt": b"sea"})
    check_source(source := f"{web.url}/{{000..001}}.tar")
    found = [(row["image"], row["tags"]) for row in list_once(source)[0]]
    assert found == [("000.tar/a.jpg", ["sea"]), ("001.tar/a.jpg", ["sea"])]


@pytest.mark.parametrize("marks", ["/_", "/-"])
def test_a_skip_scan_takes_no_more_requests_than_files_or_pages(s3, bucket, monkeypatch, marks):
    keys = [f"d{n % 3}{marks[n % 2]}{n // 3}{'é' * (n % 5 == 0)}" for n in range(60)]
    s3.pipe({f"{bucket}/{key}": b"x" * size for size, key in enumerate(keys)})
    monkeypatch.setattr(walk, "PAGE_KEYS", 10)
    requests = Counter()
    monkeypatch.setattr(
        lookup, "s3_page", lambda *url, **rest: requests.update("n") or walk.s3_page(*url, **rest)
    )
    for count in (1, 2, 3, 8, 40, 60):
        requests.clear()
        wanted = [*random.Random(count).sample(keys, count), "d1/absent"]
        found = lookup.find_files(f"{bucket}/{key}" for key in wanted).values()
        sizes = [file.size for file in found if file.version != "missing"]
        assert sizes == [keys.index(key) for key in wanted[:-1]]
        # Beside folders whose names start alike, MinIO ends a listing too soon and is asked again.
        assert requests["n"] <= (len(wanted) if "-" in marks else min(len(wanted), 6))


def test_a_large_folder_on_s3_is_listed_in_ranges_the_next_time(s3, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 2)
    monkeypatch.setattr(slices, "RANGE_ROWS", 8)
    monkeypatch.setattr(walk, "PAGE_KEYS", 5)
    names = [f"d{n % 3}{'/-'[n % 2]}{n}.jpg" for n in range(60)]
    s3.pipe({f"{bucket}/in/{name}": b"" for name in names[:50]})
    list_in(tmp_path, f"{bucket}/in", "unused")
    s3.pipe({f"{bucket}/in/{name}": b"" for name in names[50:]})
    ranges = []
    monkeypatch.setattr(
        folders, "walk_s3", lambda root, **ends: ranges.append(ends) or walk.walk_s3(root, **ends)
    )
    assert [r["image"] for r in rows_of(list_in(tmp_path, f"{bucket}/in", "unused"))] == sorted(
        names
    )
    assert len(ranges) >= 3


def s3_error(status, code, message="said"):
    answer = {"Error": {"Code": code, "Message": message}}
    answer["ResponseMetadata"] = {"HTTPStatusCode": status}
    return translate_boto_error(ClientError(answer, "GetObject"))


@pytest.mark.parametrize("refusal", [(403, "InvalidObjectState"), (400, "KMS.DisabledException")])
def test_a_refused_image_is_not_remembered_as_having_no_keywords(
    s3, bucket, tmp_path, monkeypatch, caplog, refusal
):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=xmp(["sea"]))
    s3.put_file(tmp_path / "a.jpg", f"{bucket}/a.jpg")
    call = S3FileSystem._call_s3

    async def refusing(self, method, *arguments, **options):
        if method == "get_object":
            raise s3_error(*refusal)
        return await call(self, method, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(S3FileSystem, "_call_s3", refusing)
        patch.setattr(S3FileSystem, "call_s3", fsspec.asyn.sync_wrapper(refusing))
        assert list_in(tmp_path / "work", bucket, "stored").tagged == 0
        assert "tags cannot be read" in caplog.text
        with pytest.raises(DistldaError, match=r"archived|key that encrypts"):
            list_in(tmp_path / "work", bucket)
    assert rows_of(list_in(tmp_path / "work", bucket))[0]["tags"] == ["sea"]


def like(name, **attributes):
    """An error with the class name and the attributes of one from gcsfs or azure-core."""
    return type(name, (Exception,), attributes)("said")


def not_found_by_adlfs(status):
    error = FileNotFoundError(errno.ENOENT, "No such file", "b/k")
    error.__cause__ = like("HttpResponseError", status_code=status)
    return error


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (s3_error(503, "SlowDown"), None),
        (s3_error(502, "502"), None),
        (s3_error(400, "RequestTimeout"), None),
        (OSError(errno.EIO, "said"), None),
        (like("HttpError", code=429), None),
        (like("HttpError", code="503"), None),
        (not_found_by_adlfs(503), None),
        (not_found_by_adlfs(403), "Check the credentials"),
        (OSError("Forbidden: b/k\nsaid"), "Check the credentials"),
        (like("HttpResponseError", status_code=503), None),
        (s3_error(401, "Unauthorized"), "Check the credentials"),
        (like("HttpError", code=401), "Check the credentials"),
        (s3_error(403, "InvalidObjectState"), "Restore it first"),
        (like("HttpResponseError", status_code=409, error_code="BlobArchived"), "Restore it first"),
        (s3_error(400, "KMS.DisabledException"), "Check the key"),
        (s3_error(403, "AccessDenied", "not authorized to perform: kms:Decrypt"), "Check the key"),
        (s3_error(507, "XMinioStorageFull"), "no room"),
        (s3_error(400, "Unheard"), r"failed \(.*said\)"),
    ],
)
def test_trouble_that_passes_is_retried_and_a_refusal_explained_at_once(error, message):
    waiting = [error]

    @retry.retried
    def read(url):
        if waiting:
            raise waiting.pop()
        return b"abc"

    if message is None:
        assert read("s3://b/k") == b"abc"
    else:
        with pytest.raises(retry.RefusedError, match=message):
            read("s3://b/k")
