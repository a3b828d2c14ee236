"""The kernels against the equations."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special

from distlda.methods.csgm_lda import kernels
from distlda.methods.csgm_lda.monte_carlo import draw_thetas, monte_carlo_log_odds
from distlda.methods.csgm_lda.odds import OddsScorer
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.csgm_lda.steps import BOUND, LOG_THETA, USES, CsGmSteps, infer, statistics
from distlda.methods.dirichlet import fit_alpha
from tests.support import twins
from tests.support.generated import as_rows, planted

NO_PRIORS = dict.fromkeys(("mean_prior", "offset_prior", "variance_prior", "tag_smoothing"), 0)
SEEDS = range(4)


def started(seed, alpha=0.5, topics=5, images=80, tags=6, spread=0.4, ranges=1, **settings):
    """Overlapping topics, so that images do hold several, and a model with some dead pairs."""
    features, has_tag, _ = planted(images, topics, tags, 12, spread, seed)
    defaults = {"shortlist": 0, "variance_floor": 0.05, "variance_prior": 3, "mean_prior": 2}
    steps = CsGmSteps(Settings(alpha_cap=alpha, **defaults | settings), tags, ranges)
    rows = as_rows(features, has_tag)
    shared = {
        "alpha": np.full(topics, alpha),
        "topic_mean": features[:topics],
        "variance": np.ones(12, np.float32),
        "topic_images": np.ones(topics),
    }
    groups = maximise(steps, steps.expect(steps.assemble(shared), rows), shared)
    groups[0]["alpha"] = alpha * np.linspace(0.5, 1, topics)
    return steps, rows, groups


def maximise(steps, sums, earlier):
    shared = steps.maximise_shared(sums[0], earlier)
    return [shared, *(steps.maximise_range(s, shared, i) for i, s in enumerate(sums[1:]))]


def tag_lists(rows):
    return np.split(rows.tags.indices, rows.tags.indptr[1:-1])


def all_eta(model, rows, posterior):
    eta = np.tile(model.alpha, (len(rows.features), 1))
    eta[posterior.image, posterior.topic] = posterior.eta
    return eta


def test_digamma_agrees_with_scipy():
    x = np.geomspace(1e-6, 1e5, 200)
    np.testing.assert_allclose([kernels.digamma(v) for v in x], scipy.special.digamma(x), atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("tags", [6, 70])
def test_e_step_is_equation_18(seed, tags):
    steps, rows, groups = started(seed, tags=tags)
    model = steps.assemble(*groups)
    dense = twins.densify(model)
    posterior = infer(model, rows, shortlist=0, tolerance=0)
    by_topic, by_pair = statistics(model, rows, posterior)

    lists = tag_lists(rows)
    each = [twins.infer_one(dense, v, t, 10) for v, t in zip(rows.features, lists, strict=True)]
    eta = np.array([found[0] for found in each])
    np.testing.assert_allclose(all_eta(model, rows, posterior), eta, atol=1e-3)
    bound = sum(twins.bound_one(dense, t, *found) for t, found in zip(lists, each, strict=True))
    assert by_topic.rows[0, BOUND] == pytest.approx(bound, rel=1e-6)
    log_theta = scipy.special.digamma(eta) - scipy.special.digamma(eta.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(by_topic.rows[:, LOG_THETA], log_theta.sum(axis=0), rtol=1e-4)

    uses, moments = twins.e_step(dense, rows.features, lists)
    np.testing.assert_allclose(by_pair.rows[:, USES], uses.ravel()[by_pair.keys], atol=1e-3)
    flat = moments.transpose(1, 2, 0, 3).reshape(uses.size, -1)
    np.testing.assert_allclose(by_pair.rows[:, :-2], flat[by_pair.keys], rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_m_step_without_priors_is_equation_19(seed):
    steps, rows, groups = started(seed)
    model = steps.assemble(*groups)
    plain = CsGmSteps(Settings(shortlist=0, variance_floor=1e-6, **NO_PRIORS), steps.tags)
    sums = list(statistics(model, rows, infer(model, rows, shortlist=0, tolerance=0)))
    found = twins.densify(plain.assemble(*maximise(plain, sums, groups[0])))

    uses, moments = twins.e_step(twins.densify(model), rows.features, tag_lists(rows))
    beta, mu, variance = twins.m_step(uses, moments)
    weighed = (moments[0] > 0.01) & (variance > 1e-3)
    assert weighed.mean() > 0.5
    np.testing.assert_allclose(found.beta, beta, atol=1e-4)
    np.testing.assert_allclose(found.mu[weighed], mu[weighed], atol=1e-3)
    np.testing.assert_allclose(1 / found.precision[weighed], variance[weighed], rtol=2e-3)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("alpha", [0.01, 2.0])
def test_em_with_fixed_priors_never_lowers_its_objective(seed, alpha):
    steps, rows, (shared, by_range) = started(seed, alpha)
    value = steps.settings.value

    def log_prior(model):
        dense, pooled = twins.densify(model), shared["variance"].astype(np.float64)
        gap = dense.mu - (shared["topic_mean"][None] + by_range["offset"][:, None])
        means = value("mean_prior") * gap**2 * dense.precision
        variances = value("variance_prior") * (pooled * dense.precision - np.log(dense.precision))
        return (
            value("tag_smoothing") / steps.tags * model.log_beta.sum()
            - (means + variances).sum() / 2
        )

    objective, eta = [], None
    for _ in range(15):
        model = steps.assemble(shared, by_range)
        posterior = infer(model, rows, shortlist=0, warm_eta=eta)
        eta = all_eta(model, rows, posterior)
        objective.append(posterior.bound + log_prior(model))
        by_topic, by_pair = statistics(model, rows, posterior)
        shared = shared | {"alpha": steps.maximise_shared(by_topic, shared)["alpha"]}
        by_range = steps.maximise_range(by_pair, shared, 0, offset=by_range["offset"])
    assert objective[-1] > objective[0] + 1
    assert np.diff(objective).min() > -1e-3


@pytest.mark.parametrize("seed", SEEDS)
def test_the_shortlist_gives_nearly_the_dense_posterior(seed):
    steps, rows, groups = started(seed, 0.01, topics=30, images=900, spread=1.5, mean_prior=60)
    model = steps.assemble(*groups)
    short, dense = infer(model, rows, shortlist=8), infer(model, rows, shortlist=0)
    gap = np.abs(all_eta(model, rows, short) - all_eta(model, rows, dense)).sum(axis=1)
    assert np.mean(gap / (12 + np.diff(rows.tags.indptr))) < 0.03
    assert short.bound == pytest.approx(dense.bound, rel=2e-3)
    assert len(short.image) < 3 * len(rows.features)


def test_ranges_of_tags_make_the_same_model():
    models = [steps.assemble(*groups) for steps, _, groups in (started(0), started(0, ranges=4))]
    for whole, in_ranges in zip(*models, strict=True):
        np.testing.assert_array_equal(whole, in_ranges)


def test_an_image_without_tags_counts_for_topics_and_for_no_pair():
    steps, rows, groups = started(0)
    untagged = as_rows(rows.features, np.zeros((80, steps.tags), bool))
    by_topic, by_pair = steps.expect(steps.assemble(*groups), untagged)
    assert len(by_pair.keys) == 0
    np.testing.assert_allclose(
        by_topic.rows[:, 12:24].sum(axis=0), rows.features.sum(axis=0), atol=1e-3
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_newton_finds_a_planted_alpha_and_keeps_to_its_cap(seed):
    alpha = np.random.default_rng(seed).uniform(0.05, 3, 6)
    mean_log_theta = scipy.special.digamma(alpha) - scipy.special.digamma(alpha.sum())
    np.testing.assert_allclose(fit_alpha(np.full(6, 0.01), mean_log_theta, 100), alpha, rtol=1e-5)

    def loss(a):
        return -(
            scipy.special.gammaln(a.sum()) - scipy.special.gammaln(a).sum() + a @ mean_log_theta
        )

    capped = scipy.optimize.minimize(loss, np.full(6, 0.1), bounds=[(1e-6, 0.5)] * 6, tol=1e-14).x
    np.testing.assert_allclose(fit_alpha(np.full(6, 0.01), mean_log_theta, 0.5), capped, rtol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_odds_rule_is_its_formula(seed):
    steps, rows, groups = started(seed, tags=20)
    model = steps.assemble(*groups)
    assert (model.slot < 0).any()
    found = scipy.special.expit(OddsScorer(model, 5.0)(rows.features, 2.0, 3.0))
    direct = [twins.odds_scores(model, v, 5.0, 2.0, 3.0) for v in rows.features]
    np.testing.assert_allclose(found, direct, atol=1e-3)


@pytest.mark.parametrize("count", [0, 7])
def test_pairs_that_are_not_scored_count_as_their_prior(count):
    steps, rows, groups = started(0, tags=20)
    model = steps.assemble(*groups)
    images = model.pair_images.round(3)
    lighter = np.argsort(-images / (images.sum(axis=1, keepdims=True) + 100), axis=None)[count:]
    pruned = model._replace(slot=model.slot.copy())
    pruned.slot.flat[lighter] = -1
    found = scipy.special.expit(OddsScorer(model, 5.0, count)(rows.features, 2.0, 3.0))
    direct = [twins.odds_scores(pruned, v, 5.0, 2.0, 3.0) for v in rows.features]
    np.testing.assert_allclose(found, direct, atol=1e-3)


def test_a_scorer_absorbs_the_projection_only_if_it_is_linear():
    steps, rows, groups = started(0, tags=20)
    model, width = steps.assemble(*groups), rows.features.shape[1]
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0].astype(np.float32)
    linear = OddsScorer(model, 5.0, 0)
    expected = linear(rows.features @ basis, 2.0, 3.0)
    assert linear.absorb(basis)
    np.testing.assert_allclose(linear(rows.features, 2.0, 3.0), expected, atol=1e-3)
    assert not OddsScorer(model, 5.0, 7).absorb(basis)


def test_odds_rule_with_one_topic_is_its_formula():
    steps, rows, groups = started(0, topics=1)
    model = steps.assemble(*groups)
    found = scipy.special.expit(OddsScorer(model, 5.0)(rows.features, 2.0, 3.0))
    direct = [twins.odds_scores(model, v, 5.0, 2.0, 3.0) for v in rows.features]
    np.testing.assert_allclose(found, direct, atol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_tabulated_monte_carlo_is_equation_21(seed):
    steps, rows, groups = started(seed, variance_prior=30)
    model = steps.assemble(*groups)
    thetas = draw_thetas(model.alpha, 16, seed)
    found = scipy.special.expit(monte_carlo_log_odds(model, rows.features, thetas, 1.0))
    direct = [twins.monte_carlo_scores(twins.densify(model), v, thetas) for v in rows.features]
    np.testing.assert_allclose(found, direct, atol=5e-3)
