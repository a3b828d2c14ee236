"""Reading and replacing a person's file, which they may be editing at the same moment."""

import ctypes
import errno
import fcntl
import functools
import operator
import os
import signal
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from distlda.keywords.journal import MAX_SIDECAR_BYTES
from distlda.storage import files
from distlda.storage.retry import is_transient, retried

# Linux can rename only if the name is free, or swap two names, in one step.
_RENAME = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
_CURRENT_FOLDER, _IF_FREE, _SWAP = -100, 1, 2
_NO_SUCH_RENAME = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM)
TOO_LARGE = "too large"  # in place of a remote file's stamp, so that it is refused unread
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "last_modified", "created")


class ChangedError(Exception):
    """The file is no longer as it was read, and has been left alone."""


class Version(NamedTuple):
    data: bytes | None  # None if there is no such file
    stamp: str = ""  # changes whenever the file does; empty if that cannot be known


def local_stamp(found: os.stat_result) -> str:
    """Unlike the time of modification, that of the last change cannot be set back."""
    return f"{found.st_size:x}-{found.st_mtime_ns:x}-{found.st_ctime_ns:x}"


def remote_stamp(info: Mapping[str, Any] | None) -> str:
    return next((str(info[key]) for key in _VERSION_KEYS if info and info.get(key)), "")


def read(url: str, limit: int | None = None, stamp: str = "") -> Version:
    """Raises ValueError for what is no plain file. `stamp` is a remote file's, as it was listed."""
    try:
        if not files.is_local(url):
            _check_size(MAX_SIDECAR_BYTES + 1 if stamp == TOO_LARGE else 0, limit)
            data = files.read(url)
            _check_size(len(data), limit)
            return Version(data, stamp)
        _check_plain(os.lstat(url))
        # Something else may have taken the name since, and opening a pipe would wait for ever.
        with open(os.open(url, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            _check_plain(found := os.fstat(stream.fileno()))
            _check_size(found.st_size, limit)
            return Version(stream.read(), local_stamp(found))
    except FileNotFoundError:
        return Version(None)


def _check_plain(found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        raise ValueError("it is a link, a folder or a pipe, not a plain file")


def _check_size(size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise ValueError(f"it is past the limit of {limit:,} bytes")


def check_writable(url: str) -> None:
    """Replacing a file needs only leave to write in its folder, so the system would not object."""
    if files.is_local(url) and not (os.stat(url).st_mode & 0o222 and os.access(url, os.W_OK)):
        raise ValueError("it is read-only")


def replace(url: str, old: Version, new: bytes | None, partial: str, like: str = "") -> str:
    """Make the file hold `new`, or remove it, provided that it still is as `old`. Gives its stamp.

    `partial` is a free name in the same folder. A new file gets the owner of the file `like`, and
    no more readers than that has.
    """
    if not files.is_local(url):
        return _replace_remote(url, old, new)
    try:
        if new is None:
            _remove(url, old, partial)
            return ""
        if old.data is None:
            _create(url, new, partial, like)
        else:
            _update(url, old.data, new, partial)
    except (FileExistsError, FileNotFoundError):
        raise ChangedError from None
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)
    # Read back, because the stamp of a later edit must not be recorded as this version's.
    now = read(url)
    return now.stamp if now.data == new else ""


def write_own(url: str, data: bytes, partial: str, like: Sequence[str]) -> None:
    """Replace a file of distlda's that holds the content of the files `like`, as privately."""
    if not files.is_local(url):
        files.write(url, data)
        return
    models = []
    for path in (url, *like):
        with suppress(OSError):
            models.append(os.stat(path))
    mode = functools.reduce(operator.and_, (model.st_mode for model in models), 0o666) | 0o600
    try:
        _write_new(partial, data, 0o600 if models else mode)
        if models:
            _try_to_give(partial, models[0])
            with suppress(OSError):  # FAT has no modes.
                os.chmod(partial, mode)
        os.replace(partial, url)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _write_new(path: str, data: bytes, mode: int) -> None:
    """A local file that is on the disk when this returns."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def _try_to_give(path: str, owner: os.stat_result) -> None:
    """Only root may give a file away, and others may choose among their own groups."""
    with suppress(OSError):
        os.chown(path, owner.st_uid if os.geteuid() == 0 else -1, owner.st_gid)


def _create(path: str, data: bytes, partial: str, like: str) -> None:
    model = os.stat(like) if like else None
    _write_new(partial, data, model.st_mode & 0o066 | 0o600 if model else 0o666)
    if model:
        _try_to_give(partial, model)
    _rename_if_free(partial, path)


def _update(path: str, old: bytes, new: bytes, partial: str) -> None:
    _write_new(partial, new, 0o600)
    if not _copy_attributes(path, partial):
        _overwrite(path, old, new)
        return
    if read(path).data != old:
        raise ChangedError
    if not _rename(partial, path, _SWAP):
        os.replace(partial, path)
    # It may have been opened, or even saved, between the comparison and the swap.
    elif _is_open_for_writing(partial) or not _holds(partial, old):
        os.replace(partial, path)
        raise ChangedError


def _remove(path: str, old: Version, partial: str) -> None:
    if read(path).data != old.data:
        raise ChangedError
    os.rename(path, partial)
    if not _holds(partial, old.data):
        _rename_if_free(partial, path)
        raise ChangedError


def _holds(path: str, data: bytes | None) -> bool:
    try:
        return read(path).data == data
    except (OSError, ValueError):
        return False


def _is_open_for_writing(path: str) -> bool:
    """A program that has the file open would go on writing to the one that was swapped out.

    Linux refuses a read lease on such a file. Network disks refuse all, but they do not swap.
    """
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            # The usual signal for a broken lease would end this process, and this one is ignored.
            fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _copy_attributes(source: str, target: str) -> bool:
    """Whether `target` could be given the owner, the mode and the extended attributes."""
    found, made = os.stat(source), os.stat(target)
    if not hasattr(os, "listxattr"):
        return False  # as on macOS, where they hold the Finder's tags
    try:
        if (found.st_uid, found.st_gid) != (made.st_uid, made.st_gid):
            os.chown(target, found.st_uid, found.st_gid)
        names = _attribute_names(source)
        for name in _attribute_names(target) - names:  # an access list from the folder
            os.removexattr(target, name)
        for name in names:
            os.setxattr(target, name, os.getxattr(source, name))
        os.chmod(target, stat.S_IMODE(found.st_mode))
    except OSError:
        return False
    return True


def _attribute_names(path: str) -> set[str]:
    try:
        return set(os.listxattr(path))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return set()


def _overwrite(path: str, old: bytes, new: bytes) -> None:
    """Write into the file itself, which keeps all its attributes.

    Spaces at the end of a sidecar mean nothing, so padding keeps it whole after each step. It grows
    first, because that is the step which a full disk stops.
    """
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as stream:
        if stream.read() != old:
            raise ChangedError
        size = max(len(old), len(new))
        try:
            if stream.write(b" " * (size - len(old))) != size - len(old):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            stream.truncate(len(old))
            raise
        os.pwrite(stream.fileno(), new.ljust(size), 0)
        if size > len(new):
            stream.truncate(len(new))
        os.fsync(stream.fileno())


def _rename(source: str, target: str, how: int) -> bool:
    """False if this system or this disk has no such kind of renaming."""
    if _RENAME is None:
        return False
    if not _RENAME(_CURRENT_FOLDER, os.fsencode(source), _CURRENT_FOLDER, os.fsencode(target), how):
        return True
    if (number := ctypes.get_errno()) in _NO_SUCH_RENAME:
        return False
    raise OSError(number, os.strerror(number), target)


def _rename_if_free(source: str, target: str) -> None:
    if _rename(source, target, _IF_FREE):
        return
    try:
        os.link(source, target)
    except OSError:  # FAT and many network disks have no hard links.
        if os.path.lexists(target):
            raise FileExistsError(target) from None
        os.rename(source, target)


@retried
def _replace_remote(url: str, old: Version, new: bytes | None) -> str:
    fs, path = files.locate(url)
    if new is not None and files.is_s3(fs) and (old.data is None or old.stamp):
        condition = {"mode": "create"} if old.data is None else {"IfMatch": old.stamp}
        try:
            return remote_stamp(fs.pipe_file(path, new, **condition))
        except OSError as error:
            # Servers differ in how they refuse, and some know no conditions. A reading settles it.
            if is_transient(error):
                raise
    current = read(url).data
    if current == new:
        return ""  # The answer to an earlier try was lost.
    if current != old.data:
        raise ChangedError
    if new is None:
        files.remove_file(url)
    else:
        files.write(url, new)
    return ""
