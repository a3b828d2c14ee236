"""Guarding, kept columns, searching and finding copies, on real workers and a real S3 server."""

import shutil

import pandas as pd
import pytest

import distlda
from distlda.errors import StoppedError
from tests.support import stores
from tests.support.servers import dask_cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scheduler(s3_server):
    with dask_cluster() as address:
        yield address


@pytest.fixture
def uploaded(s3, bucket, tmp_path):
    """Ninety pictures, one copy, and manifests of them."""
    photos = stores.library(tmp_path / "in/photos", range(90))
    shutil.copy(photos / "0004.png", photos / "copy.png")
    fixed = stores.manifest(tmp_path / "in/fixed.csv", photos, range(60, 90))
    tagged = stores.manifest(tmp_path / "in/tagged.csv", photos, range(60)).read_text()
    swapped = tagged.replace("red", "was").replace("blue", "red").replace("was", "blue")
    (tmp_path / "in/swapped.csv").write_text(swapped)
    pd.read_csv(fixed).assign(sku=range(60, 90)).to_csv(tmp_path / "in/new.csv", index=False)
    s3.put(str(tmp_path / "in"), f"{bucket}/in", recursive=True)
    return f"{bucket}/in"


def test_a_cluster_gives_what_one_process_gives(scheduler, bucket, uploaded):
    model, out, joined = f"{bucket}/model", f"{bucket}/tags.parquet", {"scheduler": scheduler}
    options = {"descriptor": "colour", "method": "ridge", **joined}
    live = distlda.train(f"{uploaded}/tagged.csv", model, **options)["model"]
    with pytest.raises(StoppedError, match=r"fell most: (red, blue|blue, red)\."):
        distlda.train(f"{uploaded}/swapped.csv", model, against=f"{uploaded}/fixed.csv", **options)
    assert distlda.info(model)["id"] == live

    distlda.annotate(model, f"{uploaded}/new.csv", out, keep_columns="sku", **joined)
    rows = pd.read_parquet(out)
    assert rows[["image", "tag", "sku"]].values.tolist() == [
        [f"photos/{n:04d}.png", stores.tag_of(n), str(n)] for n in range(60, 90)
    ]

    for tags, asked in [(["red"], {"top_k": 30}), ([], {"like": f"{uploaded}/photos/0004.png"})]:
        found, alone = (distlda.search(out, *tags, **asked, **on)["results"] for on in (joined, {}))
        assert found == alone
        assert stores.tag_of(int(found[0]["image"][-8:-4])) == ("red" if tags else "green")

    store = f"{bucket}/all.store"
    copies = distlda.duplicates(f"{uploaded}/photos", descriptor="colour", store=store, **joined)
    assert copies["groups"] == [{"images": ["0004.png", "copy.png"], "exact": True}]
