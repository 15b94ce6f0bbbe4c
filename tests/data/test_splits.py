import random

import datasets
import numpy as np
import pytest

from robustify.data.examples import SPLIT_NAMES
from robustify.errors import UsageError


def format_csv(rows):
    return "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows)


def create_numbered_csv(prefix, row_count=40):
    return format_csv(
        (f"{prefix} {index}", int(index >= row_count / 4)) for index in range(row_count)
    )


def get_texts(corpus):
    return {name: [row.input for row in split] for name, split in corpus.splits.items()}


def test_holdout_splits_are_stratified_and_seeded(write_file, load_data):
    path = write_file("a.csv", create_numbered_csv("row", 400))
    corpus = load_data(path, splits=SPLIT_NAMES)
    for name, class_sizes in {"train": [80, 240], "validation": [10, 30], "test": [10, 30]}.items():
        assert np.bincount(corpus.splits[name].labels) == pytest.approx(class_sizes, abs=1)
        assert all(row.input == f"row {row.id}" for row in corpus.splits[name])
    assert get_texts(corpus) == get_texts(load_data(path, splits=SPLIT_NAMES))
    assert get_texts(corpus) != get_texts(load_data(path, splits=SPLIT_NAMES, seed=1))


@pytest.mark.parametrize("seed", range(5))
def test_holdout_splits_keep_duplicates_together_and_lose_no_row(write_file, load_data, seed):
    rng = random.Random(seed)
    rows = [(f"{rng.choice('aA')} {rng.randrange(40)}", rng.randrange(2)) for _ in range(200)]
    corpus = load_data(
        write_file("a.csv", format_csv([*rows, ("rare", 2)])), splits=SPLIT_NAMES, seed=seed
    )
    unique_text_sets = [set(map(str.lower, split)) for split in get_texts(corpus).values()]
    assert sum(map(len, unique_text_sets)) == len(set.union(*unique_text_sets))
    assert sorted(np.concatenate([split.ids for split in corpus.splits.values()])) == list(
        range(201)
    )
    assert "rare" in get_texts(corpus)["train"]
    assert "only one training row" in corpus.notes[0]


def test_directory_splits_are_preserved(write_file, load_data, tmp_path):
    write_file("train.csv", create_numbered_csv("train"))
    write_file("Dev.csv", create_numbered_csv("dev"))
    loaded_texts = get_texts(load_data(tmp_path, splits=SPLIT_NAMES))
    assert {name: len(split) for name, split in loaded_texts.items()} == {
        "train": 36,
        "validation": 40,
        "test": 4,
    }
    with pytest.raises(UsageError, match=r"no test split.*data.test_split"):
        load_data(tmp_path)
    assert get_texts(load_data(tmp_path, test_split="dev")) == {"test": loaded_texts["validation"]}
    write_file("test.csv", format_csv([("train 39", 1)]))
    corpus = load_data(tmp_path, splits=SPLIT_NAMES)
    assert corpus.splits["test"].labels.tolist() == [1]
    (note,) = corpus.notes
    assert note.startswith("1 test rows are also training rows")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test.csv": create_numbered_csv("a")}, "no train split"),
        (
            {"train.csv": create_numbered_csv("a"), "test.csv": format_csv([("b", 7)])},
            "no training row has: '7'",
        ),
        ({"train.csv": format_csv([("a", 1), ("b", 1)])}, "two classes"),
        ({"train.csv": format_csv([("a", 0), ("b", 1)])}, "too few"),
        ({"val.csv": "", "dev.csv": ""}, "several validation splits"),
        ({"a.csv": "", "b.csv": ""}, "Set data.path to one"),
        (
            {"train.csv": create_numbered_csv("a"), "test.csv": "text,text_pair,label\na,b,1"},
            "differ in modality or column count",
        ),
    ],
)
def test_invalid_directory_is_rejected(write_file, load_data, tmp_path, files, message):
    for name, content in files.items():
        write_file(name, content)
    with pytest.raises(UsageError, match=message):
        load_data(tmp_path, splits=SPLIT_NAMES)


@pytest.mark.parametrize("has_class_names", [True, False])
def test_validation_split_replaces_unlabelled_hub_test_split(
    monkeypatch, load_data, has_class_names
):
    def create_dataset(prefix, labels):
        rows = datasets.Dataset.from_dict(
            {"sentence": [f"{prefix} {index}" for index in range(len(labels))], "label": labels}
        )
        return (
            rows.cast_column("label", datasets.ClassLabel(names=["z", "a"]))
            if has_class_names
            else rows
        )

    hub_datasets = {
        ("owner/glue", "sst2", "v1.0"): datasets.DatasetDict(
            train=create_dataset("train", [0, 1] * 10),
            validation=create_dataset("dev", [0, 1]),
            test=create_dataset("test", [-1] * 3),
        )
    }
    monkeypatch.setattr(
        datasets,
        "load_dataset",
        lambda name, subset, revision: hub_datasets[name, subset, revision],
    )
    for splits in SPLIT_NAMES, ["test"]:
        corpus = load_data("owner/glue@v1.0", subset="sst2", splits=splits)
        assert corpus.classes == (("z", "a") if has_class_names else ("0", "1"))
        assert get_texts(corpus)["test"] == ["dev 0", "dev 1"]
        assert corpus.splits["test"].labels.tolist() == [0, 1]
        assert not any("dev" in text for text in get_texts(corpus).get("validation", []))
        assert "3 unlabelled" in corpus.notes[0]
        assert "validation split is the test split" in corpus.notes[1]
    with pytest.raises(UsageError, match="not a local path and did not load"):
        load_data("owner/other")


def test_gated_hub_data_set_error_explains_login(monkeypatch, load_data):
    def raise_gated_error(*args, **kwargs):
        raise datasets.exceptions.DatasetNotFoundError("'owner/a' is a gated dataset on the Hub.")

    monkeypatch.setattr(datasets, "load_dataset", raise_gated_error)
    with pytest.raises(UsageError, match=r"hf auth login.*HF_TOKEN"):
        load_data("owner/a@refs/convert/parquet")


def test_requested_splits_do_not_affect_membership(write_file, load_data):
    path = write_file("a.csv", create_numbered_csv("row"))
    expected = get_texts(load_data(path, splits=SPLIT_NAMES))["validation"]
    assert get_texts(load_data(path, splits=["validation"])) == {"validation": expected}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": "test"}, "splits='test'"),
        ({"splits": []}, "splits="),
        ({"test_share": 0}, "data.test_share=0"),
        ({"test_share": 0.5, "validation_share": 0.5}, "leaves no training rows"),
    ],
)
def test_invalid_split_parameters_are_rejected(write_file, load_data, options, message):
    with pytest.raises(UsageError, match=message):
        load_data(
            write_file("a.csv", create_numbered_csv("row")), **{"splits": SPLIT_NAMES} | options
        )
