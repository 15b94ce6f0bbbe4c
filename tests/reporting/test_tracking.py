import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from robustify.errors import UsageError
from robustify.reporting.tracking import open_tracker
from tests.wandb_files import decode_items, read_history, read_records

LOGGER_CONFIG_DIRECTORY = Path(__file__).parents[2] / "conf" / "logger"
PRIVATE_TEXT = "a-private-review"


@pytest.fixture(autouse=True)
def request_paths(monkeypatch, tmp_path):
    """The paths requested from a local mock W&B server that answers 401. No account is set."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(401)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "home")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield paths
        server.shutdown()


def read_saved_paths(directory):
    return {file.path for record in read_records(directory, "files") for file in record.files}


def is_in_wandb_files(directory, text):
    paths = [path for path in (directory / "wandb").rglob("*") if path.is_file()]
    return any(text.encode() in path.read_bytes() for path in paths)


def test_default_run_logs_results_offline_without_user_data(
    hardened_report, report, write_run, tmp_path, request_paths, capfd
):
    directory = write_run(
        hardened_report, [(PRIVATE_TEXT, f"{PRIVATE_TEXT}!")], tmp_path / "评论 (1) [a]"
    )
    settings = yaml.safe_load((LOGGER_CONFIG_DIRECTORY / "wandb.yaml").read_text())
    with open_tracker(
        directory, {"seed": 3}, job_type="train", group="sweep", **settings
    ) as tracker:
        print(PRIVATE_TEXT)
        tracker.logger.log_metrics({"train/loss": 0.5}, step=1)
        tracker.log_report(hardened_report, {"l2": report})

    (run,) = read_records(directory, "run")
    assert (run.project, run.job_type, run.run_group) == ("robustify", "train", "sweep")
    assert decode_items(run.config.update)["seed"] == 3
    summaries = [decode_items(summary.update) for summary in read_records(directory, "summary")]
    assert any(summary.get("verdict") == "unset" for summary in summaries)
    rows = read_history(directory)
    latest_values = {key: value for row in rows for key, value in row.items()}
    assert latest_values["robust_accuracy"] == 0.55
    assert latest_values["before/robust_accuracy"] == 0.3
    assert latest_values["threats/l2/robust_accuracy"] == report.robust_accuracy
    assert latest_values["train/loss"] == 0.5
    x_key, y_key = "curves/size", "curves/robust_accuracy_by_size"
    curve = [(row[x_key], row[y_key]) for row in rows if y_key in row]
    assert curve == hardened_report.curves["size"]
    assert {"report.json", "summary.md"} <= read_saved_paths(directory)
    (report_copy,) = directory.glob("wandb/offline-run-*/files/report.json")
    assert report_copy.read_bytes() == (directory / "report.json").read_bytes()
    assert [record.exit_code for record in read_records(directory, "exit")] == [0]

    assert not is_in_wandb_files(directory, PRIVATE_TEXT) and not request_paths
    assert not list((tmp_path / "home").rglob("*wandb*"))
    assert capfd.readouterr() == (f"{PRIVATE_TEXT}\n", "")
    assert [name for name in os.environ if name.startswith("WANDB_")] == ["WANDB_BASE_URL"]


def test_family_success_rates_are_logged(hardened_evasion_report, write_run):
    directory = write_run(hardened_evasion_report)
    with open_tracker(directory, {}, job_type="train") as tracker:
        tracker.log_report(hardened_evasion_report)
    values = {key: value for row in read_history(directory) for key, value in row.items()}
    assert {key: value for key, value in values.items() if "families/" in key} == {
        "families/typo/success_rate": 0.25,
        "families/letter_case/success_rate": 0.5,
        "before/families/typo/success_rate": 0.75,
    }


def test_upload_examples_adds_user_data(report, write_run, tmp_path):
    directory = write_run(report, [(PRIVATE_TEXT, f"{PRIVATE_TEXT}!")])
    with open_tracker(directory, {}, job_type="evaluate", upload_examples=True) as tracker:
        tracker.log_report(report)
    assert {"report.html", "examples.jsonl"} <= read_saved_paths(directory)
    assert is_in_wandb_files(directory, PRIVATE_TEXT)


def test_settings_replaced_by_sweep_parameter_are_logged_under_another_key(tmp_path, monkeypatch):
    (tmp_path / "sweep.yaml").write_text("wandb_version: 1\nattack: {value: isma}\n")
    monkeypatch.setenv("WANDB_SWEEP_PARAM_PATH", str(tmp_path / "sweep.yaml"))
    config = {"attack": {"population": 8}, "threat": {"max_edits": 0.25}}
    with open_tracker(tmp_path, config, job_type="train") as tracker:
        actual = tracker.run.config.as_dict()
    assert actual == config | {"attack": "isma", "attack_settings": {"population": 8}}


def test_exception_fails_only_current_run(tmp_path):
    # Lightning handles SIGTERM by raising a SystemExit that has no code.
    with pytest.raises(SystemExit), open_tracker(tmp_path / "0", {}, job_type="train"):
        raise SystemExit
    with open_tracker(tmp_path / "1", {}, job_type="train"):
        pass
    assert [read_records(tmp_path / job, "exit")[0].exit_code for job in "01"] == [1, 0]
    assert len({read_records(tmp_path / job, "run")[0].run_id for job in "01"}) == 2


@pytest.mark.parametrize(
    ("mode", "environment"),
    [
        ("online", {"WANDB_MODE": "offline"}),
        (None, {"WANDB_MODE": "online"}),
        (None, {"WANDB_SWEEP_ID": "abc"}),
    ],
)
def test_online_mode_requires_api_key(tmp_path, monkeypatch, mode, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with (
        pytest.raises(UsageError, match="no API key"),
        open_tracker(tmp_path, {}, job_type="train", mode=mode),
    ):
        pass


def test_rejected_api_key_raises_usage_error(tmp_path, monkeypatch, request_paths):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    with (
        pytest.raises(UsageError, match="W&B"),
        open_tracker(tmp_path, {}, job_type="train", mode="online"),
    ):
        pass
    assert set(request_paths) == {"/graphql"}


@pytest.mark.parametrize("setting", [{"mode": False}, {"mode": "on"}, {"upload_examples": "no"}])
def test_open_tracker_rejects_invalid_settings(tmp_path, setting):
    with (
        pytest.raises(UsageError, match=r"logger\."),
        open_tracker(tmp_path, {}, job_type="train", **setting),
    ):
        pass


def test_only_rank_zero_starts_run(report, tmp_path):
    with open_tracker(tmp_path, {}, job_type="train", is_rank_zero=False) as tracker:
        tracker.log_report(report)
    assert not (tmp_path / "wandb").exists()


def test_disabled_tracker_imports_no_wandb_or_torch():
    settings = yaml.safe_load((LOGGER_CONFIG_DIRECTORY / "none.yaml").read_text())
    script = f"""
import pathlib, sys
from robustify.reporting.tracking import open_tracker
with open_tracker(pathlib.Path("run"), {{}}, job_type="train", **{settings}) as tracker:
    assert tracker.logger is False
assert not {{"wandb", "pytorch_lightning", "torch"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
