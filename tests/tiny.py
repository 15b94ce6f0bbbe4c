"""Synthetic sentiment data and tiny text models. Most synonyms do not occur in the data."""

import random
import string

import torch
import transformers

from robustify.data.examples import Corpus, Split
from robustify.victims.text.base import TextVictim
from robustify.victims.text.pretrained import PretrainedText

CLASSES = ("negative", "positive")
SENTIMENT_WORDS = (("bad", "dull", "poor"), ("good", "fine", "great"))
NEUTRAL_WORDS = ("film", "plot", "cast", "music", "story", "scene", "the", "was", "and", "very")
SYNONYMS = {
    "bad": ("awful", "lousy", "poor"),
    "dull": ("drab", "tedious"),
    "poor": ("feeble", "bad"),
    "good": ("decent", "worthy", "fine"),
    "fine": ("neat", "dandy"),
    "great": ("grand", "superb"),
    "film": ("movie", "picture"),
    "plot": ("story", "storyline"),
    "cast": ("actors", "players"),
    "music": ("score", "songs"),
    "story": ("tale", "plot"),
    "scene": ("shot", "take"),
    "very": ("really",),
}
WORDS = sorted(
    {*NEUTRAL_WORDS, *SYNONYMS, *(word for group in SYNONYMS.values() for word in group)}
)
QUIET_TRAINER_OPTIONS = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_checkpointing": False,
}


def create_reviews(row_count, seed=0, length=8):
    """Return `row_count` (text, label) rows with alternating labels and at most `length` words."""
    rng = random.Random(seed)
    rows = []
    for index in range(row_count):
        words = rng.choices(SENTIMENT_WORDS[index % 2], k=rng.randint(1, 3))
        words += rng.choices(NEUTRAL_WORDS, k=rng.randint(length - 2, length) - len(words))
        rng.shuffle(words)
        rows.append((" ".join(words), index % 2))
    return rows


def create_corpus(test_row_count=48, seed=2, length=8):
    """Return a corpus of synthetic reviews whose test split has `test_row_count` rows."""
    row_counts = {"test": test_row_count, "train": 128, "validation": 16}
    splits = {}
    for split_seed, (name, row_count) in enumerate(row_counts.items(), seed):
        rows = create_reviews(row_count, split_seed, length)
        splits[name] = Split.from_inputs(*zip(*rows, strict=True))
    return Corpus("toy", "text", splits, CLASSES, "en")


def create_transformer(model_type, classes=CLASSES, **settings):
    """Return a randomly initialized `model_type` victim with a WordPiece vocabulary of `WORDS`."""
    torch.manual_seed(0)
    letters = string.ascii_lowercase
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, "##ly", "##ish"]
    tokens += [f"##{letter}" for letter in letters]
    tokenizer = transformers.BertTokenizer(
        vocab={token: index for index, token in enumerate(tokens)}
    )
    if model_type not in ("bert", "albert"):
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=len(tokens),
        pad_token_id=0,
        id2label=dict(enumerate(classes)),
        **sizes | {"intermediate_size": 64, "hidden_dim": 64, "initializer_range": 0.1} | settings,
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    return PretrainedText(model, tokenizer).eval()


def create_native_victim(victim_name, corpus=None):
    """Return the victim of `conf/victim/{victim_name}.yaml` for `corpus`, with smaller layers."""
    from robustify.cli import config_groups, factories
    from robustify.cli.config import create_job_config

    torch.manual_seed(0)
    with config_groups.open_config_groups():
        victim_config = create_job_config("train", {"victim": victim_name})["victim"]
    victim_config |= {key: 16 for key in ("width", "kernels", "hidden") if key in victim_config}
    return factories.instantiate_node(victim_config, corpus=corpus or create_corpus()).eval()


def create_training_config():
    """Return the default training configuration of `victim=textcnn`."""
    from robustify.cli import config_groups
    from robustify.cli.config import create_job_config
    from robustify.training.config import TrainingConfig

    with config_groups.open_config_groups():
        return TrainingConfig(**create_job_config("train", {"victim": "textcnn"})["training"])


def fit_victim(victim, steps=60):
    """Train `victim` on 64 synthetic reviews for `steps` full-batch steps, and return it."""
    texts, labels = zip(*create_reviews(64, seed=9), strict=True)
    optimizer = torch.optim.Adam(victim.parameters(), 3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(victim(list(texts)), torch.tensor(labels)).backward()
        optimizer.step()
    victim.zero_grad()
    victim.untrained = False
    return victim


class FunctionVictim(TextVictim):
    """A score-only victim that calls `score_function` and appends to `queried_inputs`."""

    differentiable = False

    def __init__(self, score_function, classes=CLASSES):
        super().__init__(classes)
        self.score_function = score_function
        self.queried_inputs = []

    def forward(self, inputs):
        self.queried_inputs += inputs
        return self.score_function(list(inputs))

    def create_predictor(self, *, low_precision):
        return torch.no_grad()(self.forward)

    def save(self, directory):
        raise NotImplementedError
