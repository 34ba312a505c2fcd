"""A table that gives each image a class, several labels or measurements."""

from __future__ import annotations

import re
import sys
from collections import Counter

from timlcy._data.annotation import Annotation
from timlcy._data.classes import as_real, loosely
from timlcy._data.export import Entry, Export, located, one_file_a_split
from timlcy._data.tables import TITLE_LINES, Row, Table, read_table
from timlcy._data.tree import (
    IMAGE_SUFFIX,
    Tree,
    first_bytes,
    folder_name,
    is_image,
    split_called,
    stem,
    words,
)
from timlcy._support.errors import DataError
from timlcy._support.text import listed

SUFFIXES = (".csv", ".tsv", ".txt", ".lst")
_USUAL_NAMES = {"label", "labels", "list", "annotations", "metadata", "classes"}
_CLASS_HEADINGS = ("class", "category")  # What stands under these is a name, even 2.5.
_LABEL_HEADINGS = ("label", "labels", *_CLASS_HEADINGS, "classes", "tag", "tags", "target", "value")
_NUMBERINGS = {"id", "index", "idx", "unnamed"}
_NO_VALUE = {"", "n/a", "#n/a", "nan", "null", "-", "?"}
_MARKS = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(
    ("false", "no", "n", ""), False
)
_SEPARATOR = re.compile(r"[;,|]")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def candidates(tree: Tree, only_usual: bool) -> list[str]:
    """The tables in a folder that list images. Those with a usual name come before any other."""
    # A competition's sample_submission.csv gives every test image the same made-up label.
    tables = [p for p in tree.files(*SUFFIXES, deep=False) if "submission" not in words(stem(p))]
    usual = [p for p in tables if any(w in _USUAL_NAMES or split_called(w) for w in words(stem(p)))]
    found = [path for path in usual if lists_images(path, True)]
    return found if found or only_usual else [p for p in tables if lists_images(p, False)]


def lists_images(path: str, is_usual: bool) -> bool:
    """Told from the bytes, since a stray note may be in any encoding."""
    lines = [line for line in first_bytes(path).splitlines() if line.strip(b" \t,;")]
    is_text = path.lower().endswith(".txt")
    label = rb"(\W+\d+|\s*[,;\t|].*)\W*$" if is_text and not is_usual else rb"\b"
    naming = sum(bool(re.search(IMAGE_SUFFIX.encode() + label, line, re.I)) for line in lines)
    if is_text:
        return naming > 0 and 2 * naming + TITLE_LINES >= len(lines)
    return naming > 0 or "label" in stem(path).lower() or split_called(stem(path)) is not None


def read(tree: Tree, paths: list[str], asked: Annotation | None, has_names: bool) -> Export | None:
    """None if the tables label nothing, as a competition's list of test images does not.

    `has_names` says that there is a list of classes, whose names may look like anything.
    """
    tables = [_Labels(read_table(path, tree)) for path in one_file_a_split(paths).values()]
    if not (tables := [table for table in tables if table.columns]):
        return None
    largest = max(tables, key=lambda table: len(table.rows))
    export = Export(largest.annotation(asked, has_names), files=paths, verbatim=largest.is_ours)
    entries = [entry for table in tables for entry in table.entries(export)]
    if export.annotation is Annotation.LABELS:  # An image may have a row for each of its labels.
        merged: dict[tuple[str, str], dict[str, None]] = {}
        for entry in entries:
            merged.setdefault((entry.name, entry.split), {}).update(dict.fromkeys(entry.annotation))
        entries = [e._replace(annotation=tuple(merged[e.name, e.split])) for e in entries]
    del tables, largest  # Their rows take as much memory as the search for the images does.
    export.samples = located(tree, entries)
    return export


def check_metadata(export: Export) -> None:
    """Beside class folders, a column of metadata.csv may as well be a caption or a camera."""
    table = read_table(path := export.files[0])
    is_headed = any(set(words(heading)) & {*_LABEL_HEADINGS} for heading in table.headings)
    agrees = all(
        loosely(folder_name(s.image)) == loosely(str(s.annotation)) for s in export.samples
    )
    if "metadata" in words(stem(path)) and table.headings and not (is_headed or agrees):
        raise DataError(
            f"the classes could be the column {table.headings[-1]!r} of {path}, or the folders "
            "beside it. For the column, give that file as the data; for the folders, move it away."
        )


class _Labels:
    """The columns of a table that could hold labels, and the rows that name an image."""

    def __init__(self, table: Table) -> None:
        self._table, self._path = table, table.path
        self.rows = list(table.rows())
        self.is_ours = "predicted" in table.headings  # As `evaluate --mistakes` writes it.
        filled = {column for row in self.rows for column, cell in enumerate(row.cells) if cell}
        filled |= {*range(len(table.headings))} if filled - {table.image_column} else set()
        others = sorted(filled - {table.image_column, table.split_column})
        # Row numbers have no heading, as pandas writes them, or one such as "id".
        others = [c for c in others if table.heading(c) or c >= len(table.headings)]
        said = {c: set(words(table.heading(c))) for c in others}
        numbering = [
            c for c in others if said[c] & _NUMBERINGS and not said[c] & {*_LABEL_HEADINGS}
        ]
        self.columns = [c for c in others if c not in numbering] or others
        kinds = {c: table.heading(c).lower().rstrip("0123456789._ ") for c in self.columns}
        # The columns headed as labels, or as label1 and label2, with the best heading first.
        self._headed = [c for name in _LABEL_HEADINGS for c in kinds if kinds[c] == name]
        best = [c for c in self._headed if kinds[c] == kinds[self._headed[0]]]
        loose = [c for c in self.columns if said[c] & {*_LABEL_HEADINGS}]
        worded = [c for c in loose if "name" in said[c]]  # Of class_id and class_name.
        y = [c for c in kinds if kinds[c] == "y" and "x" not in kinds.values()]
        choices = (self.columns, best, loose, worded, y)
        self._single = next((choice[0] for choice in choices if len(choice) == 1), None)

    def annotation(self, asked: Annotation | None, has_names: bool) -> Annotation:
        """What the table holds. Where that allows two readings, `asked` must settle it."""
        if asked in (Annotation.LABELS, Annotation.VALUES):
            return asked
        if self._single is None:
            cells = {row(column) for row in self.rows for column in self.columns}
            reals = [[_real(row(column)) for row in self.rows] for column in self.columns]
            if self._table.headings and None not in map(_mark, cells):
                return Annotation.LABELS
            is_numeric = all(2 * column.count(None) <= len(column) for column in reals)
            if self._table.headings and is_numeric and any(r and r % 1 for c in reals for r in c):
                return Annotation.VALUES
            raise DataError(
                f"{self._path} has {len(self.columns)} columns that could hold the labels. "
                "Expected one class for each image: add a first row of headings, in which one is "
                "`label`. For several labels or measurements, pass --task labels or --task values."
            )
        counts = Counter(row(self._single) for row in self.rows)
        heading = set(words(self._table.heading(self._single)))
        if self.is_ours:
            return Annotation.CLASS
        if not has_names and any(real % 1 for real in filter(None, map(_real, counts))):
            if asked or heading & {*_CLASS_HEADINGS}:
                return Annotation.CLASS
            # Classes repeat, and measurements hardly do.
            if "value" in heading or 2 * len(counts) > counts.total():
                return Annotation.VALUES
            raise self._two_readings(max(counts, key=len), "a measurement", "values")
        for cell in counts:
            pieces = re.findall(r"[^\s,;|+/\[\](){}'\"]+", cell)
            if re.search(r"\w ?[;|] ?\w|^\[.*\]$", cell):
                return Annotation.LABELS
            numbers = sum(_real(piece) is not None for piece in pieces)  # Four may be a box.
            is_combined = numbers >= min(len(pieces), 4) or all(p in counts for p in pieces)
            # A spreadsheet that writes 4 as "4,0" writes all of its numbers so.
            is_number = _real(cell) is not None and not any(map(str.isdecimal, counts))
            if pieces[1:] and is_combined and not (is_number or has_names or asked):
                raise self._two_readings(cell, "several", "labels")
        return Annotation.CLASS

    def _two_readings(self, cell: str, other: str, task: str) -> DataError:
        return DataError(
            f"{self._path} has the label {cell!r}, which could be one class's name or {other}. "
            f"Pass --task classes or --task {task}."
        )

    def _refusal(self, row: Row, column: int, cause: str) -> DataError:
        return DataError(f"{self._path}, line {row.line} has {row(column)!r}: {cause}.")

    def entries(self, export: Export) -> list[Entry]:
        """One for each row. Where the headings are the names, `export` gets them."""
        table = self._table
        annotations: list[str] | list[tuple[str, ...]] | list[tuple[float, ...]]
        if export.annotation is Annotation.VALUES:
            annotations = self._measurements(export)
        elif export.annotation is Annotation.LABELS:
            annotations = self._marked_labels(export) or self._listed_labels()
        else:
            annotations = self._classes()
        return [
            Entry(row(table.image_column), self._path, annotation, table.split_of(row))
            for row, annotation in zip(self.rows, annotations)
        ]

    def _classes(self) -> list[str]:
        if (column := self._single) is None:
            raise DataError(f"{self._path} has no column `label`. Head all of the tables alike.")
        width = len(self._table.headings)
        for row in self.rows:
            if width and any(row.cells[width:]):
                raise DataError(
                    f"{self._path}, line {row.line} has more cells than there are headings. Put a "
                    "label in quotes if it holds the separator. For several, pass --task labels."
                )
            if row(column).lower() in _NO_VALUE or is_image(row(column)):
                raise self._refusal(row, column, "expected a label. Give it one, or remove the row")
        return [sys.intern(row(column)) for row in self.rows]

    def _names(self, columns: list[int], export: Export) -> list[str]:
        names = [self._table.heading(column) or "value" for column in columns]
        if len(set(names)) < len(names):
            raise DataError(
                f"{self._path} has two columns of one name, among {listed(names)}. Give each its "
                "own, in a single row of headings."
            )
        export.names = list(dict.fromkeys([*(export.names or ()), *names]))
        return names

    def _measurements(self, export: Export) -> list[tuple[float, ...]]:
        numeric = [c for c in self.columns if any(_real(row(c)) is not None for row in self.rows)]
        columns = [c for c in numeric if c in self._headed] or numeric or self.columns
        for column in [c for c in numeric if not self._table.heading(c)][
            not self._table.headings :
        ]:
            raise DataError(
                f"{self._path}, line {next(row.line for row in self.rows if row(column))} has a "
                "number in a column with no heading. Name each column in a first row, and put a "
                "number with a decimal comma in quotes."
            )
        for column in columns:
            self._check_numbers(column)
        before, names = export.names, self._names(columns, export)
        if before and set(before) != set(names):
            raise DataError(
                f"{self._path} has other columns than {listed(before)}. Head them alike."
            )
        order = [columns[names.index(name)] for name in before or names]
        return [tuple(_real(row(column)) or 0.0 for column in order) for row in self.rows]

    def _check_numbers(self, column: int) -> None:
        for row in self.rows:
            if (number := _real(row(column))) is None or not abs(number) < 1e30:
                cause = "expected a number, with no unit. Correct it, or remove the row"
                raise self._refusal(row, column, cause)
            if ("%" in row(column)) != ("%" in self.rows[0](column)):
                raise self._refusal(row, column, "give all or none a percent sign")
        commas = [row for row in self.rows if "," in row(column)]
        grouped = self._table.delimiter != ";" and all(
            _THOUSANDS.fullmatch(r(column)) for r in commas
        )
        if commas and (grouped or any("." in row(column) for row in self.rows)):
            cause = "its comma may mark decimals or thousands. Write 1234.5, with no comma"
            raise self._refusal(commas[0], column, cause)

    def _marked_labels(self, export: Export) -> list[tuple[str, ...]]:
        """From a column of 0 and 1 for each label. Empty if the table has none."""
        headed = [] if self._headed else list(filter(self._table.heading, self.columns))
        marks = {column: [_mark(row(column)) for row in self.rows] for column in headed}
        columns = [c for c in headed if 2 * marks[c].count(None) < len(self.rows)]
        for column in (column for column in columns if None in marks[column]):
            cause = f"expected 0 or 1 under {self._table.heading(column)!r}. Correct it"
            raise self._refusal(self.rows[marks[column].index(None)], column, cause)
        names = self._names(columns, export) if columns else []
        rows = zip(*(marks[column] for column in columns))
        return [tuple(name for name, mark in zip(names, row) if mark) for row in rows]

    def _listed_labels(self) -> list[tuple[str, ...]]:
        """Names are apart at spaces only in a table that has no other way to list them."""
        heading = self._table.heading
        columns = [
            c for c in self.columns if c in self._headed or not (self._headed and heading(c))
        ]
        if not self._headed and len(headings := list(filter(None, map(heading, columns)))) > 1:
            raise DataError(
                f"{self._path} has the columns {listed(headings)}. Head the one that lists each "
                "image's labels `labels`, or give each label a column of 0 and 1."
            )
        cells = [";".join(row(column) for column in columns) for row in self.rows]
        repeats = len({row(self._table.image_column) for row in self.rows}) < len(self.rows)
        split = _SEPARATOR.split if repeats or any(map(_SEPARATOR.search, cells)) else str.split
        names = ((piece.strip(" []{}'\"") for piece in split(cell)) for cell in cells)
        return [tuple(name for name in some if name.lower() not in _NO_VALUE) for some in names]


def _real(cell: str) -> float | None:
    return as_real(cell.replace("\N{MINUS SIGN}", "-"))


def _mark(cell: str) -> bool | None:
    number = _real(cell)
    return bool(number) if number in (0, 1) else _MARKS.get(cell.lower())
