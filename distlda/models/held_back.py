"""Tags that are not learnt from the pictures, such as a year or a photographer."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from distlda.engine.engine import Engine
from distlda.engine.identity import identities_of_images, in_sample
from distlda.engine.tasks import task
from distlda.keywords.hierarchy import levels
from distlda.methods.sphere import fit_sphere, on_sphere
from distlda.sources.tags import tag_key
from distlda.storage.arrays import Arrays
from distlda.storage.snapshots import ROWS_AT_ONCE, Partition, StoredRows
from distlda.training.data import SAMPLE_ROWS
from distlda.training.fitting import Trained
from distlda.training.sample import Sample

_YEAR, _SMALL = r"(18|19|20)\d\d", r"\d\d?(st|nd|rd|th)?"
_MONTHS = "january february march april may june july august september october november december"
_DAY_OR_MONTH = "|".join([_SMALL, *(f"{month}|{month[:3]}" for month in _MONTHS.split())])
_DATE = re.compile(
    rf"(({_DAY_OR_MONTH})\W+){{0,2}}{_YEAR}(\W+({_DAY_OR_MONTH})){{0,2}}|{_YEAR}[01]\d[0-3]\d"
)
# A tag belongs to shoots if this share of the images in its folders have it, and the folders hold
# this many of them on average.
_FILLED_SHARE, _SHOOT_IMAGES = 0.8, 5
# Chance ranks an example above another image half of the time. A visual tag does so this often.
_ACROSS_FOLDERS, _ACROSS_IMAGES = 0.85, 0.7
_LUCK, _LUCK_OF_MANY = 0.68, 0.1
_LEAST_EXAMPLES = 20
# A name agrees with its pictures if its cosine with them is this far above that with the others.
# On Corel-5K's training images, tags of one folder led by 0.06 or more, and names that were not
# theirs by 0.023 or less in 97% of folders.
_NAME_LEAD = 0.03


def is_date(tag: str) -> bool:
    """2019, 2019-05-03 and May 2019 are dates, as are Dates|2019 and 2019|05."""
    *above, name = levels(tag_key(tag))
    in_a_date = any(map(_DATE.fullmatch, above)) and re.fullmatch(_DAY_OR_MONTH, name)
    return bool(_DATE.fullmatch(name) or in_a_date)


def find_held_back(
    engine: Engine, trained: Trained, rows: StoredRows, tags: Sequence[str], seed: int
) -> np.ndarray:
    """A mask of the tags. `rows` are those that `trained` was fitted to."""
    dates = np.array(list(map(is_date, tags)), bool)
    dates &= ~dates.all()
    # Classes are often one folder each, and are what the user wants to learn whatever they are.
    if trained.held_out is None or trained.calibration.is_exclusive:
        return dates
    limit = task(_last_drawn, trained.sample)
    # A large set whose parts all begin and end in one folder is not worth reading for its folders.
    ends = {_folder_of(name) for part in rows.parts for name in (part.first, part.last)}
    is_flat = len(ends) == 1 and rows.count(tagged_only=True) > SAMPLE_ROWS
    partitions = [] if is_flat else rows.partitions(ROWS_AT_ONCE, tagged_only=True)
    folders = [task(_folders, limit, partition=p, seed=seed) for p in partitions]
    return engine.compute(task(_judge, trained.sample, trained.held_out, *folders, dates=dates))[0]


def _last_drawn(sample: Sample) -> float:
    return float(sample.rows.identity[sample.drawn].max() / 2.0**64)


def _folders(share: float, partition: Partition, seed: int) -> dict[int, str]:
    """By identity, for the images that the sample drew evenly."""
    table: pa.Table = partition.read_rows(["image"])
    identity = identities_of_images(table, seed)
    is_drawn = in_sample(identity, share)
    names = table["image"].filter(is_drawn).to_pylist()
    return dict(zip(identity[is_drawn].tolist(), map(_folder_of, names), strict=True))


def _folder_of(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0]


def _judge(
    sample: Sample,
    held_out: Arrays,
    *folders: dict[int, str],
    dates: np.ndarray,
) -> np.ndarray:
    folder_of = {identity: place for some in folders for identity, place in some.items()}
    places = [folder_of.get(n) if folders else "" for n in sample.rows.identity.tolist()]
    known = np.array([place is not None for place in places])
    names, folder = np.unique([p for p in places if p is not None], return_inverse=True)
    labels = sample.rows.tags[known]
    inside = csr_array((np.ones(len(folder)), (folder, np.arange(len(folder)))))
    counts, sizes = (inside @ labels).tocsc(), inside.sum(axis=1)
    uses, spread = counts.sum(axis=0), (counts > 0).sum(axis=0)
    fills = (uses >= _FILLED_SHARE * (sizes @ (counts > 0))) & (uses >= _SHOOT_IMAGES * spread)
    fills &= (spread > 0) & (spread < len(names))

    found = dates | _no_better_than_chance(sample, held_out)
    if fills.any() and isinstance(features := sample.rows.features[known], np.ndarray):
        vectors, centre = sample.examples.names, features.mean(axis=0)
        looks = inside @ on_sphere(features, fit_sphere(features)) / sizes[:, None]
        looks /= np.linalg.norm(looks, axis=1, keepdims=True)
        unnamed = {}
        for tag in np.flatnonzero(fills):
            own = counts.indices[counts.indptr[tag] : counts.indptr[tag + 1]]
            if vectors is None:
                # Nothing else tells a subject in one folder from a property of that shoot.
                is_named = len(own) == 1
            else:
                lead = features[labels[:, [tag]].nonzero()[0]].mean(axis=0) - centre
                name = vectors[tag] - vectors.sum(axis=0) / (len(vectors) + 3)
                is_named = lead @ name >= _NAME_LEAD * (1 - uses[tag] / len(features))
            if not is_named:
                unnamed[tag] = own
        found[list(unnamed)] |= ~_carry_over(looks, list(unnamed.values()))
    # Where such tags are all that nearly every image has, they are what the user wants to learn.
    with_others, tagged = (np.count_nonzero(own.sum(axis=1)) for own in (labels[:, ~found], labels))
    return found if 10 * with_others > tagged else dates


def _carry_over(looks: np.ndarray, folders_of_tags: list[np.ndarray]) -> np.ndarray:
    """A mask of the tags whose folders look more like one another than luck would have them.

    Luck goes further with few folders. And where many tags fail, one of them is likely to be lucky.
    """
    shares = np.array([_nearer_share(looks, own) for own in folders_of_tags])
    luck = 1 / np.sqrt([len(own) for own in folders_of_tags])
    failing = np.count_nonzero(shares < np.maximum(_ACROSS_FOLDERS, 0.5 + _LUCK * luck))
    needed = 0.5 + (_LUCK + _LUCK_OF_MANY * np.log1p(failing)) * luck
    return shares >= needed.clip(_ACROSS_FOLDERS, 1)


def _nearer_share(looks: np.ndarray, own: np.ndarray) -> float:
    """How often one of a tag's folders is nearer to its other ones than a folder without it is."""
    if len(own) == 1:
        return 0.0
    likeness = looks @ looks[own].T
    likeness[own, np.arange(len(own))] = -np.inf
    ahead = []
    for left_out in range(min(len(own), 50)):
        nearest = np.delete(likeness, left_out, axis=1).max(axis=1)
        ahead.append(np.mean(nearest[own[left_out]] > np.delete(nearest, own)))
    return float(np.mean(ahead))


def _no_better_than_chance(sample: Sample, held_out: Arrays) -> np.ndarray:
    """Tags whose held-out examples rank little above the other images, by a standard error."""
    truth = sample.rows.tags[held_out["held_rows"]].tocsc()
    examples, found = truth.sum(axis=0), np.zeros(truth.shape[1], bool)
    fewer = np.minimum(examples, truth.shape[0] - examples)
    for tag in np.flatnonzero(fewer >= _LEAST_EXAMPLES):
        own = truth.indices[truth.indptr[tag] : truth.indptr[tag + 1]]
        scores = held_out["held_scores"][:, tag]
        others = np.sort(np.delete(scores, own))
        ahead = np.searchsorted(others, scores[own], "right").mean() / len(others)
        found[tag] = ahead + 0.35 / np.sqrt(fewer[tag]) < _ACROSS_IMAGES
    return found
