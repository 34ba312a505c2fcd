"""Describes a model: its layers, how it takes its images, and its memory at each level."""

from __future__ import annotations

import copy
import math
from typing import Any

from timlcy import _kernels
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model
from timlcy._network import Network, network_of, network_to_train
from timlcy._planning.lowering import layer_types
from timlcy._support import plots
from timlcy._support.errors import Error
from timlcy._support.files import PathLike
from timlcy._support.text import format_bytes
from timlcy._training.optimizers import Adam
from timlcy._training.trainer import Trainer

LEVELS = 1, 2, 3
SIZES = "params", "pool", "scratch", "total"


def inspect(net: Network) -> dict[str, Any]:
    """What `timlcy inspect --json` prints, for this network's settings."""
    names = "batch_size", "threads", "memory_limit", "precision"
    settings = {name: getattr(net, name) for name in names}
    return describe(net._model, {}, **settings)


def describe(model: Model, ready: dict[int, Network], **settings: Any) -> dict[str, Any]:
    """`ready` has the levels that are planned already. One that cannot be had says why."""
    levels: list[dict[str, Any]] = []
    for level in LEVELS:
        try:
            net = ready.get(level) or planned(model, level, **settings)
            sizes = {name: getattr(net.memory, name) for name in SIZES}
            least, notes = net._session.least_memory(), net.memory.notes
            levels.append({"level": level, **sizes, "least_limit": least, "notes": notes})
        except Error as error:
            levels.append({"level": level, "error": str(error)})
    machine = _kernels.machine(settings["precision"])
    plans = {"precision": machine.precision, "batch_size": settings["batch_size"], "levels": levels}
    return _facts(model, machine) | plans


def planned(model: Model, level: int, **settings: Any) -> Network:
    """A network at this level. Level 1 is planned as `train` would, with the optimiser's state."""
    if level == 1:
        model = copy.copy(model)  # A trainer returns an int8 model's layers to float.
        return Trainer(network_to_train(model, **settings), Adam()).net
    return network_of(model, level=level, **settings)


def plot_pool(net: Network, path: PathLike) -> None:
    """Draw each buffer's offset in the pool against the steps in which it lives."""
    title = f"Level {net.level}, batch size {net.batch_size}: {format_bytes(net.memory.pool)}"
    plan = net._session.plan
    blocks = (plan.training or plan.prediction).arena.blocks
    plots.pool([(b.layer, b.offset, b.size, b.first, b.last) for b in blocks], title, path)


def _facts(model: Model, machine: _kernels.Machine) -> dict[str, Any]:
    graph = model.graph
    counts = {name: math.prod(need.shape) for name, need in graph.parameters.items()}
    types = layer_types(graph, machine)
    layers = [
        {
            "name": node.name,
            "kind": type(node.layer).__name__,
            "type": types[node.name],
            "weights": next((model.store[name].dtype for name in node.parameters.values()), None),
            "inputs": list(node.inputs),
            "shape": list(node.shape[1:]),
            "parameters": sum(counts[name] for name in node.parameters.values()),
        }
        for node in graph.nodes.values()
    ]
    mean = model.store[name].read() if (name := graph.input.parameters.get("mean")) else None
    scaling = {"mean": "an image" if mean.ndim > 1 else mean.tolist()} if mean is not None else {}
    scaling |= {"scale": list(model.input.scale)} if model.input.scale != (1,) else {}
    taught = (lessons := Lessons.of(model)) and lessons.tensors.get("labels")
    return {
        "input_shape": list(model.input.shape),
        "outputs": {name: list(graph[name].shape[1:]) for name in graph.outputs},
        "parameters": sum(counts.values()),
        "trained": not model.untrained,
        "preprocessing": model.preprocessing | scaling,
        "scaling_basis": model.scaling_basis,
        "task": model.task,
        "classes": model.classes,
        "ignore_label": model.ignore_label,
        "taught_images": taught.size if taught else None,
        "layers": layers,
    }
