"""Replay: an earlier run's adversarial examples, evaluated on another model at one query each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import SkipValidation
from torch import Tensor

from robustify.attacks.base import Attack
from robustify.attacks.state import AttackState
from robustify.data.examples import Corpus, Text
from robustify.data.images import read_image
from robustify.errors import UsageError
from robustify.threats.base import Threat
from robustify.threats.text.base import TextThreat
from robustify.victims.base import Victim
from robustify.victims.oracle import Oracle

NO_TRAINING_MESSAGE = (
    "attack=replay contains adversarial examples from the test split, and cannot be trained on. "
    "Train with another attack, then replay with evaluate."
)
SAME_DATA_REMEDY = "Use that run's data settings and seed, which are in its config.yaml."

type StoredInput = Text | Path
"""A text, a pair of texts, or the path of a PNG file."""


@dataclass(kw_only=True)
class Replay(Attack):
    """Propose the adversarial examples of an earlier run. `load_replay` creates it from files.

    Args:
        adversarial_examples: For each example id, the clean input and its adversarial example.
        example_ids: The ids of all the examples that the earlier run evaluated.
        earlier_threat: The `describe()` output of the earlier run's threat.
        report_directory: The earlier run's output directory.
        partial: Whether to skip adversarial examples outside the threat, instead of rejecting them.
    """

    name = "replay"

    adversarial_examples: SkipValidation[Mapping[int, tuple[StoredInput, StoredInput]]]
    example_ids: Sequence[int]
    earlier_threat: Mapping[str, Any] = field(default_factory=dict)
    report_directory: Path | None = None
    partial: bool = False

    def get_default_query_budget(self, threat: Threat) -> int:
        return 1

    def select_examples(self, corpus: Corpus, victim: Victim) -> Corpus:
        """Return `corpus` with exactly the earlier run's examples as its test split.

        Raises:
            UsageError: An example is missing from the test split, or has another input there.
        """
        test_split = corpus.splits["test"]
        test_split = test_split.select(np.flatnonzero(np.isin(test_split.ids, self.example_ids)))
        if missing_count := len(self.example_ids) - len(test_split):
            raise UsageError(
                f"{missing_count} of the {len(self.example_ids)} examples of the run to replay "
                f"are not in this test split. {SAME_DATA_REMEDY}"
            )
        for example_id in self.adversarial_examples:
            self._validate_input(example_id, victim.prepare_input(test_split.fetch(example_id)))
        note = (
            f"Replaying {len(self.adversarial_examples)} adversarial examples, on the earlier "
            f"run's {len(test_split)} examples."
        )
        if self.partial:
            note += " Adversarial examples outside this threat are skipped."
        splits = corpus.splits | {"test": test_split}
        return replace(corpus, splits=splits, notes=(*corpus.notes, note))

    def validate_compatibility(self, victim: Victim, threat: Threat) -> None:
        """Check that `threat` admits the adversarial examples, or with `partial` at least one.

        Raises:
            UsageError: An adversarial example is outside `threat`; with `partial`, all of them are.
        """
        total_count = len(self.adversarial_examples)
        outside_count = sum(
            self._find_change(threat, example_id) is None
            for example_id in self.adversarial_examples
        )
        if outside_count == 0 or (self.partial and outside_count < total_count):
            return
        message = (
            f"{outside_count} of the {total_count} adversarial examples to replay are outside "
            "this threat"
        )
        if differences := self._format_threat_differences(threat):
            message += f" (the earlier threat had {differences})"
        message += ". Use the threat in that run's config.yaml"
        if outside_count < total_count:
            message += ", or skip them with attack.partial=true"
        raise UsageError(message + ".")

    def search(self, oracle: Oracle, threat: Threat, states: Sequence[AttackState]) -> None:
        for state in states:
            if state.training:
                raise UsageError(NO_TRAINING_MESSAGE)
            if state.example.id in self.adversarial_examples:
                self._validate_input(state.example.id, state.example.input)
                state.result.change = self._find_change(threat, state.example.id)
                if state.result.change is not None:
                    state.budget.used += 1  # the runner's confirmation

    def _format_threat_differences(self, threat: Threat) -> str:
        description = threat.describe()
        differences = {
            key: value
            for key, value in self.earlier_threat.items()
            if description.get(key) != value
        }
        if "name" in differences:
            differences = {"name": differences["name"]}
        return ", ".join(f"{key} {value}" for key, value in differences.items())

    def _find_change(self, threat: Threat, example_id: int) -> Any:
        """Return the change in the representation of `threat`, or None if it is inadmissible."""
        original, adversarial = map(_load_input, self.adversarial_examples[example_id])
        if isinstance(original, Tensor) != (threat.modality == "image"):
            return None
        if isinstance(threat, TextThreat):
            return threat.space(original).find_edits(adversarial) or None
        return adversarial if threat.admits(original, adversarial) else None

    def _validate_input(self, example_id: int, current_input: Any) -> None:
        """Raise `UsageError` unless `current_input` equals the earlier run's clean input."""
        earlier_input = _load_input(self.adversarial_examples[example_id][0])
        if isinstance(earlier_input, Tensor) and isinstance(current_input, Tensor):
            if earlier_input.shape != current_input.shape:
                earlier_size, current_size = (
                    "x".join(map(str, image.shape[1:])) for image in (earlier_input, current_input)
                )
                raise UsageError(
                    f"The adversarial examples to replay are {earlier_size} images, but this "
                    f"model takes {current_size}, and resizing would remove the perturbation. "
                    "Use attack=auto."
                )
            if not torch.equal(earlier_input, current_input):
                raise UsageError(
                    f"Image {example_id} is not the one in the run to replay. {SAME_DATA_REMEDY} "
                    "The two models must also resize and crop identically."
                )
        elif type(earlier_input) is not type(current_input) or earlier_input != current_input:
            raise UsageError(
                f"Example {example_id} is not the one in the run to replay. {SAME_DATA_REMEDY}"
            )


def _load_input(stored_input: StoredInput) -> Any:
    if not isinstance(stored_input, Path):
        return stored_input
    pixels = torch.from_numpy(np.array(read_image(stored_input, str(stored_input))))
    return pixels.permute(2, 0, 1).contiguous().float() / 255
