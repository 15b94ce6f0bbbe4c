"""The `training.*` configuration group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from pydantic import with_config

from robustify.errors import UsageError
from robustify.threats.base import Threat
from robustify.threats.text.evasion import EvasionThreat
from robustify.validation import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFraction,
    PositiveInt,
    UnitInterval,
    validate_fields,
)


@with_config(extra="forbid")
class AugmentationConfig(TypedDict):
    """The parameters of `augment_images`."""

    shift: UnitInterval
    flip: bool


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Training hyperparameters.

    conf/train.yaml documents each field and holds its default; conf/victim overrides it per model.

    Raises:
        UsageError: A value is out of range, or `consistency` is set without `keep_clean`.
    """

    batch_size: PositiveInt
    learning_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat
    warmup_epochs: NonNegativeInt
    adversarial_share: PositiveFraction
    queries: PositiveInt | None
    keep_clean: bool
    families: list[str] | None
    blend: NonNegativeFloat
    consistency: NonNegativeFloat
    embedding_noise: NonNegativeFloat
    embedding_steps: PositiveInt
    ramp: NonNegativeFloat
    augment: AugmentationConfig | None
    validations: PositiveInt
    validation_samples: PositiveInt
    validation_queries: PositiveInt
    max_clean_drop: UnitInterval | None

    def __post_init__(self) -> None:
        validate_fields(self, "training")
        if self.consistency and not self.keep_clean:
            raise UsageError(
                f"training.consistency={self.consistency:g} compares adversarial examples with "
                "their clean rows, which training.keep_clean=false removes. Use objective=trades, "
                "or set training.consistency=0."
            )

    def select_threats(self, threats: Sequence[Threat]) -> list[Threat]:
        """Return the threats to train on.

        Args:
            threats: The threats that the model is evaluated under.

        Returns:
            `threats`, in which each evasion threat has `families` instead of its own families.

        Raises:
            UsageError: `families` is invalid, or is set without an evasion threat.
        """
        has_evasion_threat = any(isinstance(threat, EvasionThreat) for threat in threats)
        if self.families is not None and not has_evasion_threat:
            raise UsageError(
                f"training.families={self.families} applies only to threat=evasion. "
                "Select that threat, or remove training.families."
            )
        return list(map(self._select_families, threats))

    def _select_families(self, threat: Threat) -> Threat:
        if not isinstance(threat, EvasionThreat):
            return threat
        try:
            return threat.select_families(self.families)
        except UsageError as error:
            message = str(error).removeprefix("threat.").replace("families=", "training.families=")
            raise UsageError(message) from None
