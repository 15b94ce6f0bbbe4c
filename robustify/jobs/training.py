"""The training job: warm up, evaluate, harden, export and evaluate again."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from robustify.attacks.base import Attack
from robustify.attacks.replay import NO_TRAINING_MESSAGE, Replay
from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.evaluation.report import FamilyResult, Metrics, Report
from robustify.jobs.context import JobContext
from robustify.jobs.evaluation import EvaluationJob
from robustify.jobs.manifest import MODEL_DIRECTORY, REJECTED_MODEL_DIRECTORY
from robustify.reporting.tracking import Tracker
from robustify.runtime.atomic_files import replace_atomically
from robustify.threats.base import Threat
from robustify.training.config import TrainingConfig
from robustify.training.hardening import Hardening
from robustify.victims.preprocessing_hash import compute_preprocessing_hash

_PHASE_DESCRIPTIONS = {"warmup": "Warming up", "train": "Hardening"}
_KEYS_WITHOUT_EFFECT_ON_WEIGHTS = ("output", "logger", "eval", "gate")


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """Hardens the victim of `evaluation` in place and exports it. Run it with `run_job`.

    Attributes:
        evaluation: The victim, corpus, threats and settings of the evaluations before and after
            training. Its context must have a directory. The `auto` suite always runs, and its
            `attack` runs in addition only if the gate has a robustness threshold.
        attack: The attack that generates training examples, or None for clean training.
        training_config: The `training.*` settings.
        trainer_options: Keyword arguments of Lightning's `Trainer`.
    """

    evaluation: EvaluationJob
    attack: Attack | None
    training_config: TrainingConfig
    trainer_options: Mapping[str, Any]

    @property
    def context(self) -> JobContext:
        return self.evaluation.context

    @property
    def threats(self) -> Mapping[str, Threat]:
        return self.evaluation.threats

    def validate_settings(self) -> None:
        """Raise `UsageError` if an evaluation or training setting is invalid."""
        if isinstance(self.attack, Replay):
            raise UsageError(NO_TRAINING_MESSAGE)
        self._suite_evaluation.validate_settings()
        # The constructor of `Hardening` validates the training settings.
        self._create_hardening(logger=False, checkpoint_directory=None)

    def create_reports(self, tracker: Tracker) -> dict[str, Report]:
        """Train and export the victim, and return its report under each threat."""
        evaluation, progress = self._suite_evaluation, self.context.progress
        assert self.context.progress_path
        resume_key = self.context.distributed.run_on_rank_zero(self._compute_resume_key)
        hardening = self._create_hardening(tracker.logger, self.context.progress_path / resume_key)
        splits = evaluation.aligned_corpus.splits
        row_counts = ", ".join(f"{len(split)} {name}" for name, split in splits.items())
        progress.print_message(f"Rows: {row_counts}.")
        hardening.warm_up()
        metrics_before: dict[str, Metrics] = {}
        if not evaluation.victim.untrained:
            reports = evaluation.evaluate_threats("the unhardened model", None)
            metrics_before = {name: _extract_metrics(report) for name, report in reports.items()}
        progress.set_status(_PHASE_DESCRIPTIONS["train"])
        result = hardening.run_hardening()
        export_path = self._export_victim(
            MODEL_DIRECTORY if result.is_clean_drop_allowed else REJECTED_MODEL_DIRECTORY
        )
        reports = evaluation.evaluate_threats(str(export_path), self.context.output_path)
        return {
            name: result.apply_to(
                replace(
                    report,
                    before=metrics_before.get(name),
                    families=self._mark_trained_families(report, threat),
                )
            )
            for (name, report), threat in zip(reports.items(), hardening.threats, strict=True)
        }

    def _mark_trained_families(self, report: Report, threat: Threat) -> list[FamilyResult]:
        trained_names = threat.describe().get("families", ()) if self.attack else ()
        return [replace(family, trained=family.name in trained_names) for family in report.families]

    @cached_property
    def _suite_evaluation(self) -> EvaluationJob:
        attack = self.evaluation.attack if self.evaluation.gate.has_robustness_requirement else None
        return replace(self.evaluation, attack=attack or "auto")

    @property
    def _directory(self) -> Path:
        assert self.context.directory
        return self.context.directory.path

    def _create_hardening(self, logger: Any, checkpoint_directory: Path | None) -> Hardening:
        evaluation = self._suite_evaluation
        default_options = {"logger": logger, "default_root_dir": self._directory}
        return Hardening(
            victim=evaluation.victim,
            corpus=evaluation.aligned_corpus,
            threats=self.training_config.select_threats(list(self.threats.values())),
            attack=self.attack,
            training_config=self.training_config,
            precision=evaluation.precision,
            seed=evaluation.seed,
            trainer_options=default_options | dict(self.trainer_options),
            distributed=self.context.distributed,
            checkpoint_directory=checkpoint_directory,
            print_message=self.context.progress.print_message,
            on_progress=self._report_step,
        )

    def _report_step(self, phase: str, step: int, total_steps: int) -> None:
        description = _PHASE_DESCRIPTIONS[phase]
        self.context.progress.set_status(f"{description}: step {step} of {total_steps}")

    def _export_victim(self, name: str) -> Path:
        self.context.progress.set_status("Exporting the model")
        if self.context.distributed.is_rank_zero:
            with replace_atomically(self._directory / name) as temporary_path:
                self.evaluation.victim.save(temporary_path)
        return self._directory / name

    def _compute_resume_key(self) -> str:
        """Hash everything that affects the trained weights."""
        evaluation = self._suite_evaluation
        surrogates = [self.attack.surrogate] if self.attack and self.attack.surrogate else []
        inputs = (
            {
                key: value
                for key, value in self.context.config.items()
                if key not in _KEYS_WITHOUT_EFFECT_ON_WEIGHTS
            },
            (self.attack, self.training_config, evaluation.seed, evaluation.precision),
            {key: value for key, value in self.trainer_options.items() if key != "logger"},
            [threat.describe() for threat in self.threats.values()],
            self.context.distributed.world_size,
            [
                (repr(model), model.compute_weights_hash(), compute_preprocessing_hash(model))
                for model in (evaluation.victim, *surrogates)
            ],
            evaluation.corpus.fingerprint or _compute_corpus_hash(evaluation.corpus),
        )
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def _extract_metrics(report: Report) -> Metrics:
    return Metrics(**{field.name: getattr(report, field.name) for field in fields(Metrics)})


def _compute_corpus_hash(corpus: Corpus) -> str:
    """Hash the examples of a corpus that has no fingerprint because it was not read from files."""
    digest = hashlib.sha256(repr(corpus.classes).encode())
    for name, split in corpus.splits.items():
        for example in split:
            is_text = isinstance(example.input, str | tuple)
            digest.update(repr((name, example.label, is_text and example.input)).encode())
            digest.update(b"" if is_text else example.input.tobytes())
    return digest.hexdigest()
