"""Other hardware than this CPU, as far as it can be stood in for."""

import platform
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

import distlda
from distlda.descriptors import encoder, registry
from distlda.descriptors.pretrained import descriptor, runtime
from distlda.features import encoding
from tests.support.generated import write_tiny_siglip


def by_name(store):
    opened = distlda.open_store(store)
    return dict(zip(opened["image"].values, opened["features"].values, strict=True))


def test_a_device_gets_batches_from_parallel_decoders_and_shares_the_cpus_store(
    photos, weights, tmp_path, monkeypatch
):
    """The device's graph runs on the CPU here."""
    batches, decoders, decode_pixels = [], set(), encoding.decode_pixels
    start_session = runtime.start_session

    class Device:
        def __init__(self, graph, provider):
            self._session = start_session(graph, "cpu")
            self.get_inputs = self._session.get_inputs

        def run(self, outputs, given):
            batches.append(len(given["pixels"]))
            return self._session.run(outputs, given)

    def decode(*given):
        decoders.add(threading.current_thread().name)
        return decode_pixels(*given)

    distlda.ingest(photos, tmp_path / "cpu", weights=weights)
    later = [path.rename(tmp_path / path.name) for path in sorted(photos.glob("test-*"))[5:]]
    distlda.ingest(photos, tmp_path / "mixed", weights=weights)
    for path in later:
        path.rename(photos / path.name)
    (photos / "broken.jpg").write_bytes(b"not a picture")

    monkeypatch.setattr(runtime, "start_session", Device)
    monkeypatch.setattr(encoding, "decode_pixels", decode)
    monkeypatch.setattr(encoder, "_loaded", {})
    monkeypatch.setattr("distlda.features.images.SMALLEST_BATCH", 100)
    summary = distlda.ingest(photos, tmp_path / "mixed", provider="cuda")

    assert (summary["computed"], summary["failed"], batches) == (35, 1, [32, 3])
    assert all(name.startswith("decoder") for name in decoders)
    expected, found = by_name(tmp_path / "cpu"), by_name(tmp_path / "mixed")
    assert found.keys() == expected.keys()
    cosines = np.array([found[name] for name in expected]) @ np.array([*expected.values()]).T
    assert cosines.diagonal().min() > 0.999
    assert (cosines.argmax(axis=1) == np.arange(len(cosines))).all()


@pytest.mark.parametrize(("file_bytes", "most_ahead"), [(1, 33), (100, 4)])
def test_decoding_ahead_keeps_the_order_and_is_bounded(monkeypatch, file_bytes, most_ahead):
    monkeypatch.setattr(encoding, "READ_AHEAD_BYTES", 300)
    read = []
    files = (read.append(row) or (row, bytes([row]) * file_bytes) for row in range(80))
    seen = [(row, first, len(read) - row) for row, first in encoding._decode_ahead(min, files)]
    assert [pair[:2] for pair in seen] == [(row, row) for row in range(80)]
    assert max(ahead for *_, ahead in seen) == most_ahead


RUN_GRAPHS = """
import sys
import numpy as np
from distlda.descriptors.pretrained.runtime import start_session
for graph, given in zip(sys.argv[1::2], sys.argv[2::2]):
    session = start_session(open(graph, "rb").read(), "cpu")
    np.save(graph, session.run(None, {"pixels": np.load(given)})[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("valgrind"), reason="needs valgrind on x86"
)
def test_features_are_the_same_on_avx2(tmp_path, monkeypatch):
    """valgrind's CPU has AVX2 and no VNNI. Weights that use all eight bits go wrong on it."""
    folder, settings = write_tiny_siglip(tmp_path / "s", 128), registry.parse_settings("siglip", {})
    pictures = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    np.save(tmp_path / "pictures.npy", pictures)

    def all_eight_bits(matrix):
        scale = np.abs(matrix).max(axis=0) / 127
        return np.rint(matrix / scale).astype(np.int8), scale

    here, words = {}, []
    for name in ("ours", "naive"):
        if name == "naive":
            monkeypatch.setattr(
                f"{descriptor.__package__}.arithmetic.round_weights", all_eight_bits
            )
            monkeypatch.setattr(f"{descriptor.__package__}.cache.code_digest", lambda: "naive")
        spec, graph = descriptor.build("siglip", str(folder), settings)
        here[name] = np.array(descriptor.make_encoder(spec, graph, "cpu")(pictures))
        (tmp_path / name).write_bytes(graph)
        words += [tmp_path / name, tmp_path / "pictures.npy"]
    line = ["valgrind", "--tool=none", "-q", sys.executable, "-c", RUN_GRAPHS, *words]
    subprocess.run(line, check=True)

    def cosine(name):
        return (np.load(tmp_path / f"{name}.npy") * here[name]).sum(axis=1).min()

    assert cosine("ours") > 0.9999 > cosine("naive")
