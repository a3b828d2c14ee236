"""The peers of `train`: a linear probe, zero-shot scores, and a blend of the two.

The probe is one-vs-rest logistic regression, with one C chosen by cross-validation.
"""

import warnings

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

STRENGTHS = (0.001, 0.003, 0.01, 0.03, 0.1)
FOLDS = 3
# The log-odds that a blend adds for one deviation of the zero-shot scores.
ZERO_SHOT_WEIGHTS = (0.1, 0.25, 0.5, 1, 2, 4, 8)


def _path(features, has_tag, strengths):
    """Weights and intercept for each C, each fit starting from the last."""
    if has_tag.all() or not has_tag.any():
        return np.zeros((len(strengths), features.shape[1] + 1))
    model, found = LogisticRegression(warm_start=True), []
    with warnings.catch_warnings(action="ignore"):
        for strength in strengths:
            model.set_params(C=strength).fit(features, has_tag)
            found.append(np.append(model.coef_, model.intercept_))
    return np.array(found)


def tag_by_tag(features, truth, strengths):
    """scikit-learn's solver, on every core. (strengths, features + 1, tags)."""
    paths = Parallel(-1)(delayed(_path)(features, tag, strengths) for tag in truth.T)
    return np.stack(paths, axis=2)


def all_tags_at_once(features, truth, strengths):
    """The same objective, by L-BFGS on principal components scaled to even out its curvature."""
    variances, axes = np.linalg.eigh(min(features @ features.T, features.T @ features, key=len))
    variances, axes = variances[variances > 1], axes[:, variances > 1]
    if len(axes) != features.shape[1]:
        axes = features.T @ axes / np.sqrt(variances)
    design = np.c_[features @ axes, np.ones(len(features), np.float32)]
    varies = truth.any(axis=0) & ~truth.all(axis=0)
    wanted, share = truth[:, varies], truth[:, varies].mean(axis=0)
    weights = np.r_[np.zeros((len(variances), len(share))), [np.log(share / (1 - share))]]
    found = np.zeros((len(strengths), features.shape[1] + 1, truth.shape[1]))

    def loss(scaled, scale, penalty):
        own = scaled.reshape(scale.shape) * scale
        logits = design @ own.astype(np.float32)
        misfit = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - wanted * logits
        gradient = design.T @ (expit(logits) - wanted) + penalty * own
        return misfit.sum(dtype=float) + (penalty * own**2).sum() / 2, (gradient * scale).ravel()

    for at, strength in enumerate(strengths):
        penalty = np.r_[np.full(len(variances), 1 / strength), 0][:, None]
        scale = (np.outer(np.r_[variances, len(design)], share * (1 - share) / 4) + penalty) ** -0.5
        start, options = (weights / scale).ravel(), {"ftol": 1e-5, "maxcor": 5}
        fitted = minimize(loss, start, (scale, penalty), "L-BFGS-B", True, options=options)
        weights = fitted.x.reshape(scale.shape) * scale
        found[at][:, varies] = np.r_[axes @ weights[:-1], weights[-1:]]
    return found


def _fit(features, truth, strengths, solver):
    """On centred features of unit variance. On short ones, the solver stops before it converges."""
    centre = features.mean(axis=0)
    scale = (features - centre).std()
    paths = solver((features - centre) / scale, truth, strengths)
    weights = paths[:, :-1] / scale
    return np.concatenate([weights, (paths[:, -1] - centre @ weights)[:, None]], axis=1)


def log_odds(weights, features):
    return features @ weights[:-1] + weights[-1]


def _mean_average_precision(scores, truth):
    """Many times as quick as scikit-learn's, which would take most of a small set's search."""
    present = truth.any(axis=0)
    hits = np.take_along_axis(truth.T[present], np.argsort(-scores.T[present]), axis=1)
    precisions = hits.cumsum(axis=1) / np.arange(1, len(truth) + 1)
    return np.mean((hits * precisions).sum(axis=1) / hits.sum(axis=1))


def _search(features, truth, solver, zero_shot, blends):
    """The mAP of each C (rows) with each weight of `zero_shot`, summed over the folds."""
    found = np.zeros((len(STRENGTHS), len(blends)))
    for fit, held in KFold(FOLDS, shuffle=True, random_state=0).split(features):
        for at, weights in enumerate(_fit(features[fit], truth[fit], STRENGTHS, solver)):
            scores = log_odds(weights, features[held])
            mixed = (scores + blend * zero_shot[held] for blend in blends)
            found[at] += [_mean_average_precision(own, truth[held]) for own in mixed]
    return found


def fit_probe(features, truth, solver=tag_by_tag):
    """The weights (features + 1, tags), and the C with the best mAP over the folds."""
    best = STRENGTHS[_search(features, truth, solver, np.zeros(truth.shape), [0]).argmax()]
    return _fit(features, truth, [best], solver)[0], best


def fit_zero_shot(features, names):
    """Weights that give cosines with the names, centred over images and over tags."""
    weights = (names - names.mean(axis=0)).T
    weights /= (features @ weights).std(axis=0).mean()
    return np.r_[weights, [-features.mean(axis=0) @ weights]]


def fit_probe_and_blend(features, truth, zero_shot):
    """The weights of each. The blend's C and its weight of `zero_shot` are chosen together."""
    blends, solver = (0, *ZERO_SHOT_WEIGHTS), all_tags_at_once
    found = _search(features, truth, solver, log_odds(zero_shot, features), blends)
    blended, blend = np.unravel_index(found.argmax(), found.shape)
    strengths = [STRENGTHS[found[:, 0].argmax()], STRENGTHS[blended]]
    probe, under_blend = _fit(features, truth, strengths, solver)
    return probe, under_blend + blends[blend] * zero_shot
