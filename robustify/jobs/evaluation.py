"""The evaluation job: measure one victim under one or more threats."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from robustify.attacks.replay import Replay
from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.evaluation.evaluator import Evaluator
from robustify.evaluation.gate import Gate
from robustify.evaluation.plan import AttackChoice
from robustify.evaluation.report import Finding, Report
from robustify.jobs.context import JobContext
from robustify.jobs.runner import get_threat_directory
from robustify.jobs.threats import SINGLE_THREAT_MESSAGE
from robustify.reporting.examples import open_example_log
from robustify.reporting.tracking import Tracker
from robustify.runtime.precision import uses_bfloat16
from robustify.threats.base import Threat
from robustify.victims.base import Victim


@dataclass(frozen=True, kw_only=True)
class EvaluationJob:
    """Evaluates `victim` on the test split of `corpus`. Run it with `run_job`.

    Attributes:
        victim: The model, on the device that it is evaluated on.
        corpus: The data, before label alignment.
        threats: The threats by name. The first one's results are in the run directory's root.
        attack: The attack to run, `"auto"` for the suite, or None for clean accuracy only.
        gate: The thresholds, which apply under every threat.
        samples: The sample size, or None for the whole split. A replay uses all of its examples.
        queries: The query budget for each example, or None for the attacks' default.
        seed: The seed of the sample and of the attacks.
        precision: `"auto"` or 32.
        model_name: The report's `model` field.
        context: The job's outputs and processes.
    """

    victim: Victim
    corpus: Corpus
    threats: Mapping[str, Threat]
    attack: AttackChoice
    gate: Gate
    samples: int | None
    queries: int | None
    seed: int
    precision: str | int
    model_name: str = ""
    context: JobContext = field(default_factory=JobContext)

    @cached_property
    def aligned_corpus(self) -> Corpus:
        """The corpus with aligned labels; for a replay, only the earlier run's examples."""
        corpus = self.victim.align_labels(self.corpus)
        if isinstance(self.attack, Replay):
            return self.attack.select_examples(corpus, self.victim)
        return corpus

    def validate_settings(self) -> None:
        """Raise `UsageError` if a setting is invalid under any of the threats."""
        uses_bfloat16(self.precision, self.victim.device)  # rejects an invalid `precision`
        if len(self.threats) > 1 and (self.gate.baseline or isinstance(self.attack, Replay)):
            raise UsageError(SINGLE_THREAT_MESSAGE)
        for threat in self.threats.values():
            self._create_evaluator(threat).validate_settings(self.victim, self.aligned_corpus)

    def create_reports(self, tracker: Tracker) -> dict[str, Report]:
        """Evaluate the victim, and return its report under each threat."""
        reports = self.evaluate_threats(self.model_name, self.context.output_path)
        return {name: self._suggest_hardening(report) for name, report in reports.items()}

    def evaluate_threats(self, model_name: str, output_path: Path | None) -> dict[str, Report]:
        """Evaluate the victim's current weights under each threat.

        Args:
            model_name: The reports' `model` field.
            output_path: The directory for examples.jsonl, or None to write no examples.

        Returns:
            The reports by threat name.
        """
        reports: dict[str, Report] = {}
        for name in self.threats:
            directory = output_path
            if output_path and reports:
                directory = get_threat_directory(output_path, name)
            reports[name] = self._evaluate_threat(name, model_name, directory)
        return reports

    def _suggest_hardening(self, report: Report) -> Report:
        """Add the command that trains against the evasion threat, if an attack succeeded."""
        if not (report.families and report.outcomes["broken"]):
            return report
        is_trainable = next(self.victim.parameters(), None) is not None
        model = self.context.config.get("model") if is_trainable else None
        model_setting = shlex.quote(f"model={model or 'MODEL'}")
        command = f"python train.py attack=isma {model_setting}"
        message = f"To harden the model's torch weights, run: {command} data.path=TRAINING_DATA"
        return replace(report, findings=[*report.findings, Finding("next_step", "note", message)])

    def _evaluate_threat(self, name: str, model_name: str, directory: Path | None) -> Report:
        evaluator, corpus = self._create_evaluator(self.threats[name]), self.aligned_corpus
        distributed, progress = self.context.distributed, self.context.progress
        shard_size = len(distributed.get_shard(evaluator.draw_split(corpus)))
        resumed_counts = []
        with (
            open_example_log(directory) as write_example,
            progress.track_examples(
                f"Evaluating under threat={name}", shard_size
            ) as add_completed_examples,
        ):

            def record_progress(completed_count: int, resumed_count: int) -> None:
                resumed_counts.append(resumed_count)
                add_completed_examples(completed_count)

            report = evaluator.run(
                self.victim,
                corpus,
                model_name=model_name,
                on_progress=record_progress,
                on_example=write_example,
            )
        if resumed_total := sum(distributed.all_gather(sum(resumed_counts))):
            progress.print_message(
                f"Resumed: an earlier run had evaluated {resumed_total} of {report.samples} "
                "examples."
            )
        return report

    def _create_evaluator(self, threat: Threat) -> Evaluator:
        return Evaluator(
            threat=threat,
            attack=self.attack,
            samples=None if isinstance(self.attack, Replay) else self.samples,
            queries=self.queries,
            seed=self.seed,
            precision=self.precision,
            gate=self.gate,
            distributed=self.context.distributed,
            store_directory=self.context.progress_path,
        )
