"""Functions of logits that image attacks optimize."""

import torch
from torch import Tensor

from robustify.attacks.criteria import UNTARGETED

PROBABILITY_SUM_TOLERANCE = 1e-2


def convert_to_logits(scores: Tensor) -> Tensor:
    """Return the logarithm of `scores`, shape `(N, C)`, if they are probabilities.

    Probabilities saturate, so their differences and gradients vanish; their logarithms do not.
    """
    is_in_unit_interval = ((scores >= 0) & (scores <= 1)).all(1)
    is_probability = is_in_unit_interval & ((scores.sum(1) - 1).abs() < PROBABILITY_SUM_TOLERANCE)
    # One row of logits can satisfy `is_probability` by chance, so all rows are required to.
    are_probabilities = (is_probability | scores.isnan().any(1)).all()
    return torch.where(are_probabilities, scores.clamp_min(1e-37).log(), scores)


def compute_log_odds(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """Return the log-odds of the attacker's goal.

    Its gradient has the direction of cross-entropy's, but does not vanish on confident logits.

    Args:
        logits: Shape `(N, C)`.
        labels: True class indices, shape `(N,)`.
        targets: Target class indices or `UNTARGETED`, shape `(N,)`.

    Returns:
        The losses to maximize, shape `(N,)`.
    """
    is_targeted = targets != UNTARGETED
    classes = torch.where(is_targeted, targets, labels)[:, None]
    log_odds = logits.gather(1, classes)[:, 0] - logits.scatter(1, classes, -torch.inf).logsumexp(1)
    return torch.where(is_targeted, log_odds, -log_odds)


def select_rival_classes(logits: Tensor, labels: Tensor, max_count: int) -> Tensor:
    """Return each row's highest-scoring incorrect classes, shape `(N, min(max_count, C - 1))`."""
    incorrect_logits = logits.scatter(1, labels[:, None], -torch.inf)
    return incorrect_logits.topk(min(max_count, logits.shape[1] - 1)).indices
