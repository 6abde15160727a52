"""CSV and TSV, as people and programs save them."""

import csv
import io
import random

import numpy as np
import pytest

import batchloom as bl
from tests.checks import plain
from tests.files.writing import SMALL, csv_text, saved, survivors

CLEAN = 'id,city,price\n1,"Paris, France",1234.5\n2,Köln,-0.25\n3,Oslo,7\n'
ROWS = [
    {"id": 1, "city": "Paris, France", "price": 1234.5},
    {"id": 2, "city": "Köln", "price": -0.25},
    {"id": 3, "city": "Oslo", "price": 7.0},
]
EUROPEAN = "id;city;price\n1;Paris, France;1234,5\n2;Köln;-0,25\n3;Oslo;7\n"
TABS = EUROPEAN.replace(";", "\t").replace(",5", ".5").replace(",25", ".25")
SAVED = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "mark before a quote": '\ufeff"id"' + CLEAN[2:],
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "Excel's Unicode text": TABS.replace("\n", "\r\n").encode("utf-16"),
    "tabs": TABS,
    "bars": TABS.replace("\t", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "semicolons with points": TABS.replace("\t", ";"),
    "declared separator": "sep=;\r\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\n2", '\n\n,,\n  \n"","",""\n2') + "\n\n",
    "title": "Prices of 2024\n" + CLEAN,
    "title and gap": "Prices, all cities\n\n" + CLEAN,
    "padded title": "Prices;;\n;;\n" + EUROPEAN,
    "notes": "Exported by,Finance,\nRows,3,\n,,\n" + CLEAN,
    "comments": "# made by a script\n# a, b\n" + CLEAN,
    "spaces after commas": 'id, city, price\n1, "Paris, France", 1234.5\n2, Köln, -0.25\n3, Oslo, 7\n',
    "padded numbers and names": CLEAN.replace(",7", ", 7 ").replace("city", " city "),
    "all quoted": '"id","city","price"\n"1","Paris, France","1234.5"\n"2","Köln","-0.25"\n"3","Oslo","7"\n',
    "spare column": CLEAN.replace("\n", ",\n"),
    "separator after data only": CLEAN.replace("\n", ",\n").replace("price,", "price"),
}


def read(folder, content, **options):
    return plain(bl.read(saved(folder, "a.csv", content), **options))


@pytest.mark.parametrize("way", SAVED)
def test_any_usual_way_of_saving_gives_the_same_rows(way, tmp_path):
    assert repr(read(tmp_path, SAVED[way])) == repr(ROWS)


def test_values_are_read_as_written_however_late_the_odd_one_comes(tmp_path):
    lines = ["id,note,amount\n", '007,NA,1\n8,"two\nlines",2\n', "9,x,3\n" * 499_995, "10,,4.5\n"]
    dataset = bl.read(saved(tmp_path, "a.csv", "".join(lines)))
    assert repr([dataset[0], dataset[1], dataset[-1]]) == repr(
        [
            {"id": "007", "note": "NA", "amount": 1.0},
            {"id": "8", "note": "two\nlines", "amount": 2.0},
            {"id": "10", "note": "", "amount": 4.5},
        ]
    )


@pytest.mark.filterwarnings("ignore:.*read as text")
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0", "-5", "9223372036854775807"], [0, -5, 2**63 - 1]),
        (["1", "2.5", "1e3", ".5", "-inf", "+1.5"], [1.0, 2.5, 1000.0, 0.5, -np.inf, 1.5]),
        (["TRUE", "false", ""], [True, False, None]),
        (["1", "", "3"], [1, None, 3]),
        (["", ""], [None, None]),
        (["1", "0x1F"], None),
        (["1", "-007"], None),
        (["00.5", "1"], None),
        (["+4930123", "1"], None),
        (["1", "99999999999999999999"], None),
        (["0.5", "9007199254740993"], None),
        (["2024-01-02", "2024-01-03T04:05:06"], None),
        (["1", "true"], None),
        (["null", "None", "NA", " a "], None),
        (["1,234", "5"], None),
    ],
)
def test_a_column_is_numbers_only_if_that_loses_nothing(cells, values, tmp_path):
    for padding in 0, 700:  # in one piece, and in several
        rows = [["pad", "value"], *(["x" * padding + "y", cell] for cell in cells)]
        found = [row["value"] for row in read(tmp_path, csv_text(rows), budget=SMALL)]
        assert repr(found) == repr(cells if values is None else values)


@pytest.mark.parametrize("seed", range(12))
def test_any_text_that_pythons_writer_quotes_comes_back(seed, tmp_path):
    rng = random.Random(seed)
    sep, parts = rng.choice(",;\t"), ["a", "é", '"', ",", ";", "\t", "\n", "\r\n", "\r", " ", '""', "\\", "\ufeff"]
    rows = [["".join(rng.choices(parts, k=rng.randrange(8))) for _ in range(2)] + ["z"] for _ in range(300)]
    text = csv_text([["a", "b", "c"], *rows], delimiter=sep, quoting=seed % 2)
    assert [list(row.values()) for row in read(tmp_path, text, budget=SMALL, header=True, quote='"')] == rows


def test_a_quote_inside_an_unquoted_cell_is_text(tmp_path):
    assert read(tmp_path, 'a,b\n5" disk,1\nsay "hi",2\n') == [{"a": '5" disk', "b": 1}, {"a": 'say "hi"', "b": 2}]


@pytest.mark.parametrize("sep", ",;")
def test_stray_quotes_among_quoted_cells_are_read_as_pythons_reader_does(sep, tmp_path):
    cells = ['5" nail', 'nail 5"', 'a "b" c', f'"x{sep} y"', "plain", '"two\nlines"', '"a ""q"" b"', '4""', '""']
    rng = random.Random(0)
    text = "".join(sep.join(row) + "\n" for row in ["abc", *(["z", *rng.choices(cells, k=2)] for _ in range(400))])
    assert read(tmp_path, text, budget=SMALL) == list(csv.DictReader(io.StringIO(text), delimiter=sep))


def test_each_bad_row_is_listed_by_its_line_and_the_rest_load(tmp_path):
    content = b'a,b\n1,"x\ny"\n2\n3,y,z\n\n4,\xe9\n5,"no end\n6,"said" he\n7,ok\n8,"cut'
    path = saved(tmp_path, "a.csv", content + b"\n9,a" * 5)
    samples, errors = survivors(bl.read(path))
    assert [sample["a"] for sample in samples] == [1, 7, 9, 9, 9, 9, 9]
    causes = {4: "1 cell,", 5: "3 cells", 7: "encoding=", 8: "quote=None", 9: "quote=None", 11: "quote=None"}
    for error, (line, cause) in zip(errors, causes.items(), strict=True):
        assert error.startswith(f"{path}, line {line}: ")
        assert cause in error
    with pytest.raises(ValueError, match="a.csv, line 4"):
        list(bl.read(path))


@pytest.mark.parametrize(
    ("content", "cause", "options", "first"),
    [
        ("5.1,3,a\n4.9,2,b\n", "header=False", {"names": ["x", "y", "z"]}, {"x": 5.1, "y": 3, "z": "a"}),
        ("1,2\n3,4\n", "header=False", {"header": False}, {"column_0": 1, "column_1": 2}),
        ("land,2019\nx,1\ny,2\n", "header=True", {"header": True}, {"land": "x", "2019": 1}),
        ("text\nHi, you\nOh, no\n", "title or the header", {"sep": "\t"}, {"text": "Hi, you"}),
        ("Title\nq,a\nx,y\nz,w\n", "skip_rows=1", {"skip_rows": 1}, {"q": "x", "a": "y"}),
        ("a,b\nkg,m\n1,2\n3,4\n", "units", {"skip_rows": 2, "names": ["a", "b"]}, {"a": 1, "b": 2}),
        ("a;b\nx;1.234\ny;5\n", "decimal=", {"decimal": ","}, {"a": "x", "b": 1234.0}),
        ("a;b\nx;1.234\ny;5\n", "decimal=", {"decimal": "."}, {"a": "x", "b": 1.234}),
        ("a,a\nx,y\n", "named 'a'", {"header": True, "names": ["a", "b"]}, {"a": "x", "b": "y"}),
        ("é,b\nx,y\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, {"é": "x", "b": "y"}),
        ('a\tb\n"Hi"\t1\n', "line 2.*quote=None", {"quote": None}, {"a": '"Hi"', "b": 1}),
        ('a\tb\n"Hi"\t1\n', "quote='\"'", {"quote": '"'}, {"a": "Hi", "b": 1}),
        ('a\tb\n"x ""y"""\t1\n"No," he said\t2\n', "quote=None", {"quote": None}, {"a": '"x ""y"""', "b": 1}),
        ("text,,\nx,y,z\np,q,r\n", "header=True", {"header": True}, {"text": "x", "column_1": "y", "column_2": "z"}),
        ("# q,a\nx,y\nz,w\n", "header=True", {"header": True}, {"# q": "x", "a": "y"}),
        ("# v1\n# q,a\nx,y\nz,w\n", "True and skip_rows=1", {"header": True, "skip_rows": 1}, {"# q": "x", "a": "y"}),
        ("# by,me\nq,a\nx,y\n", "title, pass skip_rows=1", {"skip_rows": 1}, {"q": "x", "a": "y"}),
        (
            '"a","b"\n"r",2,3\n"s",4,5\n',
            "1 and names=",
            {"skip_rows": 1, "names": [*"nab"]},
            {"n": "r", "a": 2, "b": 3},
        ),
        ("0,1\n1,0\n2,0\n", "header=False", {"header": False}, {"column_0": 0, "column_1": 1}),
        ("0\n1\n2\n", "header=False", {"header": False}, {"column_0": 0}),
        ("0,1\n1,1\n", "header=False", {"header": False}, {"column_0": 0, "column_1": 1}),
        ("x,,3\ny,1,2\nz,2,4\n", "header=False", {"names": ["a", "b", "c"]}, {"a": "x", "b": None, "c": 3}),
        ("a,b;c\nd,e;f\n", "sep=';' or sep=','", {"sep": ";"}, {"a,b": "d,e", "c": "f"}),
        (
            "1::10::5::978\n2::7::3::12\n",
            "sep='::'",
            {"sep": "::", "names": list("abcd")},
            {"a": 1, "b": 10, "c": 5, "d": 978},
        ),
        ("n::film\n1::Up, Up::\n".replace("::\n", "\n"), "sep='::'", {"sep": "::"}, {"n": 1, "film": "Up, Up"}),
        ('  x   car \n1.5   "a  b"\n 12\tc\n', r"sep='.*s\+'", {"sep": r"\s+"}, {"x": 1.5, "car": "a  b"}),
        ("name  city\nAnn   Rome\nBo    Oslo\n", r"sep='.*s\+'", {"sep": r"\s+"}, {"name": "Ann", "city": "Rome"}),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_option_that_reads_it(content, cause, options, first, tmp_path):
    with pytest.raises(ValueError, match=f"a.csv.*{cause}"):
        read(tmp_path, content)
    assert read(tmp_path, content, **options)[0] == first


def test_options_choose_columns_text_and_missing_cells(tmp_path):
    found = read(tmp_path, "a,b,c\n1,NA,x\n2,3,NA\n", columns=["b", "a"], text="a", missing=["NA"])
    assert repr(found) == repr([{"b": None, "a": "1"}, {"b": 3, "a": "2"}])
    with pytest.raises(KeyError, match="no column 'prize'.*Did you mean 'price'"):
        read(tmp_path, CLEAN, columns=["prize"])


def test_too_few_or_too_many_names_are_refused_before_any_row_is_read(tmp_path):
    for names in "ab", "abcd":
        with pytest.raises(ValueError, match=f"a.csv: names= has {len(names)}, but the rows have 3 cells"):
            bl.read(saved(tmp_path, "a.csv", "1,2,3\n4,5,6\n"), names=list(names))


def test_a_column_that_a_few_cells_keep_from_being_numbers_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match=r"a.csv.*'b'.*'none yet'.*missing=\['none yet'\]"):
        assert read(tmp_path, "a,b\n" + "x,1\n" * 2000 + "y,none yet\n", budget=SMALL)[0] == {"a": "x", "b": "1"}


@pytest.mark.parametrize("odd", ["007", "-01", '"0x1F"', " 00", "+49", "1" * 20, "1_0", "1e", "true"])
@pytest.mark.parametrize("usual", ["10", "1.05e-07"])
@pytest.mark.filterwarnings("ignore:.*read as text")
def test_one_late_cell_that_is_no_quantity_keeps_its_column_text(odd, usual, tmp_path):
    rows = read(tmp_path, "a,b\n" + f"{usual},{'x' * 200}\n" * 80 + f"{odd},y\n", budget=SMALL)
    assert (rows[0]["a"], rows[-1]["a"]) == (usual, odd.strip('"'))


def test_grouped_digits_and_a_total_row_are_pointed_out(tmp_path):
    content = 'a,b\nx,"1,234,567"\ny,5\n'
    with pytest.warns(UserWarning, match="line 2.*thousands="):
        read(tmp_path, content)
    assert repr(read(tmp_path, content, thousands=",")[0]) == repr({"a": "x", "b": 1234567})
    with pytest.warns(UserWarning, match="line 4: the last row looks like a total"):
        assert len(read(tmp_path, "a,b\nx,1\ny,2\nTotal,3\n")) == 3


def test_a_title_above_a_table_of_text_is_skipped(tmp_path):
    assert read(tmp_path, "Questions from customers\nq,a\nx,y\nz,w\n") == [{"q": "x", "a": "y"}, {"q": "z", "a": "w"}]


def test_comments_above_a_table_of_text_are_skipped(tmp_path):
    for comment in "# made by me, today\n", "# note\n", "# by,me\n\n":
        assert read(tmp_path, comment + "q,a\nx,y\n") == [{"q": "x", "a": "y"}]


def test_no_row_of_data_is_taken_for_the_header(tmp_path):
    assert read(tmp_path, "a,b,\nx,y,z\np,q,r\n")[0] == {"a": "x", "b": "y", "column_2": "z"}
    doubled = "a,b\nx,unknown\ny,1\nz,2\nw,3\n".replace(
        "\n", "\r\r\n"
    )  # as Python writes on Windows without newline=""
    assert read(tmp_path, doubled, missing="unknown")[0] == {"a": "x", "b": None}
    assert read(tmp_path, "a,b\n\nx,NA\ny,1\nz,2\nw,3\n", missing="NA")[0] == {"a": "x", "b": None}
    assert list(bl.read(saved(tmp_path, "a.tsv", "text\na, b\nc, d\n"))) == [{"text": "a, b"}, {"text": "c, d"}]


def test_small_and_narrow_tables(tmp_path):
    assert read(tmp_path, "\n" * 200 + "a\nx") == [{"a": "x"}]
    assert read(tmp_path, "") == read(tmp_path, ",,\n,,") == read(tmp_path, "a,b\n") == read(tmp_path, "a,b") == []
    assert read(tmp_path, 'text\nhello\n""\n"a, b"\n') == [{"text": "hello"}, {"text": ""}, {"text": "a, b"}]
    assert read(tmp_path, "0,1,2\n5,6,7\n") == [{"0": 5, "1": 6, "2": 7}]
    assert read(tmp_path, ",0,1\n0,5,6\n1,7,8\n")[1] == {"column_0": 1, "0": 7, "1": 8}
    assert read(tmp_path, "a,b\n1," + "x" * 3_000_000) == [{"a": 1, "b": "x" * 3_000_000}]


def test_files_may_differ_in_dialect_and_order_but_not_in_columns_or_type(tmp_path):
    first = saved(tmp_path, "1.csv", "a,b\n1,x\n")
    both = bl.read([first, saved(tmp_path, "2.csv", "b;a\ny;2,5\n")])
    assert repr(list(both)) == repr([{"a": 1.0, "b": "x"}, {"a": 2.5, "b": "y"}])
    with pytest.raises(ValueError, match="1.csv has 'b', but .*3.csv has not"):
        bl.read([first, saved(tmp_path, "3.csv", "a,c\n1,x\n")])
    with pytest.raises(ValueError, match=r"'a' is integer in .*1.csv, but text in .*4.csv. Pass text=\['a'\]"):
        bl.read([first, saved(tmp_path, "4.csv", "a,b\nz,x\n")])


def test_an_error_in_a_map_names_the_line(tmp_path):
    dataset = bl.read(saved(tmp_path, "a.csv", 'a,b\n1,"x\ny"\n\n0,z\n')).map(lambda row: 1 / row["a"])
    with pytest.raises(ZeroDivisionError, match=r"a.csv, line 5\)"):
        list(dataset)


@pytest.mark.parametrize(
    "way", ["$1234.5", "1,234.5", "1234,5", "(1234.5)", "1234.5-", "\u22121234.5", "\uff11\uff12", "12%"]
)
@pytest.mark.parametrize("sep", ",\t")
def test_numbers_in_another_format_are_pointed_out(way, sep, tmp_path):
    with pytest.warns(UserWarning, match="line 2: the column 'price' is read as text"):
        assert (
            read(tmp_path, csv_text([["city", "price"], ["Oslo", way], ["Rome", 7]], delimiter=sep))[0]["price"] == way
        )


def test_a_row_with_too_many_columns_is_refused(tmp_path):
    with pytest.raises(ValueError, match="a.csv.*limit of 100,000 columns"):
        read(tmp_path, "a," * 300_000 + "b\n", header=False)
