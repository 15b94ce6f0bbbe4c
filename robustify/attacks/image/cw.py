"""The Carlini-Wagner attack (IEEE S&P 2017), which minimizes the perturbation's L2 norm."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from robustify.attacks.image.base import ImageAttack
from robustify.attacks.image.batch import Batch
from robustify.attacks.image.perturbation import BoxConstraint, GridPerturbation
from robustify.threats.base import Threat
from robustify.threats.image.ball import compute_l2_norms
from robustify.validation import NonNegativeFloat, PositiveFloat, PositiveInt

MIN_RELATIVE_CONFIDENCE = 1e-4
"""The fraction of the clean margin by which a success must cross the decision boundary, so that
it stays adversarial at any batch size."""


@dataclass
class OptimizationState:
    """The state of the optimization on one batch. Every tensor has shape `(B,)`.

    Attributes:
        batch: The images under attack.
        perturbation: The optimized variable.
        rngs: One generator per image.
        margin_scales: The absolute clean margins. They normalize the hinge loss, which makes it
            independent of the logits' scale.
        goal_margins: The margins below which the hinge loss is zero.
        hinge_weights: The paper's constant c.
        learning_rate_factors: The accumulated decay of the learning rate.
        best_norms: The L2 norms of the smallest successful perturbations.
        difference_steps: ZOO's finite-difference steps.
    """

    batch: Batch
    perturbation: GridPerturbation
    rngs: Sequence[np.random.Generator]
    margin_scales: Tensor
    goal_margins: Tensor
    hinge_weights: Tensor
    learning_rate_factors: Tensor
    best_norms: Tensor
    difference_steps: Tensor = field(init=False)


@dataclass(kw_only=True)
class CarliniWagner(ImageAttack):
    """Minimizes `|noise|^2 + c * hinge(margin)` with Adam, in rounds that search for the lowest c.

    The hinge is evaluated on the 8-bit image, so a saved result stays adversarial. Each round
    continues from the previous round's perturbation, which needs fewer steps than a restart.

    Args:
        rounds: The number of values of c to try.
        steps: The number of steps per round.
        c: The initial weight of the hinge. It is multiplied by 10 until a success, then bisected.
        rate: Adam's learning rate, in pixel units.
        rate_decay: The factor applied to the learning rate after a successful round.
        kappa: The required confidence in logits; a higher value transfers better.
        box: How pixels are kept in [0, 1]: `clip` or `tanh`.
        reset_adam: Whether to reset Adam at the first success, for a faster norm decrease.
    """

    name = "cw"
    needs_gradients = True
    needs_float32 = True

    rounds: PositiveInt = 9
    steps: PositiveInt = 100
    c: PositiveFloat = 1.0
    rate: PositiveFloat = 0.01
    rate_decay: PositiveFloat = 0.7
    kappa: NonNegativeFloat = 0.0
    box: BoxConstraint = "clip"
    reset_adam: bool = True

    @property
    def queries_per_step(self) -> int:
        """The maximum number of queries in one step."""
        return 2

    @property
    def grid_schedule(self) -> dict[int, int]:
        """The perturbation's new grid side length, by the step at which it changes."""
        return {}

    def get_default_query_budget(self, threat: Threat) -> int:
        return 1 + self.rounds * self.steps * self.queries_per_step

    def run(self, batch: Batch) -> None:
        if not len(batch.select_active(batch.all_rows, 1 + self.queries_per_step)):
            return
        state = self.create_state(batch)
        lower_bounds = torch.zeros_like(state.hinge_weights)
        upper_bounds = torch.full_like(state.hinge_weights, torch.inf)
        for round_index in range(self.rounds):
            is_successful = self._run_round(state, round_index)
            lower_bounds = lower_bounds.where(is_successful, state.hinge_weights)
            upper_bounds = state.hinge_weights.where(is_successful, upper_bounds)
            midpoints = (lower_bounds + upper_bounds) / 2
            weights = midpoints.where(upper_bounds.isfinite(), 10 * state.hinge_weights)
            # A linear model needs c = 2 * norm^2, so the bisection skips to twice that value.
            has_never_failed = is_successful & (lower_bounds == 0)
            weights = weights.minimum(4 * state.best_norms**2).where(has_never_failed, weights)
            # Moments accumulated under a much larger c would make the updates too small.
            state.perturbation.reset_adam(batch.all_rows[weights < state.hinge_weights / 4])
            state.hinge_weights = weights
            state.learning_rate_factors[is_successful] *= self.rate_decay

    def create_state(self, batch: Batch) -> OptimizationState:
        """Query the clean margins, and return the initial state for `batch`."""
        margin_scales = torch.ones_like(batch.best_costs)
        rows = batch.select_active(batch.all_rows, 1)
        clean_margins = batch.compute_margins(rows, batch.query_logits(rows, batch.originals[rows]))
        margin_scales[rows] = clean_margins.abs().clamp_min(1e-20)
        goal_margins = -self.kappa - MIN_RELATIVE_CONFIDENCE * margin_scales
        return OptimizationState(
            batch=batch,
            perturbation=GridPerturbation(batch.originals, self.box),
            rngs=batch.create_rngs(self.name),
            margin_scales=margin_scales,
            goal_margins=goal_margins.masked_fill(batch.is_training, -torch.inf),
            hinge_weights=torch.full_like(margin_scales, self.c),
            learning_rate_factors=torch.ones_like(margin_scales),
            best_norms=torch.full_like(margin_scales, torch.inf),
        )

    def compute_learning_rates(self, state: OptimizationState, rows: Tensor) -> Tensor:
        """Return Adam's learning rates, shape `(N, 1)`.

        Adam moves each coordinate by about the rate, so the rate is limited to the root mean
        square of the best perturbation.
        """
        root_mean_squares = state.best_norms[rows] / state.batch.originals[0].numel() ** 0.5
        return (state.learning_rate_factors[rows] * root_mean_squares.clamp_max(self.rate))[:, None]

    def run_step(
        self, state: OptimizationState, rows: Tensor, pixels: Tensor, points: Tensor
    ) -> Tensor:
        """Update the perturbation once.

        Args:
            state: The optimization state.
            rows: The indices of the active images, shape `(N,)`.
            pixels: The continuous iterates, shape `(N, 3, H, W)`.
            points: Their admissible 8-bit versions, of the same shape.

        Returns:
            The margins of `points`, shape `(N,)`.
        """
        batch, perturbation = state.batch, state.perturbation

        def compute_margins(chunk_rows: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
            logits = batch.forward(images)
            return logits, batch.compute_margins(chunk_rows, logits)

        _, margins, margin_gradients = batch.compute_gradients(rows, points, compute_margins)
        is_hinge_active = margins >= state.goal_margins[rows]
        weights = ((state.hinge_weights / state.margin_scales)[rows] * is_hinge_active)[:, None]
        norm_gradients = 2 * (pixels - batch.originals[rows])
        gradients = perturbation.backpropagate_gradients(pixels, norm_gradients)
        gradients += weights * perturbation.backpropagate_gradients(pixels, margin_gradients)
        coordinates = torch.arange(gradients.shape[1], device=rows.device)
        directions = perturbation.update_adam(rows, coordinates, gradients)
        rates = self.compute_learning_rates(state, rows)
        perturbation.apply_updates(rows, coordinates, -rates * directions)
        return margins

    def _run_round(self, state: OptimizationState, round_index: int) -> Tensor:
        """Optimize at the current c, and return a mask of the images with a success at that c."""
        batch, perturbation, grid_schedule = state.batch, state.perturbation, self.grid_schedule
        is_weight_sufficient = torch.zeros_like(batch.is_successful)
        round_budgets = batch.remaining_queries // (self.rounds - round_index)
        reserved_queries = batch.remaining_queries - round_budgets
        midpoint_queries = (batch.remaining_queries + reserved_queries) // 2
        for step in range(round_index * self.steps, (round_index + 1) * self.steps):
            if step in grid_schedule:
                perturbation.resize_grid(grid_schedule[step])
            rows = batch.all_rows[batch.remaining_queries > reserved_queries]
            if not len(rows := batch.select_active(rows, self.queries_per_step)):
                continue
            pixels = perturbation.compute_pixels(rows)
            points = batch.threat.quantize(batch.originals[rows], pixels)
            has_no_success = state.best_norms[rows].isinf()
            margins = self.run_step(state, rows, pixels, points)
            is_confident = margins < state.goal_margins[rows]
            # Successes have negative costs, ordered by norm; failures positive ones, by margin.
            norms = compute_l2_norms(points - batch.originals[rows]).clamp_min(1e-6)
            failure_costs = (margins / state.margin_scales[rows]).atan() + torch.pi
            batch.update_best(rows, points, (-1 / norms).where(is_confident, failure_costs))
            successful_norms = norms.where(is_confident, torch.inf)
            state.best_norms[rows] = state.best_norms[rows].minimum(successful_norms)
            # A success in the first half of a round may be due to the previous round's c.
            is_second_half = batch.remaining_queries[rows] < midpoint_queries[rows]
            is_second_half |= 2 * (step % self.steps) >= self.steps
            is_weight_sufficient[rows] |= is_confident & is_second_half
            if self.reset_adam:
                perturbation.reset_adam(rows[has_no_success & is_confident])
        return is_weight_sufficient
