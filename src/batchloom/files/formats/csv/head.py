"""What the first rows of a CSV file show: its separator, its header, and the titles above that."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from batchloom.files.format import listed
from batchloom.files.formats.csv.cells import GAP_MARKS
from batchloom.files.formats.csv.rows import SPACES, Syntax
from batchloom.files.formats.lines import causes_of
from batchloom.files.limits import FileError

ROWS, MAX_TITLES = 100, 20
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
QUANTITY = re.compile(r"[-+(\u2212$€£¥ ]{0,3}\d[\d.,\uff0e]*([eE][-+]?\d+)?[-)%$€£¥ ]{0,3}")
"""A number as a spreadsheet may show it."""
HEADER_ADVICE = "Pass header=False or names=[...] if it is data, and header=True if it names the columns."


def is_word(cell: str) -> bool:
    return not (cell in GAP_MARKS or NUMBER.fullmatch(cell) or cell.lower() in ("true", "false"))


class Row(NamedTuple):
    cells: list[str]
    filled: int
    number: int
    """Among the records, of which some are empty."""
    line: int
    text: bytes
    cause: str | None

    def __str__(self) -> str:
        return f"line {self.line} ({listed(self.cells[:6])})"


class Head:
    """The first rows that are not empty, as one syntax cuts them."""

    def __init__(self, data: bytes, last: bool, syntax: Syntax, line: int = 1) -> None:
        self.syntax, self.line, self.records = syntax, line, syntax.records(data, last)
        first = self.records.only(np.arange(min(ROWS, len(self.records.starts))))
        causes, self.rows = causes_of(data, self.records), list[Row]()
        for number, text in enumerate(first.texts(data)):
            if filled := sum(map(bool, cells := syntax.cells(text))):
                self.rows.append(Row(cells, filled, number, line + int(first.lines[number]), text, causes.get(number)))
        self.width, count = commonest([len(row.cells) for row in self.rows if not row.cells[0].startswith("# ")])
        self.score = count / len(self.rows) if self.width > 1 else 0
        whole = [row.cells for row in self.rows if len(row.cells) == self.width]
        columns = [[c for c in cells if c not in GAP_MARKS] for cells in zip(*whole[len(whole) // 2 :], strict=True)]
        self.used = [place for place, cells in enumerate(columns) if cells]
        self.numeric = [place for place in self.used if whole[1:] and all(map(NUMBER.fullmatch, columns[place]))]

    def starts_as_numbers(self, place: int, first: int) -> bool:
        cells = [row.cells[place] for row in self.rows if row.number >= first and any(row.cells[place : place + 1])]
        return 5 * sum(QUANTITY.fullmatch(cell) is not None for cell in cells) >= 4 * len(cells) > 0

    def words_over_numbers(self, row: Row) -> int:
        return sum(is_word(row.cells[place]) for place in self.numeric if place < len(row.cells))

    def is_heading(self, row: Row) -> bool:
        """Whether it has words above all the numbers. That of an index, which comes first, may be left out."""
        return self.words_over_numbers(row) >= max(1, len(self.numeric) - (0 in self.numeric and not row.cells[0]))

    def fits(self, row: Row) -> bool:
        """Whether it is as wide as the table, whose other rows may end with a separator."""
        return len(row.cells) == self.width or (len(row.cells) == self.width - 1 and len(row.cells) not in self.used)

    def below_titles(self) -> Row:
        """The first row that is not clearly a title or a note."""
        top, enough = self.rows[0], min(3, len(self.used))
        full = (row for row in self.rows[:MAX_TITLES] if self.fits(row) and not row.cells[0].startswith("# "))
        found = next((row for row in full if row.filled >= enough or not row.cells[0]), top)
        if not (above := self.rows[: self.rows.index(found)]):
            return top
        apart, heading = above[-1].number + 1 < found.number, self.is_heading(found)
        named = heading or all(map(is_word, filter(None, found.cells)))

        def is_title(row: Row) -> bool:
            if row.filled > 1 and self.fits(row):  # as a header is whose last columns have no name
                return heading and apart and len(self.numeric) > 1
            # Were each line one value, its name would be short, and its commas would be followed by spaces.
            words = len(row.cells[0].split()) * (row.filled == 1 and not self.syntax.spaced)
            return named and (heading or apart or words > max(1, 4 - self.width))

        if all(row.cells[0].startswith("#") or is_title(row) for row in above):
            top = above[-1]  # NumPy writes a header as a comment. In prose, a space follows a comma.
            if heading or apart or top.filled != self.width or top.filled == 1 or b", " in top.text:
                return found
        elif top.filled > 1 and any(len(row.cells) == len(top.cells) for row in self.rows[len(above) :]):
            if not (heading and len(self.rows) - len(above) > 3):
                return top
        if self.fits(top):
            fix = "header=True" if top is self.rows[0] else f"header=True and skip_rows={top.line - 1}"
        else:
            fix = f"skip_rows={top.line} and names=[...]" if top.filled > 1 else "a sep= that it lacks, for one column"
        raise FileError(
            f"{top} may be a title or the header, since the rows below have {self.width} cells. If it is a title, "
            f"pass skip_rows={found.line - 1}. If it is the header, pass {fix}."
        )

    def check_header(self, row: Row, certain: bool) -> None:
        """That it suits the table, and unless the user is `certain`, that it is neither data nor half a header."""
        cells, below = row.cells, self.rows[self.rows.index(row) + 1 :]
        if row.cause:
            raise FileError(f"line {row.line}: {row.cause}")
        if not self.fits(row) and all(len(each.cells) != len(cells) for each in below):
            raise FileError(
                f"{row} cannot be the header, since the rows below have {self.width} cells. "
                f"If it is a title, pass skip_rows={row.line}. Otherwise pass the right sep=."
            )
        # pandas numbers the columns that have no names, but 0,1 is as likely an ID and a label.
        counted = cells in ([*map(str, range(max(3, len(cells))))], ["", *map(str, range(len(cells) - 1))])
        numbers = [NUMBER.fullmatch(cell) for place, cell in enumerate(cells) if place in self.numeric or not below]
        recurs = any(cell and cell == other for each in below for cell, other in zip(cells, each.cells, strict=False))
        if not (certain or self.words_over_numbers(row)) and (recurs or (any(numbers) and not counted)):
            raise FileError(f"{row} looks like data, not a header. {HEADER_ADVICE}")
        if not certain and len(self.numeric) > 1 and [*map(self.is_heading, below[:2])] == [True, False]:
            raise FileError(
                f"{below[0]} has no numbers where later rows do, so it may hold units or more of the header. "
                f"If so, pass skip_rows={below[0].line} and names=[...]. If it is data, pass header=True."
            )


def commonest(widths: list[int]) -> tuple[int, int]:
    return max(Counter(widths).items(), key=lambda item: item[::-1], default=(1, 0))


def separator_of(data: bytes, last: bool, quote: str | None, usual: str) -> str:
    """The one that cuts most rows into the same number of cells."""
    present = [sep for sep in ("\t", ";", ",", "|", "::") if sep.encode() in data]
    heads = {sep: Head(data, last, Syntax(sep, quote, spaced=True)) for sep in present}
    score = max((head.score for head in heads.values()), default=0)
    best = [sep for sep, head in heads.items() if head.score == score > 0]
    if score < 0.5 and (aligned := Head(data, last, Syntax(SPACES, quote))).score > 0.9:
        if aligned.numeric or all(b"  " in row.text for row in aligned.rows[1:] or aligned.rows):
            best = [SPACES]
    if usual == "\t" and best != [SPACES] and not (score > 0.9 and best[0].encode() in data.splitlines()[0]):
        return usual
    if not best and not (usual in heads and any(row.cells[1:] for row in heads[usual].rows)):
        return usual
    decimals = best == [";", ","] and any(re.fullmatch(r"-?[\d.]+,\d+", cell) for cell in heads[";"].rows[-1].cells)
    if decimals or best[:1] == ["\t"] or [*map(len, best)] == [1]:
        return best[0]
    advice = " or ".join(f"sep={sep!r}" for sep in best or [usual])
    raise FileError(f"what parts its cells is in doubt. Pass {advice}, or for one column a sep= that it does not use.")


def head_of(data: bytes, last: bool, syntax: Syntax, line: int) -> Head:
    """Spaces are no part of the cells if one follows every separator."""
    sep, spaced = syntax.sep.encode(), syntax._replace(spaced=True)
    bare = b'"'.join(spaced.parts(data[: spaced.records(data, last).used])[::2]) if sep + b" " in data else b""
    always = bare.count(sep + b" ") > bare.count(sep + b'"') and not re.search(syntax.pattern + rb'[^ \r\n"]', bare)
    return Head(data, last, spaced if always and sep != b" " else syntax, line)
