import numpy as np
import pyarrow as pa
import pytest

from distlda.storage.cuts import LONGEST_PART, SHORTEST_PART, cut_points


def parts_of(names):
    ends = cut_points(pa.array(names))
    return [tuple(names[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


@pytest.mark.parametrize("gone", [0, 150_000])
def test_one_deletion_changes_few_parts(gone):
    names = [f"{number:07d}.jpg" for number in range(300_000)]
    before, after = parts_of(names), parts_of(names[:gone] + names[gone + 1 :])
    lengths = np.array(list(map(len, before)))
    assert lengths.sum() == len(names)
    assert lengths[:-1].min() >= SHORTEST_PART
    assert lengths.max() <= LONGEST_PART
    assert len(set(after) - set(before)) == 1
