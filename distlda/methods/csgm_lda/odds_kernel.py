"""The inner loop of the odds rule. NumPy would take ten passes over memory for it."""

import numpy as np

from distlda.engine.jit import kernel

Array = np.ndarray


@kernel
def _exp(x: np.float32) -> np.float32:
    """For |x| <= 40, to a relative 1e-5. Unlike `math.exp`, a loop of these is vectorised."""
    small, value = x * np.float32(1 / 64), np.float32(1)
    for term in range(8, 0, -1):
        value = np.float32(1) + value * small * np.float32(1 / term)
    for _ in range(6):
        value *= value
    return value


@kernel
def add_topic(
    rows: Array,
    weights: Array,
    at_prior: Array,
    live_tags: Array,
    live: Array,
    scale: np.float32,
    shift: Array,
    limit: np.float32,
    present: Array,
    absent: Array,
) -> None:
    """Adds one topic's share of each tag's probability to `present`, and the rest to `absent`.

    Those two and `at_prior` are (images, tags), and only their `rows` are touched. The topic has
    these `weights` (images,). A logit is `scale` times `at_prior`, or for the `live_tags` times
    `live` (rows, live tags), plus `shift` (tags,), held within `limit`. All are float32.
    """
    ratios = np.empty_like(shift)
    for place, row in enumerate(rows):
        weight, prior, has, lacks = weights[row], at_prior[row], present[row], absent[row]
        for tag in range(len(ratios)):
            ratios[tag] = prior[tag]
        for column, tag in enumerate(live_tags):
            ratios[tag] = live[place, column]
        for tag in range(len(ratios)):
            odds = _exp(min(max(scale * ratios[tag] + shift[tag], -limit), limit))
            share = weight / (np.float32(1) + odds)
            lacks[tag] += share
            has[tag] += share * odds
