"""Scripted faults for any Python process that has this folder on its PYTHONPATH.

FAULT_FOLDER gets a log, `writes`, of each file that is committed. FAULT is "ACTION:N:PATTERN", and
fires once, in the process that is about to commit the Nth file that matches PATTERN. The action
"kill-deleting" fires instead before the Nth file goes from a folder that matches.
"""

import ctypes
import errno
import os
import re
import signal
import sys
import time

from PIL import Image

_replace, _open = os.replace, Image.open


def _fire(action, folder):
    if action == "full":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if action == "pause":
        while not os.path.exists(f"{folder}/go"):
            time.sleep(0.02)
        return
    # The client leads the session, and any workers that it started are in it.
    os.kill(os.getsid(0) if action == "kill-client" else os.getpid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


def replace(source, target, **options):
    folder = os.environ["FAULT_FOLDER"]
    action, nth, pattern = os.environ.get("FAULT", "none:1:^$").split(":", 2)
    with open(f"{folder}/writes", "a+") as log:
        log.seek(0)
        earlier = sum(bool(re.search(pattern, line)) for line in log)
        if re.search(pattern, str(target)) and earlier >= int(nth) - 1:
            try:
                os.mkdir(f"{folder}/fired")
            except FileExistsError:
                pass
            else:
                _fire(action, folder)
        _replace(source, target, **options)
        log.write(f"{target}\n")


def kill_while_deleting(nth, pattern):
    left = None

    def audit(event, arguments):
        nonlocal left
        if event == "shutil.rmtree":
            left = int(nth) if re.search(pattern, str(arguments[0])) else None
        elif event == "os.remove" and left and not (left := left - 1):
            _fire("kill-self", None)

    sys.addaudithook(audit)


def open_image(stream, *args, **options):
    content = stream.getvalue() if hasattr(stream, "getvalue") else b""
    if content.endswith(b"CRASH"):
        ctypes.string_at(0)
    if content.endswith(b"HANG"):
        ctypes.PyDLL(None).sleep(3600)  # with the GIL held, as a stuck codec might
    return _open(stream, *args, **options)


os.replace, Image.open = replace, open_image
if os.environ.get("FAULT", "").startswith("kill-deleting:"):
    kill_while_deleting(*os.environ["FAULT"].split(":", 2)[1:])
