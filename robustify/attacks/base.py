"""The base class of all attacks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from robustify.attacks.state import AttackState
from robustify.data.examples import Modality
from robustify.errors import UsageError
from robustify.threats.base import Threat
from robustify.validation import validate_fields
from robustify.victims.base import Victim
from robustify.victims.oracle import Oracle

MAX_LISTED_CLASSES = 10


@dataclass(kw_only=True)
class Attack(ABC):
    """An algorithm that searches a threat model. It proposes changes, and the runner verifies them.

    The fields of a subclass are validated against their type annotations.

    Args:
        target: The target class, by index or name, or `random`. By default the attack is
            untargeted.
        surrogate: A model whose gradients are used instead of the victim's.

    Raises:
        UsageError: A field does not satisfy its annotation.
    """

    name: ClassVar[str]
    modality: ClassVar[Modality]
    needs_gradients: ClassVar[bool] = False
    minimizer: ClassVar[Attack | None] = None
    """The attack that reduces the size of this attack's adversarial examples in an evaluation."""

    target: int | str | None = None
    surrogate: Victim | None = None

    def __post_init__(self) -> None:
        validate_fields(self, "attack")

    @abstractmethod
    def get_default_query_budget(self, threat: Threat) -> int:
        """Return the default number of queries per example under `threat`."""

    @abstractmethod
    def search(self, oracle: Oracle, threat: Threat, states: Sequence[AttackState]) -> None:
        """Set each state's `result.change`, and count its queries in `budget.used`.

        Args:
            oracle: The victim's logits.
            threat: The admissible changes.
            states: The examples to attack. No `budget.used` may exceed its `budget.limit`.
        """

    def get_target(self, state: AttackState, label_names: Sequence[str]) -> int | None:
        """Return the target class index for `state`, or None if the attack is untargeted."""
        if self.target is None:
            return None
        if str(self.target) in label_names:
            return label_names.index(str(self.target))
        if self.target == "random":
            other_classes = np.delete(np.arange(len(label_names)), state.example.label)
            return int(state.create_rng("target").choice(other_classes))
        return int(self.target)

    def validate_compatibility(self, victim: Victim, threat: Threat) -> None:
        """Check that this attack supports `victim` and `threat`.

        Raises:
            UsageError: The modalities differ, `target` is not a class of `victim`, the surrogate
                has different classes, or `needs_gradients` is set and no model is differentiable.
        """
        components = {"model": victim, "threat": threat, "surrogate": self.surrogate}
        for role, component in components.items():
            if component is not None and component.modality != self.modality:
                raise UsageError(
                    f"attack={self.name} requires modality {self.modality}, but the {role} has "
                    f"modality {component.modality}. Choose another attack, or attack=auto."
                )
        label_names = victim.label_names
        if str(self.target) not in (
            "None",
            "random",
            *label_names,
            *map(str, range(len(label_names))),
        ):
            raise UsageError(
                f"attack.target={self.target} is not one of the model's classes "
                f"({', '.join(label_names[:MAX_LISTED_CLASSES])}), a class index, or random."
            )
        gradient_model = self.surrogate or victim
        if self.modality == "text" and len(gradient_model.label_names) != len(label_names):
            raise UsageError(
                f"attack.surrogate must have the same classes as the model, but has "
                f"{len(gradient_model.label_names)} instead of {len(label_names)}."
            )
        if self.needs_gradients and not gradient_model.differentiable:
            raise UsageError(
                f"attack={self.name} needs gradients, which this model does not provide. "
                "Use attack=auto, or set attack.surrogate to a differentiable model."
            )
