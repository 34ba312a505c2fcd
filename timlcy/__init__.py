"""Train and run convolutional networks on small ARM boards, in memory known in advance."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from timlcy._support.errors import Error

if TYPE_CHECKING:
    from timlcy import layers, models, onnxruntime, ops, schedules, tflite
    from timlcy._camera.watcher import watch
    from timlcy._data.public import open_data
    from timlcy._kernels import isa
    from timlcy._network import Network, load
    from timlcy._quantization.quantize import quantize
    from timlcy._reports.description import inspect
    from timlcy._reports.machine import info
    from timlcy._reports.timing import bench
    from timlcy._training.finetune import finetune
    from timlcy._training.optimizers import SGD, Adam
    from timlcy._training.teach import teach
    from timlcy._training.train import train
    from timlcy._training.trainer import Trainer

__version__ = "0.3.0"
__all__ = [
    "SGD",
    "Adam",
    "Error",
    "Network",
    "Trainer",
    "bench",
    "finetune",
    "info",
    "inspect",
    "isa",
    "layers",
    "load",
    "models",
    "onnxruntime",
    "open_data",
    "ops",
    "quantize",
    "schedules",
    "teach",
    "tflite",
    "train",
    "watch",
]

# Names load on first use, so that `timlcy --help` and a bare prediction import only what they need.
_MODULES = {"layers", "models", "onnxruntime", "ops", "schedules", "tflite"}
_HOMES = {
    "Adam": "_training.optimizers",
    "Network": "_network",
    "SGD": "_training.optimizers",
    "Trainer": "_training.trainer",
    "bench": "_reports.timing",
    "finetune": "_training.finetune",
    "info": "_reports.machine",
    "inspect": "_reports.description",
    "isa": "_kernels",
    "load": "_network",
    "open_data": "_data.public",
    "quantize": "_quantization.quantize",
    "teach": "_training.teach",
    "train": "_training.train",
    "watch": "_camera.watcher",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"timlcy.{name}")
    if name in _HOMES:
        return getattr(import_module(f"timlcy.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'timlcy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
