"""English substitutes that preserve a word's sense, polarity and inflection."""

from robustify.threats.text.english.grammar import is_same_lexeme
from robustify.threats.text.english.substitutes import EnglishSubstitutes

__all__ = ["EnglishSubstitutes", "is_same_lexeme"]
