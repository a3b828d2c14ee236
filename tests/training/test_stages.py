"""Large sets, made small: stages that stop early, a sample from the index, and merged pairs."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, get_worker
from sklearn.metrics import average_precision_score

import distlda
from distlda.cli.training_report import training_lines
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.csgm_lda.steps import CsGmSteps
from distlda.methods.registry import find_method
from distlda.storage.snapshots import Partition
from distlda.training import stages
from distlda.training.sample import draw_sample, hold_out
from tests.support.generated import as_rows
from tests.support.training import train, training_set

IMAGES, TAGS, WIDTH = 6000, 10, 40
RIDGE = {"landmarks": 100, "ridge": 0.3, "sharpness": 1.3}
CSGM = dict(Settings(topics=2).filled())
METHODS = [("ridge", RIDGE), ("csgm-lda", CSGM)]


@pytest.fixture(autouse=True)
def small_stages(monkeypatch):
    """Stages of 400, 1,600 and all the images."""
    monkeypatch.setattr("distlda.training.data.SAMPLE_ROWS", 300)
    monkeypatch.setattr(stages, "FIRST_STAGE_IMAGES", 400)
    monkeypatch.setattr(stages, "GROWTH", 4)


def collection(signal, images=IMAGES, seed=0):
    looks, rng = np.random.default_rng(9).normal(size=(TAGS, WIDTH)), np.random.default_rng(seed)
    tags = np.eye(TAGS, dtype=bool)[rng.integers(TAGS, size=images)]
    return (signal * tags @ looks + rng.normal(size=(images, WIDTH))).astype(np.float32), tags


def fit(name, features, tags, folder=None, **settings):
    return train(name, training_set(as_rows(features, tags)), folder, **settings)


@pytest.mark.parametrize(("name", "settings"), METHODS)
def test_a_stop_is_reported_keeps_a_rare_tag_and_can_be_turned_off(name, settings):
    features, tags = collection(signal=2)
    features[:3] += 3
    tags = np.c_[tags, np.arange(IMAGES) < 3]
    tagger, trained = fit(name, features, tags, **settings)
    assert 1400 < trained.report["stopped_at_images"] < 1800
    assert set(np.argsort(tagger(features)[:, -1])[-3:]) == {0, 1, 2}
    _, trained = fit(name, features, tags, **settings | {"all_images": True})
    assert "stopped_at_images" not in trained.report


@pytest.mark.parametrize(("name", "settings"), METHODS)
def test_the_last_stage_counts_each_image_once(name, settings, monkeypatch):
    """The held-out ones too, and their copies outside the sample."""
    monkeypatch.setattr(stages, "LEAST_GAIN", -1)
    features, tags = (np.tile(half, (2, 1)) for half in collection(0.4, IMAGES // 2))
    features += np.random.default_rng(1).normal(0, 0.01, features.shape).astype(np.float32)
    tagger, trained = fit(name, features, tags, **settings)
    assert len(trained.report["accuracy_by_stage"]) == 3
    if name == "ridge":
        expected = fit(name, features, tags, **settings, all_images=True)[0]
        np.testing.assert_allclose(tagger(features), expected(features), atol=1e-4)
    else:
        counted = trained.groups["shared"].compute()["topic_images"].sum()
        assert counted == pytest.approx(IMAGES)


def test_a_killed_run_does_not_repeat_a_finished_stage(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "LEAST_GAIN", -1)
    features, tags = collection(0.4)
    expected, shares = fit("csgm-lda", features, tags, **CSGM)[0](features), []

    def dying(engine, data, held, how, share):
        shares.append(share)
        if len(shares) == 2:
            raise KeyboardInterrupt
        return stages.sum_unseeing(engine, data, held, how, share)

    monkeypatch.setattr("distlda.training.em.sum_unseeing", dying)
    with pytest.raises(KeyboardInterrupt):
        fit("csgm-lda", features, tags, str(tmp_path), **CSGM)
    resumed = fit("csgm-lda", features, tags, str(tmp_path), **CSGM)[0]
    assert shares == [1600 / IMAGES, 1, 1]
    np.testing.assert_allclose(resumed(features), expected, atol=1e-4)


def test_losing_the_worker_that_holds_a_passes_total_costs_only_its_share(tmp_path):
    def count(rows):
        with open(tmp_path / "runs", "a") as runs:
            print(get_worker().address, file=runs)
        return [np.array([len(rows.identity)])]

    data = training_set(as_rows(*collection(1.0, 1200)))
    held = task(hold_out, draw_sample(data, find_method("ridge")))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    options = {"n_workers": 3, "threads_per_worker": 1, "memory_limit": "64GB"}
    with Client(processes=False, **options, **loopback) as client, Engine() as engine:
        how = stages.Pass(count, (), 1, lambda size: 100)
        summed = stages.sum_unseeing(engine, data, engine.persist(held)[0], how, 1.0)
        before, ((holder,),) = engine.compute(*summed.sums), client.who_has(summed.sums).values()
        client.sync(next(w for w in client.cluster.workers.values() if w.address == holder).close)
        assert engine.compute(*summed.sums) == before
    runs = (tmp_path / "runs").read_text().split()
    assert len(runs) - 12 == runs.count(holder) == 4


def test_a_store_that_stops_early_is_not_read_whole(tmp_path, monkeypatch):
    features, tags = collection(signal=2)
    columns = {
        "features": pa.FixedSizeListArray.from_arrays(features.ravel(), WIDTH),
        "tags": [[f"tag{tag}"] for tag in tags.argmax(axis=1)],
    }
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    distlda.ingest(tmp_path / "rows.parquet", tmp_path / "store")
    read, counts = Partition.read_blocks, []

    def counting(self, table):
        counts.append(len(table))
        return read(self, table)

    monkeypatch.setattr(Partition, "read_blocks", counting)
    summary = distlda.train(tmp_path / "store", tmp_path / "model", method="ridge", settings=RIDGE)
    assert summary["held_out"]["map"] > 0.99
    assert sum(counts) < 300 + 400 + 1600 + 300
    assert f"stopped at {summary['stopped_at_images']:,}" in " ".join(training_lines(summary))


def test_a_member_that_is_far_behind_is_left_out():
    features, tags = collection(0.4, 1000)
    useless = CSGM | RIDGE | {"landmarks": 2}
    tagger, trained = fit("auto", features, tags, **useless)
    assert trained.report["skipped_member"] == "ridge"
    alone = fit("csgm-lda", features, tags, **CSGM)[0]
    np.testing.assert_allclose(tagger(features), alone(features), atol=1e-5)
    assert "ridge" in fit("auto", features, tags, **CSGM | RIDGE)[1].groups
    assert "ridge" in fit("auto", features, tags, **useless | {"all_images": True})[1].groups


@pytest.mark.parametrize("ranges", [1, 3])
def test_merged_pairs_keep_their_counts_and_make_the_offsets(ranges):
    features, tags = collection(1.0, 500)
    centres = 10 * np.random.default_rng(0).normal(size=(4, WIDTH)).astype(np.float32)
    topic = np.arange(500) % 4
    rows = as_rows(features + centres[topic], tags)
    images = tags.T.astype(int) @ np.eye(4)[topic]
    seed = {"alpha": np.full(4, 0.01), "topic_mean": centres, "merged_images": images}
    seed |= {"variance": np.ones(WIDTH, np.float32), "topic_images": np.ones(4)}
    steps = CsGmSteps(Settings(most_pairs=12, offset_prior=0), TAGS, ranges)
    by_topic, *sums = steps.expect(steps.assemble(seed), rows)
    shared = steps.maximise_shared(by_topic, seed)
    model = steps.assemble(
        shared, *(steps.maximise_range(s, shared, i) for i, s in enumerate(sums))
    )
    assert 6 < len(model.mean) <= 12
    np.testing.assert_allclose(model.pair_images, images)
    residuals = rows.features - model.topic_mean[topic]
    means = [residuals[own].mean(axis=0) for own in tags.T]
    np.testing.assert_allclose(model.offset, means, atol=1e-3)


def test_merging_half_of_the_pairs_costs_little():
    def score(**settings):
        tagger, _ = fit("csgm-lda", *collection(0.4, 700), **CSGM | {"topics": 4} | settings)
        features, tags = collection(0.4, 2000, seed=1)
        return average_precision_score(tags, tagger(features))

    assert score(most_pairs=20) > score() - 0.01


@pytest.mark.parametrize("flips", [False, True])
def test_pairs_are_scored_by_their_own_gaussians_only_where_that_matters(flips):
    """If a tag's look flips from one kind of picture to the other, its offset says nothing."""
    rng = np.random.default_rng(0)
    tags, kind = rng.random((3000, 4)) < 0.3, rng.choice([-1, 1], (3000, 1))
    features = rng.normal(size=(3000, 12))
    features[:, :4] += 8 * tags * (kind if flips else 1)
    features[:, 4:] += 8 * kind
    _, trained = fit("csgm-lda", features.astype(np.float32), tags, topics=2)
    assert trained.settings["scored_pairs"] == (250 if flips else 0)
