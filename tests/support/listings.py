"""Listing a source in this thread, with no store."""

import io
import tarfile
import tempfile

import pyarrow as pa

from distlda.engine.engine import Engine
from distlda.keywords.tagged_listing import list_with_tags
from distlda.sources.reading import Reading


def make(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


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
