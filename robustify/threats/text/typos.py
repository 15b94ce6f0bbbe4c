"""Adjacent keys and look-alike letters for alphabetic scripts."""
# ruff: noqa: SIM905  # list literals would take one line for each group

import unicodedata
from collections import defaultdict
from functools import cache

KEYBOARD_LAYOUTS = (
    ("qwertyuiop", "asdfghjkl", "zxcvbnm"),
    ("йцукенгшщзхъ", "фывапролджэ", "ячсмитьбю"),
    ("ςερτυθιοπ", "ασδφγηξκλ", "ζχψωβνμ"),
    ("ضصثقفغعهخحجچ", "شسیبلاتنمکگ", "ظطزرذدپو"),
    ("קראטוןםפ", "שדגכעיחלךף", "זסבהנמצתץ"),
)
HOMOGLYPH_GROUPS = (
    # Latin, Cyrillic and Greek
    "aаα cс eе hһ iі jј kκ nп oоο pрρ sѕ uυ vν wω xх yу "
    "AАΑ BВΒ CС EЕΕ HНΗ IІΙ JЈ KКΚ MМΜ NΝ OОΟ PРΡ SЅ TТΤ XХΧ YΥ ZΖ "
    # Arabic script: the Persian and Arabic forms of a letter, and letters that differ in dots
    "یيى کكگ اآأ هة وؤ بپ تث جچحخ دذ رزژ سش صض طظ عغ فق"
).split()
MAX_ACCENTED_FORMS = 2
ACCENTED_LATIN_RANGE = range(0xC0, 0x180)


def get_adjacent_keys(letter: str) -> str:
    """Return the letters next to `letter` on its keyboard, in the same case."""
    keys = _build_adjacency_table().get(letter.lower(), "")
    return keys.upper() if letter.isupper() else keys


def get_lookalikes(letter: str) -> str:
    """Return the homoglyphs of `letter`, and `letter` with an accent removed or added."""
    homoglyphs = "".join(group for group in HOMOGLYPH_GROUPS if letter in group)
    accented_forms = [
        form for form in map(chr, ACCENTED_LATIN_RANGE) if _strip_accents(form) == letter
    ]
    forms = homoglyphs + _strip_accents(letter) + "".join(accented_forms[:MAX_ACCENTED_FORMS])
    return forms.replace(letter, "")


@cache
def _build_adjacency_table() -> dict[str, str]:
    adjacent_keys: dict[str, str] = defaultdict(str)
    for rows in KEYBOARD_LAYOUTS:
        # Each row starts half a key to the right of the one above it.
        key_coordinates = {
            key: (x + y / 2, y) for y, row in enumerate(rows) for x, key in enumerate(row)
        }
        for key, (x, y) in key_coordinates.items():
            for other_key, (other_x, other_y) in key_coordinates.items():
                if other_key != key and abs(x - other_x) <= 1 and abs(y - other_y) <= 1:
                    adjacent_keys[key] += other_key
    return dict(adjacent_keys)


def _strip_accents(letter: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", letter))
    return base if all(map(unicodedata.combining, marks)) else letter  # Hangul decomposes to jamo
