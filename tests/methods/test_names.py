"""Tags' names as a prior, on generated features whose names are noisy copies of the truth."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from distlda.evaluation.metrics import measure
from distlda.methods.pairs import draw_pairs, fit_logistic
from tests.support.generated import as_rows
from tests.support.training import train, training_set

TAGS, WIDTH = 24, 96


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def collection(images=3000):
    """As with SigLIP, a cosine with a name varies by about 0.02, and a true tag adds 0.05."""
    rng = np.random.default_rng(0)
    looks, tags = rng.normal(size=(TAGS, WIDTH)), rng.random((images, TAGS)) < 0.08
    features = unit(0.4 * tags @ looks + rng.normal(size=(images, WIDTH)) + 2)
    return features, tags, 0.4 * unit(looks + rng.normal(size=looks.shape))


X, Y, NAMES = collection()
NEW = slice(2000, None)
CODES = 0.4 * unit(np.random.default_rng(1).normal(size=NAMES.shape))


def learn(images, names, tags=Y, untagged=300, method="auto", **settings):
    rest = slice(images, images + untagged)
    pool = as_rows(X[rest], np.zeros_like(tags[rest]))
    return train(method, training_set(as_rows(X[:images], tags[:images]), names, pool), **settings)


def judge(learnt, columns=slice(None)):
    tagger, trained = learnt
    scores, truth = tagger(X[NEW])[:, columns], csr_array(Y[NEW, columns])
    return measure(scores, truth, trained.calibration.threshold)


def cosine_map():
    return measure(X[NEW] @ NAMES.T, csr_array(Y[NEW]), 0.0, probabilities=False)["map"]


def test_names_alone_rank_as_well_as_their_cosines_and_have_a_useful_threshold():
    learnt = learn(0, NAMES)
    found = judge(learnt)
    assert found["map"] > cosine_map() - 0.01
    assert found["micro_f1"] > 0.5
    assert "held_out" not in learnt[1].report


def test_one_name_alone_is_given_to_the_right_images():
    assert judge(learn(0, NAMES[:1], Y[:, :1]), slice(1))["micro_f1"] > 0.5


def test_names_and_a_few_examples_beat_either_alone():
    both = judge(learn(100, NAMES))["map"]
    assert both > max(cosine_map(), judge(learn(100, None, method="ridge"))["map"]) + 0.05


@pytest.mark.parametrize("names", [np.roll(NAMES, 1, axis=0), CODES], ids=["swapped", "codes"])
@pytest.mark.parametrize("images", [60, 400])
def test_wrong_names_do_no_harm(names, images):
    learnt = learn(images, names, method="ridge")
    without = learn(images, None, method="ridge")
    assert judge(learnt)["map"] > judge(without)["map"] - 0.01
    assert len(learnt[1].report["doubted_names"]) >= TAGS - 3


def test_among_codes_a_tag_with_no_example_is_seldom_given():
    def given(names):
        tagger, trained = learn(200, names, Y & (np.arange(TAGS) > 0), method="ridge")
        return (tagger(X[NEW])[:, 0] >= trained.calibration.threshold).mean()

    assert given(CODES) < 0.005
    assert given(np.r_[CODES[:1], NAMES[1:]]) > 0.02


def test_a_name_does_not_make_a_tag_without_counter_examples_certain():
    tags = np.c_[np.ones(len(Y), bool), Y[:, 1:]]
    tagger, trained = learn(100, NAMES, tags)
    assert trained.report["unlearnt"] == [0]
    assert not tagger(X[NEW])[:, 0].any()


def test_each_name_is_trusted_by_its_own_examples():
    learnt = learn(200, np.r_[np.roll(NAMES[:6], 1, axis=0), NAMES[6:]])
    assert learnt[1].report["doubted_names"] == list(range(6))
    assert (
        judge(learnt, slice(6))["map"]
        > judge(learn(200, None, method="ridge"), slice(6))["map"] - 0.02
    )
    assert (
        judge(learnt, slice(6, None))["map"]
        > judge(learn(200, NAMES), slice(6, None))["map"] - 0.02
    )


@pytest.mark.parametrize("landmarks", [5000, 400])
def test_a_new_tag_is_found_although_many_tagged_images_lack_it(landmarks):
    tags = Y & (np.arange(TAGS) > 0)
    learnt = learn(1500, NAMES, tags, landmarks=landmarks)
    assert judge(learnt, slice(1))["micro_f1"] > 0.5
    assert judge(learnt, slice(1, None))["calibration_error"] < 0.03


def test_sums_give_about_the_exact_model():
    exact, summed = (judge(learn(900, NAMES, landmarks=n))["map"] for n in (900, 400))
    assert summed == pytest.approx(exact, abs=0.01)


def test_the_held_out_figures_hold_on_new_images_although_each_image_has_copies():
    rng = np.random.default_rng(0)
    copies = np.repeat(X[:300], 3, axis=0) + rng.normal(0, 1e-3, (900, WIDTH)).astype(np.float32)
    learnt = train("auto", training_set(as_rows(copies, np.repeat(Y[:300], 3, axis=0)), NAMES))
    claimed = learnt[1].report["held_out"]["micro_f1"]
    assert judge(learnt)["micro_f1"] == pytest.approx(claimed, abs=0.04)


def test_auto_trains_csgm_lda_only_when_it_is_asked_for_or_the_names_are_wrong():
    def has_topics(names, **settings):
        return "csgm-lda" in learn(60, names, **settings)[1].report["accuracy_by_part"]

    assert not has_topics(NAMES)
    assert has_topics(NAMES, topics=2)
    assert has_topics(NAMES, blend=0.5)
    assert has_topics(CODES)


@pytest.mark.parametrize(("images", "untagged"), [(0, 1), (1, 0), (2, 0), (1, 300)])
def test_tiny_sets(images, untagged):
    scores = learn(images, NAMES, untagged=untagged)[0](X[NEW])
    assert ((scores >= 0) & (scores <= 1)).all()


def test_a_fit_on_drawn_pairs_is_scikit_learns_on_all_of_them():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 100)).astype(np.float32)
    tags = rng.random(x.shape) < expit(2 * x - 5)
    pairs = draw_pairs(csr_array(tags), tags.mean(axis=0), lambda s: (expit(x[s] - 4), [x[s]]))
    found = fit_logistic(np.c_[pairs.terms, np.ones(len(pairs.tag))], pairs, np.zeros(2), 0.01)
    peer = LogisticRegression(C=100, tol=1e-6).fit(x.reshape(-1, 1), tags.ravel())
    assert len(pairs.tag) < x.size / 5
    np.testing.assert_allclose(found, [peer.coef_[0, 0], peer.intercept_[0]], atol=0.04)
