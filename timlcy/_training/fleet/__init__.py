"""Several boards that train one model. Each is a rank of MPI, started by mpiexec."""

from __future__ import annotations

from timlcy._support import checks
from timlcy._training.fleet.alone import Fleet
from timlcy._training.fleet.average import Average
from timlcy._training.fleet.sync import Sync

_MODES = {"sync": Sync, "average": Average}


def joined(mode: str | None) -> Fleet:
    """This process's place in the fleet. With no mode it is alone, and MPI is not imported."""
    return Fleet() if mode is None else _MODES[checks.choice("fleet", mode, _MODES)]()
