"""The rules for headers, quotes and gaps: a file gives its table, or an error whose advice gives it."""

import csv
import gzip
import random

import pandas as pd
import pytest

import batchloom as bl
from batchloom.columns.gaps import Gapped
from batchloom.files.catalog import indexed
from batchloom.files.formats.csv.table import Csv
from batchloom.files.formats.framing import Framed
from batchloom.files.formats.json.records import Json
from batchloom.files.paths import find
from batchloom.files.piece_cache import PieceCache
from tests.files.writing import SMALL, csv_text, json_lines, saved

pytestmark = pytest.mark.filterwarnings("error")


def values(folder, content, name="a.tsv", **options):
    return [list(row.values()) for row in bl.read(saved(folder, name, content), **options)]


@pytest.mark.parametrize(
    "rows",
    [
        [['"', "PUNCT"], ["Go", "VERB"], ["home", "NOUN"], ['"', "PUNCT"], ["end", "NOUN"]],
        [['"No," she said.', "x"], ["fine", "y"]],
        [['"Go', 'home"'], ["fine", "y"]],
        [['"Hi"', "x"], ['a 5" disk', "y"]],
        [["fine", "y"], ['"never closed', "x"]],
    ],
)
@pytest.mark.parametrize("before", [0, 4000])
def test_quotes_in_tsv_are_text_however_late_that_shows(rows, before, tmp_path):
    rows = [['"so, early"', "quoted"]] * bool(before) + [["a plain line of words", "z"]] * before + rows
    text = "tok\ttag\n" + "".join("\t".join(row) + "\n" for row in rows)
    assert (
        values(tmp_path, text) == values(tmp_path, gzip.compress(text.encode()), "a.tsv.gz", budget=8 * SMALL) == rows
    )


def test_tsv_that_a_program_has_quoted_keeps_its_quoting(tmp_path):
    rows = [['"No," she said.', 0], ["two\nlines", 1], ["a\ttab", 2], ["plain", 3]]
    for quoting in csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC:
        assert values(tmp_path, csv_text([["s", "l"], *rows], delimiter="\t", quoting=quoting)) == rows
    assert values(tmp_path, 's\tl\r\n"as, in Excel"\t1\r\n') == [["as, in Excel", 1]]


@pytest.mark.parametrize("between", [0, 5000])
def test_a_first_row_whose_cell_recurs_is_no_header(between, tmp_path):
    text = "ham\tsee you at six\n" + "spam\twin a prize now\n" * (1 + between) + "ham\tok\nham\tcall me\n"
    with pytest.raises(ValueError, match="a.tsv.*header=False"):
        bl.read(saved(tmp_path, "a.tsv", text))
    assert len(values(tmp_path, text, header=False)) == 4 + between
    assert len(values(tmp_path, text, header=True)) == 3 + between


def test_a_row_after_an_empty_one_does_not_displace_the_header(tmp_path):
    text = "text,label,\nhello,a,\nworld,b,\n\nfoo,c,pending\nbar,d,1\n"
    expected = [["hello", "a", ""], ["world", "b", ""], ["foo", "c", "pending"], ["bar", "d", "1"]]
    assert values(tmp_path, text, "a.csv") == values(tmp_path, text, "a.csv", header=True) == expected


def test_no_rule_overrides_header_true(tmp_path):
    assert values(tmp_path, "Notes,,\n\na,b,c\nx,y,z\n", "a.csv", header=True) == [["a", "b", "c"], ["x", "y", "z"]]
    with pytest.raises(ValueError, match="line 1.*cannot be the header.*skip_rows=1"):
        values(tmp_path, "Notes\na,b,c\nx,y,z\n", "a.csv", header=True)


@pytest.mark.parametrize("mark", ["NA", "?", "n/a", "NaN", "null", "#N/A", "#DIV/0!", "#VALUE!"])
def test_a_mark_is_a_gap_among_numbers_and_a_word_among_words(mark, tmp_path):
    rows = [[41, 1.5, True, "Oslo"], [None, None, None, mark]]
    for order in [0, 0, 0, 1], [1] * 300 + [0], [0] * 9000 + [1]:
        cells = [[mark if cell is None else cell for cell in rows[row]] for row in order]
        found = values(
            tmp_path, csv_text([list("abcd"), *cells]), "a.csv", budget=SMALL if len(order) < 999 else 1 << 24
        )
        assert repr(found) == repr([rows[row] for row in order])


@pytest.mark.parametrize("budget", [SMALL, 1 << 22])
@pytest.mark.parametrize("name", ["csv", "jsonl"])
def test_a_gap_in_any_file_makes_every_piece_of_the_column_gapped(name, budget, tmp_path):
    full = [{"n": row, "b": row % 2 == 0, "whole": row} for row in range(3000)]
    tables = full, [*full, {"n": None, "b": None, "whole": 1}], [{"n": None, "b": None, "whole": 1}]
    texts = [json_lines(rows) if name == "jsonl" else csv_text([rows[0], *map(dict.values, rows)]) for rows in tables]
    paths = [saved(tmp_path, f"{number}.{name}", text) for number, text in enumerate(texts)]
    format = (Json if name == "jsonl" else Csv)(budget=budget)
    cache = PieceCache(*indexed(format, [file for (file,) in find(paths, None)]))
    for piece in range(len(cache.catalog.pieces)):
        n, b, whole = cache.warm([piece], now=True)[0].result().good.fields
        assert (type(n), type(b), isinstance(whole, Gapped)) == (Gapped, Gapped, False)
        assert (n.values.array.dtype, b.values.array.dtype) == ("int64", "bool")
    assert list(bl.read(paths, budget=budget)) == [row for rows in tables for row in rows]


def test_text_with_few_values_has_one_string_for_each(tmp_path):
    rows = values(tmp_path, "kind\tn\n" + "first\t1\nsecond\t2\n" * 2000)
    assert rows == [["first", 1], ["second", 2]] * 2000
    assert len({id(kind) for kind, _ in rows}) == 2


WORDS = [
    "cat",
    "dog",
    "a b",
    "so, then",
    "x;y",
    "NA",
    '"',
    '"No," she said.',
    '5" disk',
    '"hi"',
    'say "hi"',
    'end"',
    "",
]


def random_table(rng, breaks):
    words = rng.sample(WORDS + ["two\nlines", "a\ttab"] * breaks, rng.randint(2, 8))
    makers = [
        lambda: rng.choice(words),
        lambda: rng.choice(words) + rng.choice(["", f" w{rng.randrange(99)}"]),
        lambda: rng.randint(-5, 50),
        lambda: rng.choice([None, 7, 20]),
        lambda: rng.choice([None, 0.5, -12.25]),
    ]
    chosen = rng.choices(makers, k=rng.randint(1, 4))
    rows = [[make() for make in chosen] for _ in range(rng.choice([3, 6, 30, 150]))]
    last = ["word" if makers.index(make) < 2 else 2.5 if make is makers[4] else 3 for make in chosen]  # fixes the types
    return ["id", "text", "label", "more"][: len(chosen)], [*rows, last]


def written(rng, names, rows, header, way):
    sep = "\t" if way == "unquoted" else rng.choice(",;\t")
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    if way == "pandas":
        return sep, pd.DataFrame(rows, columns=names, dtype=object).to_csv(
            sep=sep, index=False, header=header, quoting=quoting
        )
    lines = [names] * header + rows
    if way == "csv":
        lines = [line for row in lines for line in [[]] * (rng.random() < 0.1) + [row]]
        return sep, csv_text(lines, delimiter=sep, quoting=quoting)
    texts = ("\t".join("" if cell is None else str(cell) for cell in row) for row in lines)
    return sep, "".join("\n" * (rng.random() < 0.1) + text + "\n" for text in texts)


def following_advice(path, options):
    """What `read` gives to a user who knows the file, and passes only what its errors name."""
    given = {}
    while True:
        try:
            return [list(row.values()) for row in _opened(path, given)]
        except Refused as error:
            named = {name: value for name, value in options.items() if f"{name}=" in str(error)}
            assert named.keys() - given.keys(), error
            given |= named


class Refused(Exception):
    """By `read` itself. An error in the middle of an epoch fails the test."""


def _opened(path, options):
    try:
        return bl.read(path, **options)
    except ValueError as error:
        raise Refused(error) from None


def check_random_table(seed, folder):
    rng = random.Random(seed)
    way, header = rng.choice(["csv", "pandas", "unquoted"]), rng.random() < 0.6
    names, rows = random_table(rng, way != "unquoted")
    sep, text = written(rng, names, rows, header, way)
    path = saved(folder, "a.tsv" if sep == "\t" else "a.csv", text)
    found = following_advice(path, {"header": header, "sep": sep, "quote": None if way == "unquoted" else '"'})
    expected = [
        row for row in rows if any(cell not in (None, "") for cell in row) or (len(row) == 1 and way != "unquoted")
    ]
    if found == expected:
        return
    # Otherwise another table has the same bytes, and the rules choose that one.
    first, others = expected[0], expected[1:]
    if not header and not any(
        cell == row[at] for row in others for at, cell in enumerate(first) if cell not in (None, "")
    ):
        if found == others or len(first) == 1:
            return
    assert sep == "\t", (text, found)
    lines = [line.split("\t") for line in text.splitlines() if line.strip("\t")]
    assert {len(line) for line in lines} == {len(names)} or way == "csv", (text, found)
    assert way != "unquoted" and any("\n" in str(cell) for row in rows for cell in row), (text, found)


@pytest.mark.filterwarnings("ignore:.*read as text")
@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 400, 100)], ids=str)
def test_a_random_table_comes_back_or_the_advice_brings_it(seeds, tmp_path):
    for seed in seeds:
        check_random_table(seed, tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.tsv", "s\tn\n" + "plain\t1\n" * 9000 + '"No," she said\tNA\n', {}),
        ("a.csv", "s::n\n" + "a, b::1,5\n" * 9000, {"sep": "::", "decimal": ","}),
        ("a.json", pd.DataFrame({"n": [*range(9000), None]}).to_json(), {}),
    ],
    ids=["plain quotes", "long separator", "one object"],
)
def test_a_saved_index_keeps_what_the_scan_has_settled(name, text, options, tmp_path, monkeypatch):
    path = saved(tmp_path, name, text)
    expected = list(bl.read(path, **options))
    assert list(bl.read(path, budget=SMALL, **options)) == expected
    monkeypatch.delattr(Json if name == "a.json" else Csv, "index")
    monkeypatch.setattr(Framed, "index", None)
    assert list(bl.read(path, budget=SMALL, **options)) == expected


def test_a_gap_inside_an_object_gives_one_dtype_in_all_batches(tmp_path):
    path = saved(tmp_path, "a.jsonl", json_lines([{"m": {"n": 1, "k": 2}}] * 4000 + [{"m": {"k": 2}}]))
    for budget in SMALL, 1 << 30:
        batches = list(bl.read(path, budget=budget).batch(500))
        assert {(batch["m"]["n"].dtype.kind, batch["m"]["k"].dtype.kind) for batch in batches} == {("O", "i")}
