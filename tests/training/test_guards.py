"""Tags with no counter-example, and wild rows, for every method."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import distlda
from distlda.engine.fence import fit_fence, pull_in
from distlda.methods.guards import lack_counter_examples
from distlda.methods.registry import METHODS, find_method
from tests.support.generated import planted, planted_bags

TAGGING = [name for name in METHODS if find_method(name).USES_TAGS]
VECTORS, BAGS = planted(400, spread=1.0)[:2], [part.toarray() for part in planted_bags(400)[:2]]


def estimator_and_data(name):
    method = find_method(name)
    few_topics = {"topics": 4} if "topics" in method.Settings.model_fields else {}
    estimator = getattr(distlda, METHODS[name].estimator)(**few_topics)
    return estimator, *(BAGS if method.INPUT == "counts" else VECTORS)


@pytest.mark.parametrize("name", TAGGING)
def test_one_tag_and_untagged_images_are_refused(name):
    estimator, features, _ = estimator_and_data(name)
    with pytest.raises(distlda.DistldaError, match="--untagged-as-negative"):
        estimator.fit(features, ["water"] * 80 + [""] * 320)


def test_the_advice_of_that_refusal_works():
    water = np.arange(500) % 5 == 0
    features = np.random.default_rng(0).normal(size=(500, 10)) + 3 * water[:, None]
    model = distlda.Auto(untagged_as_negative=True).fit(features[:400], water[:400, None])
    np.testing.assert_array_equal(model.predict(features[400:])[:, 0], water[400:])


@pytest.mark.parametrize("name", TAGGING)
def test_a_tag_on_every_image_is_never_given_and_flatters_no_figure(name):
    estimator, features, _ = estimator_and_data(name)
    noise = np.random.default_rng(1).integers(8, size=60)
    tags = np.column_stack([np.ones(60), np.eye(8)[noise], np.zeros(60)])
    with pytest.warns(UserWarning, match=r"tags \[0\] are on all"):
        estimator.fit(features[:60], tags)
    assert not estimator.predict_proba(features)[:, [0, 9]].any()
    assert estimator.report_["unlearnt"] == [0, 9]
    assert estimator.report_["held_out"]["micro_f1"] < 0.4


def test_which_tags_lack_counter_examples():
    found = lack_counter_examples(np.array([100, 99, 98, 97, 1, 0]), 100)
    assert found.tolist() == [True, True, True, False, False, False]
    assert lack_counter_examples(np.array([2, 1]), 2).tolist() == [True, False]


@pytest.mark.parametrize("name", TAGGING)
def test_a_wild_row_does_no_harm(name):
    estimator, features, tags = estimator_and_data(name)
    clean = estimator.fit(features[:200], tags[:200]).score(features[200:], tags[200:])
    wild = features[:200].copy()
    wild[7] = 1e6
    assert estimator.fit(wild, tags[:200]).score(features[200:], tags[200:]) > clean - 0.03
    assert np.isfinite(estimator.predict_proba(np.full_like(wild[:1], 3e38))).all()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_fence_moves_only_wild_rows(seed, form):
    rng = np.random.default_rng(seed)
    features = rng.gamma(3, 10.0 ** rng.integers(-3, 4), (50, 6)).astype(np.float32)
    wild = np.arange(50) < 4
    features[wild, rng.integers(6)] = 10.0 ** rng.integers(9, 30)
    pulled = csr_array(pull_in(form(features), fit_fence(form(features)))).toarray()
    np.testing.assert_array_equal(pulled[~wild], features[~wild])
    assert pulled.max() < 30 * features[~wild].max()


def test_a_wild_row_leaves_the_codewords_of_the_others_apart():
    cluster = np.arange(200) % 4
    features = np.eye(4)[cluster] + np.random.default_rng(0).normal(0, 0.05, (200, 4))
    wild = np.vstack([features, np.full((1, 4), 1e7)])
    codeword = distlda.Codebook(24, 1).fit(wild).transform(features).indices
    assert len(set(zip(codeword, cluster, strict=True))) == len(set(codeword))


def test_a_wild_row_does_not_set_the_scale_of_a_tables_columns(tmp_path):
    features, tags = VECTORS[0] * np.geomspace(1e-2, 1e2, 24), VECTORS[1]

    labels = "".join(f'<label name="t{i}"/>' for i in range(8))
    (tmp_path / "tags.xml").write_text(f"<labels>{labels}</labels>")

    def write(name, rows, wild=False):
        lines = ["@relation generated", *(f"@attribute t{i} {{0,1}}" for i in range(8))]
        lines += [*(f"@attribute x{i} numeric" for i in range(24)), "@data"]
        table = np.hstack([tags[rows], features[rows]])
        table[7, 8:] = 1e6 if wild else table[7, 8:]
        lines += [",".join(f"{value:g}" for value in row) for row in table]
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    found = []
    for wild in (False, True):
        model = tmp_path / f"model-{wild}"
        distlda.train(write(f"{wild}.arff", slice(200), wild), model, method="ridge")
        found.append(distlda.evaluate(model, write(f"test-{wild}.arff", slice(200, None)))["map"])
    assert found[1] > found[0] - 0.03
