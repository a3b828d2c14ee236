import os
import shutil

import numpy as np
import pytest
import tensorly
from distributed import Client
from PIL import Image
from scipy.sparse import csr_array, random_array
from sklearn.metrics import adjusted_rand_score
from tensorly.decomposition import partial_tucker

import distlda
from distlda.descriptors.lgutv import tucker
from distlda.descriptors.lgutv.channels import nine_channels
from distlda.descriptors.lgutv.graph_shift import find_mode
from distlda.descriptors.lgutv.groups import affinity_graph, find_groups
from distlda.descriptors.lgutv.projection import Scaling, X, Y, describe, half_residuals
from distlda.engine.engine import Engine
from distlda.engine.identity import identities_of_images
from distlda.engine.neighbours.graph import nearest_neighbours
from distlda.engine.tasks import constant, task
from distlda.methods.tagger import Tagger
from distlda.models import training_set
from tests.support.commands import assert_same_tags, read_result
from tests.support.lgutv_twins import ndimage_channels
from tests.support.servers import dask_cluster

RANKS = (5, 3, 4)
SMALL = {"height": 32, "width": 48, "groups": 3, "topics": 2}


@pytest.fixture(scope="module")
def images(collection):
    paths = sorted((collection / "images").iterdir())[:60]
    pixels = np.array([Image.open(path).resize((40, 28)) for path in paths])
    tensors = np.array([nine_channels(image) for image in pixels])
    scaling = Scaling(tensors.mean(axis=0), 1 / tensors.std(axis=(0, 2, 3)))
    return pixels, scaling, ((tensors - scaling.mean) * scaling.gain[:, None, None]).astype(float)


def project(tensors, basis):
    return np.einsum("ncyx,ci,yj,xk->nijk", tensors, *basis, optimize=True)


def rebuild(cores, basis):
    return np.einsum("nijk,ci,yj,xk->ncyx", cores, *basis, optimize=True)


def random_graph(count, density, seed):
    upper = np.triu(random_array((count, count), density=density, rng=seed).toarray(), 1)
    return upper + upper.T


def passes(images, graph, smoothness, count, earlier=()):
    pixels, scaling, _ = images
    shuffled = np.array_split(np.random.default_rng(0).permutation(len(pixels)), 3)
    blocks = [constant(tucker.Block(pixels[places], places)) for places in shuffled]
    (basis,) = Engine().compute(tucker.start_basis(blocks[:1], constant(scaling), earlier, RANKS))
    for number in range(count):
        shared = (constant(scaling), constant(csr_array(graph)))
        basis, explained = tucker.run_pass(
            Engine(), blocks, *shared, earlier, basis, number, smoothness
        )
        yield basis, explained


@pytest.mark.parametrize("shape", [(128, 192), (169, 225), (8, 9)])
def test_filters_agree_with_ndimage(shape):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    np.testing.assert_allclose(nine_channels(pixels), ndimage_channels(pixels), atol=2e-6)


@pytest.mark.parametrize("smoothness", [0, 0.1, 3])
def test_factors_are_orthonormal_and_the_objective_never_rises(images, smoothness):
    graph = (random_graph(60, 0.15, 0) > 0).astype(float)
    laplacian = np.diag(graph.sum(axis=1)) - graph
    *_, (first, _) = passes(images, graph, smoothness, 1)
    tensors = images[2] - rebuild(project(images[2], first), first)
    objective = []
    for basis, explained in passes(images, graph, smoothness, 6, earlier=[first]):
        for factor in basis:
            np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-5)
        cores = np.linalg.solve(
            np.eye(60) + smoothness * laplacian, project(tensors, basis).reshape(60, -1)
        )
        error = np.square(tensors - rebuild(cores.reshape(60, *RANKS), basis)).sum()
        objective.append(error + smoothness * np.trace(cores.T @ laplacian @ cores))
        assert objective[-1] == pytest.approx(np.square(tensors).sum() - explained, rel=1e-5)
    assert np.diff(objective).max() < 1e-6 * objective[0]
    assert objective[-1] < objective[0]


def test_without_smoothing_the_error_is_tensorlys(images):
    tensors = images[2]
    *_, (basis, _) = passes(images, np.zeros((60, 60)), 0, 8)
    (core, factors), _ = partial_tucker(tensors, list(RANKS), modes=[1, 2, 3], tol=1e-9)
    theirs = tensorly.norm(tensors - rebuild(core, factors))
    assert np.linalg.norm(tensors - rebuild(project(tensors, basis), basis)) == pytest.approx(
        theirs, rel=1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_subtracting_in_core_space_equals_the_explicit_residual(images, seed):
    pixels, scaling, residual = images
    rng = np.random.default_rng(seed)
    sizes = list(zip(scaling.mean.shape, (8, 8, 8), strict=True))
    bases = [[np.linalg.qr(rng.normal(size=s))[0].astype("f4") for s in sizes] for _ in range(4)]
    cores = []
    for group, basis in enumerate(bases):
        for mode, formula in ((Y, "ncyx,yj->ncjx"), (X, "ncyx,xk->ncyk")):
            found = half_residuals(pixels, scaling, bases[:group], basis, mode)
            np.testing.assert_allclose(found, np.einsum(formula, residual, basis[mode]), atol=1e-4)
        cores.append(project(residual, basis))
        residual = residual - rebuild(cores[-1], basis)
    np.testing.assert_allclose(
        describe(pixels, scaling, bases), np.stack(cores, 1).reshape(60, -1), atol=1e-4
    )


@pytest.mark.parametrize("seed", range(4))
def test_graph_shift_finds_planted_subgraphs_and_ends_at_modes(seed):
    dense = 0.4 * random_graph(300, 0.04, seed)
    planted = np.random.default_rng(seed).permutation(300)[:36].reshape(3, 12)
    for members in planted:
        dense[np.ix_(members, members)] = (0.9 + 0.1 * random_graph(12, 1, seed)) * (1 - np.eye(12))
    graph, place = csr_array(dense), np.full(300, -1)
    for vertex in range(300):
        support, shares = find_mode(graph.indptr, graph.indices, graph.data, vertex, place)
        x = np.bincount(support, shares, 300)
        reward, density = dense @ x, x @ dense @ x
        assert x.sum() == pytest.approx(1)
        assert reward.max() <= density * 1.005
        np.testing.assert_allclose(reward[x > 0.01], density, rtol=0.005)
        for members in planted[(planted == vertex).any(axis=1)]:
            assert set(support) == set(members)


@pytest.mark.parametrize("groups", [2, 4, 9])
def test_modes_merge_into_groups_of_similar_size(groups):
    rng = np.random.default_rng(0)
    cluster = np.arange(1200) % 4
    points = (8 * np.eye(8)[cluster] + rng.normal(size=(1200, 8))).astype("f4")
    graph = task(affinity_graph, nearest_neighbours(Engine(), constant(points), 1200, 10))
    (found,) = Engine().compute(find_groups(graph, 1200, groups))
    sizes = np.bincount(found)
    assert len(sizes) == groups
    assert sizes[0] == sizes.max() <= 2.5 * sizes.min()
    assert groups != 4 or adjusted_rand_score(cluster, found) == 1


def test_training_and_annotation_give_an_image_the_same_descriptor(
    collection, tmp_path, monkeypatch
):
    seen, read_rows, score = {}, training_set._read_group, Tagger.with_likeness

    def spy_on_training(*arguments, group, **options):
        rows = read_rows(*arguments, group=group, **options)
        if options["width"]:
            table = group[0].read_rows()
            identities = identities_of_images(table, options["seed"])
            names = dict(zip(identities, table["image"].to_pylist(), strict=True))
            seen.update(zip(map(names.get, rows.identity), rows.features, strict=True))
        return rows

    monkeypatch.setattr(training_set, "_read_group", spy_on_training)
    photos = shutil.copytree(collection, tmp_path / "photos")
    distlda.train(photos / "train.csv", tmp_path / "model", descriptor="lgutv", settings=SMALL)
    assert distlda.open_store(tmp_path / "model.store")["features"].shape == (200, 32, 48, 3)
    shutil.rmtree(photos)
    shutil.rmtree(tmp_path / "model.store")
    assert distlda.evaluate(tmp_path / "model", collection / "test.csv")["map"] > 0.75

    scored = []
    monkeypatch.setattr(Tagger, "with_likeness", lambda self, x: scored.append(x) or score(self, x))
    distlda.annotate(tmp_path / "model", collection / "images/train-007.png", tmp_path / "tags.csv")
    assert scored[0].shape == (1, 3 * 128)
    np.testing.assert_array_equal(scored[0][0], seen["images/train-007.png"])


@pytest.mark.slow
def test_workers_and_order_change_no_score(collection, tmp_path):
    shutil.copytree(collection / "images", tmp_path / "images")
    lines = (collection / "train.csv").read_text().splitlines()
    (tmp_path / "m.csv").write_text("\n".join([lines[0], *lines[:0:-1]]))
    for name, source, options in (
        ("a", collection / "train.csv", {}),
        ("b", tmp_path / "m.csv", {"workers": 3}),
    ):
        distlda.train(source, tmp_path / name, descriptor="lgutv", settings=SMALL, **options)
        distlda.annotate(
            tmp_path / name, collection / "test.csv", tmp_path / f"{name}.csv", top_k=9
        )
    assert_same_tags(read_result(tmp_path / "a.csv"), read_result(tmp_path / "b.csv"))


@pytest.mark.parametrize("count", [3, 7, 30])
@pytest.mark.parametrize("kind", ["blank", "duplicate", "mixed"])
def test_few_blank_or_duplicate_images(collection, tmp_path, kind, count):
    for number in range(count):
        picture = Image.open(collection / f"images/test-{number // 2 * (kind == 'mixed'):03d}.png")
        blank = kind == "blank" or (kind == "mixed" and number == 0)
        (Image.new("RGB", (9, 9), "white") if blank else picture).save(tmp_path / f"{number}.png")
    (tmp_path / "m.csv").write_text(
        "image,tags\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(count))
    )
    summary = distlda.train(
        tmp_path / "m.csv", tmp_path / "model", descriptor="lgutv", settings=SMALL
    )
    assert len(summary["descriptor"]["group_sizes"]) == 3
    distlda.annotate(tmp_path / "model", collection / "test.csv", tmp_path / "tags.csv", top_k=2)
    assert all(0 <= row[3] <= 1 for row in read_result(tmp_path / "tags.csv"))


@pytest.mark.slow
def test_a_group_larger_than_the_workers_memory(collection, tmp_path):
    for number in range(1500):
        shutil.copy(collection / f"images/train-{number % 200:03d}.png", tmp_path / f"{number}.png")
    (tmp_path / "m.csv").write_text(
        "image,tags\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(1500))
    )
    distlda.ingest(
        tmp_path / "m.csv",
        tmp_path / "store",
        descriptor="lgutv",
        settings={"height": 512, "width": 512},
    )
    assert distlda.open_store(tmp_path / "store")["features"].nbytes > 1.1e9
    with dask_cluster(workers=1, memory_limit="1GB") as address, Client(address) as client:
        client.wait_for_workers(1)
        worker = client.run(os.getpid)
        summary = distlda.train(
            tmp_path / "store", tmp_path / "model", settings={"groups": 1, "topics": 1}
        )
        assert client.run(os.getpid) == worker
    assert summary["descriptor"]["group_sizes"] == [1500]
    shutil.rmtree(tmp_path / "store")


def test_settings_that_cannot_be_met_are_named(collection, model, tmp_path):
    (tmp_path / "m.csv").write_text(
        "image,tags\n" + "".join(f"{collection}/images/test-00{n}.png,a\n" for n in range(3))
    )
    distlda.ingest(
        tmp_path / "m.csv", store := tmp_path / "store", descriptor="lgutv", settings={"height": 16}
    )
    for source, options, message in (
        (store, {}, "cannot make 5 groups of 3 images"),
        (
            store,
            {"settings": {"height": 32}},
            r"lgutv \(height 16, width 192\), and this run needs",
        ),
        (store, {"descriptor": "dinov2"}, "was made with the descriptor lgutv"),
        (store, {"settings": {"lamda": 1}}, "Did you mean 'lambda'"),
        (f"{model}.store", {"settings": {"groups": 2}}, "'groups' needs --descriptor lgutv"),
    ):
        with pytest.raises(distlda.DistldaError, match=message):
            distlda.train(source, tmp_path / "model", **options)
