"""The kernels for AVX-512 VNNI, against NumPy and against ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from scipy.special import ndtr, softmax

from distlda.descriptors import registry
from distlda.descriptors.catalogue import CHECKPOINTS
from distlda.descriptors.pretrained import descriptor, siglip
from distlda.descriptors.pretrained.runtime import load_graph
from distlda.descriptors.pretrained.towers import text_graph
from distlda.descriptors.pretrained.vnni import kernels
from distlda.descriptors.pretrained.vnni.instructions import is_supported
from distlda.descriptors.pretrained.vnni.layers import Product, gelu_curve, head_buffers
from distlda.descriptors.pretrained.vnni.splitting import with_kernels
from distlda.descriptors.pretrained.weights import open_weights
from tests.descriptors.twins import unit
from tests.support.commands import distlda as command
from tests.support.generated import write_tiny_dinov2, write_tiny_siglip
from tests.support.stores import features_by_name

pytestmark = pytest.mark.skipif(not is_supported(), reason="this CPU lacks AVX-512 VNNI")


def build(name, folder, width=128, **settings):
    (write_tiny_dinov2 if "dinov2" in name else write_tiny_siglip)(folder, width=width, layers=2)
    return descriptor.build(name, str(folder), registry.parse_settings(name, settings))


@pytest.mark.parametrize("height", range(6, 13))
def test_a_product_is_exact_up_to_the_largest_operands(height):
    rng = np.random.default_rng(0)
    rows = rng.integers(256, size=(height, 192), dtype=np.uint8)
    weights = rng.integers(-127, 128, size=(192, 128), dtype=np.int8)
    rows[0], weights[:, 0], weights[:, 1] = 255, 127, -127
    steps, scale, bias = (rng.random(size, np.float32) for size in (height, 128, 128))
    out = np.zeros((height + 6, 128), np.float32)
    product = Product.of(weights, scale, bias, zero=20, room=np.empty(weights.size, np.int8))
    kernels.multiply(rows, steps, *product, out, 0)
    expected = (rows - 20.0) @ weights * steps[:, None] * scale + bias
    np.testing.assert_allclose(out, np.pad(expected, ((0, 6), (0, 0))), rtol=1e-6)


@pytest.mark.parametrize("tokens", [49, 64, 197])
@pytest.mark.parametrize("flat", [False, True])
def test_attention_agrees_with_numpy(tokens, flat):
    """Where all values are equal, the sums come nearest to overflowing."""
    projected = 2 * np.random.default_rng(0).standard_normal((tokens, 3 * 128), np.float32)
    if flat:
        projected[:] = -3
    mixed = np.empty((tokens, 128), np.float32)
    kernels.attend(projected, head_buffers(tokens), np.empty(tokens, np.float32), mixed)
    q, k, v = projected.reshape(tokens, 3, 2, 64).transpose(1, 2, 0, 3)
    expected = softmax(q @ k.swapaxes(1, 2) / 8, axis=-1) @ v
    np.testing.assert_allclose(mixed, np.hstack(expected), atol=0.01)


@pytest.mark.parametrize("activation", ["Gelu", "FastGelu"])
def test_gelu_agrees_with_its_formula(activation):
    x = np.append(np.linspace(-12, 12, 998), [-3000, 3000]).reshape(-1, 20)
    tanh_form = (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    expected = x * (ndtr(x) if activation == "Gelu" else tanh_form)
    found, steps = x.astype(np.float32), np.empty(len(x), np.float32)
    rounded = np.empty(x.shape, np.uint8)
    kernels.activate_and_round(gelu_curve(activation), 20, 0.17 / 20, found, rounded, steps)
    np.testing.assert_allclose(found, expected, atol=4e-5)
    assert (np.abs((rounded - 20.0) * steps[:, None] - found) <= 0.501 * steps[:, None]).all()


@pytest.mark.parametrize("name", ["dinov2", "siglip", "siglip-patches"])
def test_features_agree_with_onnx_runtimes_and_depend_on_no_batch_or_thread(name, tmp_path):
    spec, graph = build(name, tmp_path)
    given = np.random.default_rng(0).integers(256, size=(8, *spec.encoding.size, 3), dtype=np.uint8)
    given[0] = 255
    found = with_kernels(graph)(given)
    expected = np.array(descriptor.from_graph(graph, "cpu", batch_size=1)(given), float)
    assert (unit(found.astype(float)) * unit(expected)).sum(axis=-1).min() > 0.9995

    encoder = descriptor.make_encoder(spec, graph, "cpu")
    with ThreadPoolExecutor(4) as pool:
        again = list(pool.map(lambda pixels: encoder([pixels])[0], given[::-1]))
    np.testing.assert_array_equal(again[::-1], found)


def test_texts_agree_with_onnx_runtimes(tmp_path):
    folder = write_tiny_siglip(tmp_path, width=128, layers=2)
    with open_weights(CHECKPOINTS["siglip"], str(folder)) as weights, weights.reading() as file:
        graph = text_graph(siglip.read_text(file, weights.config))
    pieces = np.random.default_rng(0).standard_normal((3, 12, 128), np.float32)
    cosines = with_kernels(graph)(pieces) * load_graph(graph, "cpu")(pieces)
    assert cosines.sum(axis=1).min() > 0.9995


def test_other_graphs_and_other_cpus_are_left_to_onnx_runtime(tmp_path, monkeypatch):
    assert with_kernels(build("siglip", tmp_path / "narrow", width=32)[1]) is None
    graph = build("siglip", tmp_path / "wide")[1]
    other_rounding = onnx.load_from_string(graph)
    other_rounding.functions[0].node[0].attribute[0].t.raw_data = np.float32(0.05).tobytes()
    assert with_kernels(other_rounding.SerializeToString()) is None
    monkeypatch.setattr("numba.core.config.CPU_FEATURES", "+avx2,-avx512vnni")
    assert with_kernels(graph) is None


@pytest.mark.slow
def test_the_process_that_compiles_the_kernels_gets_the_features_of_later_ones(
    collection, tmp_path
):
    weights, found = write_tiny_siglip(tmp_path / "weights", width=128, layers=2), []
    for name in ("first", "second"):
        env = {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
        command("ingest", collection / "train.csv", tmp_path / name, "--weights", weights, env=env)
        found.append(features_by_name(tmp_path / name))
    assert found[0] == found[1]
