"""TOML from users, parsed in bounded time."""

import re
import tomllib
from typing import Any

# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){50}""")


def parse_toml(text: str) -> dict[str, Any]:
    """Parse as `tomllib` does. A very long dotted key is a RecursionError, as deep brackets are."""
    if _LONG_KEY.search(text):
        raise RecursionError("a dotted key has over 50 parts")
    return tomllib.loads(text)
