import pickle

import pytest

from robustify.errors import UsageError
from robustify.threats.text.characters import CharacterThreat
from robustify.threats.text.vocabulary import VocabularyThreat
from robustify.threats.text.words import WordThreat


def create_file_threat(path, content, **settings):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return WordThreat(**{"language": "en", "lexicon": str(path)} | settings)


def get_options(threat, text):
    space = threat.space(text)
    return [(space.get_original(index), slot.options) for index, slot in enumerate(space.slots)]


def test_lexicon_file_is_used_verbatim(tmp_path):
    candidates = tuple(f"w{index}" for index in range(100))
    content = "\ufeffword\tx\r\nnot\tvery not very\r\n\r\n"
    content += f"null\t{' '.join(candidates)}\r\nnot\tNA\r\nno\t"
    threat = create_file_threat(tmp_path / "a.tsv", content)
    assert get_options(threat, "Not not, no null.") == [
        ("not", ("very", "NA")),
        ("null", candidates),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        'word\tcandidates\r\ngood\t"fine, décent"\r\n',
        '"word"\t"candidates"\r\n"good"\t"fine\ndécent"\r\n',
        "word\tcandidates\t\r\ngood\tfine décent\t\r\n\t\t\r\n",
        'My lexicon,\n,\nWord,Candidates\ngood,"fine,décent"\n',
        "sep=;\nnote;candidates;word\nx;fine décent;good\n",
    ],
)
def test_spreadsheet_export_equals_clean_lexicon(tmp_path, content, encoding):
    clean_threat = create_file_threat(tmp_path / "a.tsv", "word\tcandidates\ngood\tfine décent\n")
    exported_threat = create_file_threat(tmp_path / "b.tsv", content.encode(encoding))
    assert get_options(exported_threat, "a good film") == [("good", ("fine", "décent"))]
    assert exported_threat.describe() == clean_threat.describe()


def test_punctuation_in_unquoted_candidates_is_literal(tmp_path):
    content = 'word\tx\nsay\t"say sya\nit\tit" ti\ndon\'t\tdon;t don,t\nthousand\t1,000 &#77; M\n'
    assert get_options(
        create_file_threat(tmp_path / "a.tsv", content), "say it don't thousand"
    ) == [
        ("say", ('"say', "sya")),
        ("it", ('it"', "ti")),
        ("don't", ("don;t", "don,t")),
        ("thousand", ("1,000", "&#77;", "M")),
    ]


def test_entries_match_inside_unspaced_clauses(tmp_path):
    content = "word\tcandidates\n美味しい\tうまい\n美\t麗\nอร่อย\tรสดี\nสด\tใหม่\nok\tfine\n"
    threat = create_file_threat(tmp_path / "a.tsv", content, language="other")
    assert get_options(threat, "とても美味しいですok book") == [
        ("美味しい", ("うまい",)),
        ("ok", ("fine",)),
    ]
    text = "ร้านนี้อาหารอร่อยมากและรสดี"
    assert get_options(threat, text) == [("อร่อย", ("รสดี",))]
    assert threat.space(text).max_edits == 2


def test_threats_are_picklable(tmp_path):
    for threat in (
        create_file_threat(tmp_path / "a.tsv", "word\tcandidates\ngood\tfine\n"),
        WordThreat(language="en"),
        CharacterThreat(language="en"),
        VocabularyThreat(words=["fine"], language="en"),
    ):
        expected = threat.space("a good film")
        assert pickle.loads(pickle.dumps(threat)).space("a good film") == expected


def test_chinese_lexicon_file_has_no_lookalikes(tmp_path):
    threat = create_file_threat(tmp_path / "a.tsv", "word\tcandidates\n不错\t革命\n", language="zh")
    assert get_options(threat, "味道不错") == [("不错", ("革命",))]
    assert threat.describe()["lookalikes"] is False


def test_header_only_file_is_empty_lexicon(tmp_path):
    assert (
        not create_file_threat(tmp_path / "a.tsv", "word\tcandidates\n").space("a good film").slots
    )


def test_budget_counts_all_words_but_no_punctuation(tmp_path):
    threat = create_file_threat(tmp_path / "a.tsv", "word\tcandidates\ngood\tfine\n")
    assert threat.space("good , very very good ! ! ! ! !").max_edits == 1
    assert threat.space("good , very very very good").max_edits == 2


def test_only_selected_side_of_pair_changes(tmp_path):
    threat = create_file_threat(tmp_path / "a.tsv", "word\tcandidates\ngood\tfine\n", side="second")
    assert threat.apply(("good", "so  good!"), {0: "fine"}) == ("good", "so  fine!")


def test_description_depends_on_content_not_path(tmp_path):
    description = create_file_threat(tmp_path / "a.tsv", "word\tx\na\tb\nc\td\n").describe()
    assert description == create_file_threat(tmp_path / "b.tsv", "word\ty\nc\td\na\tb").describe()
    assert description != create_file_threat(tmp_path / "a.tsv", "word\tx\na\tb\nc\te\n").describe()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("good\tfine\n", "header"),
        ("good\tfine\nword\tterm\nbad\tpoor\n", "header"),
        ("word\tx\ngood fine\n", "line 2"),
        ("word\tx\ngood\tfine\tnice\n", "line 2"),
    ],
)
def test_malformed_lexicon_file_is_rejected(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        create_file_threat(tmp_path / "a.tsv", content)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"language": "other"}, "threat=characters"),
        ({"language": None}, "threat.language"),
        ({"language": "en", "lexicon": "hownet"}, "for zh text"),
        ({"language": "en", "lexicon": "missing.tsv"}, "no lexicon file"),
        ({"language": "en", "lexicon": "a.tsv", "max_options": 3}, "as written"),
        ({"language": "zh", "max_options": 0}, "max_options"),
        ({"language": "zh", "lookalikes": "few"}, "threat.lookalikes"),
    ],
)
def test_invalid_parameters_are_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        WordThreat(**settings)


def test_english_has_built_in_substitutes():
    assert WordThreat(language="en").space("a wonderful movie").slots


def test_vocabulary_is_shared_and_contains_only_words():
    threat = VocabularyThreat(words=["[SEP]", "good", "##ing", ",", "bad", "good"], language="en")
    first_slot, second_slot = threat.space("fine, film!").slots
    assert first_slot.options == ("good", "bad")
    assert first_slot.options is second_slot.options


@pytest.mark.parametrize("words", [None, [], "good", ["[SEP]"]])
def test_vocabulary_without_words_is_rejected(words):
    with pytest.raises(UsageError, match=r"threat\.words"):
        VocabularyThreat(words=words, language="en")
