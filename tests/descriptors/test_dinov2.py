import io
import os
from functools import partial

import numpy as np
import onnx
import pytest
import safetensors.numpy
from PIL import Image
from scipy.special import erf, softmax

from distlda.descriptors.encoder import load_encoders
from distlda.descriptors.pretrained import checkpoints, dinov2
from distlda.descriptors.pretrained.vit import build_graph
from distlda.descriptors.pretrained.weights import open_weights
from distlda.storage.descriptor import SavedDescriptor
from tests.support.commands import distlda, free_port
from tests.support.twins import layer_norm, linear_layer, pooled_features


def forward(tensors, pixels):
    """DINOv2 as it is usually written, with no folding, rotation or quantisation."""
    linear, norm = partial(linear_layer, tensors), partial(layer_norm, tensors)
    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = x.reshape(14, 4, 14, 4, 3).transpose(0, 2, 4, 1, 3).reshape(196, -1)
    x = np.vstack(
        [tensors["embeddings.cls_token"][0], linear(x, "embeddings.patch_embeddings.projection")]
    )
    x = x + tensors["embeddings.position_embeddings"][0]
    for at in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (
            linear(norm(x, f"{at}.norm1"), f"{at}.attention.attention.{name}").reshape(197, 2, 16)
            for name in ("query", "key", "value")
        )
        mixed = np.einsum("hij,jhd->ihd", softmax(np.einsum("ihd,jhd->hij", q, k) / 4, axis=-1), v)
        out = linear(mixed.reshape(197, 32), f"{at}.attention.output.dense")
        x = x + out * tensors[f"{at}.layer_scale1.lambda1"]
        hidden = linear(norm(x, f"{at}.norm2"), f"{at}.mlp.fc1")
        out = linear(hidden * (1 + erf(hidden / np.sqrt(2))) / 2, f"{at}.mlp.fc2")
        x = x + out * tensors[f"{at}.layer_scale2.lambda1"]
    x = norm(x, "layernorm")
    return pooled_features(x[0], x[1:])


@pytest.mark.parametrize(("quantise", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_the_graph_agrees_with_numpy(weights, collection, tmp_path, quantise, tolerance):
    with open_weights("", str(weights)) as found:
        graph = build_graph(checkpoints.read_transformer("dinov2", found), quantise)
    (encode,) = load_encoders(SavedDescriptor.save(str(tmp_path), {"name": "dinov2"}, [graph]))
    tensors = safetensors.numpy.load_file(weights / "model.safetensors")
    drawn = [Image.open(path) for path in sorted((collection / "images").iterdir())[:5]]
    for picture in [*drawn, Image.new("RGB", (9, 9), "white")]:
        pixels = np.asarray(picture.resize((56, 56)))
        np.testing.assert_allclose(encode(pixels), forward(tensors, pixels), atol=tolerance)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_no_pair_of_products_can_saturate_sixteen_bits(weights):
    graph = onnx.load(io.BytesIO(checkpoints.build("dinov2", str(weights))[1])).graph
    matrices = [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.data_type == t.INT8]
    assert len(matrices) == 13
    assert 2 * 255 * max(int(np.abs(matrix).max()) for matrix in matrices) < 2**15


def test_positions_are_resized_as_pytorch_does():
    # torch.nn.functional.interpolate([0, 1, 4, 9, 16], 3, mode="bicubic"), along each axis.
    squares = np.array([0.0, 1, 4, 9, 16])
    resized = dinov2._resize_positions(np.tile(squares, 5)[:, None], 3)
    np.testing.assert_allclose(
        resized.reshape(3, 3), [[0.148149, 4.000001, 14.074073]] * 3, atol=1e-5
    )


def test_with_no_network_the_error_says_what_to_do(photos, tmp_path):
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    offline |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    _, error = distlda("ingest", photos, tmp_path / "store", "--quiet", env=offline, status=1)
    assert error.count("\n") == 1
    assert "--weights" in error
    assert not (tmp_path / "store").exists()


@pytest.mark.slow
def test_the_demo_learns_with_the_real_encoder(tmp_path):
    summary, _ = distlda("demo", tmp_path / "demo", "--json")
    assert summary["evaluate"]["map"] > 0.95
