"""The rows of data that describe cores, and how one is chosen."""

import numpy as np
import pytest
from support import assert_close, normal

import timlcy
from timlcy import _kernels
from timlcy import layers as L
from timlcy._kernels import cores

pytestmark = pytest.mark.arm


def cpuinfo(tmp_path, *parts, maker=0x41):
    entry = "processor\t: {}\nCPU implementer\t: {:#x}\nCPU part\t: {:#x}\nCPU revision\t: 3\n\n"
    path = tmp_path / "cpuinfo"
    path.write_text("".join(entry.format(i, maker, part) for i, part in enumerate(parts)))
    return str(path)


@pytest.mark.parametrize(
    ("parts", "maker", "expected"),
    [
        ([0xC0F, 0xC0F], 0x41, ["cortex-a15"]),
        ([0xC0F, 0xC07, 0xC07], 0x41, ["cortex-a7", "cortex-a15"]),
        ([0xD03, 0xD08], 0x41, ["cortex-a53", "cortex-a72"]),
        ([0xD05, 0xD4E], 0x41, []),  # The faster one is unknown.
        ([0xC07], 0x51, []),  # Each maker has its own numbers.
        ([], 0x41, []),
    ],
)
def test_cores_are_known_by_their_part_numbers(tmp_path, parts, maker, expected):
    found = cores.cores_present(cpuinfo(tmp_path, *parts, maker=maker))
    assert [core.name for core in found] == expected


def test_a_chip_is_planned_for_its_fastest_core(tmp_path, monkeypatch):
    found = cores.cores_present(cpuinfo(tmp_path, 0xD03, 0xD08))
    monkeypatch.delenv("TIMLCY_CORE", raising=False)
    monkeypatch.setattr(cores, "isa", lambda: "neon")
    monkeypatch.setattr(cores, "cores_present", lambda: found)
    assert _kernels.machine().core.name == "cortex-a72"
    found.pop()
    assert _kernels.machine().in_order
    found.pop()
    assert _kernels.machine().core.name == "arm"


def test_the_environment_names_a_core(monkeypatch):
    monkeypatch.setenv("TIMLCY_CORE", " Cortex-A7")
    facts = timlcy.info()
    assert (facts["core"], facts["in_order"]) == ("cortex-a7", True)
    monkeypatch.setenv("TIMLCY_CORE", "a7")
    with pytest.raises(timlcy.Error, match=r"TIMLCY_CORE is 'a7'.*cortex-a7"):
        timlcy.Network([L.Input((4,)), L.Linear(2)])


def test_the_planner_has_the_tile_that_was_compiled(isa):
    machine = _kernels.machine()
    assert (machine.tile_rows, machine.panel) == _kernels._compiled(f"{isa}.conv").TILE


def test_a_small_cache_keeps_maps_in_bands(monkeypatch):
    layers = [L.Input((1, 128, 96)), L.Conv(32, 1), L.ReLU(), L.Conv(2, 1)]
    x, nets = normal(1, 1, 128, 96), []
    for name in ("x86-avx2", "cortex-a7"):
        monkeypatch.setenv("TIMLCY_CORE", name)
        nets.append(timlcy.Network(layers, level=3, batch_size=1, threads=1, seed=0))
    server, board = (net._session.plan.pool for net in nets)
    assert board <= cores.CORES["cortex-a7"].last_level < server / 2
    assert_close(nets[1].predict(x), nets[0].predict(x))


@pytest.mark.parametrize("threads", [2, 3, 19])
def test_threads_that_take_work_as_they_finish_give_the_same_bits(threads):
    layers = [L.Input((24, 37, 31)), L.Conv(24, 3, pad=1, groups=24), L.Conv(20, 1), L.MaxPool(2)]
    x = normal(1, 24, 37, 31)
    one, many = (
        timlcy.Network(layers, level=3, batch_size=1, threads=count, seed=0).predict(x)
        for count in (1, threads)
    )
    np.testing.assert_array_equal(many, one)
