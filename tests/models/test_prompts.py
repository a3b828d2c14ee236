from types import SimpleNamespace

import numpy as np
import pytest

from distlda.models import names
from distlda.models.names import phrases


@pytest.mark.parametrize(
    ("tag", "phrase"),
    [
        ("plant_life", "plant life"),
        ("#PlantLife", "plant life"),
        ("Animals|Birds|Owl", "owl"),
        ("close-up", "close-up"),
        ("iPhone", "iphone"),
        ("McDonald", "mcdonald"),
        ("Straße", "straße"),
        ("_", "_"),
    ],
)
def test_a_tag_is_read_as_a_person_would(tag, phrase):
    assert phrases([tag], {}) == [phrase]


def test_tags_of_one_name_are_told_apart_and_a_description_comes_first():
    tags = ["Cars|Jaguar", "Animals|Big_Cats|Jaguar", "SKU-17", "owl"]
    found = phrases(tags, {"sku-17": "A red kettle", "owl": ""})
    assert found == ["jaguar (cars)", "jaguar (big cats)", "A red kettle", "owl"]


@pytest.mark.parametrize(("tags", "mean"), [(2, [2, 2]), (names.MANY_TAGS + 1, [4, 0])])
def test_the_bare_name_has_half_the_weight_or_among_very_many_tags_all(monkeypatch, tags, mean):
    def embed(spec, texts, weights):
        return np.float32([[0, 4] if "photo" in text else [4, 0] for text in texts])

    monkeypatch.setattr(names, "embed_texts", embed)
    found = names.name_vectors(SimpleNamespace(blocks=[]), ["{owl}"] * tags, None)
    np.testing.assert_allclose(found, [mean] * tags)
