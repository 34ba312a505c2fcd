"""Images in a folder for each class."""

from __future__ import annotations

import os

from timlcy._data.annotation import Annotation
from timlcy._data.export import Export, Sample
from timlcy._data.tree import Tree, stem, tidy

_UNLABELLED = "no_label"  # Where CVAT puts the images that have no tag.


def read(classes: dict[str, Tree]) -> Export:
    samples = [
        Sample(image, label)
        for name, folder in classes.items()
        for label in [None if name == _UNLABELLED else tidy(name)]
        for image in folder.images
    ]
    return Export(Annotation.CLASS, samples, verbatim=True)


def defect_masks(ground_truth: Tree, samples: list[Sample]) -> dict[str, str]:
    """MVTec's masks, by image: ground_truth/DEFECT/NAME_mask.png is of test/DEFECT/NAME.png."""

    def key(path: str) -> tuple[str, str]:
        return os.path.basename(os.path.dirname(path)), stem(path).removesuffix("_mask")

    masks = {key(path): path for path in ground_truth.images}
    tested = (sample.image for sample in samples if sample.split != "train")
    return {image: masks[key(image)] for image in tested if key(image) in masks}
