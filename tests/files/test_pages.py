"""The decoder for Parquet's lists of numbers, held equal to Arrow's."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchloom as bl
from batchloom.files.formats import pages
from batchloom.files.formats import parquet as reader
from tests.checks import exact
from tests.files.writing import parquet, saved

OPTIONS = {
    "compression": ["none", "snappy", "zstd", "lz4"],
    "use_dictionary": [True, False],
    "dictionary_pagesize_limit": [300, 1 << 20],
    "data_page_size": [200, 1 << 20],
    "data_page_version": ["1.0", "2.0"],
    "version": ["1.0", "2.6"],
    "write_page_checksum": [True, False],
    "use_compliant_nested_type": [True, False],
    "row_group_size": [25, 1000],
}


def both_ways(path):
    """What each decoder makes of a file, and whether ours took any of it."""
    outcomes, taken = [], []

    def noted(*arguments):
        taken.append(pages.number_lists(*arguments))
        return taken[-1]

    for least in 0, 1 << 62:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pages, "WORTH_IT", least)
            patch.setattr(reader, "number_lists", noted)
            loader = bl.DataLoader(bl.read(path).skip_errors(None))
            outcomes.append((exact(list(loader)), [str(failure.error) for failure in loader.failures]))
    return *outcomes, any(each is not None for each in taken)


def lists(seed, dtype, distinct):
    rng = np.random.default_rng(seed)
    pool = np.frombuffer(rng.bytes(8 * distinct), np.int64).astype(dtype)
    return [rng.choice(pool, rng.integers(1, 40)).repeat(rng.choice([1, 1, 20])) for _ in range(60)]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(0, 99),
    st.sampled_from(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]),
    st.sampled_from([1, 2, 200, 3000]),
    st.sampled_from([None, None, None, "empty", "no list", "no value"]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.fixed_dictionaries({name: st.sampled_from(values) for name, values in OPTIONS.items()}),
)
def test_any_column_of_lists_reads_as_through_arrow(tmp_path_factory, seed, dtype, distinct, odd, flags, options):
    rows, (nullable, items_nullable, alone) = [row.tolist() for row in lists(seed, dtype, distinct)], flags
    if odd:
        rows[30], nullable, items_nullable = {"empty": [], "no list": None, "no value": [None]}[odd], True, True
    kind = pa.list_(pa.field("item", pa.from_numpy_dtype(dtype), items_nullable))
    schema = pa.schema([pa.field("id", pa.int64()), pa.field("a.b", kind, nullable)])
    table = pa.table([list(range(60)), rows], schema=schema).select(["a.b"] if alone else ["a.b", "id"])
    ours, arrows, taken = both_ways(saved(tmp_path_factory.mktemp("pages"), "a.parquet", parquet(table, **options)))
    assert ours == arrows
    assert taken or odd or options["compression"] == "lz4"


@pytest.mark.parametrize("budget", [1 << 18, 1 << 30])
def test_groups_of_several_files_are_joined_and_shuffled_as_through_arrow(budget, tmp_path, monkeypatch):
    for seed in range(3):
        rows = lists(seed, "i8", 50)
        rows[20] = rows[20][:seed]  # an empty list sends one group to Arrow
        saved(tmp_path, f"{seed}.parquet", parquet(pa.table({"ids": rows, "same": [[seed, 1]] * 60}), row_group_size=9))
    epochs = []
    for least in 0, 1 << 62:
        monkeypatch.setattr(pages, "WORTH_IT", least)
        datasets = bl.read(tmp_path, budget=budget), bl.read(tmp_path / "1.parquet", budget=budget)
        epochs.append([exact([each[9], *each.shuffle(seed=0).padded_batch(7)]) for each in datasets])
    assert epochs[0] == epochs[1]


@pytest.mark.parametrize(
    "options",
    [{"compression": "none", "data_page_version": "1.0"}, {"data_page_version": "2.0"}, {"write_page_checksum": True}],
    ids=str,
)
def test_damage_gives_what_it_gives_through_arrow(options, tmp_path):
    content = parquet(pa.table({"ids": lists(0, "i8", 50)[:12]}), data_page_size=100, write_batch_size=100, **options)
    rng, end = np.random.default_rng(0), len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    for place in rng.integers(4, end, 60).tolist():
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        ours, arrows, _ = both_ways(saved(tmp_path, "a.parquet", damaged))
        assert ours == arrows, place
