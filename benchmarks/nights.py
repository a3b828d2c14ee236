"""What a repeated run costs beside the first, in time and in the client's memory."""

import shutil

import numpy as np

import distlda
from benchmarks.generated import crops, esp_store, esp_table
from benchmarks.harness import (
    arguments,
    command,
    earlier_release,
    flags,
    fresh,
    report,
    with_stand_ins,
)
from benchmarks.listing import write_inventory
from distlda.engine.engine import Engine
from distlda.features.caching import add_segment
from distlda.features.levels import with_shards
from distlda.sources.reading import Reading
from distlda.sources.source import list_source
from distlda.storage.cache_index import absent_entries, write_shard
from distlda.storage.keys import key_words
from distlda.storage.model import ModelFolder
from distlda.storage.store import FeatureStore


def stored_rows(found):
    """Parquet parts of 256 features and 1,000 tags, to which a part with 1% more is added."""
    rows, width, tags = (1000, 16, 20) if found.tiny else (2_000_000, 256, 1000)
    table, store, model, out = (fresh(found.work / name) for name in ("table", "s", "model", "out"))
    taught = esp_store(found.data, found.work / "taught.store", min(rows, 20_000), width, tags)
    command("train", taught, model)
    runs = []
    for added in (range(rows), range(rows, rows + rows // 100), range(0)):
        ingested = command("ingest", esp_table(found.data, table, added, width, tags), store)
        tagged = command("annotate", model, store, out)
        runs.append((ingested["wall"], tagged["wall"]))
        report(
            f"{len(added):,} new rows",
            scored=tagged["scored"],
            ingest_seconds=runs[-1][0],
            annotate_seconds=runs[-1][1],
        )
    first = runs[0][1]
    report(
        "night, of the first annotate", alone=runs[1][1] / first, with_ingest=sum(runs[1]) / first
    )
    for large in (table, store):
        shutil.rmtree(large)


def _plant_features(model, inventory, url):
    """A store whose cache has generated features for every image, since none of them exists."""
    descriptor, rng = ModelFolder(str(model)).open().descriptor, np.random.default_rng(0)
    with FeatureStore(str(url)).claim(20) as store, Engine() as engine:
        store.describe(descriptor.copy_to(store.url))
        shards = []
        for part in list_source(engine, str(inventory), Reading(), "unused", f"{url}/x").parts:
            entries = absent_entries(key_words(part.read(["key"])["key"]))
            entries["content"] = entries["key"][:, 1]
            features = rng.random((part.rows, descriptor.spec.blocks[0].width), np.float32)
            add_segment(store.url, [features], entries, np.arange(part.rows))
            shards.append(write_shard(store.url, entries))
        store.commit_cache(with_shards(engine, store.cache, shards))


def memory(found):
    """An S3 Inventory with 1% new images, spread evenly among the old ones."""
    model, peaks = fresh(found.work / "colour-model"), []
    few = crops(found.data, found.work / "crops-40", 40)
    distlda.train(few, model, descriptor="colour")
    workers = () if found.tiny else ("--workers", 2)
    for images in (500, 1000) if found.tiny else (500_000, 5_000_000):
        inventory, out = fresh(found.work / "inventory"), fresh(found.work / "listed")
        numbers = np.arange(images + images // 100)
        write_inventory(inventory, numbers)
        _plant_features(model, inventory, f"{out}.store")
        for day, listed in enumerate((numbers[numbers % 101 > 0], numbers), 2):
            write_inventory(inventory, listed, day)
            # Workers at both sizes. Left to itself, the smaller would run inside the client.
            run = command("annotate", model, inventory, out, "--top-k", 3, *workers)
            figures = {key: run[key] for key in ("images", "scored", "wall", "client_gb")}
            report("first run" if day == 2 else "night", **figures, stages=run["seconds"])
        peaks.append(run["client_gb"])
        fresh(out)
    report("client's peak memory at night, larger against smaller", ratio=peaks[1] / peaks[0])


def photos(found):
    """A first ingest with `dinov2` against the earlier release's, and then the library renamed."""
    library = crops(found.data, found.work / "crops-2000", 20 if found.tiny else 2000).parent
    encoder = flags(found.encoder or {"descriptor": "dinov2"})
    store, renamed = found.work / "photos.store", found.work / "renamed"
    earlier = earlier_release(found.work)
    if earlier is None and not found.tiny:
        raise SystemExit("This needs a checkout with its history.")
    seconds = [
        command("ingest", library, fresh(store), *encoder, cwd=cwd)["wall"]
        for cwd in (earlier, None) * (1 if found.tiny else 2)
    ]
    before, first = np.mean(seconds[::2]), np.mean(seconds[1::2])
    report("first ingest", earlier_seconds=before, seconds=first, speed=before / first)
    try:
        again = command("ingest", library.rename(renamed), store)
    finally:
        renamed.rename(library)
    report(
        "renamed", computed=again["computed"], seconds=again["wall"], share=again["wall"] / first
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stored_rows, memory, photos)}
    given = with_stand_ins(arguments(__doc__, list(parts), has_tiny=True))
    for name in given.only:
        parts[name](given)
