"""The default scoring rule: each tag's odds within each topic, averaged over the image's topics.

score(c) = sum_k q(k | v) sigmoid(logit pi(c, k) + [log p(v | c, k) - log p(v | k)] / T)
"""

from typing import NamedTuple

import numpy as np

from distlda.methods.csgm_lda.parameters import TINY, Parameters, heaviest_pairs

SCORED_TOPICS = 8
_LARGEST_LOGIT = 40


class LiveTags(NamedTuple):
    """The tags that have their own Gaussian in one topic, and the weights of their log-ratios."""

    tags: np.ndarray
    linear: np.ndarray  # (components, tags)
    quadratic: np.ndarray  # (curved components, tags), which are the last ones

    def log_ratios(self, v: np.ndarray) -> np.ndarray:
        """Without their constants."""
        ratios = v @ self.linear
        if curved := len(self.quadratic):
            ratios += np.square(v[:, -curved:]) @ self.quadratic
        return ratios

    def with_all_tags(self, offset_weights: np.ndarray) -> "LiveTags":
        linear = offset_weights.copy()
        quadratic = np.zeros((len(self.quadratic), linear.shape[1]), linear.dtype)
        linear[:, self.tags], quadratic[:, self.tags] = self.linear, self.quadratic
        return LiveTags(np.arange(linear.shape[1]), linear, quadratic)


class OddsScorer:
    """The log-ratio is linear in v for a pair at its prior, and quadratic for a live one.

    Past the heaviest `scored_pairs`, live pairs are scored as if they were at their prior.
    """

    def __init__(
        self, model: Parameters, smoothing: float, scored_pairs: int | None = None
    ) -> None:
        pooled, centres = model.pooled_precision, model.topic_mean
        self._topic_weights, self._topic_shift = model.topic_plane()
        self._log_share = np.log(model.topic_images + TINY).astype(np.float32)

        frequency = (model.pair_images.sum(axis=1) + 0.5) / (model.topic_images.sum() + 1)
        pi = (model.pair_images.T + smoothing * frequency) / (
            model.topic_images + smoothing + TINY
        )[:, None]
        pi = pi.clip(1e-9, 1 - 1e-9)
        self._logit_pi = np.log(pi / (1 - pi)).astype(np.float32, order="C")

        self._offset_weights = (model.offset * pooled).T
        self._constant = -centres @ self._offset_weights
        self._constant -= 0.5 * np.einsum("cd,dc->c", model.offset, self._offset_weights)
        is_live = model.slot >= 0
        if scored_pairs is not None and scored_pairs < is_live.size:
            is_live &= heaviest_pairs(model, scored_pairs)
        self._live: list[LiveTags] = []
        for topic, centre in enumerate(centres):
            tags = np.flatnonzero(is_live[:, topic])
            slots = model.slot[tags, topic]
            mean, precision = model.mean[slots], model.precision[slots]
            self._constant[topic, tags] = 0.5 * (
                (model.log_precision[slots] - np.log(pooled).sum())
                - np.einsum("pd,pd->p", precision * mean, mean)
                + pooled @ centre**2
            )
            linear, quadratic = precision * mean - pooled * centre, 0.5 * (pooled - precision)
            # Nothing is quadratic in the faint components, which come first and sit on the floor.
            faint = np.append(quadratic.any(axis=0), True).argmax()
            self._live.append(LiveTags(tags, linear.T, quadratic[:, faint:].T))
        if len(centres) == 1:  # Nearly every pair is then live, so one product scores them all.
            self._live = [self._live[0].with_all_tags(self._offset_weights)]

    def absorb(self, basis: np.ndarray) -> bool:
        """If it can, and that is faster: from now on take x, where it took v = x @ basis."""
        (features, components), outputs = basis.shape, sum(self._constant.shape)
        is_faster = features * outputs < components * (features + outputs)
        if not is_faster or any(len(live.tags) for live in self._live):
            return False
        self._topic_weights = basis @ self._topic_weights
        self._offset_weights = basis @ self._offset_weights
        return True

    def topic_weights(self, v: np.ndarray, temperature: float) -> np.ndarray:
        """q(k | v) on the best few topics, and zero on the rest."""
        logit = (v @ self._topic_weights + self._topic_shift) / temperature + self._log_share
        q = np.exp(np.maximum(logit - logit.max(axis=1, keepdims=True), -_LARGEST_LOGIT))
        # Lowered by the first one left out, so that a score does not jump when two swap places.
        cut = np.float32(1e-4)
        if q.shape[1] > SCORED_TOPICS:
            runner_up = np.partition(q, -SCORED_TOPICS - 1, axis=1)[:, -SCORED_TOPICS - 1, None]
            cut = np.clip(runner_up, cut, 0.999)
        q = np.maximum(q - cut, 0)
        return q / q.sum(axis=1, keepdims=True)

    def __call__(self, v: np.ndarray, temperature: float, topic_temperature: float) -> np.ndarray:
        """Log-odds. Both sides are summed, since float32 cannot tell scores near 1 apart."""
        if len(self._live) == 1:
            return self._in_the_only_topic(v, temperature)
        # Imported here, because a model of one topic need not load numba.
        from distlda.methods.csgm_lda.odds_kernel import add_topic

        scale, limit = np.float32(1 / temperature), np.float32(_LARGEST_LOGIT)
        weights = self.topic_weights(v, topic_temperature).T.copy()
        at_prior = v @ self._offset_weights
        present, absent = np.zeros_like(at_prior), np.zeros_like(at_prior)
        for topic, live in enumerate(self._live):
            rows = np.flatnonzero(weights[topic])
            if len(rows) == 0:
                continue
            own = live.log_ratios(v[rows]) if len(live.tags) else at_prior[:0]
            shift = self._constant[topic] * scale + self._logit_pi[topic]
            add_topic(
                rows, weights[topic], at_prior, live.tags, own, scale, shift, limit, present, absent
            )
        return np.log(present / absent)

    def _in_the_only_topic(self, v: np.ndarray, temperature: float) -> np.ndarray:
        odds = self._live[0].log_ratios(v)
        odds *= 1 / temperature
        odds += self._constant[0] / temperature + self._logit_pi[0]
        return np.clip(odds, -_LARGEST_LOGIT, _LARGEST_LOGIT, out=odds)
