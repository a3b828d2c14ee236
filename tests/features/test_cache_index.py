import numpy as np
import pytest

from distlda.engine.engine import Engine
from distlda.features import levels
from distlda.storage.cache_index import ABSENT, CacheIndex, absent_entries, write_shard


@pytest.mark.parametrize("seed", range(3))
def test_the_index_answers_as_a_dict_would(tmp_path, small_parts, monkeypatch, seed):
    monkeypatch.setattr(levels, "MOST_MERGED_AT_ONCE", 3)
    monkeypatch.setattr(levels, "SHARDS_PER_TASK", 2)
    rng, cache, added = np.random.default_rng(seed), CacheIndex(str(tmp_path), []), []

    def entries(count):
        return absent_entries(rng.integers(2**64, size=(count, 2), dtype=np.uint64))

    for size in (60, 1, 0, 9, 3, 2, 30):
        new = [entries(rng.integers(size + 1)) for _ in range(rng.integers(1, 8))]
        for own in new:
            own["row"], own["segment"] = rng.integers(99, size=(2, len(own)))
        shards = [write_shard(cache.store, own) for own in new]
        cache = CacheIndex(cache.store, levels.with_shards(Engine(in_task=True), cache, shards))
        added += new
        known = rng.permutation(np.concatenate(added))
        np.testing.assert_array_equal(cache.find(known["key"]), known)
        assert (cache.find(entries(500)["key"])["row"] == ABSENT).all()
        assert len(cache.levels) <= 3
