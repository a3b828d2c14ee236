"""Naming unfinished work after all that it depends on."""

import json
from typing import Any

from distlda import __version__
from distlda.storage.keys import short_name


def fingerprint(*inputs: Any) -> str:
    """Equal for two runs only if one may resume the other."""
    return short_name(json.dumps([__version__, *inputs], default=str))[:24]
