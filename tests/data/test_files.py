import csv
import io
import json
import os
import random
import subprocess
import sys
import tracemalloc

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robustify.data.language import detect_language
from robustify.data.location import guess_modality
from robustify.errors import UsageError

CHINESE_ROWS = [("味道很好，送餐也快", "好评"), ("等了两个小时\n菜都凉了", "差评"), ("NA", "差评")]
ENGLISH_ROWS = [('A "fine" café, I say', "1"), ("null", "0"), ("007", "0"), (" spaced ", "1")]


def format_delimited_text(table, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(table)
    return text.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_spreadsheet_csv_is_read_in_any_encoding_and_delimiter(
    write_file, read_rows, encoding, delimiter
):
    table = [("外卖评论导出", ""), (), ("评论", "标签"), *CHINESE_ROWS, ("", "")]
    assert (
        read_rows(write_file("评论 (1).csv", format_delimited_text(table, delimiter), encoding))
        == CHINESE_ROWS
    )


def test_cp1252_csv_is_read(write_file, read_rows):
    assert (
        read_rows(
            write_file(
                "a.csv", format_delimited_text([("Review", "Label"), *ENGLISH_ROWS]), "cp1252"
            )
        )
        == ENGLISH_ROWS
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
def test_encoding_is_detected_from_start_of_large_file(write_file, read_rows, encoding):
    table = [("上面的味道很好，送餐也快。" * 300, "1")] * 150
    assert (
        read_rows(write_file("a.csv", format_delimited_text([("text", "label"), *table]), encoding))
        == table
    )


def test_detected_legacy_encoding_is_reported_and_can_be_overridden(
    write_file, load_data, read_rows
):
    assert (
        "read as gb18030"
        in load_data(write_file("a.csv", "评论,标签\n味道很好,1\n", "gbk")).notes[0]
    )
    path = write_file("a.csv", "text,label\nIt’s bad,0\n", "cp1252")  # also valid GBK
    assert read_rows(path, encoding="cp1252") == [("It’s bad", "0")]
    with pytest.raises(UsageError, match="not valid utf-8"):
        load_data(path, encoding="utf-8")
    with pytest.raises(UsageError, match="unknown encoding"):
        load_data(path, encoding="utf-9")


def test_random_text_round_trips_through_csv(write_file, read_rows):
    rng = random.Random(0)
    fragments = ["good", "很好", '"', ",", ";", "\t", "\n", "\r\n", " ", "\\", "'", "NA", "\u2028"]
    for _ in range(20):
        table = [("ok " + "".join(rng.choices(fragments, k=8)), "1") for _ in range(20)]
        content = format_delimited_text([("text", "label"), *table], rng.choice(",;"))
        assert read_rows(write_file("a.csv", content)) == table


def test_quotes_in_unquoted_tsv_are_literal(write_file, read_rows):
    for table in [('"so he', "1"), ('said"', "0")], [('"Up" is fine', "1"), ("no", "0")]:
        content = "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in table)
        assert read_rows(write_file("a.tsv", content)) == table


def test_json_lines_and_arrays_are_read(write_file, read_rows):
    records = [{"text": text, "label": int(label), "tags": [1]} for text, label in ENGLISH_ROWS]
    for name in "a.json", "a.jsonl":
        assert read_rows(write_file(name, json.dumps(records, indent=1))) == ENGLISH_ROWS
        assert read_rows(write_file(name, "\n\n".join(map(json.dumps, records)))) == ENGLISH_ROWS


def test_xlsx_is_read_from_sheet_with_header(tmp_path, read_rows):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet("rows")
    for row in [["Export"], [], ["review", "label"], ["NA", 1], [12, 0.0]]:
        sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert read_rows(tmp_path / "a.xlsx") == [("NA", "1"), ("12", "0")]
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(UsageError, match="several sheets"):
        read_rows(tmp_path / "a.xlsx")


def test_parquet_shards_are_concatenated(tmp_path, read_rows):
    for shard, text in enumerate("ab"):
        table = pa.table({"label": [float(shard), None], "text": [text, "c"]})
        pq.write_table(table, tmp_path / f"test-0000{shard}-of-00002.parquet")
    assert read_rows(tmp_path) == [("a", "0"), ("b", "1")]


def test_pair_columns_are_detected_or_configured(write_file, read_rows):
    path = write_file("a.csv", "hypothesis,premise,gold\nb,a,1\n")
    assert read_rows(path, label_column="gold") == [(("a", "b"), "1")]
    assert read_rows(path, label_column="gold", text_column="premise") == [("a", "1")]
    column_options = {"text_column": "hypothesis", "text_pair_column": "premise"}
    assert read_rows(path, label_column="gold", **column_options) == [(("b", "a"), "1")]


def test_skipped_rows_are_counted_and_ids_are_preserved(write_file, load_data):
    corpus = load_data(write_file("a.csv", "text,label\na,1\n\nb,\n,\n ,0\nc,NA\na,1\nd\n"))
    assert corpus.splits["test"].ids.tolist() == [0, 5]
    assert "3 unlabelled of 7" in corpus.notes[0]
    assert "2 empty of 7" in corpus.notes[1]


@pytest.mark.parametrize(
    "footer",
    [
        ",Total,20",
        "Total,40,20",
        ",合计,20.0",
        ",Total: 40 rows,20",
        ",40,Total",
        ",Average,0.5",
        ",Sum,=SUM(C2:C41)",
        ",Subtotal,20\n,Grand Total,20",
    ],
)
def test_total_row_is_not_a_class(write_file, load_data, footer):
    body = "".join(
        f"{index},{text},{index % 2}\n" for index, text in enumerate(["total", "a"] * 19)
    )
    path = write_file("a.csv", f"id,text,label\n{body}38,b,0\n39,c,1\n{footer}\n")
    for data in path, pd.read_csv(path):
        corpus = load_data(data)
        assert (corpus.classes, len(corpus.splits["test"])) == (("0", "1"), 40)
        assert "total of" in corpus.notes[0]


def test_padding_after_delimiters_is_removed(write_file, read_rows):
    path = write_file("a.csv", 'label, text\n1, "good, very"\n0, bad\n')
    assert read_rows(path) == [("good, very", "1"), ("bad", "0")]


def test_spreadsheet_error_is_not_a_class(write_file, load_data):
    path = write_file("a.csv", "text,label\na,0\nb,1\nc,#DIV/0!\nd,#REF!\n")
    assert load_data(path).classes == ("0", "1")


def test_class_named_total_is_retained(write_file, load_data):
    path = write_file("a.csv", "text,label\na,total\nb,total\nc,partial\nd,average\n")
    assert load_data(path).classes == ("average", "partial", "total")


def test_class_with_caption_in_first_column_is_retained(write_file, load_data):
    ratings = list(enumerate(["bad", "average", "good"])) * 3
    rows = [(rating, f"the film was {rating}", label) for label, rating in ratings]
    corpus = load_data(
        write_file("a.csv", format_delimited_text([("rating", "text", "label"), *rows]))
    )
    assert (corpus.classes, len(corpus.splits["test"])) == (("0", "1", "2"), len(rows))


def test_csv_field_limit_is_restored(write_file, load_data):
    field_size_limit = csv.field_size_limit()
    path = write_file("a.tsv", f"text\tlabel\textra\na\t1\t{'x' * (field_size_limit + 1)}\n")
    assert guess_modality(path) == "text"
    assert len(load_data(path).splits["test"]) == 1
    assert csv.field_size_limit() == field_size_limit


def test_modified_file_is_not_cached(write_file, read_rows):
    path = write_file("a.csv", "text,label\nold,1\n")
    assert read_rows(path) == [("old", "1")]
    original_stat = path.stat()
    write_file("a.csv", "text,label\nnew,0\n")
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert read_rows(path) == [("new", "0")]


def test_texts_are_not_held_in_memory(write_file, load_data):
    path = write_file("a.csv", "text,label\n" + f"{'x' * 4000},1\n" * 6000)
    initial_arrow_bytes = pa.total_allocated_bytes()
    tracemalloc.start()
    corpus = load_data(path, encoding="utf-8", language="en")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes + pa.total_allocated_bytes() - initial_arrow_bytes < path.stat().st_size / 2
    assert corpus.splits["test"][5999].input == "x" * 4000


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "body,label\na,1\n", "no text column.*'body'.*data.text_column"),
        ("a.csv", "text,stars\na,1\n", "no label column.*data.label_column"),
        ("a.csv", "review,comment,label\na,b,1\n", "several possible text columns"),
        ("a.csv", "text,label\na,1\nb, c,1\n", "line 3: 3 cells"),
        ("a.csv", 'text,label\n"a,1\nb,0\n', "quotation mark"),
        ("a.csv", "text,label\na,0.25\n", "scores, not classes"),
        ("a.csv", "text,label\na,\n", "no row with both"),
        ("a.csv", "text,label\n", "contains no rows"),
        ("a.csv", "", "is empty"),
        pytest.param("a.csv", f"text,label\n{'a' * 100_001},1\n", "row 1.*limit", id="long"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text"\n', "line 2"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}\n', "not one text or label"),
        ("a.jsonl", '{"text": "\\ud83d", "label": 1}\n', "invalid Unicode"),
        ("a.json", "[1]", "must contain objects"),
        ("a.xlsx", "text,label\n", "cannot be read"),
        ("a.parquet", "text,label\n", "cannot be read"),
        ("a.docx", "", "unsupported file type"),
    ],
)
def test_invalid_file_raises_usage_error(write_file, load_data, name, content, message):
    with pytest.raises(UsageError, match=message):
        load_data(write_file(name, content))


@pytest.mark.parametrize(
    "path", ["a.csv", "nowhere/a.csv", "./a/b", "reviews", "~nobody-here/a", ""]
)
def test_missing_path_is_not_treated_as_hub_name(path):
    with pytest.raises(UsageError, match="no file or directory"):
        guess_modality(path)


def test_modality_is_inferred_from_header(write_file, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_file("a.csv", "review,stars\n")
    assert guess_modality("~/a.csv") == "text"
    path = write_file("b.csv", "file,body,label\n")
    assert guess_modality(path) == "image"
    assert guess_modality(path, text_column="body") == "text"
    assert guess_modality(write_file("c.csv", "x,y\n")) is None
    assert guess_modality("owner/name") is None


def test_local_file_imports_no_heavy_or_network_library(write_file):
    code = (
        "import sys; from robustify.data import location; location.guess_modality(sys.argv[1]);"
        "assert not {'torch', 'pandas', 'pyarrow'} & set(sys.modules);"
        "from robustify.data.loading import load_corpus;"
        "load_corpus(path=sys.argv[1], seed=0);"
        "assert not {'torch', 'datasets', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", code, write_file("a.csv", "text,label\na,1\n")], check=True
    )


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("这台 ThinkPad 的键盘很好用", "zh"),
        ("這家飯店的服務很好", "zh"),
        ("The plot is thin but the acting saves it", "en"),
        ("この映画は本当に面白かった", "other"),
        ("این گوشی بسیار خوب است", "other"),
        ("Le film est long mais on a aimé les acteurs", "other"),
        ("Het eten is koud of te laat, ik had honger", "other"),
        ("12345", "other"),
    ],
)
def test_language_is_detected(text, language):
    assert detect_language([text]) == language


@pytest.mark.parametrize(
    "shards",
    [
        ["00000-of-00003", "00002-of-00003"],
        ["00000-of-00001", "00000-of-00001 (1)"],
        ["00000-of-00002", "00000-of-00002 (1)"],
        ["00000-of-00001", "00000-of-00002", "00001-of-00002"],
    ],
)
def test_missing_or_repeated_shards_are_rejected(write_file, load_data, shards):
    files = [write_file(f"test-{shard}.csv", "text,label\ngood,1\nbad,0\n") for shard in shards]
    with pytest.raises(UsageError, match="each shard once"):
        load_data(files[0].parent)
