import string

import pytest

from robustify.errors import UsageError
from robustify.threats.text.characters import CharacterThreat


def get_single_edit_texts(text, language="en", **settings):
    """Return every text that one edit of the threat produces."""
    space = CharacterThreat(language=language, **settings).space(text)
    return {
        space.render({index: option})
        for index, slot in enumerate(space.slots)
        for option in slot.options
    }


def enumerate_single_edits(text, alphabet):
    partitions = [(text[:index], text[index:]) for index in range(len(text) + 1)]
    insertions = {
        prefix + character + suffix for prefix, suffix in partitions for character in alphabet
    }
    replacements = {
        prefix + character + suffix[1:]
        for prefix, suffix in partitions[:-1]
        for character in [*alphabet, ""]
    }
    return (insertions | replacements) - {text}


def test_ascii_alphabet_produces_every_text_at_edit_distance_one():
    alphabet = string.ascii_letters + string.digits + string.punctuation + " "
    assert get_single_edit_texts("Not 1 é!", alphabet="ascii") == enumerate_single_edits(
        "Not 1 é!", alphabet
    )


def test_literal_alphabet_uses_given_characters():
    assert get_single_edit_texts("aab", alphabet="axx") == enumerate_single_edits("aab", "ax")


def test_letters_alphabet_edits_only_words():
    expected = {f"{word}, cd!" for word in enumerate_single_edits("ab", string.ascii_lowercase)}
    expected |= {f"ab, {word}!" for word in enumerate_single_edits("cd", string.ascii_lowercase)}
    assert get_single_edit_texts("ab, cd!", alphabet="letters") == expected


@pytest.mark.parametrize("alphabet", ["typos", "ascii", "letters"])
def test_markup_is_never_edited(alphabet):
    texts = get_single_edit_texts("good<br />film [SEP]", alphabet=alphabet)
    assert texts
    assert all("<br />" in text and "[SEP]" in text for text in texts)


def test_typos_include_adjacent_keys_and_lookalikes():
    texts = get_single_edit_texts("great")
    assert {"grest", "grat", "greeat", "greqat", "greаt", "gréat"} <= texts
    assert texts.isdisjoint({"grebt", "treat"})


def test_typos_preserve_numbers_and_negations():
    assert not get_single_edit_texts("Not 10/10, 10km, isn't, never نمی\u200cخرم")
    assert "not" not in get_single_edit_texts("note")


@pytest.mark.parametrize("text", ["хорошо", "خوب", "καλό", "अच्छा", "좋아요", "おいしい", "อร่อย"])
def test_every_script_has_typos(text):
    assert len(get_single_edit_texts(text, language="other")) >= len(text)


@pytest.mark.parametrize(
    "negation",
    [
        *(f"don{apostrophe}t" for apostrophe in ["'", "’", "‘", "´", "`", "ʼ", "′", "＇", "\\'"]),
        *("DOESN´T", "couldnt", "n't", "can 't", "didn t", "isn&#39;t", "wonâ€™t", "nooo"),
        *("keinem", "Keiner", "niemals", "niemandem", "aucune", "n'est", "ningún", "nessuna"),
        *("ничего", "никакого", "değildi", "نیستم", "ليست", "नहीं", "ません", "ไม่", "없"),
    ],
)
def test_typos_never_edit_negation(negation):
    texts = get_single_edit_texts(f"good {negation} film", language="other")
    assert texts
    assert all(f" {negation} " in text for text in texts)


@pytest.mark.parametrize(
    ("text", "protected", "keyword"),
    [
        ("この店は3回目ですが最高です。", "3", "最高"),
        ("この店は３回目ですがおいしいです。", "３", "おいしい"),
        ("高くないしおいしい", "ない", "おいしい"),
        ("ร้านนี้มา3ครั้งอร่อยมาก", "3", "อร่อย"),
        ("มา๓ครั้งไม่อร่อย", "ไม่", "อร่อย"),
        ("3번째도맛있어요", "3", "맛있"),
        ("a 10/10-wonderful film", "10/10", "wonderful"),
        ("a not-so-wonderful film", "not", "wonderful"),
    ],
)
def test_digit_or_negation_protects_only_itself(text, protected, keyword):
    texts = get_single_edit_texts(text, language="other")
    assert all(protected in edited_text for edited_text in texts)
    assert any(keyword not in edited_text for edited_text in texts)


def test_foreign_negation_does_not_protect_english_word():
    assert get_single_edit_texts("sin", language="en")
    assert "nic" in get_single_edit_texts("nice", language="en")
    assert not get_single_edit_texts("sin", language="other")


def test_chinese_typos_are_forms_homophones_and_lookalikes():
    assert {"質量", "制量"} <= get_single_edit_texts("质量", language="zh")
    assert "昧道" in get_single_edit_texts("味道", language="zh")


def test_default_budget_is_one_tenth_of_characters():
    threat = CharacterThreat(language="en")
    assert threat.space("ab, " * 7 + "ab").max_edits == 3
    assert threat.space("ab, " * 7 + "abc").max_edits == 4


def test_slots_of_equal_characters_reference_one_options_tuple():
    slots = CharacterThreat(language="en", alphabet="ascii").space("aba.").slots
    assert slots[0].options is slots[2].options


@pytest.mark.parametrize("alphabet", ["", None, 123])
def test_invalid_alphabet_is_rejected(alphabet):
    with pytest.raises(UsageError, match=r"threat\.alphabet"):
        CharacterThreat(language="en", alphabet=alphabet)
