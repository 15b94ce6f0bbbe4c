import pickle
import random

import pytest
from OpenHowNet import Download

from robustify.data.chinese import get_word_frequency
from robustify.errors import UsageError
from robustify.threats.text.characters import CharacterThreat
from robustify.threats.text.chinese import index
from robustify.threats.text.chinese.hownet import read_senses
from robustify.threats.text.chinese.paper_edits import CWordAttackerThreat, HomophoneThreat
from robustify.threats.text.words import WordThreat

PHRASES = "味道 不错 不好吃 没有 很快 太慢 质量 差 三个 小时 非常 满意 图书馆 ， ！ OK 12 😀"


@pytest.fixture(scope="module")
def threat():
    return WordThreat(language="zh")


def get_options(threat, text, word):
    """Return the synonyms and the look-alikes of `word` in `text`."""
    space = threat.space(text)
    for slot_index, slot in enumerate(space.slots):
        if space.get_original(slot_index) == word:
            return slot.get_synonyms(), slot.get_respellings()
    return (), ()


def create_random_texts():
    rng = random.Random(0)
    return ["".join(rng.choices(PHRASES.split(), k=6)) for _ in range(60)]


@pytest.mark.parametrize(
    ("word", "expected", "excluded"),
    [
        ("不错", "良好", {"革命", "正确"}),
        ("味道", "滋味", {"民心", "感情"}),
        ("快", "迅速", {"锋利", "聪明"}),
        ("生气", "愤怒", {"生机", "生命力"}),
        ("很快", "很迅速", {"很锋利"}),
    ],
)
def test_synonyms_use_primary_sense(threat, word, expected, excluded):
    synonyms, _ = get_options(threat, word, word)
    assert expected in synonyms
    assert excluded.isdisjoint(synonyms)


def test_context_selects_part_of_speech(threat):
    assert "动议" not in get_options(threat, "我建议退货", "建议")[0]
    assert "动议" in get_options(threat, "他的建议很好", "建议")[0]
    assert not get_options(threat, "好难吃", "好")[0]


def test_every_listed_synonym_shares_a_sense():
    senses = read_senses("hownet")
    for word, synonyms in index.read_primary_synonyms().items():
        assert all(set(senses[word]) & set(senses[synonym]) for synonym in synonyms), word


def test_japanese_forms_are_options(threat):
    assert {"歓乐", "欢楽"} <= set(get_options(threat, "欢乐", "欢乐")[1])


def test_lookalike_changes_one_character_and_forms_no_known_word(threat):
    checked_count = 0
    for word in ("味道", "质量", "满意", "不错", "服务", "态度"):
        for option in get_options(threat, word, word)[1]:
            assert (
                sum(
                    original != replacement
                    for original, replacement in zip(word, option, strict=True)
                )
                == 1
            )
            assert get_word_frequency(option) < 20
            checked_count += 1
    assert checked_count > 50
    assert "不措" in get_options(threat, "不错", "不错")[1]
    assert "不猎" not in get_options(threat, "不错", "不错")[1]
    assert "奸" not in get_options(threat, "好", "好")[1]


def test_polar_character_has_only_recoverable_misspellings(threat):
    assert {"妤吃", "郝吃"} <= set(get_options(threat, "好吃", "好吃")[1])
    for word, unreadable_option in (("好吃", "妊吃"), ("难吃", "维吃"), ("不错", "不蜡")):
        assert unreadable_option not in get_options(threat, word, word)[1]


@pytest.mark.parametrize("threat_class", [WordThreat, CharacterThreat])
def test_misspellings_preserve_negation_and_numbers(threat_class):
    threat = threat_class(language="zh")
    for text in create_random_texts():
        space = threat.space(text)
        for slot_index, slot in enumerate(space.slots):
            for option in slot.get_respellings() if threat_class is WordThreat else slot.options:
                edited_text = space.render({slot_index: option})
                assert all(
                    edited_text.count(character) == text.count(character)
                    for character in "不没未非三12"
                )


@pytest.mark.parametrize(
    "threat_class", [WordThreat, CharacterThreat, CWordAttackerThreat, HomophoneThreat]
)
def test_slots_are_valid_and_threat_is_picklable(threat_class):
    threat = threat_class(language="zh")
    for text in create_random_texts():
        space = threat.space(text)
        assert all(
            slot.end <= next_slot.start
            for slot, next_slot in zip(space.slots, space.slots[1:], strict=False)
        )
        for slot_index, slot in enumerate(space.slots):
            assert len(set(slot.options)) == len(slot.options) > 0
            assert space.get_original(slot_index) not in slot.options
            assert space.get_original(slot_index).isalnum()
    restored_threat = pickle.loads(pickle.dumps(threat))
    assert restored_threat.space(text) == space
    assert restored_threat.describe() == threat.describe()


def test_parameters_restrict_options(threat):
    synonyms, lookalikes = get_options(threat, "味道", "味道")
    synonym_threat = WordThreat(language="zh", lookalikes=False)
    assert get_options(synonym_threat, "味道", "味道") == (synonyms, ())
    assert synonym_threat.describe()["lexicon_hash"] != threat.describe()["lexicon_hash"]
    limited_threat = WordThreat(language="zh", max_options=len(synonyms) + 2)
    assert get_options(limited_threat, "味道", "味道") == (synonyms, lookalikes[:2])


def test_paper_threats_generate_published_edits():
    assert {"質量", "zhiliang", "质#量", "量质"} <= set(
        get_options(CWordAttackerThreat(language="zh"), "质量", "质量")[0]
    )
    assert {"味到", "为道", "为到"} <= set(
        get_options(HomophoneThreat(language="zh"), "味道", "味道")[0]
    )


@pytest.mark.parametrize("threat_class", [CWordAttackerThreat, HomophoneThreat])
def test_paper_threats_reject_other_languages(threat_class):
    with pytest.raises(UsageError, match="edits Chinese"):
        threat_class(language="en")


@pytest.fixture
def resource_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(Download, "OPENHOWNET_RESOURCE_PATH", str(tmp_path))
    monkeypatch.setattr(index, "user_cache_path", lambda name: tmp_path / "cache")
    (tmp_path / "resources").mkdir()
    return tmp_path / "resources"


def test_openhownet_without_data_is_rejected(resource_directory):
    with pytest.raises(UsageError, match=r"OpenHowNet\.download"):
        WordThreat(language="zh", lexicon="openhownet")


def test_openhownet_is_read_through_its_api_and_cached(resource_directory, monkeypatch, capsys):
    rows = [
        ("购买", "verb", "{buy|买}"),
        ("采购", "verb", "{buy|买}"),
        ("选购", "noun", "{buy|买}"),
        ("购置", "verb", "{sell|卖}"),
    ]
    senses = {
        str(sense_id): {
            "No": str(sense_id),
            "ch_word": word,
            "ch_grammar": part_of_speech,
            "en_word": "trade",
            "en_grammar": part_of_speech,
            "Def": definition,
        }
        for sense_id, (word, part_of_speech, definition) in enumerate(rows)
    }
    (resource_directory / "HowNet_dict_complete").write_bytes(pickle.dumps(senses))
    (resource_directory / "sememe_all").write_bytes(pickle.dumps({"buy|买": 3, "sell|卖": 1}))
    (resource_directory / "sememe_triples_taxonomy.txt").write_text(
        "buy|买 converse sell|卖\n", encoding="utf-8"
    )

    original_threat = WordThreat(language="zh", lexicon="openhownet")
    assert get_options(original_threat, "购买", "购买")[0] == ("采购",)
    assert not get_options(original_threat, "味道", "味道")[0]
    assert capsys.readouterr().out == ""

    monkeypatch.delattr(index, "read_senses")
    assert WordThreat(language="zh", lexicon="openhownet").describe() == original_threat.describe()
