import pytest

from robustify.data.labels import align_corpus_labels
from robustify.errors import UsageError

SENTIMENT_CLASSES = ["NEGATIVE", "POSITIVE"]
PLACEHOLDER_CLASSES = ["LABEL_0", "LABEL_1"]
STAR_CLASSES = ["1 star", "2 stars", "3 stars"]
ANIMAL_CLASSES = ["tench, Tinca tinca", "goldfish, Carassius auratus", "crane", "crane, derrick"]


@pytest.fixture
def load_labels(write_file, load_data):
    def load_labels(labels, **options):
        return load_data(
            write_file("a.tsv", "text\tlabel\n" + "".join(f"a\t{label}\n" for label in labels)),
            **options,
        )

    return load_labels


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["10", "2.0", "-1", "2"], ("-1", "2", "10")),
        (["good", "Bad", " GOOD ", "ｂａｄ", "NA", "null"], ("Bad", "good", "NA")),
    ],
)
def test_classes_are_normalized_and_sorted(load_labels, labels, classes):
    assert load_labels(labels).classes == classes


@pytest.mark.parametrize(
    ("labels", "class_names", "expected_indices"),
    [
        (["positive", "Negative"], SENTIMENT_CLASSES, [1, 0]),
        (["positive", "negative"], SENTIMENT_CLASSES[::-1], [0, 1]),
        (["1.0", "1"], SENTIMENT_CLASSES, [1, 1]),
        (["1", "0"], PLACEHOLDER_CLASSES, [1, 0]),
        (["label_1"], PLACEHOLDER_CLASSES, [1]),
        (["1", "3"], ["1", "2", "3", "4", "5"], [0, 2]),
        (["0", "1", "2"], STAR_CLASSES, [0, 1, 2]),
        (["goldfish", "Tinca_tinca"], ANIMAL_CLASSES, [1, 0]),
    ],
)
def test_labels_are_aligned_with_model_classes(load_labels, labels, class_names, expected_indices):
    corpus = align_corpus_labels(load_labels(labels), class_names)
    assert corpus.classes == tuple(class_names)
    assert corpus.splits["test"].labels.tolist() == expected_indices
    assert (
        align_corpus_labels(corpus, class_names).splits["test"].labels.tolist() == expected_indices
    )


@pytest.mark.parametrize(
    ("labels", "class_names"),
    [
        (["negative", "positive"], PLACEHOLDER_CLASSES),
        (["neg", "pos"], SENTIMENT_CLASSES),
        (["1", "2"], SENTIMENT_CLASSES),
        (["-1", "1"], SENTIMENT_CLASSES),
        (["0", "1"], ["1", "2", "3"]),
        (["1", "2"], STAR_CLASSES),
        (["goldfish", "crane"], ANIMAL_CLASSES),
        (["goldfish", "Carassius auratus"], ANIMAL_CLASSES),
    ],
)
def test_ambiguous_labels_are_rejected(load_labels, labels, class_names):
    with pytest.raises(UsageError, match=r"The data has .* the model has .*data.label_map"):
        align_corpus_labels(load_labels(labels), class_names)


@pytest.mark.parametrize("label_map", [{0: 1, 1: 0, "差评": 0}, "0:1, 1:0, 差评:0"])
def test_label_map_is_applied_once(load_labels, label_map):
    corpus = align_corpus_labels(
        load_labels(["0", "1.0", "差评"], label_map=label_map), PLACEHOLDER_CLASSES
    )
    assert corpus.splits["test"].labels.tolist() == [1, 0, 0]


def test_wordnet_ids_match_imagenet_classes(load_labels):
    from timm.data import ImageNetInfo

    class_names = ImageNetInfo().label_descriptions()
    corpus = load_labels(["n01443537", "n02012849", "n03126707"])
    assert align_corpus_labels(corpus, class_names).splits["test"].labels.tolist() == [1, 134, 517]
    goldfish_corpus = load_labels(["n01443537"])
    aligned_corpus = align_corpus_labels(goldfish_corpus, ANIMAL_CLASSES[::-1])
    assert aligned_corpus.splits["test"].labels.tolist() == [2]
    with pytest.raises(UsageError):
        align_corpus_labels(goldfish_corpus, [f"LABEL_{index}" for index in range(1000)])
