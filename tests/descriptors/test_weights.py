"""Finding weights: in a folder, or on a stand-in for the hub that runs on this machine."""

import hashlib
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from distlda import DistldaError
from distlda.descriptors import catalogue, registry
from distlda.descriptors.pretrained import descriptor
from distlda.descriptors.pretrained.tensor_file import ROWS_AT_ONCE
from distlda.descriptors.text import embed_texts
from distlda.storage.specs import DescriptorSpec
from tests.descriptors.twins import read_tensors
from tests.support.commands import distlda, free_port
from tests.support.generated import write_tiny_siglip

REVISION = "a" * 40
WORDS = [f"word{number}" for number in range(2000)]


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, revision, name = self.path.rsplit("/", 2)
        data = (self.server.folder / name).read_bytes()
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = data[int(asked[1]) : int(asked[2]) + 1] if asked and self.server.ranges else data
        is_refused = revision != REVISION or self.server.sent + len(body) > self.server.most
        self.send_response(403 if is_refused else 200 if body is data else 206)
        self.send_header("Content-Length", str(0 if is_refused else len(body)))
        self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("X-Repo-Commit", revision)
        self.end_headers()
        return b"" if is_refused else body

    def do_GET(self):
        with self.server.lock:
            body = self.do_HEAD()
            self.server.sent += len(body) if self.path.endswith("safetensors") else 0
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Publishes generated weights as `siglip2`, and counts the bytes of tensors that it sends."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder = write_tiny_siglip(tmp_path / "published", words=WORDS)
    server.sent, server.most, server.ranges, server.lock = 0, np.inf, True, threading.Lock()
    digest = hashlib.sha256((server.folder / "model.safetensors").read_bytes()).hexdigest()
    checkpoint = catalogue.Checkpoint("siglip", "maker/model", REVISION, digest)
    monkeypatch.setitem(catalogue.CHECKPOINTS, "siglip2", checkpoint)
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    replaced = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template}
    replaced |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": False}
    replaced |= {"HF_HUB_DISABLE_TELEMETRY": True}
    for name, value in replaced.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    with server:
        yield server
        server.shutdown()


def build(folder=None):
    settings = registry.parse_settings("siglip2", {})
    return descriptor.build("siglip2", folder and str(folder), settings)


def tower_bytes(folder, prefix):
    tensors = read_tensors(folder, prefix)
    return sum(values.nbytes for name, values in tensors.items() if "token_embedding" not in name)


def header_bytes(folder):
    return 8 + int.from_bytes((folder / "model.safetensors").read_bytes()[:8], "little")


def forget(cache, *kinds):
    for path in [path for kind in kinds for path in (cache / kind).iterdir()]:
        path.unlink()


def test_only_what_is_needed_is_downloaded_and_only_once(hub, cache):
    block, graph = build()
    assert hub.sent == header_bytes(hub.folder) + tower_bytes(hub.folder, "vision_model.")

    hub.sent, spec, texts = 0, DescriptorSpec((block,)), ["word1 word1999", "word2"]
    vectors = embed_texts(spec, texts, None)
    first_and_last_runs = ROWS_AT_ONCE + (3 + len(WORDS)) % ROWS_AT_ONCE
    assert hub.sent == tower_bytes(hub.folder, "text_model.") + first_and_last_runs * 32 * 4

    hub.most = 0
    for folder in (None, hub.folder):
        forget(cache, "graphs", "texts")
        assert build(folder) == (block, graph)
        np.testing.assert_array_equal(embed_texts(spec, texts, folder and str(folder)), vectors)


def test_a_broken_download_goes_on_from_where_it_stopped(hub):
    whole = header_bytes(hub.folder) + tower_bytes(hub.folder, "vision_model.")
    hub.most = whole // 2
    with pytest.raises(DistldaError, match=r"Cannot download maker/model .* --weights"):
        build()
    hub.most = whole
    build()
    assert hub.sent == whole


def test_a_server_that_ignores_ranges_is_named_as_the_cause(hub):
    hub.ranges = False
    with pytest.raises(DistldaError, match="did not send the part that was asked for"):
        build()


def test_a_damaged_or_unwritable_cache_changes_nothing(hub, cache, tmp_path, monkeypatch):
    first = build()
    for path in filter(lambda path: path.is_file(), cache.rglob("*")):
        path.write_bytes(path.read_bytes()[:-1])
    assert build() == first
    (tmp_path / "file").touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "file"))
    assert build() == first


def test_new_weights_in_the_same_folder_are_noticed(tmp_path):
    first, second = (build(write_tiny_siglip(tmp_path / "weights", seed=s)) for s in (0, 1))
    assert first[0] != second[0]
    assert first[1] != second[1]


@pytest.mark.parametrize("kept", [0, 4, 100, 50_000])
def test_weights_that_are_cut_short_are_refused(tmp_path, kept):
    path = write_tiny_siglip(tmp_path / "weights") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DistldaError, match="are incomplete"):
        build(path.parent)


def test_a_folders_configuration_chooses_the_default(weights, tmp_path):
    folder = write_tiny_siglip(tmp_path / "weights")
    assert registry.default_name(None) == registry.default_name(str(tmp_path)) == catalogue.DEFAULT
    assert registry.default_name(str(weights)) == "dinov2"
    assert registry.default_name(str(folder)) == "siglip"
    second = {"model_type": "siglip", "text_config": {"vocab_size": 256_000}}
    (folder / "config.json").write_text(json.dumps(second))
    assert registry.default_name(str(folder)) == "siglip2"


def test_the_catalogue_imports_nothing_heavy():
    program = "import sys, distlda.descriptors.catalogue; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "pydantic", "dask", "fsspec"} & set(loaded)


def test_with_no_network_the_error_says_what_to_do(photos, tmp_path):
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    offline |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    _, error = distlda("ingest", photos, tmp_path / "store", "--quiet", env=offline, status=1)
    assert error.count("\n") == 1
    assert "--weights" in error
    assert not (tmp_path / "store").exists()
