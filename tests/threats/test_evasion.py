"""The evasion threat, and each family checked against an independent relation on its edits."""

import pickle
import re
import unicodedata
from random import Random

import pytest
import regex
from pypinyin import Style, lazy_pinyin, pinyin
from rapidfuzz.distance import OSA

from robustify.errors import UsageError
from robustify.threats import EvasionThreat
from robustify.threats.text.perturbations.registry import FAMILIES, OPTIONAL_FAMILIES

ENGLISH = "This terrible movie is not worth 10 dollars, see www.example.com <br />"
CHINESE = "这家店太垃圾了，不好吃，送餐很慢，服务态度差"
CHINESE_FAMILIES = {
    *("homophone", "lookalike", "pinyin", "initials", "decomposition", "script_variant"),
    *("transposition", "symbol"),
}
DEFAULT_FAMILIES = sorted(FAMILIES.keys() - OPTIONAL_FAMILIES)


def sample_pairs(text, language, families=None, seed_count=1):
    """Return the (original, replacement) pairs that the threat samples over `seed_count` seeds."""
    pairs = set()
    for seed in range(seed_count):
        space = EvasionThreat(language=language, families=families, seed=seed).space(text)
        for index, slot in enumerate(space.slots):
            pairs.update((space.get_original(index), option) for option in slot.options)
    return pairs


def sample_family_pairs(name, seed_count=5):
    text, language = (CHINESE, "zh") if name in CHINESE_FAMILIES else (ENGLISH, "en")
    return sample_pairs(text, language, [name], seed_count)


def remove_marks(text):
    return regex.sub(r"\p{M}", "", unicodedata.normalize("NFD", text))


def has_same_syllables(word, variant):
    readings = pinyin(list(variant), Style.NORMAL, heteronym=True)
    return all(map(list.__contains__, readings, lazy_pinyin(word), strict=True))


# By family: a relation between a word and its variant, stated without the family's tables.
RELATIONS = {
    "typo": lambda word, variant: OSA.distance(word, variant) <= (1 if len(word) < 7 else 3),
    "masking": lambda word, variant: (word[0], word[-1]) == (variant[0], variant[-1]),
    "leetspeak": lambda word, variant: OSA.similarity(word, variant) >= len(word) // 2,
    "homoglyph": lambda word, variant: len(word) == len(variant) and variant.isalpha(),
    "diacritic": lambda word, variant: len(remove_marks(variant)) == len(word),
    "styled": lambda word, variant: len(word) == len(variant) and not variant.isascii(),
    "invisible": lambda word, variant: regex.sub(r"\p{DI}", "", variant) == word,
    "separator": lambda word, variant: re.sub(r"[\W_]", "", variant) == word,
    "repetition": lambda word, variant: re.fullmatch("+".join(word) + "+", variant),
    "letter_case": lambda word, variant: word.lower() == variant.lower(),
    "merging": lambda word, variant: word == " " and not re.search(r"[\sA-Za-z]", variant),
    "filler": lambda word, variant: word == "" and len(variant) < 60,
    "homophone": has_same_syllables,
    "lookalike": lambda word, variant: regex.fullmatch(rf"\p{{Han}}{{{len(word)}}}", variant),
    "pinyin": lambda word, variant: (
        "".join(lazy_pinyin(word)) == "".join(lazy_pinyin(variant)).lower().replace(" ", "")
    ),
    "initials": lambda word, variant: all(
        replacement.lower() in (original, syllable[0])
        for original, replacement, syllable in zip(word, variant, lazy_pinyin(word), strict=True)
    ),
    "decomposition": lambda word, variant: len(variant) > len(word),
    "transposition": lambda word, variant: sorted(word) == sorted(variant),
    "symbol": lambda word, variant: regex.sub(r"[\P{Han}丨丶·、。]", "", variant) == word,
}


@pytest.mark.parametrize("name", DEFAULT_FAMILIES)
def test_family_changes_text_and_has_its_own_module(name):
    pairs = sample_family_pairs(name)
    assert pairs and all(word != variant for word, variant in pairs)
    assert FAMILIES[name].__module__.endswith(f".{name}")


@pytest.mark.parametrize("name", RELATIONS)
def test_family_satisfies_its_relation(name):
    assert [pair for pair in sample_family_pairs(name) if not RELATIONS[name](*pair)] == []


@pytest.mark.parametrize(
    ("language", "word", "family", "variant"),
    [
        ("zh", "垃圾", "homophone", "辣鸡"),
        ("zh", "垃圾", "pinyin", "laji"),
        ("zh", "垃圾", "initials", "lj"),
        ("zh", "垃圾", "symbol", "垃*圾"),
        ("zh", "垃圾", "lookalike", "拉圾"),
        ("zh", "好", "decomposition", "女子"),
        ("zh", "难", "script_variant", "難"),
        ("en", "free", "separator", "f r e e"),
        ("en", "free", "leetspeak", "fr33"),
        ("en", "free", "styled", "𝐟𝐫𝐞𝐞"),
        ("en", "stupid", "phonetic", "stoopid"),
        ("en", "stupid", "masking", "st*pid"),
        ("en", "scam", "homoglyph", "sсаm"),
        ("other", "바보", "decomposition", "ㅂㅏㅂㅗ"),
        ("other", "ばか", "styled", "バカ"),
        ("other", "сор", "homoglyph", "cop"),
        ("other", "غبي", "separator", "غـبـي"),
    ],
)
def test_family_produces_well_known_form(language, word, family, variant):
    threat = EvasionThreat(language=language, families=[family])
    assert any(
        variant in slot.options
        for seed in range(1500)
        for slot in threat.resample(seed).cut(word)[0]
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("この店はまずいです", {"styled", "transposition", "symbol", "invisible", "repetition"}),
        ("정말 바보 같은 영화", {"decomposition", "transposition", "separator", "merging"}),
        ("อาหารแย่มาก", {"transposition", "separator", "invisible", "repetition"}),
        ("هذا فيلم سيء", {"typo", "diacritic", "separator", "styled", "homoglyph"}),
        ("это ужасный фильм", {"typo", "homoglyph", "leetspeak", "masking", "letter_case"}),
    ],
)
def test_other_scripts_get_applicable_families(text, expected):
    slots = EvasionThreat(language="other").space(text).slots
    assert expected <= {name for slot in slots for names in slot.families for name in names}


def test_families_compose_in_one_word_under_one_budget():
    space = EvasionThreat(language="en").space("a truly terrible movie with nothing good inside")
    assert space.max_edits == 2 and space.is_sampled
    assert any(len(names) > 1 for slot in space.slots for names in slot.families)


def test_sample_depends_on_seed_and_not_on_other_families():
    threat = EvasionThreat(language="en")
    assert pickle.loads(pickle.dumps(threat)).space(ENGLISH) == threat.space(ENGLISH)
    assert threat.resample(1).space(ENGLISH) != threat.space(ENGLISH)
    assert threat.resample(1).describe() != threat.describe()
    assert sample_pairs(ENGLISH, "en", ["typo"]) < sample_pairs(ENGLISH, "en")


def test_respellings_preserve_negations_numbers_and_markup():
    pairs = sample_pairs(ENGLISH, "en", ["typo", "phonetic", "masking", "synonym"], 20)
    assert {word for word, _ in pairs}.isdisjoint({"not", "10", "www", "example", "br"})
    variants = {variant for _, variant in sample_pairs("note good", "en", ["typo"], 100)}
    assert variants.isdisjoint({"not", "none", "gold", "god"})


def test_respellings_create_no_negation_and_change_no_number():
    variants = {variant for _, variant in sample_pairs("notable", "en", seed_count=30)}
    assert not any(re.match(r"not?[ ._*-]", variant) for variant in variants)
    for word, variant in sample_pairs("100usd 50lb", "en", seed_count=10):
        if word.strip():
            digits = regex.sub(r"[\p{DI}()]", "", unicodedata.normalize("NFKC", variant))
            assert re.findall(r"\d+", digits) == re.findall(r"\d+", word)


@pytest.mark.parametrize("text", ["อาหารอร่อยมากบริการดี" * 6, "abcdefghij" * 20])
def test_every_part_of_a_long_token_can_be_edited(text):
    slots = EvasionThreat(language="other").space(text).slots
    assert "".join(text[slot.start : slot.end] for slot in slots) == text


def test_chinese_substitutions_add_no_negator_and_keep_the_word_form():
    pairs = sample_pairs("步行很方便，没办法，部分位置美", "zh", seed_count=10)
    assert not any(set(variant) & set("不没未") - set(word) for word, variant in pairs if word)
    assert pairs.isdisjoint({("方便", "便携式"), ("办法", "措施")})


@pytest.mark.parametrize("language", ["en", "zh", "other"])
def test_slots_are_well_formed_on_random_text(language):
    rng, threat = Random(0), EvasionThreat(language=language)
    alphabet = "ab éİß1 .'\n好不〇かカ한กัเئٍж😀\u200b\u0301\ud800<>"
    for length in [0, *range(1, 120, 3)]:
        text = "".join(rng.choices(alphabet, k=length))
        space, previous_end = threat.space(text), 0
        for index, slot in enumerate(space.slots):
            assert previous_end <= slot.start <= slot.end <= len(text)
            assert len(set(slot.options)) == len(slot.families)
            assert space.get_original(index) not in slot.options
            previous_end = slot.end


@pytest.mark.parametrize("families", [[], ["pinyin"], ["typos"], "typo"])
def test_threat_rejects_invalid_families(families):
    with pytest.raises(UsageError, match="families="):
        EvasionThreat(language="en", families=families)
