"""Makes one list of classes for boards that have each seen only some."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import count

import numpy as np

from timlcy._data.classes import Classes, loosely
from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.targets import TargetDataset
from timlcy._support.errors import DataError
from timlcy._support.text import listed
from timlcy._tasks.objective import objective_class
from timlcy._training.fleet import agreement
from timlcy._training.fleet.alone import Fleet


def unite(fleet: Fleet, data: Data) -> None:
    """Give this rank's data the classes and the shape of all ranks' data together."""
    main = data.main
    mine = {
        "names": list(main.classes.names.items()),
        "numbered": main.classes.numbered,
        "used": sorted(main.used),
        "samples": len(main),
        "shape": data.shape,
        "alike": {"kind of labels": main.task, "ignored label": main.ignore_label},
    }
    found = fleet.gather("the classes", mine)
    agreement.check_same([rank["alike"] for rank in found])
    each = [Classes(dict(rank["names"]), rank["numbered"]) for rank in found]
    whole = united(each, fleet.rank, main.ignore_label)
    if objective_class(main.task).needs_every_column:
        _check_all_measured(each, whole)
    for part in data.all_splits():
        _relabel(part, whole)
    places = {label: place for place, label in enumerate(main.classes.names)}
    used = fleet.gather("the classes in use", [places[k] for k in main.used if k in places])
    labels = list(places)
    data.used_elsewhere = {labels[place] for rank in used for place in rank}
    shapes = Counter[tuple[int, ...]]()
    for rank in found:
        shapes[tuple(rank["shape"])] += rank["samples"]
    data.shape = shapes.most_common(1)[0][0]
    if len(data.shape) == 3 and any(shape[:1] == (3,) for shape in shapes):
        data.shape = (3, *data.shape[1:])  # One grey camera must not take the others' colour.


def united(all_classes: Sequence[Classes], rank: int, ignored: int | None) -> Classes:
    """All ranks' classes in one order, under the labels that this rank's data gives them."""
    own = all_classes[rank]
    if all(_in_order(classes) == _in_order(own) for classes in all_classes):
        return own
    if all(map(_are_plain_numbers, all_classes)):
        numbers = {label for classes in all_classes for label in classes.names}
        return Classes.of_numbers(numbers, None, ignored, "the fleet's data")
    _check_unambiguous(all_classes, ignored)
    spellings = _one_spelling(all_classes)
    names = {name for spelling in spellings for name in spelling.values()}
    digits = all(map(str.isdecimal, names))
    labels = {spellings[rank][name]: label for label, name in own.names.items()}
    unused = count(max(own.names) + 1)
    ordered = sorted(names, key=lambda name: (len(name) if digits else 0, name))
    return Classes({labels[n] if n in labels else next(unused): n for n in ordered}, False)


def _check_all_measured(all_columns: Sequence[Classes], whole: Classes) -> None:
    """Refuse a board that lacks a column. Unlike a label, a measurement cannot just be absent."""
    for rank, columns in enumerate(all_columns):
        if len(columns.names) < len(whole.names):
            raise DataError(
                f"the fleet's data has the columns {listed(whole.names.values())}, but rank "
                f"{rank}'s only {listed(columns.names.values())}. Head them alike."
            )


def _relabel(part: Dataset, classes: Classes) -> None:
    """Give the part the fleet's classes. Its targets get a column for each, in their order."""
    if isinstance(part, TargetDataset):
        labels = list(classes.names)
        unseen = len(labels) - part.targets.shape[1]
        part.targets = np.pad(part.targets, ((0, 0), (0, unseen)))[:, labels]
        part.used = set(map(labels.index, part.used))
        classes = Classes(dict(enumerate(classes.names.values())), False)
    part.classes = classes


def _in_order(classes: Classes) -> list[tuple[int, str]]:
    return list(classes.names.items())


def _are_plain_numbers(classes: Classes) -> bool:
    return classes.numbered and all(name == str(label) for label, name in classes.names.items())


def _check_unambiguous(all_classes: Sequence[Classes], ignored: int | None) -> None:
    in_words = [not all(map(str.isdecimal, classes.names.values())) for classes in all_classes]
    plain = list(map(_are_plain_numbers, all_classes))
    if any(in_words) and any(plain):
        named = in_words.index(True)
        raise DataError(
            f"rank {named} names its classes ({listed(all_classes[named].names.values(), 3)}), but "
            f"rank {plain.index(True)} only numbers them. Give all ranks one list, with --classes."
        )
    if ignored is not None:
        raise DataError(
            f"the ranks list different classes, so the ignored label {ignored} may mean another "
            "on each. Give all ranks one list, with --classes."
        )


def _one_spelling(all_classes: Sequence[Classes]) -> list[dict[str, str]]:
    """For each rank, the fleet's name for each of its own: one board's "Cat" is another's "cat"."""
    usual: dict[str, str] = {}
    distinct = set()  # Where one board tells two spellings apart, so does the fleet.
    for classes in all_classes:
        keys = [loosely(name) for name in classes.names.values()]
        distinct |= {key for key in keys if keys.count(key) > 1}
        usual = dict(zip(keys, classes.names.values())) | usual
    return [
        {n: n if loosely(n) in distinct else usual[loosely(n)] for n in classes.names.values()}
        for classes in all_classes
    ]
