import pytest

from robustify.data.loading import load_corpus


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write_file


@pytest.fixture
def load_data():
    return lambda path, **options: load_corpus(path=path, **{"seed": 0} | options)


@pytest.fixture
def read_rows(load_data):
    """A function that returns the test split as (input, class name) pairs."""

    def read_rows(path, **options):
        corpus = load_data(path, **options)
        return [(row.input, corpus.classes[row.label]) for row in corpus.splits["test"]]

    return read_rows
