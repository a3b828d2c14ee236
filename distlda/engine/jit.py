"""numba's options, in one place."""

from typing import Any

import numba
import numpy as np

# Serial and without the GIL, since Dask supplies the threads. Sums may be reordered so that they
# vectorise; infinities and NaN keep their meaning.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
kernel: Any = numba.njit(cache=True, **_OPTIONS)
# numba optimises a kernel once more inside its caller, which may change its rounding. The process
# that compiles them runs the first copy, and later ones the second. Inlined, there is only one.
inlined: Any = numba.njit(inline="always", **_OPTIONS)


def frozen(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """A contiguous, read-only view.

    Arrays from the network may be read-only, and numba would compile again for each mixture.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
