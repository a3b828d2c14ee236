"""One export at a time for each page of a folder's journal, and so for its sidecars."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.lease import Lease

LOCK = ".lock"
# A page takes well under this to write, so its holder has been stopped.
WAIT_SECONDS = 300.0
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def locked(journal_url: str, lease_timeout: float) -> Iterator[None]:
    """The system's lock ends with its process. Where there is none, a lease takes its place."""
    handle = _lock(journal_url + LOCK) if files.is_local(journal_url) else None
    if handle is not None:
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(journal_url + LOCK)
            os.close(handle)
        return
    lease = Lease(f"{journal_url}.lease", files.parent(journal_url), lease_timeout)
    lease.acquire()
    try:
        yield
    finally:
        lease.release()
        if files.is_local(journal_url):
            with suppress(OSError):
                os.rmdir(f"{journal_url}.lease")


def _lock(path: str) -> int | None:
    """The open file that holds the lock, or None if this disk has no locks."""
    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        handle = _open(path)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder removes the file, and a lock on a removed file keeps nobody out.
            if os.path.samestat(os.fstat(handle), os.lstat(path)):
                return handle
        except (BlockingIOError, FileNotFoundError):
            time.sleep(0.02)
        except OSError as error:
            os.close(handle)
            if error.errno not in _NO_LOCKS:
                raise
            files.remove_file(path)
            return None
        os.close(handle)
    raise DistldaError("another export is writing there. Wait for it to end, or stop it.")


def _open(path: str) -> int:
    flags = os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(path, flags | os.O_RDWR, 0o666)  # NFS locks only what is open for writing.
    except PermissionError:
        return os.open(path, flags | os.O_RDONLY, 0o666)  # It may be another user's.
