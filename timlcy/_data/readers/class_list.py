"""Lists of class names: plain lines, numbered lines, a table with headings, or JSON."""

from __future__ import annotations

import re
from collections.abc import Collection

from timlcy._data.classes import as_number
from timlcy._data.tables import DELIMITERS, TITLE_LINES, Row, lines, rows
from timlcy._data.tree import tidy
from timlcy._model.class_names import UNUSED
from timlcy._support.documents import parse_json
from timlcy._support.errors import DataError
from timlcy._support.files import PathLike, read_text

_CLASS = r"(class|label|category)"
_NAMES = re.compile(rf"(({_CLASS}|display)[ _]?)?names?|{_CLASS}", re.I)
_NUMBERS = re.compile(rf"({_CLASS}[ _]?)?(id|index|idx|number|no\.?)|{_CLASS}|pixel value|#|", re.I)
_HEADING = re.compile(rf"{_NAMES.pattern}|classes|labels|categories|.{{2,}}:", re.I)
_NUMBER, _GAP = r'"?(?P<number>\d{1,5})(?:\.0+(?=[,;]))?"?', r"(?P<gap> ?[:,;=|] ?| )"
_NUMBER_FIRST = re.compile(rf"[{{,;]? ?{_NUMBER}(?:[.)] |{_GAP})(?P<name>.+?)[,;}}]*")
_NUMBER_LAST = re.compile(rf"(?P<name>.+?){_GAP}{_NUMBER}[,;]*")
_QUOTED = re.compile(r"""(["'])(.+)\1[,;]*""")


class PlainList(list[str]):
    """Names that only their lines number, so that an unseen title would shift them all."""

    path = ""


def read_classes(path: PathLike, labels: Collection[str] = (), headed: bool = True) -> list[str]:
    """The names, in the order of their numbers. A number that the list skips is named UNUSED.

    A first line such as "Classes" is a heading, unless it is among the data's `labels`, or the
    format is not `headed`.
    """
    text, path = read_text(path), str(path)
    if path.lower().endswith(".json"):
        return _from_json(text, path)
    found = [tidy(line) for line in lines(text) if line]
    if not found:
        raise DataError(f"{path} is empty; expected the name of one class on each line")
    if names := _from_table(text, path) or _from_numbered_lines(found, path):
        return list(map(_unquoted, names))
    names = PlainList(map(_unquoted, found))
    names.path = path
    # A class may itself be called "label". Only in a spreadsheet is that word a sure heading.
    is_named = any(as_number(label) is None for label in labels)
    may_be_class = names[0].lower() == "label" and not (is_named or path.lower().endswith("sv"))
    if headed and names[1:] and _HEADING.fullmatch(names[0]):
        del names[: not may_be_class and names[0] not in labels]
    return names


def _from_table(text: str, path: str) -> list[str] | None:
    """The column of names, below a row of headings in which one says "name" or the like."""
    for delimiter in DELIMITERS:
        table = list(rows(text, delimiter))
        for top, (_, headings) in enumerate(table[: TITLE_LINES + 1]):
            body = [row for row in table[top + 1 :] if row.cells != headings]
            is_heading = any(map(_NAMES.fullmatch, headings)) and not any(
                map(str.isdecimal, headings)
            )
            # In a list of synonyms, such as "label, tag", no column holds numbers.
            has_numbers = any(as_number(cell) is not None for row in body[:1] for cell in row.cells)
            if len(headings) > 1 and is_heading and (has_numbers or path.lower().endswith("sv")):
                return _from_columns(headings, body, path)
    return None


def _from_columns(headings: list[str], body: list[Row], path: str) -> list[str] | None:
    numeric = {c for c in range(len(headings)) if body and as_number(body[0](c)) is not None}
    named = [c for c, h in enumerate(headings) if _NAMES.fullmatch(h)]
    named = [c for c in named if c not in numeric] or named[-1:]
    named = [c for c in named if "name" in headings[c].lower()] or named
    if len(named) > 1:
        raise DataError(
            f"in {path}, {headings[named[0]]!r} and {headings[named[1]]!r} could both be the names "
            "of the classes. Remove one of these columns."
        )
    if blank := [row.line for row in body if not row(named[0])]:
        raise DataError(f"in {path}, the class on line {blank[0]} has no name. Give it one.")
    order = [c for c in sorted(numeric - {*named}) if _NUMBERS.fullmatch(headings[c])]
    order.sort(key=lambda column: not headings[column])  # pandas's row numbers come last.
    numbers = [as_number(row(order[0])) if order else k for k, row in enumerate(body)]
    return _in_order(numbers, [row(named[0]) for row in body], path)


def _from_numbered_lines(found: list[str], path: str) -> list[str] | None:
    """The names, if each line below any title has a number before or after its name."""
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = list(map(form.fullmatch, found))
        while matches and not matches[0] and len(found) - len(matches) < TITLE_LINES:
            del matches[0]
        pairs = [match for match in matches if match]
        numbers, names = [int(m["number"]) for m in pairs], [m["name"] for m in pairs]
        # In "stage 0", "1 euro" and "1,5", the number is part of the name.
        counts_up = len(pairs) >= 10 and numbers[:3] == [1, 2, 3]
        is_list = (
            counts_up
            or 0 in numbers
            or all(m["gap"] != " " and not m["name"].isdecimal() for m in pairs)
        )
        if len(pairs) > 1 and is_list and 2 * len(set(names)) > len(names):
            if len(pairs) == len(matches):
                return _in_order(list(numbers), names, path)
            if 2 * len(pairs) > len(matches):
                raise _misnumbered(path)
    return None


def _in_order(numbers: list[int | None], names: list[str], path: str) -> list[str]:
    by_number = {k: name for k, name in zip(numbers, names) if k is not None and 0 <= k < 10**5}
    if len(by_number) < len(names) or not names:
        raise _misnumbered(path)
    return [by_number.get(number, UNUSED) for number in range(max(by_number) + 1)]


def _misnumbered(path: str) -> DataError:
    return DataError(
        f"the classes in {path} do not each have a number of their own. "
        "Number them 0, 1, 2 and so on, as in `0,cat`, or list only the names."
    )


def _unquoted(name: str) -> str:
    quoted = _QUOTED.fullmatch(name)
    return quoted[2].replace('""', '"') if quoted else name


def _from_json(text: str, path: str) -> list[str]:
    found = parse_json(text, path, DataError)
    if isinstance(found, dict) and all(isinstance(value, int) for value in found.values()):
        return _in_order(list(found.values()), list(map(tidy, found)), path)  # class_to_idx.
    if isinstance(found, dict | list):
        values = found.values() if isinstance(found, dict) else found
        # Keras lists ImageNet's classes as pairs of a code and a name.
        names = [entry[-1] if isinstance(entry, list) and entry else entry for entry in values]
        numbers = map(as_number, found) if isinstance(found, dict) else range(len(found))
        if names and all(isinstance(name, str) for name in names):
            return _in_order(list(numbers), list(map(tidy, names)), path)
    raise DataError(f'{path}: expected JSON such as ["cat", "dog"] or {{"0": "cat", "1": "dog"}}')
