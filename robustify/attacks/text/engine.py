"""Run many searches concurrently, and pool their requests into large batches for the victim."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from robustify.attacks.criteria import Criterion
from robustify.attacks.state import AttackState
from robustify.attacks.text.cache import Score
from robustify.attacks.text.context import (
    Request,
    RequestKind,
    SearchContext,
    SearchCoroutine,
    SearchFinished,
)
from robustify.data.examples import Text, get_sides
from robustify.victims.oracle import Oracle

RESCORE_MARGIN_TOLERANCE = 0.02
"""A low-precision margin within this fraction of the mean max |logit| is rescored in float32."""
MAX_POOL_ROWS = 4096
MAX_POOL_CHARACTERS = 2**20
GRADIENT_MEMORY_FACTOR = 8
"""The weight of a gradient request's characters toward `MAX_POOL_CHARACTERS`."""

type GradientResponse = tuple[Score | None, Tensor]
"""A text's score (None from a surrogate), and the margin's gradient, shape `(positions, width)`."""


def run_searches(oracle: Oracle, searches: Mapping[SearchContext, SearchCoroutine[None]]) -> None:
    """Run every search to completion, answering its requests with `oracle`."""
    responses: dict[SearchContext, Any] = dict.fromkeys(searches)
    while responses:
        for kind, requests in _collect_requests(searches, responses).items():
            texts = [text for request in requests.values() for text in request.texts]
            contexts = [context for context, request in requests.items() for _ in request.texts]
            results = iter(_answer_requests(oracle, kind, texts, contexts))
            for context, request in requests.items():
                responses[context] = list(islice(results, len(request.texts)))


def _collect_requests(
    searches: Mapping[SearchContext, SearchCoroutine[None]], responses: dict[SearchContext, Any]
) -> dict[RequestKind, dict[SearchContext, Request]]:
    """Resume searches, consuming their `responses`, until the pool of new requests is full."""
    pools: dict[RequestKind, dict[SearchContext, Request]] = defaultdict(dict)
    row_count = character_count = 0
    for context in list(responses):
        if row_count >= MAX_POOL_ROWS or character_count >= MAX_POOL_CHARACTERS:
            break
        try:
            request = searches[context].send(responses.pop(context))
        except StopIteration, SearchFinished:
            continue
        pools[request.kind][context] = request
        row_count += len(request.texts)
        memory_factor = GRADIENT_MEMORY_FACTOR if request.kind is RequestKind.GRADIENTS else 1
        character_count += (
            memory_factor * len(request.texts) * sum(map(len, get_sides(context.space.text)))
        )
    return pools


def _answer_requests(
    oracle: Oracle, kind: RequestKind, texts: list[Text], contexts: list[SearchContext]
) -> Sequence[Score | GradientResponse]:
    if kind is RequestKind.GRADIENTS:
        batches = oracle.backward_splitter.map(
            lambda rows: _compute_gradients(oracle, texts[rows], contexts[rows]), len(texts)
        )
        return [response for batch in batches for response in batch]
    if kind is RequestKind.FLOAT32_SCORES:
        oracle = oracle.to_float32()
    states = [context.state for context in contexts]
    return _compute_verified_scores(oracle, oracle.predict_fast(texts), texts, states)


def _compute_gradients(
    oracle: Oracle, texts: list[Text], contexts: list[SearchContext]
) -> list[GradientResponse]:
    gradient_model, states = contexts[0].gradient_model, [context.state for context in contexts]
    assert gradient_model is not None, "the attack must set needs_gradients"
    criterion = Criterion.from_states(oracle.victim.decision_rule, states)
    logits, gradients = gradient_model.compute_gradients(
        texts,
        lambda logits, rows: criterion[rows].compute_margins(logits),
        low_precision=oracle.low_precision,
    )
    if gradient_model is not oracle.victim:  # a surrogate's scores are not the victim's
        return [(None, gradient) for gradient in gradients]
    scores = _compute_verified_scores(oracle, logits, texts, states)
    return list(zip(scores, gradients, strict=True))


def _compute_verified_scores(
    oracle: Oracle, logits: Tensor, texts: Sequence[Text], states: Sequence[AttackState]
) -> list[Score]:
    """Convert `logits` to scores, rescoring in float32 the rows near the decision boundary."""
    criterion = Criterion.from_states(oracle.victim.decision_rule, states)
    if oracle.low_precision and not states[0].training:
        tolerance = RESCORE_MARGIN_TOLERANCE * logits.abs().amax(1).nan_to_num().mean()
        is_decisive = criterion.compute_margins(logits).abs() > tolerance
        if rows := torch.nonzero(~is_decisive)[:, 0].tolist():
            logits[rows] = oracle.predict_float32([texts[row] for row in rows])
    is_adversarial = criterion.is_adversarial(logits)
    # Searches do arithmetic on margins, so non-finite logits get a finite one of the correct sign.
    fallback_margins = torch.where(is_adversarial, -1.0, 1.0)
    margins = criterion.compute_margins(logits).where(logits.isfinite().all(1), fallback_margins)
    return list(map(Score, margins.tolist(), is_adversarial.tolist(), strict=True))
