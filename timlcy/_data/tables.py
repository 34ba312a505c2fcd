"""Reading and writing tables: CSV as spreadsheets save it, or lines with spaces."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from timlcy._data.finder import steps
from timlcy._data.tree import IMAGE_SUFFIX, Tree, is_image, split_called, split_named_in, tidy
from timlcy._support.errors import DataError
from timlcy._support.files import PathLike, read_text, replacing

DELIMITERS = ("\t", ";", "|", ",")  # A comma is last, as it is the likeliest to be within a cell.
TITLE_LINES = 4  # The most that may stand above a list.
_IMAGE_HEADING = re.compile(r"(image|img|file)?[ _]?(file|name|filename|path|id)?", re.IGNORECASE)
_SPLIT_HEADINGS = ("split", "set", "subset", "part")
_NO_ROW = re.compile(r"\s*(# \s*\S.*|[,;]{2,}|[-=]{3,}|```\w*)?\s*")  # Blanks, comments and rulers.
_PADDED_QUOTE = re.compile(r'" +(?=[,;|\t\r\n]|$)')
_SPACED = re.compile(rf'"?(.*{IMAGE_SUFFIX})"?\s+"?(.*?)"?', re.IGNORECASE)
_FORMULA = re.compile(r"\s*[=@]|\s*[+-](?![\d.]+$)")  # What a spreadsheet would compute.
_GUARD = re.compile(r"^'(?=[=@+-][^']*$)")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def __call__(self, column: int) -> str:
        """A cell, or "" beyond the row's end."""
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    """A table whose rows each name an image."""

    path: str
    text: str
    delimiter: str
    headings: list[str]  # Empty if there are none.
    first: Row
    image_column: int

    def heading(self, column: int) -> str:
        return Row(0, self.headings)(column)

    @property
    def split_column(self) -> int | None:
        return next((c for c, h in enumerate(self.headings) if h.lower() in _SPLIT_HEADINGS), None)

    def split_of(self, row: Row) -> str:
        if (column := self.split_column) is None:
            return split_named_in(self.path)
        if split := split_called(row(column)):
            return split
        raise DataError(
            f"{self.path}, line {row.line}: expected train, val or test, found {row(column)!r}"
        )

    def rows(self) -> Iterator[Row]:
        """The rows that name an image, without totals or the headings of joined tables."""
        suffixed = is_image(self.first(self.image_column))
        for row in rows(self.text, self.delimiter, self.path, self.first.line):
            name = row(self.image_column)
            if self.delimiter == " " and len(self.headings) > 2:
                row = Row(row.line, [row(0), *" ".join(row.cells[1:]).split()])
            is_total = suffixed and "." not in name and name.lower().startswith(("total", "sum"))
            if name and not is_total and name.lower() != self.heading(self.image_column).lower():
                yield row


def read_table(path: str, tree: Tree | None = None) -> Table:
    """Find a table's first row and its headings. With a `tree`, names may lack their suffix."""
    text = read_text(path)
    if table := _table(path, text, is_image):
        return table
    stems = {steps(image)[0] for image in tree.images} if tree else set()
    if table := _table(path, text, lambda cell: steps(cell)[0] in stems):
        return table
    return Table(path, "", ",", [], Row(0, []), 0)


def _table(path: str, text: str, names_image: Callable[[str], bool]) -> Table | None:
    """The first delimiter that cuts the first image's row as it cuts the headings above it."""
    tables = []
    for delimiter in (*DELIMITERS, " "):
        above: list[list[str]] = [[]]
        for row in islice(rows(text, delimiter), 1000):
            if found := [c for c, cell in enumerate(row.cells) if names_image(cell)]:
                known = [h for h in above if any(c and _IMAGE_HEADING.fullmatch(c) for c in h)]
                headings = Row(0, (known or above[: 1 if delimiter == " " else None])[-1])
                # Where images are called 0, 1, ..., row numbers and labels name them too.
                headed = [c for c in found if headings(c) and _IMAGE_HEADING.fullmatch(headings(c))]
                tables.append(
                    Table(path, text, delimiter, headings.cells, row, (headed or found)[0])
                )
                break
            if sum(map(bool, row.cells)) > 1:
                above.append(row.cells)
    tables.sort(
        key=lambda t: (len(t.first.cells) < 2, t.first.line, t.delimiter == " ", not t.headings)
    )
    return tables[0] if tables else None


def lines(text: str) -> Iterator[str]:
    """Each line with its ending. Blank lines, comments and rulers are given as ""."""
    found = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", text))
    return ("" if _NO_ROW.fullmatch(line) else line for line in found)


def rows(text: str, delimiter: str, path: str = "", start: int = 1) -> Iterator[Row]:
    """The rows that hold anything, from line `start`. With a `path`, stray quotes are refused."""
    wanted = (line if number >= start else "" for number, line in enumerate(lines(text), 1))
    if delimiter == " ":  # A name may hold spaces, so a line is cut after the image's suffix.
        for number, line in enumerate(map(tidy, wanted), 1):
            if line:
                match = _SPACED.fullmatch(line)
                cuts = (1 if line.split()[0].isdecimal() else 0) if is_image(line) else -1
                cells = [match[1].replace('"', ""), match[2]] if match else line.split(" ", cuts)
                yield Row(number, cells)
        return
    padless = (_PADDED_QUOTE.sub('"', line) for line in wanted)
    reader = csv.reader(padless, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        number = reader.line_num + 1
        try:
            if any(cells := [_GUARD.sub("", tidy(cell)) for cell in next(reader)]):
                yield Row(number, cells)
        except StopIteration:
            return
        except csv.Error:
            if path:
                raise DataError(f"{path}, line {number} has a stray quote. Remove it.") from None


@contextmanager
def writing(path: PathLike, headings: Sequence[str]) -> Iterator[Callable[..., None]]:
    """Yield a function that writes its arguments as a row of CSV. Text stays text."""

    def write(*cells: str | float) -> None:
        line = io.StringIO()
        csv.writer(line).writerow(
            "'" * bool(_FORMULA.match(c)) + c if isinstance(c, str) else f"{c:.6g}" for c in cells
        )
        file.write(line.getvalue().encode(errors="surrogateescape"))

    with replacing(path) as file:
        write(*headings)
        yield write
