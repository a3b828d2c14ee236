"""LGUTV's channels on scipy.ndimage, for the tests to compare with and the benchmark to time."""

import numpy as np
from scipy import ndimage

_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], "f4"
)


def ndimage_channels(pixels):
    colours = np.moveaxis(pixels.astype(np.float32) @ (_YCBCR.T / 255), -1, 0)
    energies, flows = [], []
    for scale in (1, 2, 4):
        smooth = ndimage.gaussian_filter(colours[0], scale, mode="nearest")
        dy, dx = (
            ndimage.correlate1d(smooth, [-0.5, 0, 0.5], axis, mode="nearest") for axis in (0, 1)
        )
        energies.append(np.sqrt(dx * dx + dy * dy))
        reach = 4 * scale
        padded = np.pad(smooth, (0, reach), mode="edge")
        dy, dx = padded[reach:, :-reach] - smooth, padded[:-reach, reach:] - smooth
        flows.append(np.sqrt(dx * dx + dy * dy))
    return np.stack([*colours, *energies, *flows])
