"""What a file's name says: whether it is an image, and whether it is the user's own at all."""

import posixpath
import re
import unicodedata
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from distlda.sources.listing import IMAGE_SUFFIXES, RAW_SUFFIXES
from distlda.storage.files import suffix_of

# These patterns are read by both Python and Arrow.
_SYSTEM_FOLDERS = "|".join(
    (
        r"#recycle|#snapshot|#SynoRecycle|@sharesnap|@sharebin|@tmp|@Syno[^/]*",  # Synology
        r"@Recycle|@Recently-Snapshot|@Transcode|@__thumb",  # QNAP
        r"~snapshot|@GMT-[0-9.-]+|lost\+found",  # NetApp, Samba, Linux
        r"\$RECYCLE\.BIN|(?-i:RECYCLER)|System Volume Information|FOUND\.[0-9]{3}",  # Windows
        r"Network Trash Folder|Temporary Items",  # file servers for Macs
        r"[^/]*\.(?:lrdata|lrcat-data|lrlibrary)",  # Lightroom
        r"[^/]*\.(?:photoslibrary|(?:migrated)?(?:photolibrary|aplibrary))",  # Apple
    )
)
_IN_SYSTEM_FOLDER = rf"(?i)^(?P<folder>(?:[^/]*/)*?(?:{_SYSTEM_FOLDERS}))/"
_DOT_FILE = r"(?:^|/)(?:\.|__MACOSX/|@eaDir/)"
_HIDDEN = rf"{_DOT_FILE}|(?i:(?:^|/)(?:{_SYSTEM_FOLDERS})/)"


def stem_of(path: str) -> str:
    return posixpath.splitext(path)[0]


def is_hidden(path: str) -> bool:
    """Dot files, and what lies in bins, snapshots and previews. A folder's path ends in `/`."""
    return re.search(_HIDDEN, path) is not None


def are_hidden(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(paths, _HIDDEN)


def system_folders(paths: pa.ChunkedArray) -> list[str]:
    """The bins, snapshots and previews that these paths lie in."""
    folders = pc.extract_regex(paths, _IN_SYSTEM_FOLDER).drop_null()
    return pc.unique(pc.struct_field(folders, "folder")).to_pylist()


def with_suffix(suffixes: frozenset[str]) -> str:
    """A pattern for the end of a name."""
    return f"(?i)(?:{'|'.join(map(re.escape, sorted(suffixes)))})$"


def are_images(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(paths, with_suffix(IMAGE_SUFFIXES))


def count_kinds(paths: pa.ChunkedArray) -> Counter[str]:
    """Files that are no images, by suffix."""
    suffixes = Counter(map(suffix_of, paths.to_pylist()))
    hints = dict.fromkeys(RAW_SUFFIXES, " (needs the extra 'raw')") | {"": "no extension"}
    return Counter({suffix + hints.get(suffix, ""): count for suffix, count in suffixes.items()})


def unicode_forms(name: str) -> list[str]:
    """It, and then with its accents joined to their letters and apart, as macOS may store them."""
    return [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
