"""Weights & Biases: one run per job, offline unless configured otherwise."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import StrictBool

from robustify.errors import UsageError
from robustify.evaluation.report import Metrics, Report
from robustify.reporting.charts import downsample_curve
from robustify.reporting.examples import EXAMPLES_FILENAME
from robustify.reporting.files import HTML_FILENAME, REPORT_FILENAME, SUMMARY_FILENAME
from robustify.reporting.formatting import escape_unprintable
from robustify.validation import validate_value

if TYPE_CHECKING:
    from pytorch_lightning.loggers import WandbLogger
    from wandb import Run

type Mode = Literal["offline", "online", "disabled"]

METRIC_NAMES = (
    "samples",
    "clean_accuracy",
    "robust_accuracy",
    "balanced_robust_accuracy",
    "success_rate",
    "proven",
    "mean_size",
    "attack_seconds",
    "split_clean_accuracy",
)


@dataclass
class Tracker:
    """A job's connection to W&B.

    Attributes:
        directory: The job's output directory.
        enabled: Whether the job logs to W&B.
        run: The W&B run; None when disabled, and on every rank but 0.
        upload_examples: Whether the run includes the files that contain the user's data.
    """

    directory: Path
    enabled: bool
    run: Run | None = None
    upload_examples: bool = False

    @cached_property
    def logger(self) -> WandbLogger | Literal[False]:
        """The logger for Lightning's Trainer; lazy, because evaluation does not need Lightning."""
        if not self.enabled:
            return False
        from pytorch_lightning.loggers import WandbLogger

        if self.run:
            # WandbLogger defines this axis only on a run that it has started itself.
            self.run.define_metric("*", step_metric="trainer/global_step")
        return WandbLogger(experiment=self.run, save_dir=self.directory)

    def log_report(self, report: Report, other_reports: dict[str, Report] | None = None) -> None:
        """Log the metrics and attach the files that `write_report` has written.

        Args:
            report: The report under the primary threat.
            other_reports: The reports under the additional threats, by threat name.
        """
        if self.run is None:
            return
        import wandb

        self.run.summary.update({"verdict": report.gate.verdict, "reasons": report.gate.reasons})
        reports_by_prefix = {"": report} | {
            f"threats/{name}/": other_report for name, other_report in (other_reports or {}).items()
        }
        for prefix, threat_report in reports_by_prefix.items():
            _log_metrics(self.run, threat_report, prefix)
            if threat_report.before:
                _log_metrics(self.run, threat_report.before, f"{prefix}before/")
        filenames = [REPORT_FILENAME, SUMMARY_FILENAME]
        if self.upload_examples:
            filenames += [HTML_FILENAME, EXAMPLES_FILENAME]
            html = (self.directory / HTML_FILENAME).read_text("utf-8")
            self.run.log({"report": wandb.Html(html, inject=False, data_is_not_path=True)})
        for filename in filenames:
            path = self.directory / filename
            self.run.save(path, base_path=self.directory, policy="now", glob=False)


@contextmanager
def open_tracker(
    directory: Path,
    config: dict[str, Any],
    *,
    job_type: str,
    is_rank_zero: bool = True,
    group: str | None = None,
    mode: str | None = None,
    project: str | None = None,
    entity: str | None = None,
    name: str | None = None,
    upload_examples: bool = False,
) -> Iterator[Tracker]:
    """Yield a tracker whose run ends with the block, and fails if the block raises.

    Args:
        directory: The job's output directory, which receives the `wandb` subdirectory.
        config: The job's configuration.
        job_type: `train` or `evaluate`.
        is_rank_zero: Whether this process starts the run.
        group: The W&B group, shared by a multirun's jobs.
        mode: `offline`, `online` or `disabled`. None uses `WANDB_MODE`, and otherwise `online`
            under a sweep agent and `offline` elsewhere.
        project: The W&B project. None uses `WANDB_PROJECT`, and otherwise `robustify`.
        entity: The W&B user or team.
        name: The run's display name.
        upload_examples: Whether to add report.html, examples.jsonl and the console output.

    Raises:
        UsageError: A setting is invalid, the API key is missing or rejected, or W&B cannot start.
    """
    mode = _resolve_mode(mode)
    validate_value("logger.upload_examples", upload_examples, StrictBool)
    directory = directory.resolve()
    if mode == "disabled" or not is_rank_zero:
        yield Tracker(directory, enabled=mode != "disabled")
        return
    directory.mkdir(parents=True, exist_ok=True)
    with _open_session(directory, mode):
        run = _start_run(
            console="auto" if upload_examples else "off",
            dir=directory,
            config=config,
            job_type=job_type,
            group=group,
            project=project or os.environ.get("WANDB_PROJECT", "robustify"),
            entity=entity,
            name=None if name is None else str(name),
        )
        exit_code = 1
        try:
            _log_overwritten_settings(run, config)
            yield Tracker(directory, enabled=True, run=run, upload_examples=upload_examples)
            exit_code = 0
        finally:
            run.finish(exit_code)


def _log_metrics(run: Run, metrics: Metrics, prefix: str) -> None:
    values = {name: getattr(metrics, name) for name in METRIC_NAMES}
    lower_bound, upper_bound = metrics.robust_accuracy_interval
    values |= {"robust_accuracy_low": lower_bound, "robust_accuracy_high": upper_bound}
    for attack in metrics.attacks:
        values[f"attacks/{escape_unprintable(attack.name)}/success_rate"] = attack.success_rate
    for family in metrics.families:
        values[f"families/{family.name}/success_rate"] = family.success_rate
    # Logged to the history, not only the summary, because a sweep controller reads the history.
    run.log({prefix + name: value for name, value in values.items() if value is not None})
    for name, curve in metrics.curves.items():
        x_key, y_key = f"{prefix}curves/{name}", f"{prefix}curves/robust_accuracy_by_{name}"
        run.define_metric(x_key, hidden=True, summary="none")
        run.define_metric(y_key, step_metric=x_key, summary="none")
        for cost, accuracy in downsample_curve(curve):
            run.log({x_key: cost, y_key: accuracy})


def _log_overwritten_settings(run: Run, config: dict[str, Any]) -> None:
    """Log as `KEY_settings` each config group that a sweep parameter has replaced and locked."""
    if overwritten_settings := {
        f"{key}_settings": value
        for key, value in config.items()
        if isinstance(value, dict) and not isinstance(run.config.get(key), dict)
    }:
        run.config.update(overwritten_settings)


def _resolve_mode(mode: str | None) -> str:
    if mode is not None:
        return validate_value("logger.mode", mode, Mode)
    default_mode = "online" if os.environ.get("WANDB_SWEEP_ID") else "offline"
    return validate_value("WANDB_MODE", os.environ.get("WANDB_MODE") or default_mode, Mode)


@contextmanager
def _open_session(directory: Path, mode: str) -> Iterator[None]:
    """Set the variables that W&B's service reads only from the environment, then restore them."""
    variables = {
        "WANDB_MODE": mode,
        "WANDB_SILENT": "true",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CACHE_DIR": str(directory / "wandb" / "cache"),
        "WANDB_DATA_DIR": str(directory / "wandb" / "data"),
    }
    previous_values = {key: os.environ[key] for key in variables if key in os.environ}
    os.environ.update(variables)
    import wandb

    try:
        yield
    finally:
        wandb.teardown()
        for key in variables:
            os.environ.pop(key, None)
        os.environ.update(previous_values)


def _start_run(console: Literal["auto", "off"], **init_arguments: Any) -> Run:
    import wandb

    settings = wandb.Settings(
        console=console,
        # Files are copied, so that the run can be synced after its directory has moved.
        symlink=False,
        save_code=False,
        disable_git=True,
        x_save_requirements=False,
        # Collecting machine details slows startup, and can query a cloud's metadata service.
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
    )
    remedy = "Run `wandb login` or set WANDB_API_KEY, or use logger.mode=offline."
    try:
        if os.environ["WANDB_MODE"] == "online" and not wandb.login(prompt=False, verify=False):
            raise UsageError(f"W&B is set to online but has no API key. {remedy}")
        return wandb.init(settings=settings, **init_arguments)
    except wandb.errors.AuthenticationError as error:
        raise UsageError(f"W&B rejected the API key ({error}). {remedy}") from None
    except wandb.Error as error:
        raise UsageError(f"W&B could not start ({error}). Fix that, or use logger=none.") from None
