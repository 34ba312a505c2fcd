"""Several boards that train one model. Each is a rank of MPI, started by mpiexec."""

from __future__ import annotations

from importlib import import_module

from timlcy._support import checks
from timlcy._training.fleet.alone import Fleet

_MODES = {"sync": "Sync", "average": "Average"}  # Each class is in the module of its mode's name.


def joined(mode: str | None) -> Fleet:
    """This process's place in the fleet. With no mode it is alone, and imports no mode or MPI."""
    if mode is None:
        return Fleet()
    module = import_module(f"{__package__}.{checks.choice('fleet', mode, _MODES)}")
    fleet: Fleet = getattr(module, _MODES[mode])()
    return fleet
