import json
import os
import re
import shutil

import numpy as np
import pytest

import distlda
from distlda.errors import DamageError, DistldaError
from distlda.storage import arrays


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [os.unlink, flip_a_bit, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize(
    "pattern", ["store/segments/*/features/c/0/0", "model/arrays/*/block-0/mean/c/0/0"]
)
def test_a_missing_or_damaged_chunk_is_named(model, tmp_path, pattern, harm):
    shutil.copytree(model, tmp_path / "model")
    shutil.copytree(f"{model}.store", tmp_path / "store")
    harm(chunk := next(tmp_path.glob(pattern)))
    with pytest.raises(DamageError, match=re.escape(str(chunk))):
        distlda.annotate(tmp_path / "model", tmp_path / "store", tmp_path / "tags.csv")
    assert not (tmp_path / "tags.csv").exists()
    if pattern.startswith("store"):
        with pytest.raises(DamageError, match=re.escape(str(chunk))):
            distlda.open_store(tmp_path / "store").load()


def test_a_chunk_of_zeros_is_written_like_any_other(tmp_path):
    group = {"zeros": np.zeros((5, 3), np.float32), "none": np.zeros((0, 3))}
    arrays.write_group(str(tmp_path), group, {"zeros": ("a", "b"), "none": ("c", "b")})
    assert (tmp_path / "zeros/c/0/0").exists()
    np.testing.assert_equal(arrays.read_group(str(tmp_path)), group)


def test_a_later_format_is_refused(model, tmp_path):
    head = shutil.copytree(model, tmp_path / "model") / "distlda.json"
    head.write_text(json.dumps(json.loads(head.read_text()) | {"format": 99}))
    with pytest.raises(DistldaError, match=r"format 99.*Upgrade"):
        distlda.info(tmp_path / "model")
