"""Writes the table of Chinese look-alike characters that ships in the package.

    apt-get install fonts-wqy-microhei unicode-data
    python tools/make_lookalikes.py /usr/share/fonts/truetype/wqy/wqy-microhei.ttc \
        /usr/share/unicode/Unihan_DictionaryLikeData.txt.bz2

Pixels alone pair any two dense characters, so a pair must also be built alike: by a shared
phonetic component, or by nearly the same Cangjie code, which spells a character's shapes in order.
"""

import argparse
import bz2
from collections import defaultdict
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
from opencc import OpenCC
from PIL import Image, ImageDraw, ImageFilter, ImageFont

TABLE = Path(__file__).parents[1] / "robustify/threats/text/chinese/lookalikes.tsv"
HEADER = """\
# Made by tools/make_lookalikes.py from the WenQuanYi Micro Hei font (Apache-2.0), the Unihan
# database (Unicode License v3) and OpenCC (Apache-2.0). Computed, not judged by people.
# character, its traditional, Japanese or simplified forms, look-alikes with the closest first
"""
PIXELS = 32
SHORTLIST = 80
KEPT = 10
PHONETIC_WEIGHT = 0.25
CANGJIE_WEIGHT = 0.35
REBUILT_WEIGHT = 0.25
MIN_SCORE = 0.85


def simplified_characters() -> list[str]:
    """The 6,763 characters of GB2312."""
    codes = (bytes((row, cell)) for row in range(0xB0, 0xF8) for cell in range(0xA1, 0xFF))
    return [text for code in codes if len(text := code.decode("gb2312", "ignore")) == 1]


def other_forms(simplified: list[str]) -> dict[str, str]:
    to_traditional, to_japanese = OpenCC("s2t"), OpenCC("t2jp")
    forms = dict.fromkeys(simplified, "")
    for character in simplified:
        traditional = to_traditional.convert(character)
        japanese = to_japanese.convert(traditional)
        family = "".join(dict.fromkeys(character + japanese + traditional))
        forms[character] = family.replace(character, "")
        forms.setdefault(traditional, family.replace(traditional, ""))
    return forms


def glyph_vectors(characters: list[str], font_file: Path) -> np.ndarray:
    """Blurred glyphs, scaled so that a dot product is a correlation."""
    font = ImageFont.truetype(font_file, PIXELS)
    rows = []
    for character in characters:
        image = Image.new("L", (PIXELS + 4, PIXELS + 4))
        ImageDraw.Draw(image).text((PIXELS / 2 + 2,) * 2, character, 255, font, anchor="mm")
        rows.append(np.asarray(image.filter(ImageFilter.GaussianBlur(1.2)), np.float32).ravel())
    vectors = np.stack(rows)
    vectors -= 0.7 * vectors.mean(0)  # or the square that all characters fill would dominate
    vectors -= vectors.mean(1, keepdims=True)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def read_unihan(file: Path) -> dict[str, dict[str, str]]:
    fields: dict[str, dict[str, str]] = defaultdict(lambda: defaultdict(str))
    for line in bz2.decompress(file.read_bytes()).decode().splitlines():
        if line.startswith("U+"):
            code, field, value = line.split("\t")
            fields[field][chr(int(code[2:], 16))] = value
    return fields


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the table of Chinese look-alikes.")
    parser.add_argument("font", type=Path)
    parser.add_argument("unihan", type=Path)
    arguments = parser.parse_args()

    simplified = simplified_characters()
    forms = other_forms(simplified)
    vectors = glyph_vectors(list(forms), arguments.font)
    correlations = vectors @ vectors[: len(simplified)].T
    unihan = read_unihan(arguments.unihan)
    cangjie, to_traditional = unihan["kCangjie"], OpenCC("s2t").convert
    phonetic = {
        character: set(
            (unihan["kPhonetic"][character] or unihan["kPhonetic"][to_traditional(character)])
            .replace("*", "")
            .split()
        )
        for character in forms
    }

    members = defaultdict(list)
    for index, character in enumerate(simplified):
        for group in phonetic[character]:
            members[group].append(index)

    lines = []
    for character, row in zip(forms, correlations, strict=True):
        relatives = {index for group in phonetic[character] for index in members[group]}
        scores = {}
        for index in sorted(relatives.union(np.argsort(-row, kind="stable")[:SHORTLIST])):
            other = simplified[index]
            if other != character and other not in forms[character]:
                shapes = SequenceMatcher(None, cangjie[character], cangjie[other]).ratio()
                scores[other] = row[index] + CANGJIE_WEIGHT * shapes
                if index in relatives:
                    # An added radical moves every pixel, yet leaves the character plain to see.
                    scores[other] += PHONETIC_WEIGHT + REBUILT_WEIGHT * (shapes >= 0.5)
        best = sorted(scores, key=lambda other: -scores[other])[:KEPT]
        alike = "".join(other for other in best if scores[other] >= MIN_SCORE)
        lines.append(f"{character}\t{forms[character]}\t{alike}\n")
    TABLE.write_text(HEADER + "".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
