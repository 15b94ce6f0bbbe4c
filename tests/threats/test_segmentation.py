import random

import pytest

from robustify.data.chinese import segment_chinese
from robustify.threats.text.segmentation import find_word_spans


def get_words(text, language="en"):
    return [text[start:end] for start, end in find_word_spans(text, language)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A well-made film, isn't it?!", ["A", "well-made", "film", "isn't", "it"]),
        ("it 's bad -- so,so bad...", ["it", "'s", "bad", "so", "so", "bad"]),
        ("u.s. skate/surf 1,000.5 'fun'", ["u.s", "skate/surf", "1,000.5", "fun"]),
        ("نمی\u200cخواهم، خوب", ["نمی\u200cخواهم", "خوب"]),
        ("बहुत अच्छा cafe\u0301", ["बहुत", "अच्छा", "cafe\u0301"]),
        ('good<br /><a href="x y">bad</a> [SEP] </s> &amp; <|eos|>', ["good", "bad"]),
        ("see https://a.example/good?x=1, then", ["see", "then"]),
        ("a < b and c > d <3", ["a", "b", "and", "c", "d", "3"]),
        ("don´t won`t", ["don´t", "won`t"]),
        ("この店は3回、スーパーOK", ["この", "店", "は", "3", "回", "スーパー", "OK"]),
        ("มา๓ครั้ง10.5บาท", ["มา", "๓", "ครั้ง", "10.5", "บาท"]),
        ("", []),
    ],
)
def test_words_exclude_punctuation_and_markup(text, expected):
    assert get_words(text, "other") == expected


def test_chinese_words_exclude_punctuation_and_markup():
    text = "味道不错！[SEP] http://a.example/b服务<br />周到。"
    assert get_words(text, "zh") == ["味道", "不错", "服务", "周到"]


def test_chinese_tokens_cover_any_text():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices("味道不错很好吃 \r\n，a1%😀𠀀\ud83d", k=rng.randrange(20)))
        assert "".join(text[start:end] for start, end in segment_chinese(text)) == text
