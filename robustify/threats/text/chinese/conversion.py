"""Conversion between simplified, traditional and Japanese character forms."""

from functools import cache
from typing import Any


@cache
def load_converter(name: str) -> Any:
    """Return the OpenCC converter for the configuration `name`, such as `s2t`."""
    from opencc import OpenCC

    return OpenCC(name)
