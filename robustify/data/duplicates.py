"""Compute the group keys that duplicate and near-duplicate inputs share."""

from dataclasses import replace
from hashlib import blake2b
from typing import Any
from unicodedata import normalize

import numpy as np
import regex
from PIL import Image

from robustify.data.examples import Split, Text, get_sides

# Invisible characters, and apostrophes that Unicode does not classify as punctuation.
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_APOSTROPHE = regex.compile("[´`ʼ]")
_SEPARATORS = r"\p{P}\p{Cc}\s~^|"
_SIGNIFICANT = regex.compile(
    rf"""
      [^{_SEPARATORS}]+                       # letters, digits, symbols and emoji
    | (?<=\d) [{_SEPARATORS}]+ (?=\d)         # 1.5 and 1 5 differ from 15
    | (?<!\S) [-.] (?=\d) | (?<=\d) %         # -5, .5 and 5% differ from 5
    | [:;] -? [()] (?!\w)                     # :) differs from :(
    """,
    regex.VERBOSE,
)


def normalize_text(text: str) -> str:
    """Remove differences of case, punctuation, spacing and Unicode form from `text`.

    Punctuation is retained in numbers and emoticons, and in a text that has nothing else.
    """
    if not text.isascii() or "`" in text:
        text = normalize("NFKC", _APOSTROPHE.sub("'", _INVISIBLE.sub("", text)))
    text = " ".join(text.upper().casefold().split())  # upper() merges the dotless i with i
    parts = (" " if " " in part else part for part in _SIGNIFICANT.findall(text))
    return "".join(parts) or text.replace(" ", "")


def compute_key(content: bytes) -> int:
    """Hash `content` to a signed 64-bit integer."""
    return int.from_bytes(blake2b(content, digest_size=8).digest(), "little", signed=True)


def compute_text_key(text: Text) -> int:
    """Return the group key of a text or a pair."""
    normalized_text = "\0".join(map(normalize_text, get_sides(text)))
    return compute_key(normalized_text.encode(errors="surrogatepass"))


def compute_pixel_key(image: Any) -> int:
    """Return the group key of a PIL image, an array or a tensor: a hash of its exact values."""
    if isinstance(image, Image.Image):
        image = image.convert("RGB") if image.mode == "P" else image
    elif hasattr(image, "detach"):
        image = image.detach().float().cpu().numpy()
    pixels = np.asarray(image)
    return compute_key(repr(pixels.shape).encode() + pixels.tobytes())


def assign_groups(split: Split) -> Split:
    """Return `split` with `groups` set. If they are not set yet, this loads every input."""
    if split.groups is not None:
        return split
    keys = [
        compute_text_key(example.input)
        if isinstance(example.input, str | tuple)
        else compute_pixel_key(example.input)
        for example in split
    ]
    return replace(split, groups=np.array(keys, dtype=np.int64))
