"""Closed word classes of Chinese."""
# ruff: noqa: SIM905  # list literals would take one line for each word

NEGATORS = frozenset("不没沒无無非未别別勿莫否甭毋")
NUMERALS = frozenset("〇零一二两兩三四五六七八九十百千万萬亿億半")
PROTECTED_CHARACTERS = NEGATORS | NUMERALS
"""Characters that are never edited or inserted, because one of them can determine the label."""
SENTIMENT_CHARACTERS = frozenset("爱恨怨怒骂怕愁哭笑赞夸厌烦悔坑骗屎死病毒伤")
"""Characters that express sentiment but have no polarity in HowNet."""

DEGREE_WORDS = frozenset(
    "很 太 挺 真 超 蛮 更 最 较 偏 略 极 巨 够 非常 特别 十分 相当 比较 超级 有点 有些 有点儿 "
    "这么 那么 如此 不太 不够 不 越来越 过于".split()
)
"""The word after one of these is treated as an adjective if it has such a sense."""
DETERMINERS = frozenset(
    "的 个 些 种 这个 那个 一个 这种 那种 一种 这些 那些 一些 一次 有 没有".split()
)
"""The word after one of these is treated as a noun if it has such a sense."""
