import json

import numpy as np
import pytest
import safetensors.numpy

from distlda import DistldaError
from distlda.descriptors import registry
from distlda.descriptors.pretrained import descriptor
from distlda.descriptors.text import embed_texts, reads_text
from distlda.storage.specs import DescriptorSpec, VectorSpec
from tests.descriptors.twins import read_tensors, siglip_text, siglip_tokens, unit
from tests.support.generated import TINY_WORDS, write_tiny_siglip

PAD, END, UNKNOWN = 0, 1, 2
RED, DOG = (3 + TINY_WORDS.index(word) for word in ("red", "dog"))


@pytest.fixture
def folder(tmp_path):
    return write_tiny_siglip(tmp_path / "siglip", layers=2)


def block(name, folder=None):
    settings = registry.parse_settings(name, {})
    return registry.find_descriptor(name).identify(name, folder and str(folder), settings)


def embed(folder, texts):
    return embed_texts(DescriptorSpec((block("siglip", folder),)), texts, str(folder))


def expected_vectors(folder, rows):
    tensors = read_tensors(folder, "text_model.")
    return np.array([siglip_text(tensors, pieces) for pieces in rows])


def test_features_times_a_texts_row_is_the_cosine_of_the_summary(folder):
    texts = ["red dog", " Red\tDOG ", "zebra", "", "dog " * 50, "red dog"]
    pieces = [[RED, DOG], [RED, DOG], [UNKNOWN], [], [DOG] * 11, [RED, DOG]]
    vectors = expected_vectors(folder, [row + [END] * (12 - len(row)) for row in pieces])
    rows = embed(folder, texts)
    assert rows.dtype == np.float32
    np.testing.assert_allclose(unit(rows), np.pad(vectors, ((0, 0), (0, 32))), atol=0.01)

    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    summary, _ = siglip_tokens(read_tensors(folder, "vision_model."), pixels)
    built = descriptor.build("siglip", str(folder), registry.parse_settings("siglip", {}))
    (features,) = descriptor.make_encoder(*built, "cpu")([pixels])
    np.testing.assert_allclose(rows @ features, vectors @ unit(summary), atol=0.01)


def test_a_tokenizers_own_padding_is_used(folder):
    definition = json.loads((folder / "tokenizer.json").read_text())
    padding = {"strategy": {"Fixed": 12}, "direction": "Right", "pad_token": "<pad>"}
    definition["padding"] = padding | {"pad_id": PAD, "pad_type_id": 0}
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    vectors = expected_vectors(folder, [[DOG, END] + [PAD] * 10, [RED] * 11 + [END]])
    np.testing.assert_allclose(
        unit(embed(folder, ["dog", "red " * 20]))[:, :32], vectors, atol=0.01
    )


def test_a_texts_vector_does_not_depend_on_the_others(folder, cache):
    together = embed(folder, TINY_WORDS)
    for path in (cache / "texts").iterdir():
        path.unlink()
    np.testing.assert_allclose(embed(folder, TINY_WORDS[5:6]), together[5:6], atol=1e-6)
    assert embed(folder, []).shape == (0, 64)


def test_in_a_joined_descriptor_only_the_summarys_columns_are_used(folder, weights):
    (folder.parent / "dinov2").symlink_to(weights)
    blocks = block("dinov2", weights), block("dense-sift"), block("siglip", folder), block("colour")
    rows = embed_texts(DescriptorSpec(blocks), ["dog"], str(folder.parent))
    np.testing.assert_array_equal(rows, np.pad(embed(folder, ["dog"]), ((0, 0), (64, 144))))


def test_other_descriptors_read_no_text(folder, weights):
    assert reads_text(DescriptorSpec((block("siglip", folder),)))
    for other in (
        block("dinov2", weights),
        block("siglip-patches", folder),
        VectorSpec("siglip", 8),
    ):
        assert not reads_text(DescriptorSpec((other,)))
        assert embed_texts(DescriptorSpec((other,)), ["dog"], None) is None
    named = read_tensors(folder)
    vision = {name: named[name] for name in named if name.startswith("vision_model.")}
    safetensors.numpy.save_file(vision, folder / "model.safetensors")
    assert embed(folder, ["dog"]) is None


def test_known_texts_need_no_weights_and_new_ones_need_the_right_ones(folder, tmp_path):
    spec, first = DescriptorSpec((block("siglip", folder),)), embed(folder, ["dog"])
    np.testing.assert_array_equal(embed_texts(spec, ["dog"], None), first)
    for wrong in (None, str(write_tiny_siglip(tmp_path / "other", seed=1))):
        with pytest.raises(DistldaError, match="give --weights the folder that made the features"):
            embed_texts(spec, ["cat"], wrong)
    (folder / "tokenizer.json").write_text("{")
    with pytest.raises(DistldaError, match=r"tokenizer\.json of .* is damaged"):
        embed(folder, ["cat"])
    (folder / "tokenizer.json").unlink()
    with pytest.raises(DistldaError, match=r"put the model's tokenizer\.json in"):
        embed(folder, ["cat"])
