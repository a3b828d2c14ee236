import numpy as np
import pytest

from distlda.engine import overlaps
from distlda.engine.engine import Engine


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_parts_are_those_whose_sets_meet(seed, monkeypatch):
    monkeypatch.setattr(overlaps, "HASHES_PER_TASK", 40)
    rng = np.random.default_rng(seed)
    values = rng.integers(2**63, size=300).astype(np.uint64)
    parts = [rng.choice(values, rng.integers(20)) for _ in range(15)]
    meeting = [
        [at for at, other in enumerate(parts) if other is not own and set(own) & set(other)]
        for own in parts
    ]
    readers, rows = [part.copy for part in parts], sum(map(len, parts))
    assert overlaps.overlapping(Engine(in_task=True), readers, rows) == meeting
    bounds = [("a", "z")] * len(parts)
    assert overlaps.may_share_names(Engine(in_task=True), bounds, readers, rows) == meeting


def test_parts_in_order_are_not_read():
    bounds = [("a", "c"), ("d", "f"), ("b", "d"), ("g", "h")]
    found = overlaps.may_share_names(Engine(in_task=True), bounds, [None] * 4, 0)
    assert found == [[2], [2], [0, 1], []]
