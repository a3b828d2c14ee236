import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.naive_bayes import MultinomialNB

import distlda
from distlda.evaluation.metrics import measure
from distlda.methods.baselines import css_lda, tagprop, two_pass_knn, voting
from distlda.methods.corr_lda.inference import infer
from distlda.methods.sphere import on_sphere
from tests.support.generated import as_rows, planted, planted_bags

COUNTS, TAGS, PI, BETA = planted_bags(1200)
X, Y, TOPIC = planted(1200, spread=1.5)
TRAIN, TEST = slice(0, 700), slice(700, None)


@pytest.mark.parametrize("name", ["CorrLDA", "PLSA", "TrMMLDA", "CssLDA"])
def test_codeword_models_come_near_the_planted_one(name):
    alpha = np.full(5, 0.15)
    oracle = infer(COUNTS[TEST], PI + 1e-12, alpha).shares(alpha) @ BETA.T
    scores = getattr(distlda, name)().fit(COUNTS[TRAIN], TAGS[TRAIN]).predict_proba(COUNTS[TEST])
    found = measure(scores, TAGS[TEST], 0.5)
    assert found["map"] > average_precision_score(TAGS[TEST].toarray(), oracle) - 0.04
    assert found["calibration_error"] < 0.06


@pytest.mark.parametrize("name", ["GMLDA", "GMPLSA"])
def test_gaussian_models_recover_planted_centres_and_their_tags(name):
    rng = np.random.default_rng(0)
    centres, topic = 3 * rng.normal(size=(4, 20)), rng.integers(4, size=600)
    features = centres[topic] + rng.normal(size=(600, 20))
    model = getattr(distlda, name)(16, iterations=5).fit(features, np.eye(4)[topic])
    arrays = model.arrays_["shared"]
    used = arrays["tag_counts"].sum(axis=0) > 10
    distances = cdist(arrays["means"][used], centres)
    assert (distances.argmin(axis=1) == arrays["tag_counts"][:, used].argmax(axis=0)).all()
    assert distances.min(axis=1).max() < 0.3 * cdist(centres, centres)[np.triu_indices(4, 1)].min()
    assert (model.predict_proba(centres).argmax(axis=1) == np.arange(4)).all()


def test_css_lda_with_one_topic_is_naive_bayes():
    label = TAGS.argmax(axis=1)
    settings = css_lda.Settings(topics=1, temperature=1, word_smoothing=1e-9)
    steps, counts = css_lda.CssLdaSteps(settings), csr_array(COUNTS.toarray() + 1, dtype=np.float32)
    rows = as_rows(X, np.eye(10, dtype=bool)[label])._replace(features=counts)
    found = steps.log_tag_shares(steps.assemble(steps.seed(rows)), counts[:50])
    peer = MultinomialNB(alpha=1e-9).fit(counts, label).predict_log_proba(counts[:50])
    np.testing.assert_allclose(log_softmax(found, axis=1), peer, atol=0.02)


def test_2pknn_agrees_with_its_two_passes_written_out():
    settings = two_pass_knn.Settings(nearest=3, decay=5)
    model = two_pass_knn.METHOD.learn(as_rows(X[TRAIN], Y[TRAIN]), settings)
    found = np.exp(two_pass_knn.METHOD.score(model, X[700:720], settings))
    for row, distance in enumerate(cdist(on_sphere(X[700:720], model), on_sphere(X[TRAIN], model))):
        order = distance.argsort()
        voters = list({image for has in Y[TRAIN].T for image in order[has[order]][:3]})
        np.testing.assert_allclose(
            found[row], softmax(-5 * distance[voters]) @ Y[voters], atol=1e-4
        )


def test_tagprops_sigmoids_are_scikit_learns_logistic_regression(monkeypatch):
    monkeypatch.setattr(tagprop, "PRIOR_STRENGTH", np.full((2, 1), 1e-9))
    rng = np.random.default_rng(0)
    votes = rng.beta(0.5, 3, (2000, 3)).astype(np.float32)
    truth = rng.random(votes.shape) < votes
    weights = {True: 1, False: truth.sum() / (~truth).sum()}
    for tag, curve in enumerate(tagprop.fit_sigmoids(votes, truth).T):
        peer = LogisticRegression(C=1e9, class_weight=weights, tol=1e-8).fit(
            votes[:, [tag]], truth[:, tag]
        )
        np.testing.assert_allclose(curve, [peer.coef_[0, 0], peer.intercept_[0]], rtol=5e-3)


@pytest.mark.parametrize("name", ["TagProp", "TwoPassKNN"])
def test_neighbour_methods_beat_the_planted_topics_tag_shares_and_state_their_limit(
    name, monkeypatch
):
    shares = np.array([Y[topic == TOPIC].mean(axis=0) for topic in range(4)])[TOPIC[TEST]]
    model = getattr(distlda, name)().fit(X[TRAIN], Y[TRAIN])
    assert model.score(X[TEST], Y[TEST]) > average_precision_score(Y[TEST], shares) + 0.1
    monkeypatch.setattr(voting, "MOST_IMAGES", 100)
    with pytest.raises(distlda.DistldaError, match=r"keeps its training set.*limit of 100"):
        model.fit(X, Y)


@pytest.mark.parametrize(
    "name",
    ["CorrLDA", "PLSA", "TrMMLDA", "CssLDA", "GMLDA", "GMPLSA", "TagProp", "TwoPassKNN", "Ridge"],
)
def test_tiny_sets_and_scores_that_do_not_depend_on_the_batch(name):
    counts = COUNTS.toarray()
    for images in (2, 40):
        model = getattr(distlda, name)().fit(counts[:images], TAGS[:images])
        scores = model.predict_proba(counts[:30])
        assert ((scores >= 0) & (scores <= 1)).all()
        np.testing.assert_allclose(model.predict_proba(counts[7:8]), scores[7:8], atol=1e-3)
