"""The graphs of the pretrained encoders, on generated weights."""

import os

import numpy as np
import onnx
import pytest
from PIL import Image

from distlda.descriptors import registry
from distlda.descriptors.catalogue import CHECKPOINTS
from distlda.descriptors.pretrained import checkpoints, descriptor, dinov2
from distlda.descriptors.pretrained.arithmetic import Network, in_half_precision, round_weights
from distlda.descriptors.pretrained.runtime import start_session
from distlda.descriptors.pretrained.towers import vision_graph
from distlda.descriptors.pretrained.transformer import Affine
from distlda.descriptors.pretrained.weights import open_weights
from distlda.errors import UsageError
from tests.descriptors.twins import dinov2_features, read_tensors, siglip_tokens, unit
from tests.support import commands
from tests.support.generated import write_tiny_siglip
from tests.support.twins import pooled_features

PRECISIONS = [(False, 1e-4), (True, 1e-2)]


@pytest.fixture(scope="module")
def folders(weights, tmp_path_factory):
    return {"dinov2": weights, "siglip": write_tiny_siglip(tmp_path_factory.mktemp("s"), layers=2)}


def pictures(collection, side):
    drawn = [Image.open(path) for path in sorted((collection / "images").iterdir())[:4]]
    noise = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    flat = Image.new("RGB", (9, 9), "white")
    return [noise, *(np.asarray(picture.resize((side, side))) for picture in [*drawn, flat])]


def encoder(name, folder, grid, **options):
    with open_weights(CHECKPOINTS[name], str(folder)) as found:
        graph = vision_graph(checkpoints.read_tower(name, found, grid), **options)
    return descriptor.from_graph(graph, "cpu", batch_size=4)


def build(name, folder, **settings):
    return descriptor.build(name, str(folder), registry.parse_settings(name, settings))


@pytest.mark.parametrize(("quantise", "tolerance"), PRECISIONS)
def test_dinov2_agrees_with_numpy(weights, collection, quantise, tolerance):
    given, tensors = pictures(collection, 56), read_tensors(weights)
    expected = [dinov2_features(tensors, pixels) for pixels in given]
    found = encoder("dinov2", weights, 14, quantise=quantise)(given)
    np.testing.assert_allclose(found, expected, atol=tolerance)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(("quantise", "tolerance"), PRECISIONS)
def test_siglip_agrees_with_numpy(folders, collection, quantise, tolerance):
    given, tensors = pictures(collection, 32), read_tensors(folders["siglip"], "vision_model.")
    outputs = [siglip_tokens(tensors, pixels) for pixels in given]
    whole, local = (
        encoder("siglip", folders["siglip"], 8, quantise=quantise, patches=patches)(given)
        for patches in (False, True)
    )
    np.testing.assert_allclose(whole, [pooled_features(*o) for o in outputs], atol=tolerance)
    # Regions are rotated, so they are compared by their angles. The last row's are single tokens.
    regions, expected = unit(local[0][-6:].astype(float)), unit(outputs[0][1][-6:])
    np.testing.assert_allclose(regions @ regions.T, expected @ expected.T, atol=0.03)


def test_fewer_patches_take_the_nearest_positions_and_softer_attention(folders, collection):
    spec, graph = build("siglip", folders["siglip"], resolution=29)
    assert (spec.encoding.size, spec.encoding.settings) == ((28, 28), {"resolution": 28})
    nearest = np.array([0, 1, 2, 4, 5, 6, 7])
    positions, given = (8 * nearest[:, None] + nearest).ravel(), pictures(collection, 28)
    tensors = read_tensors(folders["siglip"], "vision_model.")
    tensors |= {n: t * np.log(49) / np.log(64) for n, t in tensors.items() if "q_proj" in n}
    expected = [pooled_features(*siglip_tokens(tensors, pixels, positions)) for pixels in given]
    np.testing.assert_allclose(
        descriptor.make_encoder(spec, graph, "cpu")(given), expected, atol=0.01
    )
    exact = encoder("siglip", folders["siglip"], 7, quantise=False)(given)
    np.testing.assert_allclose(exact, expected, atol=1e-4)


def test_the_usual_resolution_is_the_same_descriptor_and_a_tiny_one_is_refused(folders):
    assert build("siglip", folders["siglip"], resolution=32) == build("siglip", folders["siglip"])
    with pytest.raises(UsageError, match="resolution of at least 28"):
        build("siglip", folders["siglip"], resolution=16)


@pytest.mark.parametrize("name", ["dinov2", "siglip", "dinov2-patches", "siglip-patches"])
def test_features_depend_on_neither_the_batch_nor_the_device(folders, collection, name):
    spec, graph = build(name, folders[name.removesuffix("-patches")])
    given = pictures(collection, spec.encoding.size[0])
    alone = np.array(descriptor.make_encoder(spec, graph, "cpu")(given), float)
    assert alone.shape[1:] == spec.shape
    together = descriptor.from_graph(graph, "cpu", batch_size=5)(given)
    np.testing.assert_allclose(together, alone, atol=1e-6)

    for_devices = in_half_precision(graph)
    kinds = {node.op_type for f in onnx.load_from_string(for_devices).functions for node in f.node}
    assert kinds == {"Cast", "Mul", "Gemm"}
    half = np.array(descriptor.from_graph(for_devices, "cpu", batch_size=5)(given), float)
    assert (unit(half) * unit(alone)).sum(axis=-1).min() > 0.999


def test_a_graph_that_takes_no_batch_still_runs(collection):
    """Stores made by 0.3 and before hold such graphs."""
    network = Network(quantise=False)
    means = network.op("ReduceMax", "pixels", axes=[0, 1], keepdims=0)
    pixels = onnx.helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, [8, 8, 3])
    given = pictures(collection, 8)
    found = descriptor.from_graph(network.finish(pixels, means), "cpu", batch_size=32)(given)
    np.testing.assert_array_equal(found, np.max(given, axis=(1, 2)))


@pytest.mark.parametrize("rows", ["Signed", "Activated"])
def test_a_huge_token_costs_the_others_no_precision(rows):
    rng = np.random.default_rng(0)
    x = np.maximum(rng.normal(size=(6, 64)), -0.17 if rows == "Activated" else -9)
    x[0, 0], x[1] = 2000, 0
    affine, network = Affine(rng.normal(size=(64, 16)) / 8, rng.normal(size=16)), Network(True)
    given = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)
    session = start_session(network.finish(given, network.linear(rows, "x", affine)), "cpu")
    (found,) = session.run(None, {"x": x.astype(np.float32)})
    np.testing.assert_allclose(found[1:], (x @ affine.matrix + affine.bias)[1:], atol=0.04)


@pytest.mark.parametrize("height", [2, 7, 64, 769])
def test_no_pair_of_products_can_saturate_sixteen_bits(height):
    matrix = np.random.default_rng(height).standard_t(3, size=(height, 500))
    matrix[:, 0] = 0
    rounded, scale = round_weights(matrix)
    assert (np.abs(rounded * scale - matrix) <= 0.5001 * scale).all()
    pairs = np.pad(rounded.astype(int), ((0, height % 2), (0, 0))).reshape(-1, 2, 500)
    for sign in (1, -1):
        assert 255 * np.maximum(sign * pairs, 0).sum(axis=1).max() < 2**15


def test_positions_are_resized_as_pytorch_does():
    # torch.nn.functional.interpolate([0, 1, 4, 9, 16], 3, mode="bicubic"), along each axis.
    squares = np.array([0.0, 1, 4, 9, 16])
    resized = dinov2._resize_positions(np.tile(squares, 5)[:, None], 3)
    np.testing.assert_allclose(
        resized.reshape(3, 3), [[0.148149, 4.000001, 14.074073]] * 3, atol=1e-5
    )


@pytest.mark.slow
def test_the_demo_learns_with_the_real_encoder(tmp_path):
    summary, _ = commands.distlda("demo", tmp_path / "demo", "--json")
    assert summary["evaluate"]["map"] > 0.95
