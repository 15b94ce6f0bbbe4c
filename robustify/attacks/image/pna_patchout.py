"""Transfer from vision transformers: Pay No Attention and PatchOut (Wei et al., AAAI 2022)."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import softplus

from robustify.attacks.criteria import UNTARGETED
from robustify.attacks.image.backward import NoAttentionGradient
from robustify.attacks.image.batch import Batch
from robustify.attacks.image.bim import Bim
from robustify.attacks.image.transforms import Rngs, sample_patch_masks
from robustify.errors import UsageError
from robustify.threats.base import Threat
from robustify.threats.image.ball import compute_l2_norms
from robustify.validation import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    UnitInterval,
)
from robustify.victims.base import Victim
from robustify.victims.image.base import ImageVictim
from robustify.victims.oracle import freeze_module


@dataclass(kw_only=True)
class PnaPatchOut(Bim):
    """`Bim` on `CE(f(x + mask * noise)) + l2_weight * |noise|`, with attention weights detached.

    Args:
        pna: Whether attention weights are constants in the backward pass.
        patchout: Whether each step perturbs only a random subset of the patches.
        patches: The size of that subset, out of `grid * grid` patches.
        grid: The number of patches along each side of the image.
        l2_weight: The weight of the perturbation's norm in the loss; the paper's lambda.
        plain_steps: The number of final steps without PNA, PatchOut and the norm term. A model
            trained on PNA alone stays vulnerable through its attention weights.
    """

    name = "pna_patchout"

    pna: bool = True
    patchout: bool = True
    patches: PositiveInt = 130
    grid: PositiveInt = 14
    l2_weight: NonNegativeFloat = 0.1
    plain_steps: NonNegativeInt = 0

    @property
    def transforms_inputs(self) -> bool:
        return super().transforms_inputs or self.patchout

    def validate_compatibility(self, victim: Victim, threat: Threat) -> None:
        super().validate_compatibility(victim, threat)
        if self.patchout and self.patches > self.grid**2:
            raise UsageError(
                f"attack.patches={self.patches} exceeds the {self.grid**2} patches of "
                f"attack.grid={self.grid}. Lower attack.patches, or raise attack.grid."
            )
        if not self.pna:
            return
        model = cast(ImageVictim, self.surrogate or victim)
        with freeze_module(model), NoAttentionGradient() as mode:
            model(torch.zeros(1, 3, *model.size, device=model.device))
        if not mode.detached_count:
            raise UsageError(
                f"attack={self.name} found no attention layer in this model. Use victim=vit, "
                "set attack.surrogate to a vision transformer, or set attack.pna=false."
            )

    def compute_losses(
        self, batch: Batch, rngs: Rngs, step: int, rows: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor]:
        if step >= self.steps - self.plain_steps:
            return super().compute_losses(batch, rngs, step, rows, points)
        originals = batch.originals.index_select(0, rows)
        noise = points - originals
        if self.patchout:
            row_rngs = [rngs[row] for row in rows.tolist()]
            masks = sample_patch_masks(points, self.grid, self.patches, row_rngs)
            points = originals.addcmul(masks, noise)
        with NoAttentionGradient() if self.pna else nullcontext():
            logits, log_odds = super().compute_losses(batch, rngs, step, rows, points)
        if not self.l2_weight:
            return logits, log_odds
        # `l2_weight` is relative to cross-entropy, so the log-odds are converted to it.
        is_untargeted = batch.targets[rows] == UNTARGETED
        cross_entropy = torch.where(is_untargeted, softplus(log_odds), -softplus(-log_odds))
        return logits, cross_entropy + self.l2_weight * compute_l2_norms(noise)


@dataclass(kw_only=True)
class PnaPlus(PnaPatchOut):
    """PNA with momentum, input diversity and skip gradients, tuned for transfer in ten steps."""

    name = "pna_plus"

    step_size: PositiveFloat = 0.25
    mi: NonNegativeFloat = 1.0
    di: UnitInterval = 1.0
    smallest_view: PositiveFraction = 0.8
    sgm: PositiveFloat = 0.8
    patchout: bool = False
    l2_weight: NonNegativeFloat = 0.0
