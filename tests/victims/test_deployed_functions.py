"""Python functions as victims."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch

from robustify.cli.main import run_command_line
from robustify.data.examples import Corpus, Split
from robustify.data.labels import align_corpus_labels
from robustify.errors import UsageError
from robustify.evaluation.evaluator import Evaluator
from robustify.victims.batch_probe import SPOT_CHECK_INTERVAL
from robustify.victims.deployed.functions import ImageFunction, TextFunction
from robustify.victims.deployed.loading import load_deployed
from tests import tiny

DOCUMENTATION_FILE = Path(__file__).parents[2] / "docs" / "deployed.md"


def create_lookup_victim(scores, /, **options):
    """Create a victim whose inputs are the indices of `scores`, as strings."""
    return TextFunction(
        lambda texts: [scores[int(text)] for text in texts], tiny.CLASSES, **options
    )


def test_score_formats_give_equal_verdicts(toy_bert, toy_threat):
    predict = toy_bert.create_predictor(low_precision=False)

    def compute_margin(texts):
        return predict(texts).double().diff()[:, 0]

    functions = [
        predict,
        lambda texts: (20 * predict(texts)).double().softmax(1).tolist(),
        compute_margin,
        lambda texts: compute_margin(texts).sigmoid()[:, None],
    ]
    evaluator = Evaluator(threat=toy_threat, samples=8, queries=12, precision=32)
    expected = evaluator.run(toy_bert, tiny.create_corpus())
    reports = [
        evaluator.run(TextFunction(function, tiny.CLASSES), tiny.create_corpus())
        for function in functions
    ]
    assert reports[0].outcomes["broken"]
    for report in reports:
        assert report.outcomes["misclassified"] == expected.outcomes["misclassified"]
        assert report.outcomes == reports[0].outcomes


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([[0.2, 0.8], [0.5, 0.5]], [np.log(4), 0]),
        ([0.2, 0.8], [-np.log(4), np.log(4)]),
        ([[-3], [0.25]], [-3, 0.25]),
        ([[0.1, 0.3], [1.2, 0.1]], [0.2, -1.1]),
        (torch.tensor([[1, 3], [2, -2]], dtype=torch.bfloat16), [2, -4]),
    ],
)
def test_scores_are_converted_to_logits(scores, expected):
    assert create_lookup_victim(scores)(["0", "1"]).diff()[:, 0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_zero_probability_has_lowest_finite_logit(dtype):
    min_probability = np.finfo(dtype).smallest_subnormal
    scores = np.array([[0, 1], [min_probability, 1], [np.nan, 1], [np.inf, 0]], dtype)
    logits = create_lookup_victim(scores)(list("0123"))
    assert logits.isfinite().all(1).tolist() == [True, True, False, False]
    assert logits[0, 0] < logits[1, 0]


def test_score_type_is_inferred_once():
    victim = create_lookup_victim([-2.0, 0.25])
    assert [int(victim([text]).argmax()) for text in "01"] == [0, 1]
    victim = create_lookup_victim([0.25, -2.0])
    victim(["0"])
    with pytest.raises(UsageError, match=r"victim\.scores=logits"):
        victim(["1"])


@pytest.mark.parametrize(
    "output",
    [
        None,
        0.5,
        [0.5],
        [[1, 2, 3]] * 2,
        [[1], [2, 3]],
        ["1", "0"],
        [{}, {}],
        [[[1, 2], [3, 4]]] * 2,
        [0, 2],
    ],
)
def test_invalid_return_value_is_rejected(output):
    with pytest.raises(UsageError, match="The model"):
        TextFunction(lambda _: output, tiny.CLASSES)(["a", "b"])


def test_image_function_receives_bounded_copies():
    calls = []

    def compute_scores(batch):
        calls.append((batch.shape, batch.dtype))
        batch -= 0.5
        return batch.mean((2, 3))

    victim = ImageFunction(compute_scores, image_size=(4, 6), batch_size=3)
    pixels = torch.rand(5, 3, 4, 6)
    assert torch.allclose(victim(pixels), pixels.mean((2, 3)) - 0.5, atol=1e-6)
    assert set(calls) == {((row_count, 3, 4, 6), np.dtype("float32")) for row_count in (1, 2, 3)}
    corpus = Corpus("", "image", {"test": Split.from_inputs([None] * 2, [0, 1])}, ("0", "2"))
    assert align_corpus_labels(corpus, victim.label_names).splits["test"].labels.tolist() == [
        0,
        2,
    ]


def test_module_is_imported_from_working_directory(tmp_path, monkeypatch):
    (tmp_path / "toy_serving.py").write_text("def predict(texts): return [0.5] * len(texts)")
    monkeypatch.chdir(tmp_path)
    victim = load_deployed(
        "toy_serving:predict", corpus=tiny.create_corpus(), label_names="[差,好]"
    )
    assert victim.label_names == ("差", "好")


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("evaluate", "def predict(texts): raise KeyError('missing key')", "missing key"),
        ("evaluate", "def predict(texts): raise SystemExit(0)", "SystemExit"),
        ("evaluate", "def predict(texts): return [[1, 2]]", "shape (1, 2)"),
        ("evaluate", "def classify(texts): pass", "no attribute 'predict'"),
        ("evaluate", "predict = 3", "not a function"),
        ("train", "def predict(texts): pass", "not trained"),
    ],
)
def test_failing_function_exits_with_usage_error(
    command, code, message, reviews_directory, tmp_path, capsys
):
    (tmp_path / "model.py").write_text(code)
    arguments = [
        f"model={tmp_path}/model.py:predict",
        f"data.path={reviews_directory}",
        f"output={tmp_path}/out",
    ]
    arguments.append("victim.label_names=[negative,positive]")
    assert (
        run_command_line(
            [command, *arguments, "threat=words", "logger=none", "gate.min_robust_accuracy=0"]
        )
        == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out" / "report.json").exists()


def test_documented_http_example_runs(
    toy_bert, reviews_directory, lexicon_file, tmp_path, monkeypatch
):
    predict = toy_bert.create_predictor(low_precision=False)

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["texts"]
            self.send_response(200)
            self.end_headers()
            scores = predict(texts).softmax(1).tolist()
            self.wfile.write(json.dumps({"probabilities": scores}).encode())

    blocks = re.findall(r"```python\n(.*?)```", DOCUMENTATION_FILE.read_text("utf-8"), re.DOTALL)
    (tmp_path / "service.py").write_text(next(block for block in blocks if "urlopen" in block))
    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("SERVICE_URL", f"http://127.0.0.1:{server.server_port}/predict")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        arguments = "model=service.py:predict victim.label_names=[negative,positive] output=out"
        arguments += " logger=none eval.samples=8 gate.min_robust_accuracy=0.9"
        files = [f"data.path={reviews_directory}", f"threat.lexicon={lexicon_file}"]
        exit_status = run_command_line(["evaluate", *arguments.split(), *files])
        server.shutdown()
    assert exit_status == 3
    rows = map(json.loads, (tmp_path / "out" / "examples.jsonl").read_text().splitlines())
    adversarial_rows = [row for row in rows if row["status"] == "broken"]
    assert adversarial_rows
    assert all(toy_bert([row["adversarial"]]).argmax() != row["label"] for row in adversarial_rows)


@pytest.mark.parametrize("score_type", ["auto", "probabilities"])
@pytest.mark.parametrize("scores", [[[0.9, 0.83], [0.2, 0.1]], [[1, 1], [0, 1]]])
def test_multi_label_scores_are_rejected(scores, score_type):
    with pytest.raises(UsageError, match="multi-label"):
        create_lookup_victim(scores, scores=score_type)(["0", "1"])
    assert create_lookup_victim(scores, scores="logits")(["0", "1"]).equal(torch.Tensor(scores))


def test_sigmoid_scores_are_rejected_when_later_row_does_not_sum_to_one():
    victim = create_lookup_victim([[0.99, 0.02], [0.41, 0.32]])
    victim(["0"])
    with pytest.raises(UsageError, match="multi-label"):
        victim(["1"])


def test_rounded_probabilities_are_accepted():
    victim = TextFunction(lambda texts: [[0.3, 0.3, 0.2, 0.1]] * len(texts))
    assert victim(["a"]).exp()[0].tolist() == pytest.approx([0.3, 0.3, 0.2, 0.1])


def compute_padded_scores(texts):
    """Average character codes over the padded length, as a model without a mask does."""
    padded_length = max(map(len, texts))
    return [[-1, sum(map(ord, text)) / padded_length - 94] for text in texts]


def test_batch_dependent_text_function_matches_single_inputs(toy_threat):
    texts = [text for text, _ in tiny.create_reviews(16)]
    labels = [int(np.argmax(compute_padded_scores([text]))) for text in texts]
    corpus = Corpus("", "text", {"test": Split.from_inputs(texts, labels)}, tiny.CLASSES, "en")
    victim, results = TextFunction(compute_padded_scores, tiny.CLASSES), []
    report = Evaluator(threat=toy_threat, queries=30).run(victim, corpus, on_example=results.append)
    assert report.clean_accuracy == 1 and report.outcomes["broken"]
    for result in results:
        if result.status == "broken":
            assert np.argmax(compute_padded_scores([result.adversarial])) != result.label


def test_spot_check_detects_late_batch_dependence():
    victim = TextFunction(compute_padded_scores, tiny.CLASSES)
    victim(["equal"] * 64)
    assert not victim.scorer.batch_probe.is_batch_dependent
    for _ in range(SPOT_CHECK_INTERVAL):
        logits = victim(["a longer text", "short"])
    assert logits[1].tolist() == pytest.approx(compute_padded_scores(["short"])[0])


def test_batch_normalizing_image_function_matches_single_inputs():
    victim = ImageFunction(lambda batch: (batch - batch.mean()).sum((2, 3)), image_size=4)
    pixels = torch.rand(5, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    expected = (pixels - pixels.mean((1, 2, 3), keepdim=True)).sum((2, 3))
    torch.testing.assert_close(victim(pixels), expected)


def test_random_function_stays_batched():
    rng = np.random.default_rng(0)
    victim = TextFunction(lambda texts: rng.normal(-5, 1, (len(texts), 2)), tiny.CLASSES)
    victim(["a", "b"])
    assert not victim.scorer.batch_probe.is_batch_dependent


def test_each_model_file_imports_its_own_siblings_without_changing_sys_path(tmp_path):
    victims, search_path = [], list(sys.path)
    for index in (1, 2):
        directory = tmp_path / str(index)
        (directory / "lazy_package").mkdir(parents=True)
        (directory / "eager_sibling.py").write_text(f"VALUE = {-index}")
        (directory / "lazy_package" / "constants.py").write_text(f"VALUE = {index}")
        (directory / "model.py").write_text(
            "import eager_sibling\n"
            "def predict(texts):\n"
            "    from lazy_package import constants\n"
            "    return [[eager_sibling.VALUE, constants.VALUE]] * len(texts)"
        )
        source = f"{directory / 'model.py'}:predict"
        victims.append(load_deployed(source, corpus=tiny.create_corpus(), label_names=tiny.CLASSES))
    assert [victim(["a"]).tolist() for victim in victims * 2] == [[[-1, 1]], [[-2, 2]]] * 2
    assert sys.path == search_path
    assert not sys.modules.keys() & {"eager_sibling", "lazy_package"}
