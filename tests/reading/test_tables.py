import datetime as dt
import gzip
import io
import json
import sys
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpusio.errors import InputError
from corpusio.sources.records import InputFile
from corpusio.storage import Entry
from tests.reading.support import read_files

FORMS = ["file.parquet", "file.arrow", "stream.arrow"]


def written(name, columns, group=1000):
    table, out = pa.table(columns), io.BytesIO()
    if name.endswith("parquet"):
        pq.write_table(table, out, row_group_size=group)
    else:
        with (pa.ipc.new_file if name == "file.arrow" else pa.ipc.new_stream)(out, table.schema) as writer:
            writer.write_table(table, group)
    return out.getvalue()


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("group", [1, 7, 60, 100])
@pytest.mark.parametrize("parts", [1, 3, 13, 150])
def test_slices_hold_every_row_once(read, name, group, parts):
    texts = [str(n) for n in range(100)]
    result = read(name, written(name, {"text": texts}, group), parts=parts)
    assert (result.texts, result.lines) == (texts, list(range(1, 101)))


def test_one_row_group_is_shared_by_a_few_slices(read):
    result = read("x.parquet", written("x.parquet", {"text": ["a"] * 100}), parts=50)
    assert [len(batch.texts) for batch in result.batches if batch.texts] == [25] * 4


@pytest.mark.parametrize("name", FORMS)
def test_export_changes_no_value(read, name):
    nanos = 1_700_000_000_123_456_789
    values = {
        "text": (pa.large_string(), "a", "a"),
        "ns": (pa.timestamp("ns"), nanos, "2023-11-14T22:13:20.123456789"),
        "zoned": (pa.timestamp("ms", "Asia/Bangkok"), 1500, "1970-01-01T00:00:01.500Z"),
        "date": (pa.date32(), dt.date(2024, 2, 29), "2024-02-29"),
        "time": (pa.time64("ns"), 1, "00:00:00.000000001"),
        "span": (pa.duration("ms"), -1500, "-PT1.500S"),
        "price": (pa.decimal128(38, 10), Decimal("1" * 28 + ".5"), "1" * 28 + ".5000000000"),
        "blob": (pa.binary(), b"\xff\x00", "/wA="),
        "big": (pa.uint64(), 2**64 - 1, 2**64 - 1),
        "floats": (pa.list_(pa.float64()), [0.1, float("nan"), -float("inf"), None], [0.1, "NaN", "-Infinity", None]),
        "tag": (pa.dictionary(pa.int8(), pa.string()), "t", "t"),
        "names": (pa.map_(pa.string(), pa.int8()), [("k", 1)], {"k": 1}),
        "pairs": (pa.map_(pa.int8(), pa.binary()), [(1, b"a"), (1, b"b")], [[1, "YQ=="], [1, "Yg=="]]),
        "deep": (
            pa.struct({"at": pa.list_(pa.timestamp("ns"))}),
            {"at": [1]},
            {"at": ["1970-01-01T00:00:00.000000001"]},
        ),
    }
    columns = {key: pa.array([None, value] * 2, kind) for key, (kind, value, _) in values.items()}
    rows = read(name, written(name, columns), keep_rows=True, parts=3).rows
    expected = [dict.fromkeys(values), {key: spelled for key, (_, _, spelled) in values.items()}]
    assert [json.loads(row, parse_constant=str) for row in rows] == expected * 2


def test_nested_fields_templates_and_ids(read):
    content = written("x.parquet", {"meta": [{"body": "a"}, None], "n": [1, 2]})
    result = read("x.parquet", content, text_field="meta.body", id_field="n")
    assert (result.texts, result.ids) == (["a", ""], [1, 2])
    assert read("x.parquet", content, text_template="{n}:{meta.body}").texts == ["1:a", "2:"]


@pytest.mark.parametrize("keep_rows", [False, True])
def test_invalid_utf8_spoils_a_row_only_in_its_text(read, keep_rows):
    columns = {"text": [b"a", b"\xff", b"c"], "other": [b"\xff", b"", b""]}
    content = written("x.parquet", {key: pa.array(cells).view(pa.string()) for key, cells in columns.items()})
    with pytest.raises(InputError, match="row 2"):
        read("x.parquet", content, keep_rows=keep_rows)
    assert read("x.parquet", content, on_bad_row="skip", keep_rows=keep_rows).texts == ["a", "c"]


@pytest.mark.parametrize("name", FORMS)
def test_a_missing_column_lists_those_found(read, name):
    with pytest.raises(InputError, match="found 'body'"):
        read(name, written(name, {"body": ["a"]}), on_bad_row="skip")


@pytest.mark.parametrize("kind", ["Parquet", "Arrow"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [("version https://git-lfs.github.com/spec/v1\n", "LFS"), ("<!DOCTYPE html>", "web page"), ("", "cut short")],
)
def test_impostors(read, kind, content, cause):
    with pytest.raises(InputError, match=f"not {kind}.*{cause}"):
        read(f"x.{kind.lower()}", content, on_bad_row="skip")


@pytest.mark.parametrize("name", FORMS)
def test_a_table_cut_short_fails_and_a_compressed_one_reads(read, name):
    content = written(name, {"text": ["a" * 99]})
    with pytest.raises(InputError, match=name):
        read(name, content[:-20], on_bad_row="skip")
    assert read(f"{name}.gz", gzip.compress(content)).texts == ["a" * 99]


def test_a_damaged_length_in_an_arrow_stream_gives_a_message(read):
    content = written("stream.arrow", {"text": ["a" * 1000]})
    damaged = content.replace((1008).to_bytes(8, "little"), (2**60).to_bytes(8, "little"), 1)
    with pytest.raises(InputError, match=r"stream\.arrow: .*damaged"):
        read("stream.arrow", damaged)


def test_streamed_datasets_are_numbered_across_their_tables(monkeypatch):
    tables = [pa.table({"text": ["a", None]}), pa.table({}), pa.table({"text": ["c"]})]
    monkeypatch.setitem(
        sys.modules, "corpusio.sources.hub", SimpleNamespace(stream_rows=lambda source, file: iter(tables))
    )
    result = read_files([InputFile(Entry("shard", 0, "1"), "datasets")])
    assert (result.texts, result.lines) == (["a", "", "c"], [1, 2, 3])
