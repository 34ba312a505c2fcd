"""The list of the images that training was validated on, in a form that `--data` reads."""

from __future__ import annotations

import numpy as np

from timlcy._data import tables
from timlcy._data.dataset import Dataset
from timlcy._data.label_maps import MapFiles
from timlcy._data.targets import TargetDataset
from timlcy._tasks.evaluation import file_of


def save(path: str, samples: Dataset | None) -> None:
    headings = _headings(samples) if samples else ["label"]
    with tables.writing(path, ["file", *headings]) as write:
        for index in samples.picks.tolist() if samples else ():
            assert samples
            write(file_of(samples, index), *_labels(samples, index))


def _headings(samples: Dataset) -> list[str]:
    if isinstance(samples, TargetDataset):
        return list(samples.classes.names.values())[: samples.targets.shape[1]]
    return ["label"] if samples.task == "classes" else []


def _labels(samples: Dataset, index: int) -> list[str]:
    if isinstance(samples, TargetDataset):
        return [np.format_float_positional(value, trim="-") for value in samples.targets[index]]
    if samples.task != "classes" or isinstance(samples.labels, MapFiles):
        return []
    label = int(samples.labels[np.array([index])][0])
    return [samples.classes.names.get(label, str(label))]
