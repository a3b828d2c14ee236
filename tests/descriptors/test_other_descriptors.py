"""A user's own encoder, the classic descriptors, and joining them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from skimage.feature import local_binary_pattern

import distlda
from distlda.descriptors.classic import cpam, histograms, sift
from tests.support.generated import write_tiny_siglip

PIXELS = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)


def own_encoder(path, shape, kind=TensorProto.FLOAT):
    """Gives its input back, as a feature map, so that the features are the channels' means."""
    nodes = [
        helper.make_node("Cast", ["x"], ["f"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["f", "one"], ["y"]),
    ]
    ends = [
        [helper.make_tensor_value_info(n, k, shape)]
        for n, k in (("x", kind), ("y", TensorProto.FLOAT))
    ]
    graph = helper.make_graph(
        nodes, "own", *ends, [numpy_helper.from_array(np.ones(1, np.float32), "one")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    return f"onnx:{path}"


@pytest.mark.parametrize(
    ("shape", "kind", "settings", "expected"),
    [
        (
            ["n", 3, "h", "w"],
            TensorProto.FLOAT,
            {},
            (np.array([1, 0.2, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        ),
        (
            [1, 20, 30, 3],
            TensorProto.FLOAT,
            {"input_mean": "0.5", "input_std": "0.5,0.5,1"},
            [1, -0.6, -0.5],
        ),
        ([1, 3, 16, 16], TensorProto.UINT8, {}, [255, 51, 0]),
    ],
)
def test_an_own_encoder_gets_pixels_as_it_expects(tmp_path, shape, kind, settings, expected):
    Image.new("RGB", (40, 30), (255, 51, 0)).save(tmp_path / "a.png")
    name = own_encoder(tmp_path / "my+own.onnx", shape, kind)
    distlda.ingest(tmp_path / "a.png", tmp_path / "store", descriptor=name, settings=settings)
    np.testing.assert_allclose(
        distlda.open_store(tmp_path / "store")["features"][0], expected, rtol=1e-3
    )


def test_a_wrong_encoder_or_provider_is_named(photos, weights, tmp_path):
    (tmp_path / "own.onnx").write_text("not a graph")
    with pytest.raises(distlda.DistldaError, match=r"own\.onnx cannot be used"):
        distlda.ingest(photos, tmp_path / "a", descriptor=f"onnx:{tmp_path}/own.onnx")
    with pytest.raises(distlda.DistldaError, match="cannot use the provider 'cuda'"):
        distlda.ingest(photos, tmp_path / "b", weights=weights, provider="cuda")
    assert distlda.ingest(photos, tmp_path / "b", provider="CPUExecutionProvider")["computed"] == 40


def test_joined_descriptors_are_each_their_own_and_travel_with_the_model(
    collection, weights, tmp_path
):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/dinov2").symlink_to(weights)
    write_tiny_siglip(tmp_path / "weights/siglip")
    own, test = own_encoder(tmp_path / "own.onnx", [1, 3, 8, 8]), collection / "test.csv"
    distlda.train(
        test, tmp_path / "model", descriptor=f"dinov2+siglip+{own}", weights=tmp_path / "weights"
    )
    distlda.ingest(test, tmp_path / "alone", weights=weights)
    joined, alone = (
        distlda.open_store(tmp_path / n)["features"].values for n in ("model.store", "alone")
    )
    assert joined.shape == (40, 64 + 64 + 3)
    np.testing.assert_array_equal(joined[:, :64], alone)
    (tmp_path / "own.onnx").unlink()
    assert distlda.evaluate(tmp_path / "model", collection / "train.csv")["map"] > 0.7


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("colour", "ridge"),
        ("dense-sift", "corr-lda"),
        ("harris-sift", "ridge"),
        ("cpam", "csgm-lda"),
        ("lbp+lgutv", "plsa"),
    ],
)
def test_each_classic_descriptor_learns_the_drawn_tags(collection, tmp_path, name, method):
    distlda.train(collection / "train.csv", tmp_path / "model", descriptor=name, method=method)
    found = distlda.evaluate(tmp_path / "model", collection / "test.csv")
    # By chance it would be 0.39.
    assert found["map"] > 0.7
    assert found["trained_on"] == 0


def test_colour_histograms_of_one_colour():
    found = histograms.colour_histograms(np.full((8, 8, 3), (255, 0, 0), np.uint8)).reshape(9, 16)
    # Red is L = 53.2, a = 80.1 and b = 67.2.
    assert found.argmax(axis=1).tolist() == [15, 0, 0, 8, 13, 12, 0, 15, 15]
    np.testing.assert_allclose(found.max(axis=1), 1 / 3)


def test_binary_patterns_agree_with_scikit_image_along_the_axes():
    codes = histograms.pattern_codes(PIXELS[..., 0], 2)
    along = sum((codes >> 2 * bit & 1) << bit for bit in range(4))
    np.testing.assert_array_equal(along, local_binary_pattern(PIXELS[..., 0], 4, 2)[2:-2, 2:-2])
    assert np.bincount(histograms.PATTERN_BIN).tolist() == [1] * 58 + [198]


def test_harris_laplace_finds_a_spot_at_its_own_scale():
    y, x = np.mgrid[:160, :160]
    for scale in (2.4, 4.6):
        spot = (255 * np.exp(-((x - 70) ** 2 + (y - 90) ** 2) / (2 * scale**2))).astype(np.uint8)
        assert sift.harris_laplace_points(spot)[0] == pytest.approx([70, 90, scale], abs=0.6)
    assert sift.harris_laplace_sift(np.zeros((160, 160, 3), np.uint8)).shape == (0, 128)


def test_cpam_ignores_brightness_and_tells_pattern_from_colour():
    grey = PIXELS[..., :1].repeat(3, axis=2) // 2 + 128
    assert (
        np.abs(
            cpam.achromatic_patterns(grey).astype(int) - cpam.achromatic_patterns(grey // 2)
        ).max()
        <= 3
    )
    assert not cpam.chromatic_patterns(grey).any()
    red = np.full((8, 8, 3), (200, 30, 30), np.uint8)
    assert (cpam.achromatic_patterns(red) == 100).all()
    assert (cpam.chromatic_patterns(red)[:, ::2] > 50).all()
