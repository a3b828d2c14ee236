"""The nine-channel tensor of Eq. 2 and 3: Y, Cb, Cr, then edge energy and flow at three scales."""

import math

import numpy as np

from distlda.engine.jit import frozen, kernel

Array = np.ndarray

CHANNELS = 9
SCALES = (1, 2, 4)  # sigma / 2, sigma and 2 sigma, in pixels
REACH = 4  # of the Gaussian, and of the flow's offset, in scales


def nine_channels(pixels: Array, out: Array | None = None) -> Array:
    """uint8 (H, W, 3) to float32 (9, H, W). Past its edges a picture repeats the edge."""
    if out is None:
        out = np.empty((CHANNELS, *pixels.shape[:2]), np.float32)
    _fill(frozen(pixels).reshape(-1), out)
    return out


@kernel
def _colours(rgb: Array, luma: Array, blue: Array, red: Array) -> None:
    """JPEG's YCbCr, from 0 to 1 and centred on 0. Overwrites the three flat outputs."""
    for i in range(len(luma)):
        r, g, b = np.float32(rgb[3 * i]), np.float32(rgb[3 * i + 1]), np.float32(rgb[3 * i + 2])
        y = np.float32(0.299) * r + np.float32(0.587) * g + np.float32(0.114) * b
        luma[i] = y * np.float32(1 / 255)
        blue[i] = (b - y) * np.float32(1 / (1.772 * 255))
        red[i] = (r - y) * np.float32(1 / (1.402 * 255))


@kernel
def _repeat_edges(padded: Array, pad: int) -> None:
    """Overwrites the `pad` outer rows and columns with the nearest inner value."""
    rows, columns = padded.shape
    for y in range(rows):
        row, inner = padded[y], padded[min(max(y, pad), rows - pad - 1)]
        if y < pad or y >= rows - pad:
            for x in range(columns):
                row[x] = inner[x]
        left, right = inner[pad], inner[columns - pad - 1]
        for x in range(pad):
            row[x] = left
            row[columns - 1 - x] = right


@kernel
def _convolve(source: Array, start: int, step: int, taps: Array, out: Array) -> None:
    """out[i] = sum_t taps[|t|] source[start + i + t step]. Four taps a pass, to save on stores."""
    size = len(out)
    middle = source[start : start + size]
    for i in range(size):
        out[i] = taps[0] * middle[i]
    for t in range(1, len(taps), 2):
        a, b = source[start - t * step :], source[start + t * step :]
        c, d = source[start - (t + 1) * step :], source[start + (t + 1) * step :]
        near, far = taps[t], taps[t + 1]
        for i in range(size):
            out[i] += near * (a[i] + b[i]) + far * (c[i] + d[i])


@kernel
def _magnitude(a: Array, b: Array, c: Array, d: Array, gain: float, out: Array) -> None:
    for i in range(len(out)):
        across, down = a[i] - b[i], c[i] - d[i]
        out[i] = np.float32(gain) * np.sqrt(across * across + down * down)


@kernel
def _fill(rgb: Array, out: Array) -> None:
    _, height, width = out.shape
    _colours(rgb, out[0].reshape(-1), out[1].reshape(-1), out[2].reshape(-1))
    pad = REACH * SCALES[-1]
    stride = width + 2 * pad
    luma = np.empty((height + 2 * pad, stride), np.float32)
    smooth, line = np.empty_like(luma), np.empty(stride, np.float32)
    for y in range(height):
        source, target = out[0, y], luma[pad + y, pad:]
        for x in range(width):
            target[x] = source[x]
    _repeat_edges(luma, pad)
    flat_luma, s = luma.reshape(-1), smooth.reshape(-1)

    for number, scale in enumerate(SCALES):
        reach = REACH * scale
        weights = np.array([math.exp(-0.5 * (t / scale) ** 2) for t in range(reach + 1)])
        taps = (weights / (2 * weights.sum() - 1)).astype(np.float32)
        for y in range(pad, pad + height):
            _convolve(flat_luma, y * stride, stride, taps, line)
            _convolve(line, pad, 1, taps, s[y * stride + pad : y * stride + pad + width])
        _repeat_edges(smooth, pad)
        for y in range(height):
            at = (pad + y) * stride + pad
            energy, flow = out[3 + number, y], out[6 + number, y]
            _magnitude(s[at + 1 :], s[at - 1 :], s[at + stride :], s[at - stride :], 0.5, energy)
            _magnitude(s[at + reach :], s[at:], s[at + reach * stride :], s[at:], 1.0, flow)
