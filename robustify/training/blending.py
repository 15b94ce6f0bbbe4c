"""Embedding blending: move each substitute's embedding towards the words that it can replace.

Adversarial training samples most substitutes at most once. Blending updates all of them at once.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

from robustify.data.examples import Split, Text, get_sides
from robustify.threats.base import Threat
from robustify.threats.text.evasion import EvasionThreat
from robustify.threats.text.vocabulary import VocabularyThreat
from robustify.threats.text.words import WordThreat
from robustify.victims.base import Victim
from robustify.victims.text.tokens import TokenVictim, get_leading_space

MAX_TEXT_COUNT = 20_000
FULL_WEIGHT_TEXT_COUNT = 6_000
"""Fewer texts undercount the tokens of clean data, so the weight is scaled down in proportion."""

SubstitutionCounts = Counter[tuple[str, ...]]
"""The number of occurrences of each `(word, *substitutes)` in the texts."""


def blend_substitutes(
    victim: Victim, split: Split, threats: Sequence[Threat], weight: float, seed: int = 0
) -> None:
    """Replace each token's embedding by a weighted mean of itself and the tokens it can replace.

    The unknown token is included, because an attacker can produce it with any rare character.

    Args:
        victim: The model, modified in place. Only a trainable token embedding is blended.
        split: The training rows, in which tokens and substitutions are counted.
        threats: The threats. Only a `WordThreat`, or an `EvasionThreat` with the `synonym`
            family, contributes substitutes.
        weight: The weight of one occurrence of a word, divided among its substitutes. One
            occurrence of the token itself has weight 1.
        seed: The seed for sampling at most `MAX_TEXT_COUNT` rows.
    """
    word_threats = list(filter(None, map(_get_word_threat, threats)))
    if not (weight and word_threats and isinstance(victim, TokenVictim)):
        return
    if not (victim.has_embedding_table and victim.embedding.weight.requires_grad):
        return
    texts = [example.input for example in split.sample(MAX_TEXT_COUNT, seed)]
    weight *= min(len(texts) / FULL_WEIGHT_TEXT_COUNT, 1)
    substitution_counts = sum(
        (_count_substitutions(threat, texts) for threat in word_threats), SubstitutionCounts()
    )
    # A VocabularyThreat would not contain the added words, and would overestimate robustness.
    if not any(isinstance(threat, VocabularyThreat) for threat in threats):
        victim.extend_vocabulary(list(dict.fromkeys(chain.from_iterable(substitution_counts))))
    token_counts = Counter(chain.from_iterable(map(victim.get_token_ids, victim.encode(texts))))
    embeddings = victim.embedding.weight.detach()
    original_embeddings = embeddings.clone()
    for token, source_weights in _compute_mixtures(victim, substitution_counts, weight).items():
        source_weights[token] = token_counts[token] + 1  # a pseudocount for the current embedding
        coefficients = embeddings.new_tensor(list(source_weights.values()))
        coefficients /= coefficients.sum()
        embeddings[token] = coefficients @ original_embeddings[list(source_weights)]


def _get_word_threat(threat: Threat) -> WordThreat | None:
    if isinstance(threat, EvasionThreat) and "synonym" in threat.perturbations:
        return WordThreat(language=threat.language, lookalikes="lookalike" in threat.perturbations)
    return threat if isinstance(threat, WordThreat) else None


def _count_substitutions(threat: WordThreat, texts: Sequence[Text]) -> SubstitutionCounts:
    counts = SubstitutionCounts()
    for text in texts:
        space = threat.space(text)
        for index, slot in enumerate(space.slots):
            prefix = get_leading_space(get_sides(text)[slot.side], slot.start)
            words = (space.get_original(index), *slot.options)
            counts[tuple(prefix + word for word in words)] += 1
    return counts


def _compute_mixtures(
    victim: TokenVictim, substitution_counts: SubstitutionCounts, weight: float
) -> dict[int, dict[int, float]]:
    """Map each token to the weights of the tokens that it replaces in one-token substitutions."""
    mixtures: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for words, count in substitution_counts.items():
        original, *substitutes = victim.tokenize_fragments(words)
        for substitute in substitutes:
            if len(substitute) != len(original):
                continue
            changes = [
                (new_token, old_token)
                for new_token, old_token in zip(substitute, original, strict=True)
                if new_token != old_token
            ]
            if len(changes) == 1:
                token, replaced_token = changes[0]
                mixtures[token][replaced_token] += weight * count / len(substitutes)
    return mixtures
