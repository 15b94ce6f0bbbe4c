"""The base class of text attacks."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import cast

from robustify.attacks.base import Attack
from robustify.attacks.state import AttackState
from robustify.attacks.text.budget import compute_extra_queries, count_pass_queries, is_converged
from robustify.attacks.text.cache import SearchCache
from robustify.attacks.text.context import SearchContext, SearchCoroutine, SearchEnvironment
from robustify.attacks.text.engine import run_searches
from robustify.threats.base import Threat
from robustify.threats.text.base import TextThreat
from robustify.victims.oracle import Oracle
from robustify.victims.text.base import EmbeddingVictim, TextVictim

MAX_CONCURRENT_OPTIONS = 2**20
"""A search's memory grows with its option count, so this limits the searches that run at once."""
MAX_TRACKED_OPTIONS_PER_SLOT = 400


@dataclass(kw_only=True)
class TextAttack(Attack):
    """An attack that is written as a coroutine over one text, and batched by the engine."""

    modality = "text"

    @abstractmethod
    def explore(self, context: SearchContext, /) -> SearchCoroutine[None]:
        """Search `context.space`, querying with `yield from context.score(candidates)`.

        The search ends automatically on success or at its query limit, and the best admissible
        candidate that it scored is its result.
        """

    def get_default_query_budget(self, threat: Threat) -> int:
        return cast(TextThreat, threat).base_query_budget

    def search(self, oracle: Oracle, threat: Threat, states: Sequence[AttackState]) -> None:
        model = self.surrogate or oracle.victim
        environment = SearchEnvironment(
            cast(TextThreat, threat),
            model if isinstance(model, EmbeddingVictim) and model.differentiable else None,
        )
        contexts = self._create_contexts(cast(TextVictim, oracle.victim), environment, states)
        for group in self._group_contexts(contexts):
            run_searches(oracle, {context: self.explore(context) for context in group})
            for context in group:
                _record_diagnostics(context)

    def _create_contexts(
        self, victim: TextVictim, environment: SearchEnvironment, states: Sequence[AttackState]
    ) -> Iterator[SearchContext]:
        """Yield a context for each example whose search space is neither empty nor exhausted."""
        for state in states:
            if state.cache is None:
                state.cache = SearchCache(environment.threat.space(state.example.input), victim)
                if environment.threat.is_sampled:
                    state.cache.prune_space(
                        victim, state.family_weights, state.create_rng("pruning")
                    )
            space = state.cache.space
            if space.slots and space.max_edits and not state.result.is_exhausted:
                yield SearchContext(state, state.cache, environment, state.create_rng(self.name))

    def _group_contexts(self, contexts: Iterable[SearchContext]) -> Iterator[list[SearchContext]]:
        # Gradient attacks hold an effect for every option; the others track only a shortlist.
        limit_per_slot = None if self.needs_gradients else MAX_TRACKED_OPTIONS_PER_SLOT
        group: list[SearchContext] = []
        option_count = 0
        for context in contexts:
            group.append(context)
            option_count += context.space.count_options(limit_per_slot)
            if option_count >= MAX_CONCURRENT_OPTIONS:
                yield group
                group, option_count = [], 0
        if group:
            yield group


def _record_diagnostics(context: SearchContext) -> None:
    """Record the best margin of an untargeted search, and whether it has stopped decreasing."""
    state, margin = context.state, context.scores.best_score.margin
    if state.training or state.target is not None or not isfinite(margin):
        return
    threat = context.environment.threat
    is_long = compute_extra_queries(threat, context.space) > 0
    required_query_count = count_pass_queries(threat, context.space) if is_long else 0
    state.diagnostics["best_margin"] = margin
    state.diagnostics["is_converged"] = is_converged(
        context.scores, state.budget.used, required_query_count
    )
