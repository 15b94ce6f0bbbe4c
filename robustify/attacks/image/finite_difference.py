"""A black-box attack that estimates whole gradients, and reports whether it converged."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from robustify.attacks.image.base import ImageAttack
from robustify.attacks.image.batch import Batch
from robustify.attacks.image.losses import select_rival_classes
from robustify.threats.base import Threat
from robustify.threats.image.ball import MAX_LEVEL, Linf, broadcast_per_image, compute_l2_norms
from robustify.validation import NonNegativeInt

MAX_GRADIENT_COUNT = 8
MAX_RIVAL_COUNT = 19
STEP_FRACTIONS = (2.0, 1.0, 0.5, 0.25)
"""The sizes of the projected gradient steps in a line search, relative to the ball's radius."""
CANDIDATE_COUNT = len(STEP_FRACTIONS) + 3
L2_DIFFERENCE_STEP = 8 / MAX_LEVEL
MAX_RELATIVE_ERROR = 0.5
"""The largest linearization error, relative to the margin removed, of a converged search."""
EARLY_STOPPING_SAFETY_FACTOR = 4


def count_gradient_queries(value_count: int) -> int:
    """Return the maximum queries for one gradient and its line searches, given `3 * H * W`."""
    return 2 + value_count + MAX_RIVAL_COUNT * CANDIDATE_COUNT


@dataclass(kw_only=True)
class FiniteDifference(ImageAttack):
    """Projected gradient descent on the margin to each rival class, from scores alone.

    A gradient costs one query per pixel value, shared by all classes. One gradient finds the
    optimum of a linear model. On other models, the difference between a margin's predicted and
    measured minimum estimates the optimality gap of the search. The attack sets
    `diagnostics["is_converged"]` for an image if that error is small, and no margin is within it
    of zero. An image with too few queries for one gradient is skipped.

    Args:
        query_budget: The default number of queries per image.
    """

    name = "finite_difference"
    needs_float32 = True

    target: None = None
    surrogate: None = None
    query_budget: NonNegativeInt

    def get_default_query_budget(self, threat: Threat) -> int:
        return self.query_budget

    def run(self, batch: Batch) -> None:
        query_count = count_gradient_queries(batch.originals[0].numel())
        for index in batch.select_active(batch.all_rows, query_count).tolist():
            search = _ImageSearch(batch, index)
            for _ in range(MAX_GRADIENT_COUNT - 1):
                if not len(batch.select_active(search.row, query_count)):
                    break
                search.refine_closest_rival()
                if search.is_converged(EARLY_STOPPING_SAFETY_FACTOR):
                    break
            batch.states[index].diagnostics["is_converged"] = search.is_converged(1)


class _ImageSearch:
    """The search on one image, with one entry per rival class in each tensor."""

    def __init__(self, batch: Batch, index: int) -> None:
        self.batch, self.row = batch, batch.all_rows[index : index + 1]
        self.original, self.label = batch.originals[self.row], batch.labels[self.row]
        clean_logits = batch.query_logits(self.row, self.original)
        self.rivals = select_rival_classes(clean_logits, self.label, MAX_RIVAL_COUNT)[0]
        self.clean_margins = self._compute_rival_margins(clean_logits)[0]
        self.best_margins = self.clean_margins.clone()
        self.predicted_margins = self.clean_margins.clone()
        # Constant image regions cause ties in max pooling, where differences are not additive.
        start = batch.threat.quantize(self.original, batch.sample_starts(self.row, "difference"))
        self.iterates = start.repeat(len(self.rivals), 1, 1, 1)
        # Each margin's linearization: its gradient, and its value at the original image.
        self.gradients, self.intercepts = torch.zeros_like(self.iterates), self.best_margins.clone()
        self.is_stalled = torch.zeros_like(self.rivals, dtype=torch.bool)
        self._run_step(start, range(len(self.rivals)))

    @property
    def errors(self) -> Tensor:
        """The absolute differences between the measured and the predicted minimum margins."""
        return (self.best_margins - self.predicted_margins).abs()

    def compute_lower_bounds(self, safety_factor: float) -> Tensor:
        """Return `best_margins` minus `safety_factor` times the linearization errors."""
        return self.best_margins - safety_factor * self.errors

    def is_converged(self, safety_factor: float) -> bool:
        """Return whether the minimum margins are positive with `safety_factor` times the error."""
        closest_index = self.best_margins.argmin()
        reduction = (self.clean_margins - self.best_margins)[closest_index]
        # The relative test also holds for scores that saturate, or that are discontinuous.
        is_accurate = safety_factor * self.errors[closest_index] < MAX_RELATIVE_ERROR * reduction
        return bool(is_accurate and (self.compute_lower_bounds(safety_factor) > 0).all())

    def refine_closest_rival(self) -> None:
        """Take one step on the rival with the lowest estimated margin."""
        rival_index = int(self.compute_lower_bounds(1).argmin())
        self._run_step(self.iterates[rival_index][None].clone(), [rival_index])

    def _run_step(self, center: Tensor, rival_indices: Iterable[int]) -> None:
        """Linearize the margins at `center`, and run a line search for each of `rival_indices`."""
        margins = self._compute_rival_margins(self.batch.query_logits(self.row, center))[0]
        gradients = self._estimate_gradients(center, margins)
        intercepts = margins + (gradients * (self.original - center)).sum((1, 2, 3))
        for rival_index in rival_indices:
            # A search stalls at a non-differentiable point; the mean gradient is a subgradient.
            weight = 0.5 if self.is_stalled[rival_index] else 1.0
            self.gradients[rival_index].lerp_(gradients[rival_index], weight)
            self.intercepts[rival_index].lerp_(intercepts[rival_index], weight)
            self._run_line_search(center, rival_index)

    def _run_line_search(self, center: Tensor, rival_index: int) -> None:
        gradient = self.gradients[rival_index][None]
        previous_margin = self.best_margins[rival_index].clone()
        candidates = self._create_candidates(center, gradient)
        logits = self.batch.query_logits(self.row.expand(len(candidates)), candidates)
        best_index = self.batch.select_best_candidates(self.row, logits)
        self.batch.record_points(self.row, candidates[best_index], logits[best_index])
        margins = self._compute_rival_margins(logits)[:, rival_index]
        predicted_change = (gradient * (candidates[:1] - self.original)).sum()
        self.predicted_margins[rival_index] = self.intercepts[rival_index] + predicted_change
        self.best_margins[rival_index] = previous_margin.minimum(margins.min())
        self.is_stalled[rival_index] = (
            previous_margin - self.best_margins[rival_index] < self.errors[rival_index]
        )
        self.iterates[rival_index] = candidates[margins.argmin()]

    def _compute_rival_margins(self, logits: Tensor) -> Tensor:
        return logits[:, self.label] - logits[:, self.rivals]

    def _estimate_gradients(self, center: Tensor, center_margins: Tensor) -> Tensor:
        """Return the margins' forward differences at `center`, over whole 8-bit levels."""
        threat = self.batch.threat
        anchor, width = (
            (self.original, threat.radius)
            if isinstance(threat, Linf)
            else (center, L2_DIFFERENCE_STEP)
        )
        lower_bounds, upper_bounds = (anchor - width).clamp_min(0), (anchor + width).clamp_max(1)
        endpoints = upper_bounds.where(
            upper_bounds - center >= center - lower_bounds, lower_bounds
        ).flatten()
        endpoints = (endpoints * MAX_LEVEL).round() / MAX_LEVEL
        coordinates = torch.arange(center.numel(), device=center.device)
        margins = []
        for chunk in coordinates.split(self.batch.model.batch_size):
            probes = center.reshape(1, -1).repeat(len(chunk), 1)
            probes.scatter_(1, chunk[:, None], endpoints[chunk, None])
            probes = probes.view(-1, *center.shape[1:])
            logits = self.batch.query_logits(self.row.expand(len(chunk)), probes)
            margins.append(self._compute_rival_margins(logits))
        slopes = (torch.cat(margins) - center_margins).T / (endpoints - center.flatten())
        return slopes.nan_to_num(0, 0, 0).reshape(-1, *center.shape[1:])

    def _create_candidates(self, center: Tensor, gradient: Tensor) -> Tensor:
        """Return the points of a line search; the first minimizes the linearized margin."""
        threat = self.batch.threat
        # The maximizer is a candidate because a defense may negate the gradient of the scores.
        minimizer, maximizer = threat.maximize_linear(
            self.original, torch.cat([-gradient, gradient])
        ).split(1)
        direction = gradient / gradient.abs().max().clamp_min(1e-37)
        direction /= compute_l2_norms(direction).clamp_min(1)
        step_sizes = center.new_tensor(STEP_FRACTIONS) * compute_l2_norms(minimizer - self.original)
        step_points = center - broadcast_per_image(step_sizes) * direction
        candidates = torch.cat([minimizer, maximizer, (center + minimizer) / 2, step_points])
        return threat.quantize(self.original.expand_as(candidates), candidates)
