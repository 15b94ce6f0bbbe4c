"""A batch of images under attack: their query budgets, their best points and the scoring model."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from robustify.attacks.criteria import Criterion
from robustify.attacks.image.losses import convert_to_logits
from robustify.attacks.state import AttackState
from robustify.runtime.precision import use_precision
from robustify.threats.image.ball import Ball
from robustify.victims.image.base import ImageVictim
from robustify.victims.oracle import Oracle

type Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Maps row indices and their points to the logits and the losses to maximize."""

BFLOAT16_MARGIN_TOLERANCE = 0.01
"""In bf16, a margin within this fraction of the largest logit may be a rounding error."""


class Batch:
    """The state of one attack on `B` images.

    A method's `rows` are indices into the batch, shape `(N,)`. Its `points` are the corresponding
    perturbed images, shape `(N, 3, H, W)`, with values in [0, 1].

    Args:
        oracle: The victim's oracle.
        threat: The admissible perturbations.
        states: The examples to attack.
        surrogate: The model to query instead of the victim, or None.

    Attributes:
        model: The queried model: the surrogate if there is one, otherwise the victim.
        originals: The clean images, shape `(B, 3, H, W)`.
        labels: The true class indices, shape `(B,)`.
        targets: The target class indices or `UNTARGETED`, shape `(B,)`.
        all_rows: The indices from 0 to `B - 1`.
        remaining_queries: The unused query budgets, shape `(B,)`.
        best_points: The attack's result, shape `(B, 3, H, W)`; initially the clean images.
        best_costs: The costs of `best_points`, shape `(B,)`; lower is better for the attacker.
        is_successful: A mask, shape `(B,)`, of the rows with an adversarial example.
        is_training: A mask, shape `(B,)`, of the rows that are attacked for training.
    """

    def __init__(
        self,
        oracle: Oracle,
        threat: Ball,
        states: Sequence[AttackState],
        surrogate: ImageVictim | None,
    ) -> None:
        victim = cast(ImageVictim, oracle.victim)
        self.model = surrogate.to(victim.device) if surrogate else victim
        self.oracle, self.threat, self.states = oracle, threat, states
        self.uses_surrogate = surrogate is not None
        self.low_precision = oracle.low_precision
        self.originals = victim.collate([state.example.input for state in states])
        self.criterion = Criterion.from_states(victim.decision_rule, states, victim.device)
        self.labels, self.targets = self.criterion.labels, self.criterion.targets
        self.all_rows = torch.arange(len(states), device=victim.device)
        self.remaining_queries = self.labels.new_tensor(
            [state.budget.remaining for state in states]
        )
        self.is_training = self.labels.new_tensor([state.training for state in states]).bool()
        self.is_successful = torch.zeros_like(self.is_training)
        self.best_points = self.originals.clone()
        self.best_costs = self.originals.new_full((len(states),), torch.inf)
        if self.model.label_names != victim.label_names:
            # The labels do not apply to a surrogate with different classes; use its predictions.
            clean_logits = self.query_logits(self.all_rows, self.originals)
            self.labels[:] = self.model.decision_rule.predict(clean_logits)

    def select_active(self, rows: Tensor, query_count: int) -> Tensor:
        """Return the `rows` without a success that have at least `query_count` queries left."""
        return rows[~self.is_successful[rows] & (self.remaining_queries[rows] >= query_count)]

    def create_rngs(self, purpose: str) -> list[np.random.Generator]:
        """Create one generator per image, seeded by the example and `purpose`."""
        return [state.create_rng(purpose) for state in self.states]

    def stack_arrays(self, arrays: Sequence[np.ndarray]) -> Tensor:
        """Stack `arrays` into one tensor on the batch's device."""
        return torch.from_numpy(np.stack(arrays)).to(self.originals.device)

    def sample_starts(self, rows: Tensor, purpose: str) -> Tensor:
        """Return a random admissible point for each row, seeded by the example and `purpose`."""
        originals = self.originals[rows]
        noise = [
            self.threat.sample_noise(originals.shape[1:], self.states[row].create_rng(purpose))
            for row in rows.tolist()
        ]
        return self.threat.project(originals, originals + self.stack_arrays(noise))

    def forward(self, points: Tensor) -> Tensor:
        """Return differentiable logits, shape `(N, C)`, for an `Objective`; counts no query."""
        with use_precision(points.device, self.low_precision):
            scores = self.model(self.model.resize_batch(points)).float().to(points.device)
        return convert_to_logits(scores)

    def query_logits(self, rows: Tensor, points: Tensor) -> Tensor:
        """Return the logits, shape `(N, C)`, at one query per point; `rows` may have repeats."""
        self.remaining_queries.index_add_(0, rows, torch.ones_like(rows), alpha=-1)
        with torch.no_grad():
            chunks = self.oracle.forward_splitter.map(
                lambda chunk: self.forward(points[chunk]), len(points), self.model.batch_size
            )
        return torch.cat(chunks)

    def compute_gradients(
        self, rows: Tensor, points: Tensor, objective: Objective
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Differentiate `objective` at `points`, at two queries per point.

        Returns:
            The logits `(N, C)`, the losses `(N,)` and their gradients `(N, 3, H, W)`. A gradient
            that is missing or not finite is zero.
        """
        self.remaining_queries[rows] -= 2

        def differentiate_chunk(chunk: slice) -> tuple[Tensor, Tensor, Tensor]:
            leaf = points[chunk].detach().requires_grad_()
            logits, losses = objective(rows[chunk], leaf)
            gradients = torch.zeros_like(leaf)
            if losses.requires_grad:
                (gradients,) = torch.autograd.grad(losses.sum(), leaf, materialize_grads=True)
            return logits.detach(), losses.detach(), gradients.contiguous().nan_to_num(0, 0, 0)

        results = self.oracle.backward_splitter.map(
            differentiate_chunk, len(rows), self.model.batch_size
        )
        logits, losses, gradients = (torch.cat(chunks) for chunks in zip(*results, strict=True))
        return logits, losses, gradients

    def compute_margins(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Return the distances from the attacker's goal, shape `(N,)`, for `logits` `(N, C)`."""
        return self.criterion[rows].compute_margins(logits)

    def select_best_candidates(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Return the index in `logits` of each row's best candidate, shape `(N,)`.

        `logits`, shape `(N * K, C)`, holds `K` consecutive candidates for each row.
        """
        candidate_count = len(logits) // len(rows)
        criterion = self.criterion[rows.repeat_interleave(candidate_count)]
        margins = criterion.compute_margins(logits)
        # At a zero margin, `is_adversarial` determines whether a candidate is a success.
        margins[(margins == 0) & criterion.is_adversarial(logits)] = -torch.finfo().tiny
        offsets = candidate_count * self.all_rows[: len(rows)]
        return offsets + margins.view(len(rows), candidate_count).argmin(1)

    def update_best(self, rows: Tensor, points: Tensor, costs: Tensor) -> None:
        """Store the `points` whose `costs`, shape `(N,)`, are below their rows' `best_costs`."""
        is_better = costs < self.best_costs[rows]
        self.best_points[rows[is_better]] = points[is_better]
        self.best_costs[rows[is_better]] = costs[is_better]

    def record_points(self, rows: Tensor, points: Tensor, logits: Tensor) -> Tensor:
        """Update `best_points` and `is_successful` from scored points, and return their margins."""
        is_adversarial = self.criterion[rows].is_adversarial(logits)
        margins = self.compute_margins(rows, logits).nan_to_num(torch.inf)
        if self.low_precision:
            is_adversarial &= ~(margins > -BFLOAT16_MARGIN_TOLERANCE * logits.abs().amax(1))
        # Training needs the highest loss, and the first success on a surrogate rarely transfers.
        is_final = is_adversarial & ~self.is_training[rows] & (not self.uses_surrogate)
        self.update_best(rows, points, margins.masked_fill(is_final, -torch.inf))
        self.is_successful[rows] |= is_final
        return margins

    def write_results(self) -> None:
        """Copy each row's best point, query count and success flag to its `AttackState`."""
        for state, point, remaining_queries, is_successful in zip(
            self.states,
            self.best_points,
            self.remaining_queries.tolist(),
            self.is_successful.tolist(),
            strict=True,
        ):
            state.result.change = point.to(state.example.input.device, copy=True)
            state.result.claims_success = is_successful
            state.budget.used = state.budget.limit - remaining_queries
