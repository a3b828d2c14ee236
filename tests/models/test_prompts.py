import numpy as np
import pytest

from distlda.models.names import combine_prompts, phrases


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


@pytest.mark.parametrize(("cosine", "angle_share"), [(0.95, 0.5), (0.88, 0)])
def test_the_sentence_counts_only_where_it_keeps_the_names_meaning(cosine, angle_share):
    def at(angle):
        return 3 * np.array([[np.cos(angle), np.sin(angle)]])

    angle = np.arccos(cosine)
    np.testing.assert_allclose(
        combine_prompts(at(0), at(angle)), at(angle_share * angle), atol=1e-6
    )
