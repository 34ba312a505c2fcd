"""Splits a job's data, so that its score comes from images that the model has not learnt."""

from __future__ import annotations

from timlcy._data.data import Data
from timlcy._data.fingerprints import fingerprints
from timlcy._data.provenance import Learnt
from timlcy._support.log import log
from timlcy._training.checkpoint import Conventions


class _Everything:
    def __contains__(self, fingerprint: object) -> bool:
        return True


def split_for_training(data: Data, learnt: Learnt, conventions: Conventions) -> Data:
    """The data, with no image in its validation part that the starting model has learnt."""
    if not conventions.split_by_content:
        return data.split(by_position=True)
    if learnt.is_complete:
        return data.split(learnt.fingerprints)
    # The model records only a sample of its images. Any that are held out stand for many more.
    usual = data.split()
    if not usual.val or learnt.fingerprints.isdisjoint(fingerprints(usual.val)):
        return usual
    log.warning(
        "No score will be given: the model has learnt some of the images that would be held out, "
        "and its file does not list them all. Evaluate the result on fresh images."
    )
    return data.split(_Everything())
