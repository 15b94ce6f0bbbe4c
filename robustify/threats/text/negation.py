"""Recognize negations, which label-preserving threats neither edit nor create."""

from unicodedata import normalize

import regex

from robustify.threats.text.hashing import compute_hash
from robustify.threats.text.segmentation import APOSTROPHES, Span


def _inflect_stems(stems: str, endings: str) -> str:
    return " ".join(stem + ending for stem in stems.split() for ending in endings.split(","))


_AUXILIARY_STEMS = (
    "don doesn didn isn wasn aren weren hasn haven hadn can couldn won wouldn shan shouldn "
    "mustn needn mightn oughtn daren ain"
)
_NEGATIONS_BY_LANGUAGE = {
    "en": "no not never none nor neither nothing nobody noone nowhere cannot without hardly barely "
    "scarcely nope " + _inflect_stems(_AUXILIARY_STEMS, "t"),
    "de": "nicht nichts nix nie niemals nirgends nirgendwo nein ohne weder kaum keinerlei "
    "keineswegs keinesfalls " + _inflect_stems("kein niemand", ",e,em,en,er,es,s"),
    "nl": "niet niets niks geen nooit nergens zonder noch nee",
    "fr": "ne pas non jamais rien aucun aucune aucuns aucunes aucunement nul nulle nullement ni "
    "sans guère",
    "es": "nunca jamás jamas nada nadie ningún ningun tampoco sin "
    + _inflect_stems("ningun", "o,a,os,as"),
    "pt": "não nao nem ninguém ninguem nenhum nenhuma nenhuns nenhumas sem tampouco",
    "it": "mai niente nulla nessun nessuno nessuna né neanche nemmeno neppure senza",
    "nordic": "inte ikke ikkje ej aldrig aldri ingen inget intet inga ingenting utan uden uten",
    "pl": "nigdy nic nikt nigdzie bez żaden " + _inflect_stems("żadn", "a,e,ego,ej,emu,ym,ych,ą"),
    "tr": "yok yoktu yoktur hiç hiçbir asla hayır",
    "id": "tidak tak bukan belum jangan tanpa nggak",
    "vi": "không chẳng chưa đừng",
    "ru": "не нет нету ни никогда никто никого никому никем ничто ничего ничему ничем нигде никуда "
    "никак нельзя без " + _inflect_stems("никак", "ой,ая,ое,ие,ого,ому,ом,им,их,ими,ую"),
    "uk": "ні немає ніколи ніхто нічого",
    "el": "δεν δε μην μη όχι ποτέ χωρίς ούτε τίποτα",
    "fa": "نه نیست نبود ندارد نداره نداشت هیچ هرگز بدون "
    + _inflect_stems("نیست نبود ندار نداشت", "م,ی,یم,ید,ند"),
    "ar": "لا لم لن ليس ليست لست لسنا ليسوا ولا ولم ولن وليس مش أبدا غير",
    "he": "לא אין בלי ולא שלא אינו אינה",
    "hi": "नहीं नही न ना मत बिना",
    "ko": "안 못",
}
NEGATIONS = frozenset(" ".join(_NEGATIONS_BY_LANGUAGE.values()).casefold().split())
_ENGLISH_NEGATIONS = frozenset(_NEGATIONS_BY_LANGUAGE["en"].split())
_ENGLISH_HOMOGRAPHS = frozenset({"sin"})
"""Negations in another language that are content words in English."""
_PREFIXES = ("نمی", "نمي", "değil")
_SUBSTRINGS = regex.compile(
    "な(?:い|かっ|く|けれ)|ません|[不没沒无無非未]"  # Japanese and Chinese
    "|ไม่|มิได้|มิใช่|ไร้|อย่า(?!ง)|ບໍ່|មិន"  # Thai, Lao and Khmer
    "|[않없]|아[니닌닙]|못[하해했한]"  # Korean
)
# Including escaped, HTML-encoded and wrongly decoded apostrophes.
_APOSTROPHE = rf"(?:\\?[{APOSTROPHES}]{{1,2}}|&(?:apos|[lr]squo|\#(?:0?39|8217|x27));|â€™)"
CONTRACTION = regex.compile(
    rf"""(?<![\p{{L}}\p{{M}}])
    (?: \p{{L}}{{0,8}} n [ ]? {_APOSTROPHE} [ ]? t (?!\p{{L}})      # don't, do n't, can 't
      | (?:{"|".join(_AUXILIARY_STEMS.split())}) [ ;,"] t (?![\p{{L}}-])   # don t, don;t
      | n {_APOSTROPHE} (?=[aeéêèiîoôuyh]) \p{{L}}+ )                 # n'est
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_LETTER_RUN = regex.compile(r"[\p{L}\p{M}]+(?:\u200c[\p{L}\p{M}]+)*")
_ELONGATION = regex.compile(r"(.)\1{2,}")


def is_negation(word: str, language: str = "other") -> bool:
    """Return whether `word` is a negation, in any letter case and with any apostrophe.

    Args:
        word: One word.
        language: The language of the text. The negations of all listed languages apply,
            except that `en` excludes those that are English content words.
    """
    if CONTRACTION.match(word):
        return True
    word = _ELONGATION.sub(r"\1", normalize("NFKC", word).casefold())
    if language == "en" and word in _ENGLISH_HOMOGRAPHS:
        return False
    return word in NEGATIONS or word.startswith(_PREFIXES)


def is_native_negation(word: str, language: str) -> bool:
    """Return whether the edited `word` is a negation in `language`.

    For `en` only English negations count, so that "nice" may still become "nic".
    """
    if language == "en":
        return word.casefold() in _ENGLISH_NEGATIONS or bool(CONTRACTION.match(word))
    return is_negation(word, language)


def find_negation_spans(text: str, language: str) -> list[Span]:
    """Find the negations in a text, including those inside compounds and unspaced clauses.

    Args:
        text: The text.
        language: As for `is_negation`.

    Returns:
        Sorted spans, which may overlap.
    """
    matches = [run for run in _LETTER_RUN.finditer(text) if is_negation(run[0], language)]
    matches += [*CONTRACTION.finditer(text), *_SUBSTRINGS.finditer(text)]
    return sorted(match.span() for match in matches)


def compute_negation_hash() -> str:
    """Hash the tables of this module."""
    patterns = (_SUBSTRINGS.pattern, CONTRACTION.pattern)
    return compute_hash(NEGATIONS, _ENGLISH_HOMOGRAPHS, _PREFIXES, patterns)
