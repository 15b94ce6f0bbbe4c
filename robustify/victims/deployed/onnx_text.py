"""The victim for ONNX text classifiers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from robustify.data.examples import Text
from robustify.errors import UsageError
from robustify.validation import PositiveInt, validate_value
from robustify.victims.deployed.functions import TextFunction
from robustify.victims.deployed.onnx_graph import OnnxGraph
from robustify.victims.text.position_limits import get_position_limit
from robustify.victims.text.tokenizer import load_tokenizer, remove_empty_second_texts
from robustify.victims.text.windows import Window, compute_window, get_encoding_spans

TOKENIZER_OUTPUT_NAMES = {"input_ids", "attention_mask", "token_type_ids"}
TOKENIZER_FILE_NAMES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt")
TOKENIZER_BATCH_SIZE = 4096


class OnnxText(TextFunction):
    """An ONNX text classifier, with the tokenizer in its directory.

    Args:
        graph: A graph whose inputs are tokenizer outputs.
        config: The contents of the `config.json` in its directory.
        label_names: The class names in the model's order; `None` numbers the classes.
        scores: `"logits"`, `"probabilities"` or `"auto"`.
        max_length: An additional limit on the token count.

    Raises:
        UsageError: The inputs are unsupported, or the tokenizer files are missing.
    """

    def __init__(
        self,
        graph: OnnxGraph,
        config: dict[str, Any],
        label_names: Sequence[str] | None,
        *,
        scores: str,
        max_length: int | None,
    ) -> None:
        input_names = graph.input_dtypes.keys()
        if "input_ids" not in input_names or not input_names <= TOKENIZER_OUTPUT_NAMES:
            raise graph.create_unsupported_error(
                f"its inputs are {', '.join(input_names)}, and a tokenizer returns "
                f"{', '.join(sorted(TOKENIZER_OUTPUT_NAMES))}"
            )
        directory = graph.path.parent
        if not any((directory / name).is_file() for name in TOKENIZER_FILE_NAMES):
            raise UsageError(
                f"{directory} has no tokenizer files. Save them with tokenizer.save_pretrained()."
            )
        self.graph = graph
        self.tokenizer = load_tokenizer(directory)
        limits = (
            validate_value("victim.max_length", max_length, PositiveInt | None),
            self.tokenizer.model_max_length,
            get_position_limit(config),
            graph.input_shape[1],
        )
        self.max_length = min(limit for limit in limits if limit)
        super().__init__(
            self._score_texts, label_names, scores=scores, batch_size=TOKENIZER_BATCH_SIZE
        )

    def get_window(self, text: Text) -> Window:
        tokens = self._tokenize_texts([text])
        if not self.tokenizer.is_fast or len(tokens["input_ids"][0]) < self.max_length:
            return super().get_window(text)
        return compute_window(text, get_encoding_spans(tokens.encodings[0]))

    def compute_weights_hash(self) -> str:
        return self.graph.weights_hash

    def _score_texts(self, texts: list[Text]) -> np.ndarray:
        """Batch only texts of equal length, because padding can change a graph's scores."""
        tokens = self._tokenize_texts(texts)
        if static_length := self.graph.input_shape[1]:
            tokens = self.tokenizer.pad(tokens, padding="max_length", max_length=static_length)
        rows_by_length = defaultdict(list)
        for row, token_ids in enumerate(tokens["input_ids"]):
            rows_by_length[len(token_ids)].append(row)
        scores: dict[int, np.ndarray] = {}
        for rows in rows_by_length.values():
            inputs = {
                name: np.array([tokens[name][row] for row in rows])
                for name in self.graph.input_dtypes
            }
            scores.update(zip(rows, self.graph.run_session(inputs), strict=True))
        return np.array([scores[row] for row in range(len(texts))])

    def _tokenize_texts(self, texts: Sequence[Text]) -> Any:
        return self.tokenizer(
            remove_empty_second_texts(texts),
            truncation=True,
            max_length=self.max_length,
            return_attention_mask=True,
            return_token_type_ids=True,
        )
