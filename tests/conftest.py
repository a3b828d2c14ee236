import shutil
import uuid

import fsspec
import pytest

import distlda
from distlda.commands.drawing import draw_collection
from tests.support import stores
from tests.support.commands import read_result
from tests.support.generated import write_tiny_dinov2
from tests.support.servers import S3Server


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Graphs and text vectors of generated weights stay out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))
        yield


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_tiny_dinov2(tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    """train.csv with 200 generated pictures, and test.csv with 40. Not to be changed."""
    folder = tmp_path_factory.mktemp("collection")
    draw_collection(str(folder), "train", 200)
    draw_collection(str(folder), "test", 40)
    return folder


@pytest.fixture(scope="session")
def model(tmp_path_factory, collection, weights):
    folder = tmp_path_factory.mktemp("trained") / "model"
    settings = {"topics": 4, "iterations": 4}
    distlda.train(collection / "train.csv", folder, weights=weights, settings=settings)
    return folder


@pytest.fixture(scope="session")
def expected(tmp_path_factory, collection, model):
    """Every score of an undisturbed run on train.csv."""
    out = tmp_path_factory.mktemp("expected") / "tags.csv"
    distlda.annotate(model, collection / "train.csv", out, top_k=100)
    return read_result(out)


@pytest.fixture
def photos(tmp_path, collection):
    """A folder of 40 pictures that a test may change."""
    ignore = shutil.ignore_patterns("train-*")
    return shutil.copytree(collection / "images", tmp_path / "photos", ignore=ignore)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        yield server
    server.stop()


@pytest.fixture
def s3(s3_server):
    return fsspec.filesystem("s3", use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    url = f"s3://test-{uuid.uuid4().hex[:12]}"
    s3.mkdir(url)
    return url


@pytest.fixture
def small_parts(monkeypatch):
    """Snapshots of a few dozen images have several parts, and the cache's index several shards."""
    monkeypatch.setattr("distlda.storage.cuts.SHORTEST_PART", 6)
    monkeypatch.setattr("distlda.storage.cuts.LONGEST_PART", 18)
    monkeypatch.setattr("distlda.storage.cache_index.SHARD_ENTRIES", 32)


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    """Tells the colours of `stores.paint` apart. It was trained on the numbers from 9000."""
    folder, numbers = tmp_path_factory.mktemp("colours"), range(9000, 9045)
    tagged = stores.manifest(folder / "m.csv", stores.library(folder / "photos", numbers), numbers)
    distlda.train(tagged, folder / "model", descriptor="colour", method="ridge")
    return folder / "model"
