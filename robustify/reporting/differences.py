"""Differences between an input and its adversarial example, for display."""

import base64
import io
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex
from PIL import Image
from rapidfuzz.distance import Indel, Levenshtein

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A token is a whole word, so that a highlight never splits joined Arabic letters, or else a single
# grapheme, as in scripts that are written without spaces.
TOKEN_PATTERN = regex.compile(rf"[[\w\p{{Cf}}]--[{UNSPACED_SCRIPTS}]]+|\X", regex.VERSION1)
INVISIBLE_PATTERN = regex.compile(r"\p{Default_Ignorable_Code_Point}")
CONTEXT_TOKEN_COUNT = 40
MAX_DISPLAYED_CHARACTERS = 1500
MAX_DISPLAYED_IMAGE_SIZE = 224
ELLIPSIS = " … "


class Segment(NamedTuple):
    """A span of one of two compared texts.

    Attributes:
        text: The span's characters.
        is_changed: Whether the span is in a token that differs from the other text.
        is_invisible: Whether the span consists of inserted or removed invisible characters.
    """

    text: str
    is_changed: bool
    is_invisible: bool = False


class ImageDifference(NamedTuple):
    """Three PNG images as data URIs, and the factor by which `perturbation` is amplified."""

    original: str
    perturbation: str
    adversarial: str
    gain: float


def compute_text_difference(original: str, adversarial: str) -> tuple[list[Segment], list[Segment]]:
    """Split both texts into segments. A long text retains only the context of its first changes."""
    original_tokens, adversarial_tokens = map(TOKEN_PATTERN.findall, (original, adversarial))
    original_segments, adversarial_segments = [], []
    character_count = 0
    for opcode in Levenshtein.opcodes(original_tokens, adversarial_tokens):
        if character_count >= MAX_DISPLAYED_CHARACTERS:
            original_segments.append(Segment(ELLIPSIS, is_changed=False))
            adversarial_segments.append(Segment(ELLIPSIS, is_changed=False))
            break
        original_span = _abbreviate_span(original_tokens[opcode.src_start : opcode.src_end])
        adversarial_span = _abbreviate_span(adversarial_tokens[opcode.dest_start : opcode.dest_end])
        if opcode.tag == "equal":
            original_segments.append(Segment(original_span, is_changed=False))
            adversarial_segments.append(Segment(adversarial_span, is_changed=False))
        else:
            original_segments += _split_invisible_edits(original_span, adversarial_span)
            adversarial_segments += _split_invisible_edits(adversarial_span, original_span)
        character_count += max(len(original_span), len(adversarial_span))
    return original_segments, adversarial_segments


def compute_image_difference(original_path: Path, adversarial_path: Path) -> ImageDifference:
    """Encode both images, and their difference scaled to the full range around mid-gray."""
    with Image.open(original_path) as original, Image.open(adversarial_path) as adversarial:
        perturbation = np.asarray(adversarial, dtype=float) - np.asarray(original, dtype=float)
        gain = 127 / max(np.abs(perturbation).max(), 1)
        amplified = Image.fromarray((128 + gain * perturbation).round().astype(np.uint8))
        return ImageDifference(
            _encode_data_uri(original),
            _encode_data_uri(amplified),
            _encode_data_uri(adversarial),
            gain,
        )


def _split_invisible_edits(span: str, other_span: str) -> list[Segment]:
    """Split `span` into segments at the invisible characters that `other_span` lacks.

    Those in both spans belong to the spelling, as in Persian words and emoji sequences.
    """
    # Indel has no substitutions, so an insertion cannot shift a shared character out of alignment.
    edited_indices = {
        edit.src_pos for edit in Indel.editops(span, other_span) if edit.tag == "delete"
    }
    invisible_indices = edited_indices & {
        match.start() for match in INVISIBLE_PATTERN.finditer(span)
    }
    return [
        Segment("".join(span[index] for index in indices), True, is_invisible)
        for is_invisible, indices in groupby(range(len(span)), invisible_indices.__contains__)
    ]


def _abbreviate_span(tokens: list[str]) -> str:
    if len(tokens) > 3 * CONTEXT_TOKEN_COUNT:
        tokens = [*tokens[:CONTEXT_TOKEN_COUNT], ELLIPSIS, *tokens[-CONTEXT_TOKEN_COUNT:]]
    text = "".join(tokens)
    if len(text) > MAX_DISPLAYED_CHARACTERS:
        return text[:MAX_DISPLAYED_CHARACTERS] + ELLIPSIS
    return text


def _encode_data_uri(image: Image.Image) -> str:
    # Nearest-neighbor resampling, because interpolation would average out the perturbation.
    max_size = (MAX_DISPLAYED_IMAGE_SIZE, MAX_DISPLAYED_IMAGE_SIZE)
    image.thumbnail(max_size, Image.Resampling.NEAREST, reducing_gap=None)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
