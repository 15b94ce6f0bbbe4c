"""The two training phases: a clean warm-up for an untrained head, then adversarial training."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback

from robustify.attacks.base import Attack
from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.evaluation.report import Finding, Metrics, Report
from robustify.runtime.distributed import DistributedContext
from robustify.runtime.precision import uses_bfloat16
from robustify.threats.base import Threat
from robustify.training.batch_loader import BatchLoader
from robustify.training.blending import blend_substitutes
from robustify.training.callback import AdversarialExamples
from robustify.training.clean_drop import (
    AccuracyChange,
    compute_correct_mask,
    enforce_max_clean_drop,
    is_limit_exceeded,
)
from robustify.training.config import TrainingConfig
from robustify.training.module import Classifier
from robustify.training.resuming import PeriodicCheckpoint
from robustify.training.selection import BestCheckpoint
from robustify.training.state_files import is_valid_state_file, save_state_file
from robustify.training.trainer import (
    BatchSeeding,
    ProgressCallback,
    ProgressReporting,
    create_trainer,
    fit_classifier,
)
from robustify.training.validation_metrics import Validator
from robustify.victims.base import Victim

type PhaseSummary = dict[str, Any]
"""Plain data that is stored with a completed phase's weights."""


@dataclass(frozen=True, kw_only=True)
class HardeningResult:
    """The measurements of a hardening run.

    Attributes:
        findings: Notes on the selected checkpoint and on the training attack.
        validation_change: Clean predictions on validation rows, before and after hardening.
        test_change: Clean predictions on the whole test split, before and after hardening.
        max_clean_drop: The allowed loss of clean accuracy; None if there is no limit.
    """

    findings: list[Finding]
    validation_change: AccuracyChange
    test_change: AccuracyChange
    max_clean_drop: float | None

    @property
    def is_clean_drop_allowed(self) -> bool:
        """False if `apply_to` makes the verdict `fail`."""
        return self.max_clean_drop is None or not is_limit_exceeded(
            self.max_clean_drop, self.validation_change, self.test_change
        )

    def apply_to(self, report: Report) -> Report:
        """Add the findings and whole-split accuracies to `report`, and enforce `max_clean_drop`.

        Args:
            report: The evaluation of the hardened model, with `before` already set.

        Returns:
            A new report, whose verdict is `fail` if the limit is exceeded, even without a gate.
        """

        def set_split_accuracy[M: Metrics](metrics: M, accuracy: float) -> M:
            row_count = self.test_change.row_count
            return replace(metrics, split_samples=row_count, split_clean_accuracy=accuracy)

        before = report.before
        report = replace(
            set_split_accuracy(report, self.test_change.final_accuracy),
            before=before and set_split_accuracy(before, self.test_change.initial_accuracy),
            findings=report.findings + self.findings,
        )
        if self.max_clean_drop is None:
            return report
        return enforce_max_clean_drop(
            report, self.max_clean_drop, self.validation_change, self.test_change
        )


@dataclass(frozen=True, kw_only=True)
class _Phase:
    name: str
    training_config: TrainingConfig
    trainer_options: dict[str, Any]
    callbacks: Sequence[Callback] = ()
    create_summary: Callable[[], PhaseSummary] = dict


@dataclass(kw_only=True)
class Hardening:
    """Train `victim` in place: call `warm_up`, then `run_hardening`, on every rank.

    Args:
        victim: The model.
        corpus: The train, validation and test splits, with the victim's classes.
        threats: The threats to train against.
        attack: The training attack. None trains on clean batches, as a control.
        training_config: The hyperparameters.
        precision: `"auto"` uses bfloat16 where the hardware supports it; `32` never does.
        seed: The seed of batches, dropout and attacks.
        trainer_options: Arguments of Lightning's `Trainer`.
        distributed: The process group.
        checkpoint_directory: The directory for checkpoints, unique to this job's inputs. Training
            resumes from its contents. None disables checkpoints.
        print_message: Receives status messages.
        on_progress: Receives the phase name, the step and the total steps after each batch.

    Raises:
        UsageError: The victim is not trainable, `attack` does not support it or a threat, or
            `trainer_options` is invalid.
    """

    victim: Victim
    corpus: Corpus
    threats: Sequence[Threat]
    attack: Attack | None
    training_config: TrainingConfig
    precision: str | int = "auto"
    seed: int = 0
    trainer_options: dict[str, Any] = field(default_factory=dict)
    distributed: DistributedContext = field(default_factory=DistributedContext)
    checkpoint_directory: Path | None = None
    print_message: Callable[[str], None] = lambda message: None
    on_progress: ProgressCallback = lambda phase, step, total_steps: None

    def __post_init__(self) -> None:
        if not any(weight.requires_grad for weight in self.victim.parameters()):
            raise UsageError(
                "This model can be evaluated but not trained: it has no trainable parameters. "
                "Set model= to a PyTorch model."
            )
        is_bfloat16 = uses_bfloat16(self.precision, self.victim.device)
        default_options: dict[str, Any] = {"precision": "bf16-mixed" if is_bfloat16 else 32}
        self.trainer_options = default_options | self.trainer_options
        create_trainer(self.trainer_options, self.distributed)  # rejects invalid options early
        self._adversarial_callback = self._create_adversarial_callback()

    def warm_up(self) -> None:
        """Train an untrained head on clean data, as attacks on random weights are uninformative.

        Raises:
            OSError: A checkpoint cannot be written.
        """
        if self.victim.untrained and (epoch_count := self.training_config.warmup_epochs):
            self.print_message("Warming up on clean data.")
            self.victim.float()  # AdamW updates underflow in half-precision weights
            self._run_phase(
                _Phase(
                    name="warmup",
                    training_config=replace(self.training_config, embedding_noise=0.0),
                    trainer_options=self.trainer_options | {"max_epochs": epoch_count},
                )
            )

    def run_hardening(self) -> HardeningResult:
        """Blend embeddings, train adversarially, and load the best checkpoint into the victim.

        Returns:
            The measurements, which `HardeningResult.apply_to` adds to the final report.

        Raises:
            OSError: A checkpoint cannot be written.
        """
        self.print_message(f"Hardening with attack={self.attack.name if self.attack else 'none'}.")
        victim, config, splits = self.victim, self.training_config, self.corpus.splits
        max_clean_drop = None if victim.untrained else config.max_clean_drop
        # Both baselines precede blending, so that max_clean_drop includes its accuracy drop.
        initial_test_mask = compute_correct_mask(victim, splits["test"], self.distributed)
        validator = Validator(
            victim,
            splits["validation"],
            self.threats,
            config,
            self.precision,
            self.seed,
            self.distributed,
        )
        victim.float()  # AdamW updates underflow in half-precision weights
        selection = BestCheckpoint(validator, config.validations, max_clean_drop)
        callbacks: list[Callback] = [selection]
        if self._adversarial_callback:
            blend_substitutes(victim, splits["train"], self.threats, config.blend, self.seed)
            callbacks.append(self._adversarial_callback)
        summary = self._run_phase(
            _Phase(
                name="train",
                training_config=config,
                trainer_options=self.trainer_options,
                callbacks=callbacks,
                create_summary=lambda: self._summarize_hardening(selection),
            )
        )
        final_test_mask = compute_correct_mask(victim, splits["test"], self.distributed)
        return HardeningResult(
            findings=[Finding(**fields) for fields in summary["findings"]],
            validation_change=AccuracyChange(**summary["validation_change"]),
            test_change=AccuracyChange.from_masks(initial_test_mask, final_test_mask),
            max_clean_drop=max_clean_drop,
        )

    def _create_adversarial_callback(self) -> AdversarialExamples | None:
        if self.attack is None:
            return None
        return AdversarialExamples(
            self.attack,
            self.threats,
            victim=self.victim,
            queries=self.training_config.queries,
            share=self.training_config.adversarial_share,
            keep_clean=self.training_config.keep_clean,
            ramp=self.training_config.ramp,
            precision=self.precision,
            seed=self.seed,
        )

    def _summarize_hardening(self, selection: BestCheckpoint) -> PhaseSummary:
        findings = [Finding("checkpoint", "note", selection.describe_selection())]
        if self._adversarial_callback:
            generator = self._adversarial_callback.generator
            if generator.perturbed_row_count < generator.attacked_row_count / 2:
                message = (
                    f"The attack perturbed only {generator.perturbed_row_count} of "
                    f"{generator.attacked_row_count} training rows. "
                    "Choose another attack or threat."
                )
                findings.append(Finding("few_adversaries", "note", message))
        return {
            "findings": list(map(asdict, findings)),
            "validation_change": asdict(selection.best_metrics.clean_change),
        }

    def _run_phase(self, phase: _Phase) -> PhaseSummary:
        """Load the stored result of `phase`, or train it from its last valid checkpoint."""
        if self.checkpoint_directory is None:
            return self._train_phase(phase, checkpoint_path=None)
        result_path = self.checkpoint_directory / f"{phase.name}.pt"
        checkpoint_path = self.checkpoint_directory / f"{phase.name}.ckpt"
        if self._is_loadable_on_all_ranks(result_path):
            self.print_message("An earlier run finished this phase.")
            result = torch.load(result_path, "cpu", weights_only=True)
            self.victim.load_state_dict(result["weights"])
            self.victim.untrained = False
            return result["summary"]
        summary = self._train_phase(phase, checkpoint_path)
        if self.distributed.is_rank_zero:
            save_state_file({"weights": self.victim.state_dict(), "summary": summary}, result_path)
            checkpoint_path.unlink(missing_ok=True)
        return summary

    def _train_phase(self, phase: _Phase, checkpoint_path: Path | None) -> PhaseSummary:
        loader = BatchLoader(
            self.corpus.splits["train"],
            self.victim,
            phase.training_config,
            self.seed,
            self.distributed,
        )
        callbacks = [
            BatchSeeding(loader),
            *phase.callbacks,
            ProgressReporting(phase.name, self.on_progress),
        ]
        resume_path = None
        if checkpoint_path:
            callbacks.append(PeriodicCheckpoint(checkpoint_path, loader))
            if self._is_loadable_on_all_ranks(checkpoint_path):
                self.print_message("Resuming from the last checkpoint.")
                resume_path = checkpoint_path
        trainer = create_trainer(phase.trainer_options, self.distributed, callbacks)
        classifier = Classifier(self.victim, phase.training_config, phase.name)
        fit_classifier(trainer, classifier, loader, resume_path)
        return phase.create_summary()

    def _is_loadable_on_all_ranks(self, path: Path) -> bool:
        is_loadable = all(self.distributed.all_gather(is_valid_state_file(path)))
        if not is_loadable and path.exists():
            self.print_message(
                f"Ignoring {path}: it is truncated, corrupt or from another version."
            )
        return is_loadable
