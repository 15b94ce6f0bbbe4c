"""A transformers sequence classifier as a victim."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from robustify.data.examples import Text
from robustify.errors import UsageError
from robustify.runtime.batch_splitting import is_out_of_memory
from robustify.validation import PositiveInt, validate_value
from robustify.victims.base import Predictor
from robustify.victims.oracle import use_reference_mode
from robustify.victims.outputs import check_problem_type, create_multi_label_error
from robustify.victims.text.base import TextVictim
from robustify.victims.text.batching import EncodedText, classify_batches, get_max_batch_positions
from robustify.victims.text.forward_pass import (
    MODEL_ERRORS,
    Batching,
    ForwardPassError,
    ForwardPlan,
    TransformersClassifier,
    get_pad_token_id,
)
from robustify.victims.text.packed import is_packable
from robustify.victims.text.position_limits import NO_LIMIT, get_position_limit
from robustify.victims.text.probe import Probe, create_probe_inputs
from robustify.victims.text.tokenizer import remove_empty_second_texts
from robustify.victims.text.tokens import TokenVictim
from robustify.victims.text.windows import Span, Window, get_encoding_spans
from robustify.victims.transformers_export import save_transformers_model

MIN_RESCORE_MARGIN = 1e-5
"""Float32 rounding can flip the sign of a smaller margin, so the reference rescores such rows."""
TRAINING_BATCH_SIZE_FACTOR = 2
"""The size of one training forward pass, as a multiple of the inference batch size."""
CHECKPOINTING_SIZE_FACTOR = 4
"""Above this multiple of the inference batch size, training uses activation checkpointing."""


class PretrainedText(TokenVictim):
    """A transformers sequence classifier with its tokenizer.

    Its prediction for a text is the model's own for that text alone. Batching, packing and
    bfloat16 are used only where a probe shows that they agree with it. An encoded position is a
    tuple of the tokenizer's per-token outputs, with the token ID first.

    Args:
        model: The classifier, optionally wrapped by PEFT. It is shared, and not modified.
        tokenizer: The model's tokenizer. It is copied.
        max_length: The maximum token count, if lower than the model's and the tokenizer's.
        untrained: Whether the classification head is newly initialized.

    Raises:
        UsageError: `model` is not a single-label classifier, or `max_length` is invalid.
    """

    def __init__(
        self, model: Any, tokenizer: Any, *, max_length: int | None = None, untrained: bool = False
    ) -> None:
        check_problem_type(model.config.problem_type)
        if len(id2label := model.config.id2label) < 2:
            raise create_multi_label_error(f"The model's config has num_labels={len(id2label)}")
        super().__init__([str(id2label[index]) for index in sorted(id2label)], untrained=untrained)
        self.model = model
        self.tokenizer = deepcopy(tokenizer)  # each call stores its truncation in the backend
        self._position_limit = _get_model_position_limit(model)
        self.max_length = min(
            _validate_max_length(max_length, tokenizer),
            int(tokenizer.model_max_length),
            self._position_limit,
        )
        # An export must truncate at the length that was evaluated.
        self.tokenizer.model_max_length = self.max_length
        self._input_names = tuple(dict.fromkeys(["input_ids", *self.tokenizer("a")]))
        self._plans: dict[Hashable, ForwardPlan] = {}

    @cached_property
    def differentiable(self) -> bool:  # type: ignore[override]
        """Whether gradients reach the embeddings, and token offsets map them to characters."""
        if not (self.tokenizer.is_fast and self.has_embedding_table):
            return False
        classifier = self._create_classifier(low_precision=False)
        with self._open_probe() as probe:
            try:
                logits, gradients = self._compute_encoded_gradients(
                    probe.rows[:3], lambda logits, _: logits[:, 0], classifier
                )
            except MODEL_ERRORS as error:
                if is_out_of_memory(error):
                    raise
                return False
        # Zero gradients are valid only for constant logits; otherwise backpropagation is blocked.
        return bool(torch.cat(gradients).any() or (logits == logits[0]).all())

    @property
    def has_embedding_table(self) -> bool:
        try:
            weight = self.model.get_input_embeddings().weight
        except AttributeError, NotImplementedError:  # CANINE hashes its characters
            return False
        return isinstance(weight, Tensor) and weight.is_floating_point()

    @property
    def embedding(self) -> nn.Embedding:
        if not self.has_embedding_table:
            raise UsageError(
                f"{type(self.model).__name__} has no floating-point input embedding table. "
                "Disable the options that modify embeddings, such as training.embedding_noise."
            )
        return self.model.get_input_embeddings()

    @cached_property
    def vocabulary(self) -> Sequence[str]:
        tokens = self.tokenizer.batch_decode([[index] for index in range(len(self.tokenizer))])
        return tuple(dict.fromkeys(token.strip() for token in tokens if token.strip().isalpha()))

    def encode(self, texts: Sequence[Text]) -> list[EncodedText]:
        return self._encode_truncated_text(texts, self.max_length) if texts else []

    def get_token_spans(self, text: Text) -> list[Span]:
        return get_encoding_spans(self._tokenize_texts([text], self.max_length).encodings[0])

    def get_window(self, text: Text) -> Window:
        if self.tokenizer.is_fast and len(self.encode([text])[0]) >= self.max_length:
            return super().get_window(text)
        return TextVictim.get_window(self, text)

    def tokenize_fragments(self, fragments: Sequence[str]) -> list[list[int]]:
        if not self.tokenizer.is_fast:
            return self.tokenizer(list(fragments), add_special_tokens=False)["input_ids"]
        # For single words, the transformers wrapper is three times slower than the backend.
        backend = self.tokenizer.backend_tokenizer
        backend.no_padding()  # the wrapper sets padding and truncation again on each call
        backend.no_truncation()
        encodings = backend.encode_batch_fast(list(fragments), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def get_token_ids(self, encoded: EncodedText) -> list[int]:
        return [position[0] for position in encoded]

    def group_rows(self, encoded: Sequence[EncodedText]) -> list[list[int]]:
        # Without packing: a caller that adds hooks afterwards gets the model's own forward pass.
        plan = replace(self.get_plan(low_precision=self._is_autocasting()), allows_packing=False)
        return self._create_planned_classifier(plan).group_rows(encoded)

    def forward(self, inputs: Sequence[Text]) -> Tensor:
        encoded = self.encode(inputs)
        classifier = self._create_classifier(self._is_autocasting())
        batches = classifier.create_batches(encoded, TRAINING_BATCH_SIZE_FACTOR)
        classify: Callable[[Sequence[EncodedText]], Tensor] = classifier
        max_positions = CHECKPOINTING_SIZE_FACTOR * get_max_batch_positions(self.device)
        if len(batches) > 1 and sum(map(len, encoded)) > max_positions:
            classify = partial(checkpoint, classifier, use_reentrant=False)
        return classify_batches(classify, encoded, batches)

    def classify(self, batch: Sequence[EncodedText]) -> Tensor:
        classifier = self._create_classifier(self._is_autocasting())
        return classify_batches(classifier, batch, classifier.group_rows(batch))

    def create_predictor(self, *, low_precision: bool) -> Predictor:
        predict_batched = super().create_predictor(low_precision=low_precision)
        predict_individually = self._create_single_row_predictor()

        def predict_logits(texts: Sequence[Text]) -> Tensor:
            try:
                return predict_batched(texts)
            except ForwardPassError:  # the model may reject a combination of valid rows
                return predict_individually(texts)

        return predict_logits

    def create_reference_predictor(self, predict: Predictor) -> Predictor:
        plan = self.get_plan(low_precision=False)
        if plan.batching is Batching.SINGLE_ROW:
            return predict
        predict_individually = self._create_single_row_predictor()
        max_error = max(2 * plan.tolerance, MIN_RESCORE_MARGIN)
        rule = self.decision_rule

        def predict_reference(texts: Sequence[Text]) -> Tensor:
            logits = predict(texts)
            is_decided = rule.compute_margins(logits, rule.predict(logits)) > max_error
            if indices := (~is_decided).nonzero()[:, 0].tolist():
                logits[indices] = predict_individually([texts[index] for index in indices])
            return logits

        return predict_reference

    def get_plan(self, *, low_precision: bool) -> ForwardPlan:
        """Return the optimizations that the probe accepts for the model.

        The result is cached until the device, a parameter dtype or a module class changes.

        Args:
            low_precision: Whether the logits may have the error of bfloat16 arithmetic.

        Returns:
            The fastest plan whose logits are within the tolerance for `low_precision`.

        Raises:
            UsageError: The model fails on the probe inputs or returns no class logits.
        """
        dtypes = frozenset(parameter.dtype for parameter in self.model.parameters())
        key = (low_precision, self.device, dtypes, hash(tuple(map(type, self.model.modules()))))
        if key not in self._plans:
            with self._open_probe() as probe:
                self._plans[key] = (
                    probe.select_fast_plan(self.get_plan(low_precision=False))
                    if low_precision
                    else probe.select_exact_plan()
                )
        return self._plans[key]

    def create_model_inputs(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        """Return `texts` as a padded batch for the transformers model, each value `(N, L)`."""
        batching = {"left": Batching.LEFT_PADDED, "right": Batching.RIGHT_PADDED}
        plan = ForwardPlan(batching[self.tokenizer.padding_side])
        classifier = self._create_planned_classifier(plan)
        return classifier.create_inputs(self.encode(texts), self._get_filler_token_id())

    def save(self, directory: Path) -> None:
        save_transformers_model(self.model, self.label_names, directory)
        self.tokenizer.save_pretrained(directory)

    def _is_autocasting(self) -> bool:
        return torch.is_autocast_enabled(self.device.type)

    def _create_classifier(self, low_precision: bool) -> TransformersClassifier:
        plan = self.get_plan(low_precision=low_precision)
        if plan.allows_packing and not is_packable(self.model):  # a hook was added after the probe
            plan = replace(plan, allows_packing=False)
        return self._create_planned_classifier(plan)

    def _create_planned_classifier(self, plan: ForwardPlan) -> TransformersClassifier:
        return TransformersClassifier(
            self.model, self.tokenizer, self._input_names, plan, self.device
        )

    def _create_single_row_predictor(self) -> Predictor:
        return self._create_batched_predictor(self._create_planned_classifier(ForwardPlan()))

    @contextmanager
    def _open_probe(self) -> Iterator[Probe]:
        with use_reference_mode(self, self.device):
            yield Probe(self.model, self._probe_rows, self._create_planned_classifier)

    @cached_property
    def _probe_rows(self) -> Sequence[EncodedText]:
        inputs = create_probe_inputs(self.model, self.tokenizer, self._position_limit)
        rows = [self._encode_truncated_text([text], length)[0] for text, length in inputs]
        return Probe(self.model, rows, self._create_planned_classifier).get_accepted_rows()

    def _encode_truncated_text(self, texts: Sequence[Text], max_length: int) -> list[EncodedText]:
        tokens = self._tokenize_texts(texts, max_length)
        columns = [tokens[name] for name in self._input_names if name != "attention_mask"]
        rows = [tuple(zip(*row, strict=True)) for row in zip(*columns, strict=True)]
        # Without special tokens, a blank text encodes to an empty sequence, which models reject.
        return [row or ((self._get_filler_token_id(), *[0] * len(columns[1:])),) for row in rows]

    def _get_filler_token_id(self) -> int:
        model_pad_token_id = get_pad_token_id(self.model.config)
        token_ids = (model_pad_token_id, self.tokenizer.pad_token_id, self.tokenizer.eos_token_id)
        return next((token_id for token_id in token_ids if token_id is not None), 0)

    def _tokenize_texts(self, texts: Sequence[Text], max_length: int) -> Any:
        inputs = remove_empty_second_texts(texts)
        return self.tokenizer(
            inputs, truncation=True, max_length=max_length, return_attention_mask=False
        )


def _validate_max_length(max_length: int | None, tokenizer: Any) -> int:
    if max_length is None:
        return NO_LIMIT
    max_length = validate_value("victim.max_length", max_length, PositiveInt)
    if max_length <= (special_count := tokenizer.num_special_tokens_to_add()):
        raise UsageError(
            f"victim.max_length={max_length} leaves no position for text after the "
            f"{special_count} special tokens. Set it to at least {special_count + 1}."
        )
    return max_length


def _get_model_position_limit(model: Any) -> int:
    position_limit = get_position_limit(model.config.to_dict())
    for name, module in model.named_modules():
        # Custom architectures derived from RoBERTa have a model type that no table lists.
        padding_index = getattr(module, "padding_idx", None)
        if name.endswith(".position_embeddings") and padding_index is not None:
            position_limit = min(
                position_limit, getattr(module, "num_embeddings", NO_LIMIT) - padding_index - 1
            )
    # PEFT's prompt learning prepends virtual tokens.
    peft_config = getattr(model, "active_peft_config", None)
    return position_limit - getattr(peft_config, "num_virtual_tokens", 0)
