"""Auto-PGD (Croce and Hein, ICML 2020), with full runs only for goals that pass a screening run."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from robustify.attacks.criteria import UNTARGETED
from robustify.attacks.image.base import ImageAttack
from robustify.attacks.image.batch import Batch, Objective
from robustify.attacks.image.losses import compute_log_odds, select_rival_classes
from robustify.threats.base import Threat
from robustify.threats.image.ball import broadcast_per_image
from robustify.validation import NonNegativeFloat, NonNegativeInt, PositiveInt

NORMALIZED_LOGIT_STD = 2.0
"""The loss rescales logits to this standard deviation, which makes it scale-invariant."""


@dataclass(kw_only=True)
class Apgd(ImageAttack):
    """PGD with momentum and an adaptive step size.

    A short screening run ranks each image's goals, and only the closest goals get full runs.

    Args:
        loss: With `ce` the only goal is any incorrect class; with `margin` each rival is a goal.
        steps: The number of steps in a full run.
        rivals: The number of highest-scoring incorrect classes that `loss=margin` attacks.
        restarts: The number of full runs per goal.
        scout_steps: The number of steps in a screening run; with 0, every goal gets full runs.
        near: A goal gets full runs if its margin after screening is at most this fraction of the
            margin that screening removed.
    """

    name = "apgd"
    needs_gradients = True

    loss: Literal["ce", "margin"] = "ce"
    steps: PositiveInt = 100
    rivals: PositiveInt = 9
    restarts: PositiveInt = 1
    scout_steps: NonNegativeInt = 10
    near: NonNegativeFloat = 0.25

    def get_default_query_budget(self, threat: Threat) -> int:
        goal_count = self.rivals if self.loss == "margin" else 1
        screening_queries = 2 * (self.scout_steps + 1) if self.scout_steps else 0
        return 1 + goal_count * (screening_queries + self.restarts * 2 * (self.steps + 1))

    def run(self, batch: Batch) -> None:
        if not len(rows := batch.select_active(batch.all_rows, 1)):
            return
        clean_logits = batch.originals.new_zeros(len(batch.all_rows), len(batch.model.label_names))
        clean_logits[rows] = batch.query_logits(rows, batch.originals[rows])
        batch.record_points(rows, batch.originals[rows], clean_logits[rows])
        goals = self._select_goals(batch, clean_logits)
        distances, order = self._screen_goals(batch, clean_logits, goals).sort(dim=1, stable=True)
        goals = goals.gather(1, order)
        for restart in range(self.restarts):
            for rank in range(goals.shape[1]):
                # Rank 0 always gets one full run: screening is unreliable on a non-smooth loss.
                max_distance = torch.inf if restart == rank == 0 else self.near
                is_close = distances[:, rank] <= max_distance
                if len(rows := batch.select_active(batch.all_rows[is_close], 2)):
                    starts = batch.sample_starts(rows, f"{self.loss} {restart} {rank}")
                    objective = self._create_objective(batch, clean_logits, goals[:, rank])
                    run_apgd(batch, rows, starts, objective, self.steps)

    def _select_goals(self, batch: Batch, clean_logits: Tensor) -> Tensor:
        """Return each image's goal classes, shape `(B, G)`; `UNTARGETED` means any class."""
        if self.loss == "ce" or (batch.targets != UNTARGETED).any():
            return batch.targets[:, None]
        return select_rival_classes(clean_logits, batch.labels, self.rivals)

    def _screen_goals(self, batch: Batch, clean_logits: Tensor, goals: Tensor) -> Tensor:
        """Return the ratio of remaining to removed margin after a short run on each goal."""
        distances = clean_logits.new_zeros(goals.shape)
        for rank, goal in enumerate(goals.T if self.scout_steps else ()):
            if len(rows := batch.select_active(batch.all_rows, 2)):
                objective = self._create_objective(batch, clean_logits, goal)
                logits = run_apgd(batch, rows, batch.originals[rows], objective, self.scout_steps)
                initial_margins = _compute_goal_margins(batch, rows, clean_logits[rows], goal[rows])
                margins = _compute_goal_margins(batch, rows, logits, goal[rows])
                reductions = (initial_margins - margins).clamp_min(0)
                distances[rows, rank] = (margins / reductions).nan_to_num()
        return distances

    def _create_objective(self, batch: Batch, clean_logits: Tensor, goal: Tensor) -> Objective:
        scales = NORMALIZED_LOGIT_STD / clean_logits.std(1, keepdim=True).clamp_min(1e-30)

        def compute_losses(rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
            logits, labels, targets = batch.forward(points), batch.labels[rows], batch.targets[rows]
            if self.loss == "ce":
                return logits, compute_log_odds(logits * scales[rows], labels, targets)
            rival_margins = _compute_goal_margins(batch, rows, logits, goal[rows])
            target_margins = batch.compute_margins(rows, logits)
            return logits, -torch.where(targets == UNTARGETED, rival_margins, target_margins)

        return compute_losses


@dataclass(kw_only=True)
class TargetedApgd(Apgd):
    """`Apgd` on the margin to each rival class."""

    name = "apgd_targeted"

    loss: Literal["ce", "margin"] = "margin"


def run_apgd(
    batch: Batch, rows: Tensor, starts: Tensor, objective: Objective, step_count: int
) -> Tensor:
    """Run APGD once, and record every scored point in `batch`.

    Args:
        batch: The images under attack.
        rows: The indices of the images to attack, shape `(N,)`.
        starts: The initial points, shape `(N, 3, H, W)`.
        objective: The loss to maximize.
        step_count: The maximum number of steps.

    Returns:
        The logits at each row's highest loss, shape `(N, C)`.
    """
    threat, originals = batch.threat, batch.originals[rows]
    points, previous_points, best_points = starts.clone(), starts.clone(), starts.clone()
    gradients, best_gradients = torch.zeros_like(starts), torch.zeros_like(starts)
    best_logits = starts.new_zeros(len(rows), len(batch.model.label_names))
    best_losses, previous_losses, checkpoint_losses = starts.new_full((3, len(rows)), -torch.inf)
    step_sizes = torch.full_like(best_losses, 2 * threat.radius)
    increase_counts, is_halved = torch.zeros_like(rows), torch.ones_like(rows, dtype=torch.bool)
    active_indices = torch.arange(len(rows), device=rows.device)
    window_lengths = _compute_checkpoint_windows(step_count)
    for step in range(step_count + 1):
        # The iterate is continuous, but only 8-bit images, which can be saved, are scored.
        quantized_points = threat.quantize(originals[active_indices], points[active_indices])
        logits, losses, gradients[active_indices] = batch.compute_gradients(
            rows[active_indices], quantized_points, objective
        )
        batch.record_points(rows[active_indices], quantized_points, logits)
        increase_counts[active_indices] += losses > previous_losses[active_indices]
        previous_losses[active_indices] = losses
        is_improved = losses > best_losses[active_indices]
        improved_indices = active_indices[is_improved]
        best_losses[improved_indices] = losses[is_improved]
        best_logits[improved_indices] = logits[is_improved]
        best_points[improved_indices] = points[improved_indices]
        best_gradients[improved_indices] = gradients[improved_indices]
        if step in window_lengths:
            is_oscillating = increase_counts <= 0.75 * window_lengths[step]
            is_halved = is_oscillating | (~is_halved & (best_losses <= checkpoint_losses))
            step_sizes[is_halved] /= 2
            points[is_halved] = best_points[is_halved]
            gradients[is_halved] = best_gradients[is_halved]
            checkpoint_losses = best_losses.clone()
            increase_counts.zero_()
        has_budget = batch.remaining_queries[rows[active_indices]] >= 2
        has_gradient = gradients[active_indices].flatten(1).any(1)
        active_indices = active_indices[
            has_budget & has_gradient & ~batch.is_successful[rows[active_indices]]
        ]
        if step == step_count or not len(active_indices):
            break
        current_points, centers = points[active_indices], originals[active_indices]
        directions = threat.compute_steepest_step(gradients[active_indices])
        updated_points = (
            current_points + broadcast_per_image(step_sizes[active_indices]) * directions
        )
        updated_points = threat.project(centers, updated_points)
        if step:
            momentum = current_points - previous_points[active_indices]
            updated_points = (
                current_points + 0.75 * (updated_points - current_points) + 0.25 * momentum
            )
            updated_points = threat.project(centers, updated_points)
        previous_points[active_indices], points[active_indices] = current_points, updated_points
    return best_logits


def _compute_goal_margins(batch: Batch, rows: Tensor, logits: Tensor, goals: Tensor) -> Tensor:
    """Return the label's logit minus the goal's, or the label's margin where `UNTARGETED`."""
    labels = batch.labels[rows]
    logit_pairs = logits.gather(1, torch.stack([labels, goals.clamp_min(0)], 1))
    label_margins = batch.criterion.decision_rule.compute_margins(logits, labels)
    return torch.where(goals == UNTARGETED, label_margins, logit_pairs[:, 0] - logit_pairs[:, 1])


def _compute_checkpoint_windows(step_count: int) -> dict[int, int]:
    """Map each step at which the step size may be halved to the length of its window."""
    window_lengths, step, window_length = {}, 0, max(int(0.22 * step_count), 1)
    while step < step_count:
        step += window_length
        window_lengths[step] = window_length
        window_length = max(
            window_length - max(int(0.03 * step_count), 1), int(0.06 * step_count), 1
        )
    return window_lengths
