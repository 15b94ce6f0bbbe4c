"""How a text's query budget scales with its search space, and whether it was sufficient."""

from robustify.attacks.text.cache import ScoreCache
from robustify.threats.text.base import TextThreat
from robustify.threats.text.space import Space

PASS_COUNT = 2
MAX_EXTRA_QUERIES = 20_000
MAX_SLOTS_PER_UNIT = 3
"""A threat with more slots per unit has its texts' length measured by the slot count."""
RECENT_QUERY_FRACTION = 0.25


def count_pass_queries(threat: TextThreat, space: Space) -> int:
    """Return the number of queries required for one pass over the slots of `space`."""
    return space.count_options(threat.options_per_pass) + min(len(space.slots), space.max_edits)


def compute_extra_queries(threat: TextThreat, space: Space) -> int:
    """Return the number of queries that `space` needs in addition to `threat.base_query_budget`.

    A long text gets `PASS_COUNT` passes over its single edits, one of which is enough to find a
    linear model's optimum. A short text, or one whose passes fit the base budget, gets none.
    """
    length = max(space.unit_count, len(space.slots) / MAX_SLOTS_PER_UNIT)
    if length <= threat.short_text_length:
        return 0
    query_count = PASS_COUNT * count_pass_queries(threat, space)
    return min(query_count, MAX_EXTRA_QUERIES) if query_count > threat.base_query_budget else 0


def is_converged(scores: ScoreCache, query_count: int, required_query_count: int) -> bool:
    """Return whether more queries are unlikely to find an adversarial example.

    The recent decrease of the best margin is extrapolated linearly, over another
    `RECENT_QUERY_FRACTION` of `query_count` or up to `required_query_count`, whichever is longer.
    The search has not converged if the extrapolated margin reaches zero.

    Args:
        scores: The scores of an example on which no attack has succeeded.
        query_count: The number of queries made.
        required_query_count: The number of queries that the example's space is known to need.
    """
    recent_query_count = RECENT_QUERY_FRACTION * query_count
    earlier_margins = [
        margin
        for used_count, margin in scores.improvements
        if used_count <= query_count - recent_query_count
    ]
    if scores.is_converged or not earlier_margins:
        return True
    margin = scores.best_score.margin
    recent_gain = earlier_margins[-1] - margin
    horizon = max(recent_query_count, required_query_count - query_count)
    return recent_gain <= 0 or recent_gain * horizon < margin * recent_query_count
