"""Listing a source in this thread, with no store."""

import tempfile

import pyarrow as pa

from distlda.engine.engine import Engine
from distlda.keywords.tagged_listing import list_with_tags
from distlda.sources.reading import Reading


def list_in(folder, source, use="needed", **options):
    """A listing whose parts, and what saves work the next time, are in `folder`."""
    return list_with_tags(Engine(in_task=True), str(source), Reading(**options), use, str(folder))


def rows_of(listing):
    return pa.concat_tables(part.read() for part in listing.parts).to_pylist()


def list_once(source, use="needed", **options):
    """The rows, and the count of what was passed over."""
    with tempfile.TemporaryDirectory() as folder:
        listing = list_in(folder, source, use, **options)
        return rows_of(listing), listing.passed_over
