"""Keys with `?` or `#`. s3fs and adlfs would cut some there, and so use another object."""

from functools import cache

import fsspec
from fsspec import AbstractFileSystem


class _WholeKeys:
    """Its paths are a bucket and a key, with no protocol."""

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rstrip("/")

    def split_path(self, path: str, **options: object) -> tuple[str, str, None]:
        bucket, _, key = path.partition("/")
        return bucket, key, None


@cache
def with_whole_keys(protocol: str) -> type[AbstractFileSystem]:
    kind = fsspec.get_filesystem_class(protocol)
    return type(kind.__name__, (_WholeKeys, kind), {})
