"""The default scoring rule: each tag's odds within each topic, averaged over the image's topics.

score(c) = sum_k q(k | v) sigmoid(logit pi(c, k) + [log p(v | c, k) - log p(v | k)] / T)
"""

import numpy as np

from distlda.methods.csgm_lda.parameters import TINY, Parameters

SCORED_TOPICS = 8
_LARGEST_LOGIT = 40


class OddsScorer:
    """The log-ratio is linear in v for a pair at its prior, and quadratic for a live one."""

    def __init__(self, model: Parameters, smoothing: float) -> None:
        pooled, centres = model.pooled_precision, model.topic_mean
        self._topics = model._replace(mean=model.mean[:0].copy(), precision=model.mean[:0].copy())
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
        self._live = []
        for topic, centre in enumerate(centres):
            tags = np.flatnonzero(model.slot[:, topic] >= 0)
            slots = model.slot[tags, topic]
            mean, precision = model.mean[slots], model.precision[slots]
            self._constant[topic, tags] = 0.5 * (
                (model.log_precision[slots] - np.log(pooled).sum())
                - np.einsum("pd,pd->p", precision * mean, mean)
                + pooled @ centre**2
            )
            linear, quadratic = precision * mean - pooled * centre, 0.5 * (pooled - precision)
            # Nothing is quadratic in the faint components, which come first and sit on the floor.
            curved = slice(np.append(quadratic.any(axis=0), True).argmax(), None)
            self._live.append((tags, linear.T, curved, quadratic[:, curved].T))
        if len(centres) == 1:  # Nearly every pair is then live, so the others get columns too.
            squared = np.zeros_like(self._offset_weights[curved])
            self._offset_weights[:, tags], squared[:, tags] = linear.T, quadratic[:, curved].T
            self._live = [(tags, self._offset_weights, curved, squared)]

    def topic_weights(self, v: np.ndarray, temperature: float) -> np.ndarray:
        """q(k | v) on the best few topics, and zero on the rest."""
        logit = self._topics.topic_fit(v) / temperature + self._log_share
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
        for topic, (tags, linear, curved, quadratic) in enumerate(self._live):
            rows = np.flatnonzero(weights[topic])
            if len(rows) == 0:
                continue
            x = v[rows]
            live = x @ linear + np.square(x[:, curved]) @ quadratic
            shift = self._constant[topic] * scale + self._logit_pi[topic]
            add_topic(
                rows, weights[topic], at_prior, tags, live, scale, shift, limit, present, absent
            )
        return np.log(present / absent)

    def _in_the_only_topic(self, v: np.ndarray, temperature: float) -> np.ndarray:
        ((_, linear, curved, quadratic),) = self._live
        odds = v @ linear
        odds += np.square(v[:, curved]) @ quadratic
        odds *= 1 / temperature
        odds += self._constant[0] / temperature + self._logit_pi[0]
        return np.clip(odds, -_LARGEST_LOGIT, _LARGEST_LOGIT, out=odds)
