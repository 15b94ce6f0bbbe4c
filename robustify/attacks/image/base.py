"""The base class of image attacks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

from robustify.attacks.base import Attack
from robustify.attacks.image.batch import Batch
from robustify.attacks.state import AttackState
from robustify.errors import UsageError
from robustify.threats.base import Threat
from robustify.threats.image.ball import Ball
from robustify.victims.base import Victim
from robustify.victims.image.base import ImageVictim
from robustify.victims.oracle import Oracle

MAX_BATCH_VALUES = 2**23
"""The number of pixel values in one `Batch`, which bounds memory for any number of images."""


@dataclass(kw_only=True)
class ImageAttack(Attack):
    """An attack that perturbs a batch of images. A subclass implements `run`.

    Attributes:
        needs_float32: Whether the attack compares score differences below bf16 resolution.
    """

    modality = "image"
    needs_float32: ClassVar[bool] = False

    @abstractmethod
    def run(self, batch: Batch) -> None:
        """Search within each image's query budget, and store the result in `batch.best_points`."""

    def search(self, oracle: Oracle, threat: Threat, states: Sequence[AttackState]) -> None:
        batch_size = max(1, MAX_BATCH_VALUES // states[0].example.input.numel())
        surrogate = cast(ImageVictim | None, self.surrogate)
        for start in range(0, len(states), batch_size):
            batch = Batch(oracle, cast(Ball, threat), states[start : start + batch_size], surrogate)
            batch.low_precision &= not self.needs_float32
            self.run(batch)
            batch.write_results()

    def validate_compatibility(self, victim: Victim, threat: Threat) -> None:
        super().validate_compatibility(victim, threat)
        has_other_classes = self.surrogate and self.surrogate.label_names != victim.label_names
        if has_other_classes and self.target is not None:
            raise UsageError(
                f"attack.target={self.target} needs an attack.surrogate with the same classes as "
                "the model. Choose another surrogate, or set attack.target=null."
            )
