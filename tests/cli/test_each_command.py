"""One short run of each command. Of the commands' tests, only these run on the ARM wheels."""

import pytest
from pictures import class_folders, small_network

from timlcy import _cli

pytestmark = pytest.mark.arm

# Each command's arguments, and something that it must print.
RUNS = {
    "demo": ("--samples 64", "Held-out accuracy"),
    "train": ("m.timlcy --data photos --epochs 1 --out new.timlcy", "Saved new.timlcy"),
    "finetune": ("m.timlcy --data photos --epochs 1 --out new.timlcy", "Saved new.timlcy"),
    "teach": ("m.timlcy --data photos --out new.timlcy", "green"),
    "evaluate": ("m.timlcy --data photos", "ccuracy"),
    "predict": ("m.timlcy photos/red/0.jpg", "photos/red/0.jpg"),
    "inspect": ("m.timlcy", "conv1"),
    "bench": ("m.timlcy --repeats 1", "conv1"),
    "quantize": ("m.timlcy new.timlcy --data photos", "new.timlcy"),
    "convert": ("m.timlcy new.onnx", "new.onnx"),
    "info": ("", "generic"),
}


@pytest.mark.parametrize("command", RUNS)
def test_it_runs(command, cli, tmp_path):
    class_folders(tmp_path / "photos", suffix="jpg")
    small_network().save("m.timlcy")
    arguments, expected = RUNS[command]
    assert expected in cli(f"{command} {arguments}")


def test_no_command_is_missing():
    # Two commands need a source of frames, and run on ARM in tests/camera.
    assert {*RUNS, "watch", "serve"} == {
        module.__name__.rpartition(".")[2] for module in _cli._COMMANDS
    }
