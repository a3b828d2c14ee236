"""Whether two pictures are copies of one another, from their pixels.

An encoder puts two shots of one scene as near as it puts two copies. But only copies agree in their
fine detail once one is laid over the other. The constants were chosen on Flickr8k's training
photos.
"""

from contextlib import suppress

import cv2
import numpy as np

SIDE = 96  # of the pictures that are compared
COPIES_AGREE = 0.85  # copies reach 0.95 and more
_LEAST_OVERLAP = 0.5
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 25, 1e-3)
# Detail of less than this many grey levels, squared, is taken for noise.
_NOISE = 4.0
_MOST_COLOUR_GAP = 24


def agreement(one: np.ndarray, other: np.ndarray) -> float:
    """The correlation of their detail, after a crop is undone. Both are uint8 (SIDE, SIDE, 3)."""
    greys = [cv2.cvtColor(own, cv2.COLOR_RGB2GRAY).astype(np.float32) for own in (one, other)]
    flags, warp = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, _align(*greys)
    laid = cv2.warpAffine(other, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    covered = cv2.warpAffine(np.ones_like(greys[1]), warp, (SIDE, SIDE), flags=flags) > 0.999
    overlap = covered.mean() * min(1, abs(np.linalg.det(warp[:, :2])))
    if overlap < _LEAST_OVERLAP or _differ_in_colour(one, laid, covered):
        return 0.0
    a, b = (_detail(own)[covered] for own in (one, laid))
    least = 1e-3 * len(a)  # so that two pictures with no detail agree
    return float((a @ b + least) / np.sqrt((a @ a + least) * (b @ b + least)))


def _align(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The map from the first one's pixels to the other's, found on coarse pictures first."""
    warp = np.eye(2, 3, dtype=np.float32)
    for side in (SIDE // 4, SIDE // 2, SIDE):
        small = [
            cv2.resize(own, (side, side), interpolation=cv2.INTER_AREA) for own in (one, other)
        ]
        warp[:, 2] *= 2
        with suppress(cv2.error):  # It raises where the two have nothing in common.
            _, warp = cv2.findTransformECC(*small, warp.copy(), cv2.MOTION_AFFINE, _STOP, None, 3)  # type: ignore[call-overload]
    return warp


def _differ_in_colour(one: np.ndarray, other: np.ndarray, covered: np.ndarray) -> bool:
    """As one product does in two colours. A tenth of the picture must differ."""
    gaps = np.abs(cv2.blur(one.astype(np.float32) - other, (5, 5))).max(axis=2)
    return bool(np.quantile(gaps[covered], 0.9) > _MOST_COLOUR_GAP)


def _detail(picture: np.ndarray) -> np.ndarray:
    """At an even contrast, so that one strong edge does not outweigh all the rest."""
    grey = picture.mean(axis=2, dtype=np.float32)
    detail = cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2)
    return detail / np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 4) + _NOISE)
