"""English grammar rules that depend only on a word and its neighbors."""
# ruff: noqa: SIM905  # list literals would take one line for each word

import re

BEFORE_VERB = frozenset(
    "i we they he she who you will would can cannot could may might must shall should n't 'll 'd"
    " don't doesn't didn't won't can't couldn't wouldn't shouldn't"
    " i'll you'll we'll they'll i'd".split()
)
BEFORE_NOUN_OR_ADJECTIVE = frozenset(
    "a an the my your his its our their every another no any very too so such quite"
    " of in on at with from for by into without".split()
)
PARTICLES = frozenset("up out off down away back over".split())
TITLES = ("Mr.", "Mrs.", "Ms.", "Dr.", "St.", "Sen.", "Gov.")

_VOWEL_SOUND = re.compile(
    r"(?!eu|ewe|one\b|once|uni(?![mn]|d[ei])|unanim|u[bkrst][aeiou])[aeiou]|hono|honest|hour|heir"
)


def get_indefinite_article(word: str) -> str:
    """Return "a" or "an" for the lower-case `word`."""
    return "an" if _VOWEL_SOUND.match(word) else "a"


def is_same_lexeme(first_word: str, second_word: str) -> bool:
    """Return whether two words share a lemma, as "ran" and "running" do."""
    return not _get_lemmas(first_word.lower()).isdisjoint(_get_lemmas(second_word.lower()))


def _get_lemmas(word: str) -> set[str]:
    from lemminflect import getAllLemmas

    return {word}.union(*getAllLemmas(word).values())
