"""Transformers victims match the model's own forward pass at batch size 1."""

import copy
import random

import peft
import pytest
import pytorch_lightning as pl
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import robustify
from robustify.attacks.text.isma import Isma
from robustify.errors import UsageError
from robustify.victims.oracle import open_oracle
from robustify.victims.text.forward_pass import Batching
from robustify.victims.text.position_limits import get_position_limit
from robustify.victims.text.pretrained import PretrainedText
from tests import tiny

POSITION_COUNT = 32
ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "initializer_range": 0.3,
}
BOUNDED_ENCODER = ENCODER | {"max_position_embeddings": POSITION_COUNT}
DECODER = BOUNDED_ENCODER | {"num_key_value_heads": 2, "head_dim": 8}
BART = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "init_std": 0.3,
    "max_position_embeddings": POSITION_COUNT,
}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
XLM = {
    "emb_dim": 16,
    "n_layers": 1,
    "n_heads": 2,
    "max_position_embeddings": POSITION_COUNT,
    "pad_index": 1,
    "init_std": 0.3,
    "embed_init_std": 0.3,
}
XLNET = {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 32, "initializer_range": 0.3}
ARCHITECTURES = {
    "albert": BOUNDED_ENCODER | {"embedding_size": 16},
    "bart": BART,
    "bert": BOUNDED_ENCODER,
    "big_bird": BOUNDED_ENCODER | {"block_size": 2, "num_random_blocks": 1},
    "bloom": {"hidden_size": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.3},
    "canine": BOUNDED_ENCODER | {"num_hash_buckets": POSITION_COUNT},
    "convbert": BOUNDED_ENCODER
    | {"embedding_size": 16},  # only its shortest inputs depend on padding
    "deberta-v2": BOUNDED_ENCODER | {"pooler_hidden_size": 16},
    "distilbert": BOUNDED_ENCODER | {"hidden_dim": 32},
    "electra": BOUNDED_ENCODER | {"return_dict": False},
    "fnet": BOUNDED_ENCODER,
    "funnel": {
        "d_model": 16,
        "n_head": 2,
        "d_head": 8,
        "d_inner": 32,
        "block_sizes": [1, 2],
        "initializer_std": 0.3,
    },
    "gemma": DECODER,
    "gpt2": BOUNDED_ENCODER | {"pad_token_id": None},
    "llama": DECODER | {"pad_token_id": None},
    "longformer": BOUNDED_ENCODER | {"attention_window": 4},
    "mbart": BART,
    "modernbert": BOUNDED_ENCODER | {"cls_token_id": 0, "sep_token_id": 2},
    "mpnet": BOUNDED_ENCODER,
    "mpt": {
        "d_model": 16,
        "n_layers": 1,
        "n_heads": 2,
        "max_seq_len": POSITION_COUNT,
        "initializer_range": 0.3,
    },
    "nystromformer": BOUNDED_ENCODER,
    "opt": {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "ffn_dim": 32,
        "init_std": 0.3,
    },
    "qwen2": DECODER | {"pad_token_id": 2},
    "roberta": BOUNDED_ENCODER,
    "roformer": BOUNDED_ENCODER,
    "t5": T5 | {"decoder_start_token_id": 1},
    "xlm": XLM,
    "xlm-roberta": BOUNDED_ENCODER,
    "xlnet": XLNET,
}
EXPECTED_BATCHING = dict.fromkeys(
    ["big_bird", "canine", "convbert", "fnet", "funnel", "nystromformer"], Batching.EQUAL_LENGTH
) | {"xlnet": Batching.LEFT_PADDED}
SPECIAL_TOKEN_TEXTS = ["good <s>great</s> film", "the <pad> plot", "very bad </s>", "bad film <s>"]


def create_tokenizer(**options):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *tiny.WORDS]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    special_tokens = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=["input_ids", "attention_mask"],
        **special_tokens | options,
    )


def create_model(model_type, **settings):
    torch.manual_seed(0)
    defaults = {"vocab_size": 64, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        model_type,
        id2label=dict(enumerate(tiny.CLASSES)),
        **defaults | ARCHITECTURES.get(model_type, BOUNDED_ENCODER) | settings,
    )
    return transformers.AutoModelForSequenceClassification.from_config(config).eval()


def create_texts(word_counts=(4, 4, 4, 5, 7, 7, 12, 40)):
    rng = random.Random(0)
    return [" ".join(rng.choices(list(tiny.SYNONYMS), k=word_count)) for word_count in word_counts]


@torch.no_grad()
def compute_reference_logits(model, tokenizer, texts):
    tokenizer = copy.deepcopy(tokenizer)
    max_length = get_position_limit(model.config.to_dict())
    logits = []
    for text in texts:
        inputs = tokenizer(text, return_tensors="pt", truncation=True, max_length=max_length)
        # One short input switches a BigBird model to full attention permanently.
        reference_model = copy.deepcopy(model) if model.config.model_type == "big_bird" else model
        logits.append(reference_model(**inputs)[0].float())
    return torch.cat(logits)


def capture_state(model, tokenizer):
    return (
        model.config.to_dict(),
        {name: tensor.tolist() for name, tensor in model.named_parameters()},
        [(module, module.training, len(module._forward_hooks)) for module in model.modules()],
        tokenizer.backend_tokenizer.to_str(),
        tokenizer.model_max_length,
        tokenizer.special_tokens_map,
    )


def center_head_bias(model, tokenizer):
    """Shift the head's bias, if it is a tensor, so that the median margin is 0."""
    margins = compute_reference_logits(model, tokenizer, create_texts()).diff()[:, 0]
    head = [module for module in model.modules() if getattr(module, "out_features", 0) == 2][-1]
    if isinstance(head.bias, torch.Tensor):
        head.bias.data[1] -= margins.quantile(0.5)


def assert_evaluation_matches_reference(model, tokenizer, threat, output_directory):
    """Evaluate on the model's own predictions, and reproduce every adversarial example."""
    center_head_bias(model, tokenizer)
    texts = create_texts()
    labels = compute_reference_logits(model, tokenizer, texts).argmax(1).tolist()
    state = capture_state(model, tokenizer)
    report = robustify.evaluate(
        model,
        list(zip(texts, labels, strict=True)),
        tokenizer=tokenizer,
        threat=threat,
        queries=12,
        output=output_directory,
    )
    assert capture_state(model, tokenizer) == state
    assert report.clean_accuracy == 1
    examples = [row for row in robustify.read_examples(output_directory) if "adversarial" in row]
    assert examples
    logits = compute_reference_logits(model, tokenizer, [row["adversarial"] for row in examples])
    assert logits.argmax(1).tolist() == [1 - row["label"] for row in examples]


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_architecture_matches_reference(model_type, toy_threat, tmp_path):
    model = create_model(model_type)
    pad_token = "<pad>" if model.config.pad_token_id is not None else None
    tokenizer = create_tokenizer(pad_token=pad_token, padding_side="left")
    texts = create_texts() + SPECIAL_TOKEN_TEXTS
    expected = compute_reference_logits(model, tokenizer, texts)
    victim = PretrainedText(model, tokenizer)
    batching = victim.get_plan(low_precision=False).batching
    assert batching is EXPECTED_BATCHING.get(model_type, Batching.RIGHT_PADDED)
    assert victim.differentiable == (model_type != "canine")
    for logits in (victim.create_predictor(low_precision=False)(texts), victim(texts)):
        torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    assert_evaluation_matches_reference(model, tokenizer, toy_threat, tmp_path)
    victim.train()(texts).sum().backward()
    assert any(
        parameter.grad.any() for parameter in model.parameters() if parameter.grad is not None
    )


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        *((name, {}) for name in ("bart", "bert", "gpt2", "mpt", "roberta", "xlm")),
        ("mpnet", {"pad_token_id": 5}),
        ("roberta", {"pad_token_id": 5}),
    ],
)
def test_position_limit_is_longest_accepted_input(model_type, settings):
    model = create_model(model_type, **settings)
    position_limit = get_position_limit(model.config.to_dict())
    assert PretrainedText(model, create_tokenizer()).max_length == position_limit
    model(torch.tensor([[7] * (position_limit - 1) + [2]]))
    with pytest.raises((IndexError, RuntimeError, AssertionError, ValueError)):
        model(torch.tensor([[7] * position_limit + [2]]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_model_matches_reference_exactly(dtype, toy_threat, tmp_path):
    model, tokenizer, texts = create_model("bert").to(dtype), create_tokenizer(), create_texts()
    victim = PretrainedText(model, tokenizer)
    expected = compute_reference_logits(model, tokenizer, texts)
    assert victim.create_predictor(low_precision=False)(texts).equal(expected)
    assert victim.differentiable
    assert_evaluation_matches_reference(model, tokenizer, toy_threat, tmp_path)


@pytest.mark.filterwarnings("ignore")  # torch has deprecated its eager quantization
def test_dynamically_quantized_model_matches_reference_exactly(toy_threat, tmp_path):
    model, tokenizer, texts = create_model("bert"), create_tokenizer(), create_texts()
    center_head_bias(model, tokenizer)
    model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    victim = PretrainedText(model, tokenizer)
    expected = compute_reference_logits(model, tokenizer, texts)
    assert victim.create_predictor(low_precision=True)(texts).equal(expected)
    assert not victim.differentiable
    assert_evaluation_matches_reference(model, tokenizer, toy_threat, tmp_path)


@pytest.mark.parametrize("adapter", ["lora", "prompt tuning"])
def test_peft_model_matches_reference(adapter):
    config = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=4)
    if adapter == "lora":
        target_modules = ["query", "word_embeddings"]
        config = peft.LoraConfig(
            task_type="SEQ_CLS", target_modules=target_modules, init_lora_weights=False
        )
    model = peft.get_peft_model(create_model("bert"), config).eval()
    tokenizer, texts = create_tokenizer(), create_texts((3, 5, 9))
    victim = PretrainedText(model, tokenizer)
    predict = victim.create_predictor(low_precision=False)
    torch.testing.assert_close(predict(texts), compute_reference_logits(model, tokenizer, texts))
    assert predict(create_texts([40])).isfinite().all()
    assert victim.differentiable


def test_lora_export_loads_in_plain_transformers_with_renamed_labels(tmp_path):
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["query"], init_lora_weights=False)
    model = peft.get_peft_model(create_model("bert"), config).eval()
    tokenizer, texts = create_tokenizer(), create_texts()
    expected, state = (
        compute_reference_logits(model, tokenizer, texts),
        capture_state(model, tokenizer),
    )
    robustify.as_victim(model, tokenizer, label_names=["ham", "spam"]).save(tmp_path)
    assert capture_state(model, tokenizer) == state
    exported_model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    actual = compute_reference_logits(exported_model, tokenizer, texts)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert robustify.as_victim(tmp_path).label_names == ("ham", "spam")


def test_batch_dependent_model_runs_one_row_at_a_time():
    model, tokenizer, texts = create_model("bert"), create_tokenizer(), create_texts()
    model.classifier.register_forward_hook(lambda _module, _inputs, logits: logits + logits.mean(0))
    victim = PretrainedText(model, tokenizer)
    expected = compute_reference_logits(model, tokenizer, texts)
    assert victim.create_predictor(low_precision=False)(texts).equal(expected)


def test_low_precision_is_disabled_when_it_changes_logits():
    model = create_model("albert")
    model.classifier.bias.data += 1000  # bfloat16 has a spacing of 4 at this offset
    model.classifier.register_forward_hook(lambda _module, _inputs, logits: logits - 1000)
    assert not PretrainedText(model, create_tokenizer()).get_plan(low_precision=True).low_precision


def test_near_tie_is_decided_by_reference():
    model, tokenizer, texts = create_model("bert"), create_tokenizer(), create_texts()
    logits = compute_reference_logits(model, tokenizer, texts)
    model.classifier.bias.data[1] -= logits[0].diff()[0]
    with open_oracle(PretrainedText(model, tokenizer), 32) as oracle:
        actual = oracle.predict_float32(texts)
    assert actual[0].equal(compute_reference_logits(model, tokenizer, texts)[0])


def test_model_that_detaches_its_features_gets_score_only_search(toy_threat, tmp_path):
    model, tokenizer = create_model("bert"), create_tokenizer()
    model.bert.pooler.register_forward_hook(lambda _module, _inputs, output: output.detach())
    assert not PretrainedText(model, tokenizer).differentiable
    assert_evaluation_matches_reference(model, tokenizer, toy_threat, tmp_path)


class TrainingModule(pl.LightningModule):
    def __init__(self, victim):
        super().__init__()
        self.victim = victim.train()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.victim(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("model_type", ["canine", "llama", "xlnet"])
def test_adversarial_training_updates_weights_but_not_config(model_type, toy_threat):
    model = create_model(model_type)
    original_model = copy.deepcopy(model)
    module = TrainingModule(PretrainedText(model, create_tokenizer(pad_token=None)))
    callback = robustify.AdversarialExamples(Isma(population=4), toy_threat, queries=8)
    trainer = pl.Trainer(max_epochs=1, callbacks=[callback], **tiny.QUIET_TRAINER_OPTIONS)
    trainer.fit(module, torch.utils.data.DataLoader(tiny.create_reviews(8), batch_size=4))
    assert model.config.to_dict() == original_model.config.to_dict()
    assert not all(map(torch.equal, model.parameters(), original_model.parameters(), strict=True))


def test_probe_runs_once_for_each_victim():
    model, batch_sizes = create_model("bert"), []
    model.classifier.register_forward_hook(lambda *arguments: batch_sizes.append(len(arguments[2])))
    victim = PretrainedText(model, create_tokenizer())
    for _ in range(2):
        batch_sizes.clear()
        with open_oracle(victim) as oracle:
            oracle.predict_fast(create_texts())
    assert batch_sizes == [len(create_texts())]


def test_token_classifier_is_rejected_with_its_output_shape():
    model = transformers.AutoModelForTokenClassification.from_config(create_model("bert").config)
    with pytest.raises(UsageError, match=r"shape \(1, 9, 2\); expected \(1, 2\)"):
        PretrainedText(model, create_tokenizer()).create_predictor(low_precision=False)


def test_model_exception_is_reported_with_its_input():
    victim = PretrainedText(create_model("canine"), create_tokenizer())
    with pytest.raises(UsageError, match=r"input '<s> good </s>' \(3 tokens\)"):
        victim.create_predictor(low_precision=False)(["the film was fine", "good"])
