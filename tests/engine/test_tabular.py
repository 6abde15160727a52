"""Gaps, and the operations on a table's columns."""

import math
import random

import numpy as np
import pytest
import torch

import batchloom as bl
from batchloom import Dataset
from tests.checks import exact, message, plain

ROWS = [
    {"city": "Oslo", "age": 41, "height": 1.8, "tags": ["b", "a"]},
    {"city": "Lima", "age": 36, "height": 1.5, "tags": []},
    {"city": "Oslo", "age": 12, "height": 1.25, "tags": ["c"]},
    {"city": "Kyiv", "age": None, "height": None, "tags": ["a"]},
]


@pytest.fixture(params=["columns", "json", "cached", "on disk", "list", "stream"])
def people(request, tmp_path):
    import json

    (path := tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return {
        "columns": lambda: bl.ArrayDataset(ROWS),
        "json": lambda: bl.read(path),
        "cached": lambda: bl.read(path).cache(),
        "on disk": lambda: bl.read(path).cache(tmp_path / "cache"),
        "list": lambda: Dataset.from_sequence(ROWS),
        "stream": lambda: Dataset.from_generator(lambda: ROWS),
    }[request.param]()


def test_column_and_classes(people):
    assert exact(people.column("city")) == exact(np.array(["Oslo", "Lima", "Oslo", "Kyiv"], object))
    assert exact(people.column("height")) == exact(np.array([1.8, 1.5, 1.25, np.nan]))
    assert people.column("age").tolist() == [41, 36, 12, None]
    assert [people.classes(field) for field in ("city", "age", "tags")] == [
        ["Kyiv", "Lima", "Oslo"],
        [12, 36, 41],
        ["a", "b", "c"],
    ]


def test_encode_fill_and_stack(people):
    ready = people.encode("city").encode("tags").fill({"age": 29.5, "height": 0}).stack(["height", "age", "city"], "x")
    batch = next(iter(ready.padded_batch(4, pad={"tags": -1})))
    assert exact(batch) == exact(
        {
            "x": np.array([[1.8, 41, 2], [1.5, 36, 1], [1.25, 12, 2], [0, 29.5, 0]], np.float32),
            "tags": np.array([[1, 0], [-1, -1], [2, -1], [0, -1]]),
        }
    )
    assert plain(people.fill(-1))[3] == {"city": "Kyiv", "age": -1, "height": -1, "tags": ["a"]}
    assert people.encode("age").fill({"age": 3}).column("age").tolist() == [2, 1, 0, 3]


def test_an_unknown_label_is_a_bad_sample(people):
    encoded = people.encode("city", ["Oslo", "Kyiv"])
    with pytest.raises(ValueError, match="field 'city' has the label 'Lima'.*'Oslo', 'Kyiv'") as caught:
        list(encoded)
    assert "sample 1" in message(caught)
    assert encoded.skip_errors().column("city").tolist() == [0, 0, 1]


@pytest.mark.parametrize("typed", ["columns", "csv", "past the budget", "on disk"])
def test_a_sources_gaps_give_every_batch_one_dtype(typed, tmp_path):
    rows = [{"n": None if k == 2900 else k, "x": None if k == 2950 else k / 2} for k in range(3000)]
    (path := tmp_path / "a.csv").write_text("n,x\n" + "".join(f"{r['n']},{r['x']}\n".replace("None", "") for r in rows))
    table = bl.ArrayDataset(rows) if typed == "columns" else bl.read(path, budget=1 << 16 + 9 * (typed == "csv"))
    table = table.cache(tmp_path / "cache") if typed == "on disk" else table
    assert list(table) == rows
    assert {(str(batch["n"].dtype), str(batch["x"].dtype)) for batch in table.batch(100)} == {("object", "float64")}
    for mistake in table, table.cast({"n": np.float32}), table.stack(["n"], "v"):
        with pytest.raises((TypeError, ValueError), match=r"field 'n'.*fill\(\)"):
            next(iter(bl.DataLoader(mistake, 100, to="torch")))
    floats = torch.cat([batch["x"] for batch in bl.DataLoader(table.fill({"n": 0}), 100, to="torch")])
    assert floats.isnan().nonzero().tolist() == [[2950]]
    assert table.cast({"x": np.float32})[2950]["x"] is None
    present = table.filter(lambda row: row["n"] is not None)
    for whole in present, present.split([1.0])[0], table.map(lambda n: n or 0, field="n"):
        assert {batch["n"].dtype for batch in bl.DataLoader(whole.cast({"x": "f4"}), 100, to="torch")} == {torch.int64}
    received = []
    with pytest.raises(TypeError, match=r"fill\(\)"):
        received.extend(bl.DataLoader(table.filter(lambda row: row["x"] is not None), 100, to="torch"))
    assert len(received) == 29


def test_fill_keeps_dtypes_that_hold_the_value():
    arrays = {"x": np.array([[1, np.nan]], np.float32), "day": np.array(["NaT"], "M8[D]"), "n": np.ones(1, np.int8)}
    batch = Dataset.from_tensor_slices(arrays).fill({"x": 0.5, "day": "2020-01-06", "n": 300}).batch(1)[0]
    expected = {"x": np.array([[1, 0.5]], np.float32), "day": np.array(["2020-01-06"], "M8[D]"), "n": arrays["n"]}
    assert exact(batch) == exact(expected)
    assert list(bl.ArrayDataset([1.0, math.nan, None]).fill(0)) == [1, 0, 0]


def test_text_is_cast_to_dates():
    days = bl.ArrayDataset(["2020-01-06", "2021-02-03"]).cast("datetime64[D]")
    assert exact(days.batch(2)[0]) == exact(np.array(["2020-01-06", "2021-02-03"], "M8[D]"))
    for text in "2020-01-06 12:30", "soon":
        with pytest.raises(ValueError, match="cannot cast"):
            list(bl.ArrayDataset([text]).cast("datetime64[D]"))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("reverse", [False, True])
def test_sort_is_pythons_with_gaps_last(seed, reverse):
    rng = random.Random(seed)
    rows = [{"n": n, "a": rng.choice("xyz"), "b": rng.choice([0.5, 2.0, -1.0, None])} for n in range(40)]
    table, whole = bl.ArrayDataset(rows), [row for row in rows if row["b"] is not None]
    assert list(table.sort("a", reverse)) == sorted(rows, key=lambda row: row["a"], reverse=reverse)
    assert list(table.sort("b", reverse)) == sorted(whole, key=lambda row: row["b"], reverse=reverse) + [
        row for row in rows if row["b"] is None
    ]
    by_both = sorted(whole, key=lambda row: (row["a"], row["b"]), reverse=reverse)
    present = table.filter(lambda row: row["b"] is not None)
    assert list(present.sort(["a", "b"], reverse)) == list(present.sort(lambda r: (r["a"], r["b"]), reverse)) == by_both


@pytest.mark.parametrize("options", [{}, {"stratify": "label"}, {"group": "group"}, {"stream": True}])
def test_every_sample_validates_in_one_fold(options):
    rows = [{"n": n, "label": n % 10 == 0, "group": n // 4} for n in range(100)]
    table = Dataset.from_generator(lambda: rows) if options.get("stream") else bl.ArrayDataset(rows)
    folds = table.kfold(5, **{name: value for name, value in options.items() if name != "stream"})
    assert sorted(n for _, valid in folds for n in valid.column("n")) == list(range(100))
    for train, valid in folds:
        assert sorted([*train.column("n"), *valid.column("n")]) == list(range(100))
        assert abs(len(valid.column("n")) - 20) <= 2 * ("stream" in options)
        assert "stratify" not in options or valid.column("label").sum() == 2
        assert "group" not in options or not set(train.column("group")) & set(valid.column("group"))


def test_the_column_operations_leave_the_other_fields_unread():
    loaded = []
    table = bl.ArrayDataset(ROWS).map(loaded.append, field="tags").encode("city").fill({"age": 0})
    assert table.sort(["city", "age"]).column("age").tolist() == [0, 36, 12, 41]
    assert len(table.split([0.5, 0.5], stratify="city")[0]) == 2
    assert not loaded


def test_a_subclass_may_use_the_new_names_for_its_own():
    class Mine(bl.Dataset):
        classes, column, sort = ["x"], "y", None

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return ROWS[index]

    assert Mine().encode("city").column("city").tolist() == [2, 1, 2, 0]


TABLE = bl.ArrayDataset(ROWS)


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: TABLE.column("town"), "no field 'town'"),
        (lambda: TABLE.repeat().classes("city"), "before repeat"),
        (lambda: TABLE.encode("city", ["a", "a"]), "'a' more than once"),
        (lambda: TABLE.encode("city", {"a", "b"}), "a list of labels"),
        (lambda: TABLE.batch(2).fill(0), "before the batching"),
        (lambda: list(TABLE.fill({"height": "tall"})), "cannot fill field 'height'"),
        (lambda: list(TABLE.stack(["city"], "x")), r"encode\(\)"),
        (lambda: list(TABLE.stack(["height"], "age")), "the samples have one"),
        (lambda: bl.ArrayDataset([{"a": 1}, {"a": "b"}]).sort("a"), "cannot sort the values of field 'a'"),
        (lambda: TABLE.shuffle().sort("age"), r"Put sort\(\) before shuffle"),
        (lambda: TABLE.kfold(5), "5 folds of 4 samples"),
    ],
)
def test_mistakes_name_the_fix(mistake, text):
    with pytest.raises((TypeError, ValueError), match=text):
        mistake()


def test_times_in_nanoseconds_are_classes_as_they_are():
    days = np.array(["2020-01-02", "2020-01-01", "NaT"], "datetime64[ns]")
    table = Dataset.from_tensor_slices({"day": days})
    assert [str(day)[:10] for day in table.classes("day")] == ["2020-01-01", "2020-01-02"]
    assert [row["day"] for row in table.encode("day")] == [1, 0, None]
    assert [row["day"] for row in table.encode("day", days[:2])] == [0, 1, None]


@pytest.mark.parametrize("budget", [1 << 30, 1 << 24])
def test_a_files_recurring_labels_are_encoded_as_those_of_a_list(tmp_path, budget):
    rng = random.Random(0)
    rows = [
        {"id": n, "kind": f"kind {rng.randrange(3 + n // 5000)}" if n % 9000 < 8000 else f"rare {n}"}
        for n in range(20_000)
    ]
    (path := tmp_path / "a.csv").write_text("id,kind\n" + "".join(f"{row['id']},{row['kind']}\n" for row in rows))
    table, listed = bl.read(path, budget=budget), Dataset.from_sequence(rows)
    assert table.classes("kind") == listed.classes("kind")
    assert table.take(3000).classes("kind") == ["kind 0", "kind 1", "kind 2"]
    for made in lambda data: data, lambda data: data.encode("kind"), lambda data: data.take(3000).encode("kind"):
        assert exact(list(made(table).batch(3000))) == exact(list(made(listed).batch(3000)))
