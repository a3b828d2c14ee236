from importlib import metadata
from types import SimpleNamespace

import pytest

from distlda import DistldaError
from distlda.engine.versions import check_workers

OURS = metadata.version("onnxruntime")


def cluster_with(monkeypatch, runtimes):
    """Stands in for a cluster whose worker has these builds of ONNX Runtime."""
    real = metadata.distributions

    def distributions(name):
        if not name.startswith("onnxruntime"):
            return real(name=name)
        return [SimpleNamespace(version=runtimes[name])] if name in runtimes else []

    def run(function, workers, on_error):
        with monkeypatch.context() as worker:
            worker.setattr(metadata, "distributions", distributions)
            return {"one": function()}

    return SimpleNamespace(run=run)


@pytest.mark.parametrize(
    ("runtimes", "refused"),
    [({"onnxruntime-gpu": OURS}, None), ({"onnxruntime-gpu": "1.2.0"}, "1.2.0"), ({}, "none")],
)
def test_a_gpu_build_counts_as_onnx_runtime(monkeypatch, runtimes, refused):
    cluster = cluster_with(monkeypatch, runtimes)
    if refused is None:
        assert check_workers(cluster, ["one"]) == {"one"}
    else:
        with pytest.raises(DistldaError, match=f"Worker one has onnxruntime {refused},"):
            check_workers(cluster, ["one"])
