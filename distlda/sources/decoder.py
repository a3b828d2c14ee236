"""Decoding in a child process, so that an image that crashes or hangs a codec costs only itself."""

import atexit
import queue
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np

from distlda.errors import DistldaError
from distlda.sources import decode

# The child takes this process's import path, so that both run the same distlda.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {decode.__name__} import serve; serve()"


class BadImageError(Exception):
    """An image could not be decoded.

    `permanent` is true only where the same bytes would fail again. It is false after a time-out, a
    lack of memory or a missing extra, which say nothing about the file.
    """

    def __init__(self, message: str, permanent: bool = True) -> None:
        super().__init__(message)
        self.permanent = permanent


class _Decoder:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        try:
            self._receive()
        except EOFError:
            self.close()
            # Not the image's fault, so it must not be remembered as corrupt.
            raise DistldaError("The image decoder did not start. Reinstall Pillow.") from None

    def ask(self, data: bytes, shape: tuple[int, int, bool], seconds: float) -> tuple[int, bytes]:
        assert self._process.stdin is not None
        self._process.stdin.write(decode.REQUEST.pack(*shape, seconds, len(data)))
        self._process.stdin.write(data)
        self._process.stdin.flush()
        return self._receive()

    def _receive(self) -> tuple[int, bytes]:
        outcome, length = decode.REPLY.unpack(self._read(decode.REPLY.size))
        return outcome, self._read(length)

    def _read(self, length: int) -> bytes:
        assert self._process.stdout is not None
        data = self._process.stdout.read(length)
        if len(data) < length:
            raise EOFError
        return data

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass


_idle: queue.SimpleQueue[_Decoder] = queue.SimpleQueue()


@atexit.register
def close_idle_decoders() -> None:
    with suppress(queue.Empty):
        while True:
            _idle.get_nowait().close()


def decode_pixels(
    data: bytes, size: tuple[int, int], seconds: float, keep_shape: bool = False
) -> np.ndarray:
    """uint8 (height, width, 3), for `size` (width, height)."""
    # A second try in a new process, since the first may have died of something else.
    for fresh in (False, True):
        decoder = _Decoder() if fresh else _borrow()
        started = time.monotonic()
        try:
            outcome, reply = decoder.ask(data, (*size, keep_shape), seconds)
        except (EOFError, OSError):
            decoder.close()
            continue
        _idle.put(decoder)
        if outcome != decode.DECODED:
            raise BadImageError(reply.decode(), permanent=outcome == decode.BAD_FILE)
        return np.frombuffer(reply, np.uint8).reshape(size[1], size[0], 3)
    if time.monotonic() - started >= seconds:
        raise BadImageError(f"decoding took more than {seconds:g} s", permanent=False)
    # A codec that runs out of memory may also end by a crash, so no signal proves the file bad.
    raise BadImageError("the decoder crashed, or was killed for its memory", permanent=False)


def _borrow() -> _Decoder:
    try:
        return _idle.get_nowait()
    except queue.Empty:
        return _Decoder()
