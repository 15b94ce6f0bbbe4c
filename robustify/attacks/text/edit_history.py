"""Edit effects learned across training batches, so that few queries find hard examples."""

from dataclasses import dataclass, field
from heapq import nlargest

import numpy as np

from robustify.attacks.text.context import SearchContext
from robustify.data.examples import Text
from robustify.threats.text.space import Edits

LEARNING_RATE = 0.2
SLOT_NOISE_STD = 0.2
OPTION_NOISE_STD = 0.1
MAX_OPTIONS_PER_SLOT = 32
"""Of a slot with more options, a random sample of this size is considered."""
MAX_FEATURE_COUNT = 2**19
"""A sampled threat has new options in every batch. Beyond this feature count, the half with the
smallest absolute weights is evicted."""

type Feature = tuple[int, str, str | None]
"""A label, an original word, and its replacement; None is the effect common to all replacements."""


@dataclass
class EditHistory:
    """The warm-start state of ISMA in training. Checkpoints store its fields by name.

    Attributes:
        harm: Each feature's decrease of the margin, in standard deviations of one text's margins.
        last: The best edits of the latest search on each text.
    """

    harm: dict[Feature, float] = field(default_factory=dict)
    last: dict[Text, Edits] = field(default_factory=dict)

    def suggest_candidates(self, context: SearchContext, candidate_count: int) -> list[Edits]:
        """Return the text's latest candidate, then samples of effective edits."""
        space, rng = context.space, context.rng
        latest_edits = self.last.get(space.text)
        candidates = [latest_edits] if latest_edits and space.admits(latest_edits) else []
        estimates = [self._estimate_slot(context, index) for index in range(len(space.slots))]
        slot_gains = np.array([slot_gain for slot_gain, _, _ in estimates])
        while len(candidates) < candidate_count:
            sampled_gains = slot_gains + SLOT_NOISE_STD * rng.standard_normal(len(slot_gains))
            edits = {}
            for index in np.argsort(-sampled_gains)[: space.max_edits].tolist():
                _, options, option_gains = estimates[index]
                noise = OPTION_NOISE_STD * rng.standard_normal(len(option_gains))
                edits[index] = options[(option_gains + noise).argmax()]
            candidates.append(edits)
        return candidates

    def update_effects(self, context: SearchContext) -> None:
        """Take one least-squares gradient step on the candidates that `context` has scored."""
        space, label = context.space, context.state.example.label
        if context.best_edits:
            self.last[space.text] = context.best_edits
        observations = [
            (edits, observation.margin)
            for observation in context.scores.iterate_observations()
            if space.admits(edits := observation.get_edits())
        ]
        margins = np.array([margin for _, margin in observations])
        if len(observations) < 2 or not margins.std() > 0:
            return
        feature_rows = [
            [
                (label, space.get_original(index), replacement)
                for index, option in edits.items()
                for replacement in (None, option)
            ]
            for edits, _ in observations
        ]
        features = list(dict.fromkeys(feature for row in feature_rows for feature in row))
        design = np.array(
            [[feature in row for feature in features] for row in map(set, feature_rows)], float
        )
        design -= design.mean(0)
        weights = np.array([self.harm.get(feature, 0.0) for feature in features])
        residuals = (margins.mean() - margins) / margins.std() - design @ weights
        weights += LEARNING_RATE * residuals @ design / max(np.square(design).sum(1).mean(), 1.0)
        self.harm.update(zip(features, weights.tolist(), strict=True))
        if len(self.harm) > MAX_FEATURE_COUNT:
            self.harm = dict(
                nlargest(MAX_FEATURE_COUNT // 2, self.harm.items(), key=lambda item: abs(item[1]))
            )

    def _estimate_slot(
        self, context: SearchContext, index: int
    ) -> tuple[float, tuple[str, ...], np.ndarray]:
        """Return the slot's largest estimated gain, a sample of its options, and their gains."""
        label, word = context.state.example.label, context.space.get_original(index)
        options = context.space.slots[index].options
        if len(options) > MAX_OPTIONS_PER_SLOT:
            option_indices = context.rng.choice(len(options), MAX_OPTIONS_PER_SLOT)
            options = tuple(options[option_index] for option_index in option_indices)
        gains = np.array([self.harm.get((label, word, option), 0.0) for option in options])
        return self.harm.get((label, word, None), 0.0) + gains.max(), options, gains
