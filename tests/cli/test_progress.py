"""Progress lines in logs that are not a terminal."""

import threading

import robustify
from robustify.jobs.progress import ProgressReporter
from tests import tiny


def test_heartbeat_prints_progress_while_model_blocks(monkeypatch, capsys, toy_threat):
    monkeypatch.setattr("robustify.jobs.progress.HEARTBEAT_INTERVAL_SECONDS", 0.01)
    printed_event, print_message = threading.Event(), ProgressReporter.print_message

    def print_and_notify(reporter, message):
        print_message(reporter, message)
        printed_event.set()

    def predict(texts):
        printed_event.clear()
        assert printed_event.wait(timeout=30)
        return [[0.0, 2.0 if "good" in text else -2.0] for text in texts]

    monkeypatch.setattr(ProgressReporter, "print_message", print_and_notify)
    robustify.evaluate(predict, tiny.create_reviews(4), threat=toy_threat, attack=None)
    log = capsys.readouterr().err
    assert "] Loading\n" in log
    assert "] Evaluating under threat=words: 0 of 4 examples\n" in log
    assert "robustify-heartbeat" not in [thread.name for thread in threading.enumerate()]


def test_command_reports_status_in_every_training_phase(run_command, monkeypatch):
    heartbeat_states = {}

    def record_status(_, status):
        thread_names = [thread.name for thread in threading.enumerate()]
        heartbeat_states[status] = "robustify-heartbeat" in thread_names

    monkeypatch.setattr(ProgressReporter, "set_status", record_status)
    assert run_command("train", "trainer.max_steps=2", "eval.samples=4", "eval.queries=4") == 0
    expected_statuses = {"Loading", "Hardening: step 2 of 2", "Exporting the model"}
    assert expected_statuses <= heartbeat_states.keys()
    assert all(heartbeat_states.values())
