"""Training data as a method sees it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from distlda.sources.tags import tag_key
from distlda.storage.blocks import Block, join_blocks

# A tag is covered by a set of rows that holds this many of its examples, or all that it has.
COVERING_EXAMPLES = 5
UNTAGGED_ROWS = 5000  # in a sample


class Rows(NamedTuple):
    features: Block  # float32 (images, width): an array, or a csr_array of counts
    tags: csr_array  # (images, tags), ones where an image has a tag
    identity: np.ndarray  # uint64 (images,), a hash that does not depend on the rows' order

    def take(self, which: np.ndarray | slice) -> "Rows":
        return Rows(self.features[which], self.tags[which], self.identity[which])


def join_rows(*pieces: Rows) -> Rows:
    return Rows(
        join_blocks([rows.features for rows in pieces]),
        join_blocks([rows.tags for rows in pieces]),
        np.concatenate([rows.identity for rows in pieces]),
    )


class Examples(NamedTuple):
    """As much of a training set as one task holds."""

    rows: Rows  # ascending by identity, which is a random order
    family: np.ndarray  # (images,): near-duplicates have the same number
    names: np.ndarray | None  # float32 (tags, width): features @ names.T are cosines
    untagged: Rows  # some images whose tags are unknown; there may be none

    @property
    def size(self) -> "Size":
        """As if these were the whole training set."""
        (images, width), untagged = self.rows.features.shape, len(self.untagged.identity)
        tag_images = self.rows.tags.sum(axis=0)
        return Size(images, width, tag_images, 4 * width, untagged, images, self.names is not None)

    def take(self, which: np.ndarray) -> "Examples":
        return self._replace(rows=self.rows.take(which), family=self.family[which])

    def take_tags(self, which: np.ndarray) -> "Examples":
        return self._replace(
            rows=self.rows._replace(tags=self.rows.tags[:, which]),
            names=None if self.names is None else self.names[which],
            untagged=self.untagged._replace(tags=self.untagged.tags[:, which]),
        )


class Size(NamedTuple):
    """The counts of the whole training set."""

    images: int
    width: int
    tag_images: np.ndarray  # (tags,): how many of the images have each
    row_bytes: int
    untagged_images: int
    sample_images: int  # about how many of the images a search sees
    has_names: bool = False

    @property
    def is_sampled(self) -> bool:
        """Whether the sample leaves images out."""
        return self.images > self.sample_images

    @property
    def sample_bytes(self) -> int:
        """Of the sample's features, with the rows added for rare tags and some untagged ones."""
        tagged = min(self.images, self.sample_images + min(self.sample_images, 2 * self.tags))
        return (tagged + min(self.untagged_images, UNTAGGED_ROWS)) * self.row_bytes

    @property
    def tags(self) -> int:
        return len(self.tag_images)

    @property
    def tag_uses(self) -> int:
        return int(self.tag_images.sum())

    @property
    def can_be_judged(self) -> bool:
        """Whether there is an image to hold out, and a tag to get right."""
        return self.images > 1 and self.tag_uses > 0

    def scaled(self, share: float) -> "Size":
        """About the counts of this share of the images."""
        tag_images = np.ceil(share * self.tag_images).astype(int)
        return self._replace(images=math.ceil(share * self.images), tag_images=tag_images)

    def even_rows(self, most_rows: int, slots: int) -> int:
        """A partition's size, such that each slot gets the same number of them."""
        images = max(1, self.images)
        return math.ceil(images / (slots * math.ceil(images / (slots * max(1, most_rows)))))


def example_ranks(tags: csr_array) -> np.ndarray:
    """For each row, 0 if it is some tag's first example, 1 if at best a second, and so on.

    The ranks stop at `COVERING_EXAMPLES`.
    """
    by_tag = tags.tocsc()
    places = np.arange(by_tag.nnz) - np.repeat(by_tag.indptr[:-1], np.diff(by_tag.indptr))
    ranks = np.full(tags.shape[0], COVERING_EXAMPLES)
    np.minimum.at(ranks, by_tag.indices, places)
    return ranks


def cover_tags(tags: csr_array, count: int) -> np.ndarray:
    """`count` rows, ascending: each tag's first examples, and then the first of the rest."""
    return np.sort(np.argsort(example_ranks(tags), kind="stable")[:count])


def tag_matrix(tag_lists: Sequence[Sequence[str]], vocabulary: Sequence[str]) -> csr_array:
    """Tags outside the vocabulary are left out."""
    by_key = {tag_key(tag): column for column, tag in enumerate(vocabulary)}
    column_of = {tag: by_key.get(tag_key(tag), -1) for tag in set().union(*tag_lists)}
    rows = [sorted({column_of[tag] for tag in tags} - {-1}) for tags in tag_lists]
    columns = np.array([column for row in rows for column in row], np.int32)
    starts = np.cumsum([0, *map(len, rows)])
    return csr_array((np.ones(len(columns), bool), columns, starts), (len(rows), len(vocabulary)))
