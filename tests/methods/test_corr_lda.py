"""Corr-LDA's kernel against independent answers, and LDA and Corr-LDA on planted topics."""

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.pipeline import make_pipeline

from distlda import LDA, Codebook, CorrLDA, DistldaError
from distlda.methods.corr_lda.inference import infer, smoothed
from distlda.methods.dirichlet import fit_alpha
from tests.support import twins
from tests.support.generated import planted_bags

COUNTS, TAGS, PI, BETA = planted_bags(600)
ALPHA = np.array([0.3, 0.2, 0.5, 0.1, 0.4])


def random_model(seed):
    rng = np.random.default_rng(seed)
    return (rng.dirichlet(np.full(len(table), 0.5), 5).T + 1e-6 for table in (PI, BETA))


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_agrees_with_a_transcription_over_tokens(seed):
    (pi, beta), counts, tags = random_model(seed), COUNTS[:20], TAGS[:20]
    exact = {"prune": False, "rounds": 8, "tolerance": 0, "sums": True}
    found = infer(counts, pi, ALPHA, tags, np.log(beta), **exact)
    word_sums, tag_sums = np.zeros_like(pi), np.zeros_like(beta)
    for item in range(20):
        words = np.repeat(np.arange(len(pi)), counts[[item]].toarray()[0].astype(int))
        own = tags[[item]].indices
        gamma, phi, lam, bound = twins.corr_lda_by_tokens(words, own, pi, beta, ALPHA, 8)
        np.testing.assert_allclose(found.gamma[item], gamma, atol=2e-3)
        assert found.bounds[item] == pytest.approx(bound, abs=2e-3)
        np.add.at(word_sums, words, phi)
        tag_sums[own] += lam @ phi
    np.testing.assert_allclose(found.word_sums, word_sums, atol=2e-3)
    np.testing.assert_allclose(found.tag_sums, tag_sums, atol=2e-3)


def test_dropping_topics_changes_little_and_the_timed_twin_agrees():
    pi, beta = (
        np.tile(PI, 8) * np.random.default_rng(0).uniform(0.5, 1, (len(PI), 40)),
        np.tile(BETA, 8),
    )
    pi, beta, alpha = (
        (pi + 1e-5).astype(np.float32),
        (beta + 1e-4).astype(np.float32),
        np.full(40, 0.05),
    )
    found = infer(COUNTS, pi, alpha, TAGS, np.log(beta), sums=True)
    gamma, word_sums, tag_sums = twins.corr_lda_e_step(COUNTS, TAGS, pi, beta, alpha, 30, 5e-3)
    assert (found.gamma == np.float32(0.05)).mean() > 0.7
    for ours, theirs in (
        (found.gamma, gamma),
        (found.word_sums, word_sums),
        (found.tag_sums, tag_sums),
    ):
        assert np.abs(ours - theirs).sum() < 0.01 * theirs.sum()


@pytest.mark.parametrize("scale", [1.0, 0.37])
def test_warm_started_the_bound_never_falls(scale):
    (pi, beta), alpha, gamma, bounds = random_model(0), ALPHA, None, []
    counts = COUNTS * scale
    sizes = np.diff(counts.indptr) * np.diff(TAGS.indptr)
    lam = np.repeat(1 / counts.sum(axis=1), sizes).astype(np.float32)
    for _ in range(25):
        warm = {"warm_gamma": gamma, "warm_lambda": lam, "prune": False, "rounds": 2}
        found = infer(counts, pi, alpha, TAGS, np.log(beta), sums=True, **warm)
        gamma, pi, beta = found.gamma, smoothed(found.word_sums, 0), smoothed(found.tag_sums, 0)
        alpha = fit_alpha(alpha, found.log_theta(alpha) / counts.shape[0], cap=100)
        bounds.append(found.bounds.mean())
    assert np.diff(bounds).min() > -1e-4
    assert bounds[-1] > bounds[0] + 5


def test_ldas_e_step_agrees_with_scikit_learns():
    peer = LatentDirichletAllocation(5, doc_topic_prior=1.0, max_iter=5, random_state=0).fit(COUNTS)
    peer.set_params(mean_change_tol=1e-8, max_doc_update_iter=2000)
    pi = peer.exp_dirichlet_component_.T
    found = infer(COUNTS[:100], pi, np.ones(5), rounds=2000, tolerance=1e-7)
    np.testing.assert_allclose(
        found.gamma, peer.transform(COUNTS[:100], normalize=False), atol=0.01
    )


def matched(found, true):
    distance = np.abs(found[:, None] - true[None]).sum(axis=2) / 2
    rows, columns = linear_sum_assignment(distance.T)
    return columns, distance.T[rows, columns].max()


def test_lda_recovers_planted_topics():
    model = LDA(5).fit(COUNTS[:500])
    order, distance = matched(model.components_, PI.T)
    assert distance < 0.12
    assert [model.top_words(1)[k][0] for k in order] == PI.argmax(axis=0).tolist()
    assert model.perplexity(COUNTS[500:]) < 0.6 * LDA(1).fit(COUNTS[:500]).perplexity(COUNTS[500:])
    np.testing.assert_allclose(model.transform(COUNTS[500:]).sum(axis=1), 1, atol=1e-4)


def test_one_topics_perplexity_is_that_of_the_word_frequencies():
    shares = COUNTS.sum(axis=0) / COUNTS.sum()
    expected = np.exp(-shares[shares > 0] @ np.log(shares[shares > 0]))
    assert LDA(1, word_smoothing=0).fit(COUNTS).perplexity(COUNTS) == pytest.approx(expected, 1e-3)


def test_corr_lda_recovers_planted_topics_and_their_tags():
    arrays = CorrLDA(5, iterations=25, keep="last", alpha_cap=1).fit(COUNTS, TAGS).arrays_["shared"]
    order, distance = matched(smoothed(arrays["word_counts"], 0).T, PI.T)
    assert distance < 0.12
    assert np.abs(smoothed(arrays["tag_counts"], 0)[:, order] - BETA).sum(axis=0).max() / 2 < 0.25


def test_the_workers_and_the_chunks_do_not_matter():
    alone = CorrLDA(5, iterations=3).fit(COUNTS, TAGS).predict_proba(COUNTS)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with Client(n_workers=3, threads_per_worker=1, processes=False, **loopback):
        chunked = da.from_array(COUNTS.toarray(), (77, -1))
        found = CorrLDA(5, iterations=3).fit(chunked, TAGS).predict_proba(chunked).compute()
    np.testing.assert_allclose(found, alone, atol=1e-3)


def test_empty_items_and_unseen_codewords():
    dense = np.pad(COUNTS.toarray(), ((0, 0), (0, 1)))
    dense[:30] = 0
    model = CorrLDA(5).fit(dense, TAGS)
    items = np.zeros((4, dense.shape[1] + 3))
    items[1, -2], items[2, :-3], items[3, :-3], items[3, -2] = 4, dense[50], dense[50], 9
    scores = model.predict_proba(items)
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(scores[0], scores[1])
    np.testing.assert_array_equal(scores[2], scores[3])
    assert np.corrcoef(scores[0], TAGS.mean(axis=0))[0, 1] > 0.7


def test_fusion_is_the_weighted_bags_side_by_side():
    noise = csr_array(np.random.default_rng(0).poisson(3, (600, 30)) * 0.7)
    fused = CorrLDA(5, bag_weights=[0.5, 2]).fit([noise, COUNTS], TAGS)
    joined = np.hstack([0.5 * noise.toarray(), 2 * COUNTS.toarray()])
    expected = CorrLDA(5).fit(joined, TAGS).predict_proba(joined)
    np.testing.assert_allclose(fused.predict_proba([noise, COUNTS]), expected, atol=1e-5)


def test_frames_become_the_counts_of_their_planted_centres():
    rng = np.random.default_rng(0)
    centres, counts = 50 + 10 * rng.normal(size=(len(PI), 12)), COUNTS.toarray().astype(int)
    frames = [
        np.repeat(centres, own, axis=0) + rng.normal(0, 0.1, (own.sum(), 12)) for own in counts
    ]
    frames[3] = np.zeros((0, 12))
    model = make_pipeline(Codebook(127), CorrLDA(5)).fit(frames[:500], TAGS[:500])
    np.testing.assert_allclose(model[0].transform(frames).sum(axis=1), list(map(len, frames)))
    direct = CorrLDA(5).fit(COUNTS[:500], TAGS[:500]).score(COUNTS[500:], TAGS[500:])
    assert model.score(frames[500:], TAGS[500:]) > direct - 0.04


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_a_bad_count_is_named_by_its_row(value):
    dense = COUNTS.toarray()
    dense[17, 3] = value
    with pytest.raises(DistldaError, match="Row 17 "):
        CorrLDA(2).fit(dense, TAGS)
