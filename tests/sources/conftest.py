import pytest

from distlda.sources import scans, slices
from distlda.storage import cuts


@pytest.fixture
def small_parts(monkeypatch):
    """So that a few hundred images fill many slices, ranges and parts."""
    monkeypatch.setattr(cuts, "SHORTEST_PART", 10)
    monkeypatch.setattr(cuts, "LONGEST_PART", 30)
    monkeypatch.setattr(slices, "SLICE_ROWS", 16)
    monkeypatch.setattr(slices, "RANGE_ROWS", 128)
    monkeypatch.setattr(scans, "SORTED_AT_ONCE", 200)
