import random
import re
from importlib.resources import files

import pytest

from robustify.threats.text.english import EnglishSubstitutes, is_same_lexeme
from robustify.threats.text.english.grammar import get_indefinite_article

LEXICON = EnglishSubstitutes()
TABLE = files("robustify.threats.text.english").joinpath("substitutes.tsv").read_text("utf-8")
ROWS = [line.split("\t") for line in TABLE.splitlines()[1:]]


def find_spans(text):
    return [match.span() for match in re.finditer(r"\w+(?:['’-]\w+)*", text)]


def get_options(text):
    return {
        text[slot.start : slot.end]: slot.options
        for slot in LEXICON.find_slots(text, find_spans(text))
    }


@pytest.mark.parametrize(
    ("text", "word", "expected", "excluded"),
    [
        ("these movies", "movies", "films", "film"),
        ("she hated it", "hated", "loathed", "loathe"),
        ("he enjoys it", "enjoys", "relishes", "relish"),
        ("the biggest one", "biggest", "largest", "large"),
        ("they love it", "love", "adore", "affection"),
        ("their love", "love", "affection", "adore"),
        ("a terrible one", "terrible", "dreadful", "awful"),
        ("an awful one", "awful", "atrocious", "terrible"),
        ("Terrible acting.", "Terrible", "Awful", "awful"),
        ("It was TERRIBLE.", "TERRIBLE", "AWFUL", "awful"),
        ("I HATE THIS MOVIE", "MOVIE", "FILM", "film"),
    ],
)
def test_options_agree_with_context(text, word, expected, excluded):
    assert expected in get_options(text)[word]
    assert excluded not in get_options(text)[word]


@pytest.mark.parametrize(
    "text",
    [
        "it does n't , is not , never was and has little or no",
        "to Great Britain with Mr. Smart",
        "they won´t , they won 't , they won t",
        "Bold Ruler",
        "a great deal",
        "they ended up",
        "www.great.com/movie @funny #boring story.txt",
        "",
    ],
)
def test_negations_names_idioms_and_addresses_have_no_options(text):
    assert get_options(text) == {}


def test_no_option_inverts_polarity():
    positive_words = {"good", "great", "best", "funny", "beautiful", "smart", "exciting"}
    positive_words |= {"love", "success"}
    negative_words = {"bad", "awful", "worst", "unfunny", "ugly", "stupid", "boring"}
    negative_words |= {"hate", "failure"}
    options_by_word = {word: {word} for word in positive_words | negative_words}
    for word, _, _, options in ROWS:
        if word in options_by_word:
            options_by_word[word] |= set(options.split())
    assert all(len(options_by_word[word]) > 1 for word in options_by_word)
    positive_options = set.union(*map(options_by_word.get, positive_words))
    negative_options = set.union(*map(options_by_word.get, negative_words))
    assert positive_options.isdisjoint(negative_options)


def test_no_option_is_negated_form_of_word():
    for word, _, _, options in ROWS:
        for option in options.split():
            for prefix in ("un", "non", "dis"):
                assert prefix + word != option and prefix + option != word


def test_slots_are_valid_in_long_random_text():
    rng = random.Random(0)
    words = [row[0] for row in ROWS] + ["a", "an", "they", "the", ".", ","] * 200
    text = " ".join(rng.choices(words, k=5000))
    slots = LEXICON.find_slots(text, find_spans(text))
    assert len(slots) > 1000
    assert [slot.start for slot in slots] == sorted({slot.start for slot in slots})
    for slot in slots:
        assert len(set(slot.options)) == len(slot.options) > 0
        assert text[slot.start : slot.end] not in slot.options
        assert all(re.fullmatch(r"[a-z]+(-[a-z]+)*", option) for option in slot.options)


def test_indefinite_article_depends_on_pronunciation():
    assert {
        get_indefinite_article(word)
        for word in ("honest", "uninspired", "unimportant", "utter", "odd")
    } == {"an"}
    assert {
        get_indefinite_article(word)
        for word in ("unique", "useless", "one-note", "euphoric", "huge")
    } == {"a"}


def test_inflected_forms_are_same_lexeme():
    assert is_same_lexeme("ran", "Running") and is_same_lexeme("mice", "mouse")
    assert not is_same_lexeme("film", "movie") and not is_same_lexeme("news", "new")
