"""S3 Inventory reports: a bucket's listing that AWS writes, so that no object need be asked for."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple
from urllib.parse import unquote_plus

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from distlda.errors import DistldaError
from distlda.sources import names
from distlda.sources.listing import MISSING, of_columns
from distlda.sources.lookup import find_files
from distlda.sources.pieces import IMAGES, Found, Piece
from distlda.storage import files
from distlda.storage.retry import is_from_storage

# In the folder of an inventory, each report has a folder that is named for its time.
REPORT = re.compile(r"(\d{4}-\d\d-\d\dT\d\d-\d\dZ/)?manifest\.json")
# With the merging and comparing that follow.
BYTES_PER_CORE_SECOND = 2.5e6
_BATCH_ROWS = 32_768
_HEAD_BYTES = 4096
_FIELDS = {
    "key": pa.string(),
    "size": pa.int64(),
    "etag": pa.string(),
    "islatest": pa.bool_(),
    "isdeletemarker": pa.bool_(),
}


class Inventory(NamedTuple):
    bucket: str  # the URL of the bucket that it lists
    file_format: str
    columns: list[str]  # of a CSV, whose files have no header
    destination: str  # the URL of the bucket that it was written to
    keys: list[str]  # of its files in that bucket


def is_inventory(url: str) -> bool:
    """Whether a JSON file is the manifest of a report. COCO's can be too large to parse for it."""
    head = files.read(url, 0, _HEAD_BYTES)
    return head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and any(
        word in head for word in (b'"sourceBucket"', b'"destinationBucket"', b'"MD5checksum"')
    )


def read_inventory(url: str) -> Inventory:
    try:
        manifest = json.loads(files.read(url))
        inventory = Inventory(
            f"s3://{manifest['sourceBucket']}",
            manifest["fileFormat"].lower(),
            list(map(_field, manifest.get("fileSchema", "").split(","))),
            f"s3://{manifest.get('destinationBucket', '').rpartition(':')[2]}",
            [str(file["key"]) for file in manifest["files"]],
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DistldaError(f"{url} is not an S3 Inventory's manifest ({cause}).") from None
    if inventory.file_format not in _READERS:
        raise DistldaError(
            f"{url} has the format {inventory.file_format}, not CSV, Parquet or ORC."
        )
    return inventory


def inventory_pieces(url: str) -> list[Piece]:
    inventory = read_inventory(url)
    found = find_files(_file_urls(url, inventory)).values()
    if absent := [file.url for file in found if file.version == MISSING]:
        raise DistldaError(f"{url} lists {absent[0]}, which is not there. Use a whole report.")
    what = inventory._replace(destination="", keys=[])
    return [
        Piece(
            file.url,
            partial(_read_file, file.url, what),
            file.size / BYTES_PER_CORE_SECOND,
            (file.version, file.touched, what),
        )
        for file in found
    ]


def _file_urls(url: str, inventory: Inventory) -> list[str]:
    """A report may have been copied, so its files are first looked for near its manifest."""
    here = files.parent(url)
    for folder in (f"{files.parent(here)}/data", f"{here}/data", here):
        urls = [f"{folder}/{files.base_name(key)}" for key in inventory.keys]
        if not urls or files.is_file(urls[0]):
            return urls
    if files.is_local(url):
        return [f"{files.parent(here)}/data/{files.base_name(key)}" for key in inventory.keys]
    return [f"{inventory.destination}/{key}" for key in inventory.keys]


def _field(name: str) -> str:
    """CSV calls a column IsLatest, and Parquet is_latest."""
    return name.strip().lower().replace("_", "")


def _read_file(url: str, inventory: Inventory) -> Iterator[Found]:
    try:
        with files.reading(url) as stream:
            for batch in _READERS[inventory.file_format](stream, inventory.columns):
                table = pa.table(batch).rename_columns(list(map(_field, batch.column_names)))
                if not {"key", "size", "etag"} <= set(table.column_names):
                    raise DistldaError(
                        f"The inventory {url} lacks the fields Size and ETag, by which a changed "
                        "image is known. Add both to the inventory's configuration."
                    )
                yield _sort_out(table, inventory.bucket)
    except (pa.ArrowException, UnicodeError, OSError) as error:
        if is_from_storage(error):
            raise
        raise DistldaError(f"{url} is not a whole file of an inventory ({error}).") from None


def _csv_batches(stream: IO[bytes], columns: list[str]) -> Iterator[pa.RecordBatch]:
    types = {name: kind for name, kind in _FIELDS.items() if name in columns}
    for batch in pyarrow.csv.open_csv(
        pa.CompressedInputStream(stream, "gzip"),
        pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=2**21),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ):
        yield batch.set_column(0, "key", _unquote(batch["key"]))


def _unquote(keys: pa.Array) -> pa.Array:
    keys = pc.replace_substring(keys, "%2F", "/")
    is_quoted = pc.match_substring_regex(keys, "[%+]")
    plain = [unquote_plus(key) for key in keys.filter(is_quoted).to_pylist()]
    return pc.replace_with_mask(keys, is_quoted, pa.array(plain, pa.string()))


def _parquet_batches(stream: IO[bytes], columns: list[str]) -> Iterator[pa.RecordBatch]:
    file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**22)
    wanted = [name for name in file.schema_arrow.names if _field(name) in _FIELDS]
    for group in range(file.num_row_groups):
        yield from file.iter_batches(_BATCH_ROWS, [group], wanted, use_threads=False)


def _orc_batches(stream: IO[bytes], columns: list[str]) -> Iterator[pa.RecordBatch]:
    from pyarrow.orc import ORCFile

    file = ORCFile(stream)
    wanted = [name for name in file.schema.names if _field(name) in _FIELDS]
    return (file.read_stripe(stripe, wanted) for stripe in range(file.nstripes))


_READERS = {"csv": _csv_batches, "parquet": _parquet_batches, "orc": _orc_batches}


def _sort_out(table: pa.Table, bucket: str) -> Found:
    if "islatest" in table.column_names:
        table = table.filter(table["islatest"].fill_null(True))
    if "isdeletemarker" in table.column_names:
        table = table.filter(pc.invert(table["isdeletemarker"].fill_null(False)))
    keys = table["key"].cast(pa.string())
    is_file = pc.invert(pc.or_(names.are_hidden(keys), pc.ends_with(keys, "/")))
    is_image = names.are_images(keys)
    others = names.count_kinds(keys.filter(pc.and_not(is_file, is_image)))
    images = table.filter(pc.and_(is_file, is_image))
    keys, sizes = images["key"].cast(pa.string()), images["size"].fill_null(0)
    etags = pc.utf8_trim(images["etag"].cast(pa.string()).fill_null(""), '"')
    listed = of_columns(
        image=keys,
        url=pc.binary_join_element_wise(bucket, keys, "/"),
        # As a direct listing spells it, which gives the ETag in quotes.
        version=pc.binary_join_element_wise(sizes.cast(pa.string()), ':"', etags, '"', ""),
        size=sizes,
    )
    return Found({IMAGES: listed}, Counter(others))
