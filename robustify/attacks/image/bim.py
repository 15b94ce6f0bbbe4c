"""Gradient ascent with a fixed step size: BIM, and its special cases FGSM and PGD."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from robustify.attacks.image.backward import scale_residual_gradients
from robustify.attacks.image.base import ImageAttack
from robustify.attacks.image.batch import Batch
from robustify.attacks.image.losses import compute_log_odds
from robustify.attacks.image.transforms import Rngs, apply_input_diversity, blur_gradients
from robustify.errors import UsageError
from robustify.threats.base import Threat
from robustify.threats.image.ball import broadcast_per_image
from robustify.validation import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    UnitInterval,
)


@dataclass(kw_only=True)
class Bim(ImageAttack):
    """The Basic Iterative Method (Kurakin et al., 2017), with optional transfer techniques.

    Args:
        steps: The number of gradient steps.
        step_size: The norm of a step, as a fraction of eps.
        random_start: Whether to start from a random admissible point.
        mi: Momentum: the decay of the running sum of gradients (Dong et al., 2018).
        di: Input diversity: the probability of a downscaled input per step (Xie et al., 2019).
        smallest_view: The minimum scale factor of input diversity.
        ti: Translation invariance: the gradient's blur, in pixels (Dong et al., 2019).
        sgm: Skip Gradient Method: the weight of each residual branch (Wu et al., 2020).
    """

    name = "bim"
    needs_gradients = True

    steps: PositiveInt = 10
    step_size: PositiveFloat = 0.1
    random_start: bool = False
    mi: NonNegativeFloat = 0.0
    di: UnitInterval = 0.0
    smallest_view: PositiveFraction = 0.9
    ti: NonNegativeFloat = 0.0
    sgm: PositiveFloat = 1.0

    def get_default_query_budget(self, threat: Threat) -> int:
        return 2 * self.steps + 1

    @property
    def transforms_inputs(self) -> bool:
        """Whether a step's logits belong to a transformed copy of the iterate."""
        return bool(self.di)

    def run(self, batch: Batch) -> None:
        threat, originals, rows = batch.threat, batch.originals, batch.all_rows
        points = batch.sample_starts(rows, "start") if self.random_start else originals.clone()
        velocity = torch.zeros_like(points)
        rngs = batch.create_rngs(self.name)
        records_iterates = not (self.transforms_inputs or batch.uses_surrogate)
        for step in range(self.steps):
            if not len(rows := batch.select_active(rows, 2)):
                break
            active_rows = rows if len(rows) < len(points) else slice(None)  # a slice avoids a copy
            quantized_points = threat.quantize(originals[active_rows], points[active_rows])
            objective = partial(self.compute_losses, batch, rngs, step)
            logits, _, gradients = batch.compute_gradients(rows, quantized_points, objective)
            if records_iterates:
                batch.record_points(rows, quantized_points, logits)
            if self.ti:
                gradients = blur_gradients(gradients, self.ti)
            if self.mi:
                gradients /= broadcast_per_image(gradients.abs().mean((1, 2, 3)).clamp_min(1e-37))
                velocity[active_rows] = gradients.add_(velocity[active_rows], alpha=self.mi)
            updates = threat.compute_steepest_step(gradients).mul_(self.step_size * threat.radius)
            points[active_rows] = threat.project(
                originals[active_rows], updates.add_(points[active_rows])
            )
        points = threat.quantize(originals, points)
        # The last iterate is the result, unless one more query can compare it with earlier ones.
        can_compare = (batch.remaining_queries > 0) & ~batch.is_training & records_iterates
        uses_last_iterate = ~batch.is_successful & ~can_compare
        batch.best_points[uses_last_iterate] = points[uses_last_iterate]
        if len(rows := batch.all_rows[~batch.is_successful & can_compare]):
            batch.record_points(rows, points[rows], batch.query_logits(rows, points[rows]))

    def compute_losses(
        self, batch: Batch, rngs: Rngs, step: int, rows: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logits `(N, C)` and the losses `(N,)` that `step` maximizes at `points`.

        Raises:
            UsageError: `sgm` is set, and the model has no residual branch.
        """
        if self.di:
            row_rngs = [rngs[row] for row in rows.tolist()]
            points = apply_input_diversity(points, self.di, self.smallest_view, row_rngs)
        logits = batch.forward(points)
        if self.sgm != 1 and not scale_residual_gradients(logits, self.sgm):
            raise UsageError(
                f"attack.sgm={self.sgm} found no residual branch in the model. Set attack.sgm=1."
            )
        return logits, compute_log_odds(logits, batch.labels[rows], batch.targets[rows])


@dataclass(kw_only=True)
class Fgsm(Bim):
    """The Fast Gradient Sign Method (Goodfellow et al., 2015); see `Bim` for the parameters."""

    name = "fgsm"

    steps: PositiveInt = 1
    step_size: PositiveFloat = 1.0


@dataclass(kw_only=True)
class Pgd(Bim):
    """Projected gradient descent (Madry et al., 2018); see `Bim` for the parameters."""

    name = "pgd"

    steps: PositiveInt = 20
    step_size: PositiveFloat = 0.25
    random_start: bool = True
