import numpy as np
import pytest

from distlda.methods.registry import NAMES, find_method
from distlda.training.search import climb


@pytest.mark.parametrize("method", NAMES)
def test_a_search_that_always_gains_stays_within_the_settings_limits(method, monkeypatch):
    kind = find_method(method).Settings
    for sign in (-1, 1):
        monkeypatch.setattr("distlda.training.search.accuracy", lambda v, *_, s=sign: s * np.log(v))
        for name in kind.SEARCHED:
            found = climb(kind(), [name], lambda trial, n=name: trial.value(n), None, None)
            assert sign * (kind(**dict(found.settings)).value(name) - kind().value(name)) > 0
