"""The steps of a transformer's layer. Each overwrites its last arguments, and allocates nothing.

Values are float32 (tokens, columns), with TILE_ROWS tokens or more. arithmetic.py has the rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from distlda.descriptors.pretrained.vnni.instructions import (
    LANES,
    PANEL,
    SHORT_ROWS,
    TILE_ROWS,
    larger,
    narrow_tile,
    short_tile,
    whole_tile,
)
from distlda.engine.jit import inlined, kernel

Array = np.ndarray
f32 = np.float32
HEAD = PANEL  # the only width of an attention head that `attend` takes
# The largest shorts whose sums fit in 32 bits: HEAD products of a query and a key, or a weighted
# mean of values.
_MOST_QUERY, _MOST_SHORT = int((2**31 / HEAD) ** 0.5), 2**15 - 1
_TO_POWERS_OF_TWO = np.log2(np.e) / HEAD**0.5


@kernel
def multiply(
    rows: Array, steps: Array, panels: Array, terms: Array, out: Array, out_left: int
) -> None:
    """out[:, out_left:] = (rows @ weights + start) * steps[:, None] * scale + bias.

    `rows` are uint8 for int8 weights, or both are int16. `panels` holds the weights in int32
    words, as (panel, word, PANEL). `terms` is (start as int32, scale, bias), for each column.
    """
    columns, words, size = terms.shape[1], panels.shape[1], panels.strides[0]
    # Weights come from main memory, so the tiles of one panel share the fetching of the next.
    pace = -(-4 * PANEL * TILE_ROWS // len(rows))
    whole, last = columns - columns % PANEL, len(rows) - TILE_ROWS
    for left in range(0, whole, PANEL):
        ahead, to = np.intp(panels.ctypes.data) + (left // PANEL + 1) * size, out_left + left
        for top in range(0, len(rows), TILE_ROWS):
            # A last tile may overlap the one before it, and then writes the same values again.
            if len(rows) - top > SHORT_ROWS:
                whole_tile(rows, steps, panels, terms, out, min(top, last), left, to, ahead, pace)
            else:
                low = len(rows) - SHORT_ROWS
                short_tile(rows, steps, panels, terms, out, low, left, to, ahead, pace)
            ahead += words * pace
    for left in range(whole, columns, LANES):
        for top in range(0, len(rows), TILE_ROWS):
            narrow_tile(
                rows, steps, panels, terms, out, min(top, last), left, out_left + left, 0, 0
            )


@kernel
def _clip(x: Any, least: int, most: int) -> Any:
    return -larger(-larger(x, f32(least)), f32(-most))


@kernel
def _whole(x: Any) -> Any:
    """The nearest integer, for |x| < 2^22: adding 1.5 * 2^23 leaves it in the lowest bits."""
    return np.int32(f32(x + f32(1.5 * 2**23)).view(np.int32) - np.int32(0x4B400000))


@kernel
def _power_of_two(x: Any) -> Any:
    """To a relative error of 4e-6, for x from -100 to 126."""
    x = larger(x, f32(-100))
    whole = np.rint(x)
    t = x - whole
    part = f32(0.2402235) + t * (f32(0.05592197) + t * f32(0.00966637))
    part = f32(1) + t * (f32(0.693121) + t * part)
    return np.int32(f32(part).view(np.int32) + (_whole(whole) << 23)).view(f32)


@kernel
def add_and_normalise(
    added: Array, epsilon: float, step: float, x: Array, rounded: Array, steps: Array
) -> None:
    """x += added. Each row of x is then scaled to a mean square of 1, and rounded around 128."""
    width = x.shape[1]
    for row in range(len(x)):
        squares = f32(0)
        for at in range(width):
            x[row, at] += added[row, at]
            squares += x[row, at] * x[row, at]
        factor = f32(1 / (np.sqrt(squares / width + epsilon) * step))
        for at in range(width):
            rounded[row, at] = _whole(_clip(x[row, at] * factor, -128, 127)) + 128
        steps[row] = step


@kernel
def round_signed(x: Array, least_step: float, rounded: Array, steps: Array) -> None:
    for row in range(len(x)):
        largest = f32(0)
        for at in range(x.shape[1]):
            largest = larger(largest, abs(x[row, at]))
        steps[row] = max(largest / 127, least_step)
        factor = f32(1) / steps[row]
        for at in range(x.shape[1]):
            rounded[row, at] = _whole(x[row, at] * factor) + 128


@kernel
def activate_and_round(
    curve: Array, zero_level: int, least_step: float, x: Array, rounded: Array, steps: Array
) -> None:
    """GELU, as x / (1 + 2^(x p(x^2))), where `curve` holds p's three coefficients."""
    a, b, c = curve
    for row in range(len(x)):
        largest = f32(0)
        for at in range(x.shape[1]):
            value = x[row, at]
            near = _clip(value, -7, 7)
            square = near * near
            value /= f32(1) + _power_of_two(near * (a + square * (b + square * c)))
            x[row, at], largest = value, larger(largest, value)
        steps[row] = max(largest / (255 - zero_level), least_step)
        factor = f32(1) / steps[row]
        for at in range(x.shape[1]):
            rounded[row, at] = _whole(x[row, at] * factor) + zero_level


@kernel
def _round_head(x: Array, left: Any, most: int, peaks: Array, shorts: Array) -> Any:
    """One head's columns as int16, up to `most`. Returns their step."""
    # With a signed index, numba would check each for counting from the end.
    left = np.uintp(left)
    peaks[:] = 1e-12
    for row in range(len(x)):
        for at in range(np.uintp(HEAD)):
            peaks[at] = larger(peaks[at], abs(x[row, left + at]))
    factor = f32(most) / peaks.max()
    for row in range(len(x)):
        for at in range(np.uintp(HEAD)):
            shorts[row, at] = _whole(x[row, left + at] * factor)
    return f32(1) / factor


@inlined
def _softmax(scores: Array, shares: Array) -> None:
    """From powers of two to shares of _MOST_SHORT. `scores` is overwritten too."""
    for row in range(len(scores)):
        largest, total = scores[row, 0], f32(0)
        for at in range(scores.shape[1]):
            largest = larger(largest, scores[row, at])
        for at in range(scores.shape[1]):
            scores[row, at] = _power_of_two(scores[row, at] - largest)
            total += scores[row, at]
        factor = f32(_MOST_SHORT) / total
        for at in range(scores.shape[1]):
            shares[row, at] = _whole(scores[row, at] * factor)


class HeadBuffers(NamedTuple):
    """For one head at a time. Keys and values are laid out as `multiply`'s panels."""

    shorts: Array  # int16 (tokens + 1, HEAD): the keys, the queries and the values in turn
    peaks: Array  # (HEAD,): the largest of each column
    keys: Array
    key_terms: Array
    scores: Array  # (tokens, keys with their padding)
    shares: Array  # the same, as int16
    values: Array
    value_terms: Array


@inlined
def attend(projected: Array, own: HeadBuffers, steps: Array, mixed: Array) -> None:
    """Multi-head attention in int16. `projected` is the queries, keys and values side by side."""
    (tokens, width), shorts = mixed.shape, own.shorts
    words, keys, values = shorts.view(np.int32), own.keys, own.values
    for left in range(0, width, HEAD):
        step = _round_head(projected, width + left, _MOST_QUERY, own.peaks, shorts)
        for token in range(tokens):
            for word in range(HEAD // 2):
                keys[token // PANEL, word, token % PANEL] = words[token, word]
        step *= _round_head(projected, left, _MOST_QUERY, own.peaks, shorts)
        steps[:] = step * _TO_POWERS_OF_TWO
        multiply(shorts[:tokens], steps, keys, own.key_terms, own.scores, 0)
        _softmax(own.scores, own.shares)

        step = _round_head(projected, 2 * width + left, _MOST_SHORT, own.peaks, shorts)
        for pair in range(values.shape[1]):
            for at in range(HEAD):
                low, high = np.uint16(shorts[2 * pair, at]), shorts[2 * pair + 1, at]
                values[0, pair, at] = low | (high << 16)
        steps[:] = step / _MOST_SHORT
        multiply(own.shares, steps, values, own.value_terms, mixed, left)


class Buffers(NamedTuple):
    """For the tokens of one picture. The residual stream is `x` plus `added`."""

    head: HeadBuffers
    x: Array
    added: Array
    steps: Array
    projected: Array
    hidden: Array
    rounded: Array
    activated: Array


class Rounding(NamedTuple):
    epsilon: float
    normalised_step: float
    least_signed_step: float
    activation: tuple[Array, int, float]  # the first arguments of `activate_and_round`


@kernel
def run_layers(layers: tuple[Any, ...], rounding: Rounding, own: Buffers) -> None:
    """All in one call, so that the thread need not wait for the GIL between steps."""
    epsilon, step, least_signed_step, (curve, zero_level, least_step) = rounding
    x, added, rounded, steps = own.x, own.added, own.rounded, own.steps
    left = np.intp(0)  # As a literal, it would have `multiply` compiled once more.
    for attention_in, attention_out, mlp_in, mlp_out in layers:
        add_and_normalise(added, epsilon, step, x, rounded, steps)
        multiply(rounded, steps, attention_in.panels, attention_in.terms, own.projected, left)
        attend(own.projected, own.head, steps, added)
        round_signed(added, least_signed_step, rounded, steps)
        multiply(rounded, steps, attention_out.panels, attention_out.terms, added, left)

        add_and_normalise(added, epsilon, step, x, rounded, steps)
        multiply(rounded, steps, mlp_in.panels, mlp_in.terms, own.hidden, left)
        activate_and_round(curve, zero_level, least_step, own.hidden, own.activated, steps)
        multiply(own.activated, steps, mlp_out.panels, mlp_out.terms, added, left)
