"""JSON Lines, JSON arrays and lines of text."""

import gzip
import json
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import batchloom as bl
from batchloom.files.formats import lines
from batchloom.files.formats.json import records as json_records
from batchloom.files.formats.text import Text
from batchloom.files.paths import find
from tests.checks import exact, plain
from tests.files.writing import SMALL, json_lines, saved, survivors, zstd

RECORDS = [{"id": id, "text": f'é "{id}", [{{\\', "tags": ["a"] * (id % 3), "meta": {"k": [id]}} for id in range(60)]
LINES = json_lines(RECORDS)
SAVED = {
    "a.jsonl": LINES,
    "lines.json": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", " \r\n"),
    "gaps.jsonl": "\n" + LINES.replace("\n", "\n \n").rstrip(),
    "powershell.jsonl": LINES.encode("utf-16"),
    "members.jsonl.gz": gzip.compress(LINES[:777].encode()) + gzip.compress(LINES[777:].encode()),
    "frames.jsonl.zst": zstd(LINES[:777].encode()) + zstd(LINES[777:].encode()),
    "array.json": json.dumps(RECORDS, ensure_ascii=False),
    "array.jsonl": json.dumps(RECORDS) + "\n",
    "indented.JSON": "\ufeff" + json.dumps(RECORDS, indent="\t").replace("\n", "\r\n"),
    "one-a-line.json": "[\n" + LINES.replace("\n", ",\n") + "]\n",
    "jq.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


def read(folder, content, name="a.jsonl", **options):
    return plain(bl.read(saved(folder, name, content), **options))


@pytest.mark.parametrize("name", SAVED)
def test_any_usual_way_of_saving_gives_the_same_records(name, tmp_path):
    assert read(tmp_path, SAVED[name], name) == read(tmp_path, SAVED[name], name, budget=SMALL) == RECORDS


@pytest.mark.parametrize(
    "values",
    [
        ["2024-01-02", "2024-01-02T03:04:05"],
        [1, 2**63 - 1, 2**64, -(10**30)],
        [0.5, 2**53 + 1],
        [2**53 + 1, 1],
        [1, "1", True, None, [1], {"a": 1}],
        [True, 1],
        [[], [1], None, [None, 2]],
        [[[1], [2, 3]], [[]], []],
        [[{"role": "user"}], [{"role": "tool", "id": 1}]],
        [{"a": 1}, None, {"a": None}],
        ["\ud83d", "\0", "\u2028"],
        [float("inf"), 1e300],
        [{}, {}],
    ],
    ids=ascii,
)
def test_values_are_read_as_written(values, tmp_path):
    for padding in 0, 17_000:  # in one piece, and each in its own
        content = json_lines({"pad": "x" * padding, "value": value} for value in values)
        assert repr([row["value"] for row in read(tmp_path, content, budget=SMALL)]) == repr(values)


def test_absent_keys_are_none_and_one_float_makes_floats(tmp_path):
    content = '{"a": 1, "m": {"x": [1]}}\n' * 3000 + '{"b": "late", "a": 2.5, "m": {"y": 1, "x": [0.5]}}\n'
    rows = read(tmp_path, content, budget=SMALL)
    assert repr(rows[0]) == repr({"a": 1.0, "m": {"x": [1.0], "y": None}, "b": None})
    assert rows[-1] == {"a": 2.5, "m": {"x": [0.5], "y": 1}, "b": "late"}
    assert read(tmp_path, content, budget=SMALL, columns=["b", "m"])[-1] == {"b": "late", "m": {"x": [0.5], "y": 1}}


def _maker(rng, depth=0):
    kind = rng.randrange(6 if depth < 3 else 4)
    if kind < 4:
        make = [lambda: rng.randint(-9, 9), rng.random, lambda: rng.random() < 0.5, lambda: "é" * rng.randrange(3)][
            kind
        ]
    elif kind == 4:
        item = _maker(rng, depth + 1)
        make = lambda: [item() for _ in range(rng.randrange(3))]  # noqa: E731
    else:
        fields = {key: _maker(rng, depth + 1) for key in "ab"}
        make = lambda: {key: field() for key, field in fields.items()}  # noqa: E731
    gaps = rng.choice([0, 0, 0.02, 0.5, 0.97])
    return lambda: None if rng.random() < gaps else make()


@pytest.mark.parametrize("seed", range(25))
def test_both_parsers_give_what_was_written_in_the_same_form(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    makers = {key: _maker(rng) for key in "xyz"}
    records = [{key: make() for key, make in makers.items()} for _ in range(150)]
    path = saved(tmp_path, "a.jsonl", json_lines(records))
    whole, pieces = bl.read(path), bl.read(path, budget=SMALL)
    assert repr(list(whole)) == repr(list(pieces)) == repr(records)
    monkeypatch.setattr(json_records.Json, "_by_arrow", lambda *arguments: None)
    batches = [exact(list(each.padded_batch(7))) for each in (whole, pieces, bl.read(path))]
    assert batches[0] == batches[1] == batches[2]


@pytest.mark.parametrize(
    "odd",
    [
        *("[]", "[ 1,  -2]", "null", "[0, -0]", "[1, null]", "[null, 1]", "[1.5]", "[1e3]", "[\t1]", "[[1]]", "7"),
        *("[01]", "[1,]", "[-]", "[1 2]", "[1", "[1234567890123456789]", '["[1]"]'),
    ],
)
def test_lifting_lists_of_integers_changes_no_value_and_hides_no_error(odd, tmp_path, monkeypatch):
    line = '{"a": %s, "s": "\\\\\\"[1]", "b": [%d, 5], "m": {"c": [6]}, "t": []}\n'
    rows = (line % (odd if row == 380 else [row] * (row % 4), -row) for row in range(400))
    path = saved(tmp_path, "a.jsonl", "".join(rows).replace('"t": []', '"t": ["x"]', 1))
    expected = survivors(bl.read(path))
    monkeypatch.setattr(json_records, "WORTH_LIFTING", 0)
    assert repr(survivors(bl.read(path))) == repr(expected)


def test_lists_of_numbers_pad_and_those_of_one_length_stack(tmp_path):
    dataset = bl.read(saved(tmp_path, "a.jsonl", '{"ids": [1], "v": [1, 2.5]}\n{"ids": [2, 3], "v": [3, 4]}\n'))
    expected = {"ids": np.array([[1, 0], [2, 3]]), "v": np.array([[1, 2.5], [3, 4]])}
    assert exact(dataset.padded_batch(2)[0]) == exact(expected)


def test_records_need_not_be_objects(tmp_path):
    assert read(tmp_path, '["a", "b"]', "a.json") == read(tmp_path, '"a"\n"b"\n') == ["a", "b"]
    assert read(tmp_path, "[1, 2]\n[3]\n") == read(tmp_path, "[[1, 2], [3]]", "a.json") == [[1, 2], [3]]
    assert read(tmp_path, "[]", "a.json") == read(tmp_path, "") == read(tmp_path, "\n") == []


def test_an_array_inside_an_object_is_read_by_its_key(tmp_path):
    content = json.dumps({"v": {"data": 1}, "note": '"data": [', "data": RECORDS, "after": [1] * 2000}, indent=1)
    with pytest.raises(ValueError, match="a.json.*arrays under 'data', 'after'.*field="):
        read(tmp_path, content, "a.json")
    assert read(tmp_path, content, "a.json", field="data", budget=SMALL) == RECORDS
    assert read(tmp_path, content, "a.json", lines=False) == [json.loads(content)]
    with pytest.raises(ValueError, match="no key 'rows'.*'v', 'note', 'data'"):
        read(tmp_path, content, "a.json", field="rows")


def test_each_bad_line_is_listed_by_its_number_and_the_rest_load(tmp_path):
    good = b'{"a": 1}\n' * 500
    bad = {
        b'{"a": 1': "not valid JSON",
        b'{"a": 1}{"a": 2}': "Extra data",
        b'{"a": "\xff"}': "encoding=",
        b"null": "other records are objects",
        b'{"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}": "limit of 100 levels",
        b'{"a": ' + b"1" * 5000 + b"}": "digits",
    }
    path = saved(tmp_path, "a.jsonl", b"".join(line + b"\n" + good for line in bad))
    for budget in SMALL, 1 << 30:
        samples, errors = survivors(bl.read(path, budget=budget))
        assert samples == [{"a": 1}] * 3000
        for number, (error, cause) in enumerate(zip(errors, bad.values(), strict=True)):
            assert error.startswith(f"{path}, line {501 * number + 1}: ")
            assert cause in error


@pytest.mark.parametrize(
    ("content", "good", "error"),
    [
        ('[\n{"a": 1},\n{"a":\n oops},\n{"a": 3}]', 2, "line 4: this is not valid JSON"),
        ('[{"a": 1},\n{"a": 2},\n{"a"', 2, "the array does not end"),
        ('[{"a": 1},', 1, "the array does not end"),
        ('[\n{"a": 1}\n]\n[{"a": 2}]', 1, "line 4: there is more after the end"),
    ],
)
def test_a_damaged_array_gives_its_good_items(content, good, error, tmp_path):
    samples, (found,) = survivors(bl.read(saved(tmp_path, "a.json", content)))
    assert len(samples) == good
    assert error in found


def test_files_may_not_differ_in_keys_or_type_unless_columns_are_named(tmp_path):
    first, other = saved(tmp_path, "1.jsonl", '{"a": 1, "b": 1}'), saved(tmp_path, "2.jsonl", '{"a": 2}')
    with pytest.raises(ValueError, match="1.jsonl has 'b', but .*2.jsonl has not"):
        bl.read([first, other])
    assert list(bl.read([first, other], columns=["b"])) == [{"b": 1}, {"b": None}]
    with pytest.raises(ValueError, match="'a' is integer in .*2.jsonl, but text in .*3.jsonl"):
        bl.read([other, saved(tmp_path, "3.jsonl", '{"a": "x"}')])
    with pytest.raises(KeyError, match="no column 'c'; it has 'a', 'b'"):
        bl.read(first, columns="c")


def test_keys_that_are_data_do_not_multiply(tmp_path):
    records = [{"counts": {f"word {row}": 1}} for row in range(5000)]
    assert read(tmp_path, json_lines(records)) == records
    with pytest.raises(ValueError, match="a.jsonl.*limit of 4,096 different fields"):
        read(tmp_path, json_lines(record["counts"] for record in records))


def test_a_long_line_is_read_and_one_past_the_limit_is_a_bad_row(tmp_path, monkeypatch):
    records = [{"a": "x" * 3_000_000}, {"a": "y"}]
    assert read(tmp_path, json_lines(records)) == records
    monkeypatch.setattr(lines, "MAX_LINE", 2_500_000)
    samples, errors = survivors(bl.read(saved(tmp_path, "a.jsonl", json_lines(records) + "?")))
    assert samples == records[1:]
    assert "line 1: the record is larger than the limit" in errors[0]
    assert "line 3: " in errors[1]


def test_text_is_split_at_line_ends_and_nowhere_else(tmp_path):
    content = "\ufeff a \r\n\n007\rb\u2028c\x0cd\n \nlast"
    assert read(tmp_path, content, "a.txt") == [" a ", "007", "b\u2028c\x0cd", "last"]
    assert read(tmp_path, content, "a.txt", keep_blank=True) == [" a ", "", "007", "b\u2028c\x0cd", " ", "last"]
    assert read(tmp_path, "表\nb".encode("cp932"), "a.txt", encoding="cp932") == ["表", "b"]


@pytest.mark.parametrize("width", [1021, 1022, 1023, 1024])
def test_a_line_end_may_lie_across_pieces(width, tmp_path):
    content = ("x" * width + "\r\n") * 80
    assert read(tmp_path, content, "a.txt", keep_blank=True, budget=SMALL) == ["x" * width] * 80


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("zst", zstd)])
def test_a_cut_compressed_file_gives_its_whole_lines_and_one_error(suffix, compress, tmp_path):
    rng = random.Random(0)
    written = [rng.randbytes(200).hex() for _ in range(1500)]
    data = compress("\n".join(written).encode())
    path = saved(tmp_path, f"a.txt.{suffix}", data[: len(data) * 3 // 4])
    for budget in 8 * SMALL, 1 << 30:
        samples, (error,) = survivors(bl.read(path, budget=budget))
        assert samples == written[: max(500, len(samples))]
        assert error.startswith(f"{path}, line {len(samples) + 1}: the compressed data is cut short")


def test_the_lines_left_out_are_told_apart_however_the_files_are_cut(tmp_path):
    def left_out(*blanks, width=1, budget=1 << 30, **options):
        texts = ["".join("\n" if line in some else "x" * width + "\n" for line in range(3000)) for some in blanks]
        paths = [saved(tmp_path, f"{number}.txt", text + "\n" * width) for number, text in enumerate(texts)]
        format = Text(budget=budget, **options)
        return format.left_out([format.index(file, lambda scanned: None) for (file,) in find(paths, None)])

    many = range(0, 2999, 2)
    assert left_out([]) == left_out([], []) == left_out([2999]) == left_out([5], keep_blank=True) == (0, 0)
    for blanks in [0], [7, 8, 2000], many:
        assert left_out(blanks) == left_out(blanks, width=37, budget=SMALL)
    found = [left_out(*each) for each in ([[1, 4]], [[2, 3]], [[1, 4], []], [[], [1, 4]], [[1], [4]], [[4], [1]])]
    assert {count for count, _ in found} == {2}
    assert found[0] == found[2]
    assert len(set(found)) == 5


TABLE = [{"a": 1, "b": "x"}, {"a": 2, "b": None}, {"a": 3, "b": "z"}]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_that_holds_a_table_gives_its_rows(indent, tmp_path):
    def rows(table, **options):
        return read(tmp_path, json.dumps(table, indent=indent), "a.json", **options)

    frame = pd.DataFrame(TABLE)
    for orient in "columns", "index", "records":
        assert read(tmp_path, frame.to_json(orient=orient, indent=indent), "a.json") == TABLE
    assert read(tmp_path, frame[::-1].to_json(), "a.json") == TABLE[::-1]
    assert rows({"a": [1, 2, 3], "b": ["x", None, "z"]}) == TABLE
    assert rows({"a": [1, 2, 3], "b": ["x", None, "z"]}, columns="a") == [{"a": 1}, {"a": 2}, {"a": 3}]
    keyed = dict(zip(["ann", "bo", "cy"], TABLE, strict=True))
    assert rows(keyed) == [{"__key__": key} | row for key, row in keyed.items()]
    assert rows({"q7": {"a": "x"}, "q9": {"a": "y"}}) == [{"__key__": "q7", "a": "x"}, {"__key__": "q9", "a": "y"}]
    assert rows(keyed, lines=False) == [keyed]
    assert rows({"a": 1, "b": {"c": 2}}) == [{"a": 1, "b": {"c": 2}}]

    square = {"p": {"x": 1, "y": 2}, "q": {"x": 3, "y": 4}}
    with pytest.raises(ValueError, match="a.json.*orient='index'.*orient='columns'"):
        rows(square)
    assert rows(square, orient="index")[0] == {"__key__": "p", "x": 1, "y": 2}
    assert rows(square, orient="columns")[0] == {"__key__": "x", "p": 1, "q": 3}
    with pytest.raises(ValueError, match="field='test'"):
        rows({"train": TABLE, "test": TABLE})
    with pytest.raises(ValueError, match="a.json.*orient='columns'"):
        rows({"a": [1], "b": [1, 2]}, orient="columns")


@pytest.mark.parametrize(("files", "budget"), [(1, 1 << 30), (2, 1 << 30), (1, 1 << 22)])
def test_sparse_keys_take_memory_in_proportion_to_the_file(files, budget, tmp_path):
    text = json_lines({"id": row, f"k{row % 4000}": row if row < 4000 else 0.5} for row in range(8000))
    paths = [saved(tmp_path, f"{number}.jsonl", text) for number in range(files)]
    tracemalloc.start()
    try:
        dataset = bl.read(paths, budget=budget)
        first, last = dataset[0], dataset[-1]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * files * len(text)  # a place for each key in each row would be 1,400 times the text
    absent = dict.fromkeys(["id", *(f"k{key}" for key in range(4000))])
    assert repr([first, last]) == repr([absent | {"id": 0, "k0": 0.0}, absent | {"id": 7999, "k3999": 0.5}])
    assert dataset.batch(3)[1]["id"].tolist() == [3, 4, 5]


def test_a_folder_is_refused_if_most_of_it_would_be_left_out(tmp_path):
    saved(tmp_path, "notes.txt", "recorded in May\n"), saved(tmp_path, "notes.md5", "0")
    assert list(bl.read(tmp_path)) == ["recorded in May"]
    for number in range(150):
        saved(tmp_path, f"{number}.wav", b"RIFF")
    with pytest.raises(ValueError, match="most of the folder.*150 files end in 'wav'.*format='text'"):
        bl.read(tmp_path)
    assert list(bl.read(tmp_path, format="text")) == ["recorded in May"]
