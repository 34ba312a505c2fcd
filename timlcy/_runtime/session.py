"""The one owner of a network's plan, engine and lock. Network and Trainer are fronts for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from timlcy import _kernels
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._planning import planner
from timlcy._planning.plan import LimitTooLowError, Plan
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._runtime.engine import CheckedCall, Engine
from timlcy._runtime.packed_weights import is_adoptable
from timlcy._storage.sources import Source
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, MemoryLimitError, ShapeError
from timlcy._support.text import format_bytes
from timlcy._support.types import PRECISIONS, Array, Floats, Shape

if TYPE_CHECKING:
    from threading import RLock

    from numpy.typing import ArrayLike

    from timlcy._planning.report import Memory
    from timlcy._planning.setup import TrainingSetup
    from timlcy._primitives.op import Call
    from timlcy._runtime.training_engine import TrainingEngine
    from timlcy.layers._base import Node

# Writes inputs into a buffer, beginning with the one of this index.
Fill = Callable[[Array, int], None]
_UNCOUNTED_DATA = 2**20  # Bytes of images on their way to the network.


class Settings(NamedTuple):
    level: int
    batch_size: int
    threads: int
    memory_limit: int | None
    seed: int
    seed_given: bool
    precision: str  # As asked for. `Session.precision` is the one that runs.

    @classmethod
    def checked(
        cls,
        level: int,
        batch_size: int,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        seed: int | None = None,
        precision: str = "float32",
    ) -> Settings:
        threads = _kernels.default_threads() if threads is None else threads
        return cls(
            checks.integer("level", level, 1, 3),
            checks.integer("batch_size", batch_size),
            checks.integer("threads", threads, 1, 1024),
            None if memory_limit is None else checks.byte_count("memory_limit", memory_limit),
            checks.seed(seed),
            seed is not None,
            checks.choice("precision", precision, PRECISIONS),
        )


class Session:
    """It has no engine until `plan_for` or `plan_training` gives it one."""

    _engine: Engine

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        # A network that can train predicts with the very weights that it updates, in float32.
        self._machine = _kernels.machine("float32" if settings.level == 1 else settings.precision)
        self._last_samples = 0  # In the last run, whose feature maps may still be there.
        self._checked_version = -1  # Of the store, when the limit was last checked.
        self._reserved = 0  # Bytes of the limit that training needs beside its plan.
        self._asides: dict[Callable[[Model], Model], tuple[Graph, Session]] = {}
        model.store.seed(settings.seed)

    @property
    def lock(self) -> RLock:
        return self.model.store.lock

    @property
    def plan(self) -> Plan:
        return self._engine.plan

    @property
    def precision(self) -> str:
        return self._machine.precision

    @property
    def threads(self) -> int:
        return _kernels.usable(self.settings.threads)

    def plan_for(self, setup: TrainingSetup | None) -> None:
        """Plan to predict. At level 1, `setup` says what a trainer is likely to need as well."""
        with self.lock:
            self._engine = Engine(self._plan(setup), self.model.store, self._machine)

    def plan_training(
        self, setup: TrainingSetup, shares: int = 1, reserved: int = 0
    ) -> TrainingEngine:
        """For one of so many `shares` of each batch, and with `reserved` bytes of other buffers."""
        from timlcy._runtime.training_engine import TrainingEngine

        with self.lock:
            self._reserved = reserved
            if hasattr(self, "_engine"):  # Planning takes memory too.
                self.release_memory()
            engine = TrainingEngine(self._plan(setup, shares), self.model.store, self._machine)
            if not engine.training.gradients:
                raise ArgumentError("nothing is left to train: every layer with weights is frozen")
            self._engine, graph = engine, self.model.graph
            if graph.is_quantized:
                self.model.graph = graph.in_float(setup.learning_layers(graph))
        return engine

    def aside(self, change: Callable[[Model], Model]) -> Session:
        """One that predicts with a changed model on these weights. The caller holds the lock.

        Under a limit the two take turns: each gives up its memory when the other is to run.
        """
        graph, other = self._asides.get(change, (None, None))
        if other is None or graph is not self.model.graph:
            other = Session(change(self.model), self.settings._replace(level=3))
            self.release_memory()
            other.plan_for(None)
            self._asides[change] = self.model.graph, other
        return other

    def release_memory(self) -> None:
        """Under a limit, give up its memory until the next run. The caller holds the lock."""
        if self.settings.memory_limit is not None:
            self._asides.clear()
            if type(self._engine) is Engine:
                self._engine = Engine(self.plan, self.model.store, self._machine)
                self._last_samples = 0

    @explaining_no_memory("planning")
    def _plan(self, setup: TrainingSetup | None, shares: int = 1) -> Plan:
        settings, store = self.settings, self.model.store
        self._request = request = planner.Request(
            self.model.graph,
            self._machine,
            settings.level,
            -(-settings.batch_size // shares),
            settings.threads,
            setup,
        )
        try:
            plan = planner.plan(request, settings.memory_limit, self._reserved)
            if self._make_room(plan):
                return plan
        except LimitTooLowError:
            store.spill()
            if not store.resident:
                raise
        # No disk takes the weights, so they must fit beside their packed forms.
        return planner.plan(request, settings.memory_limit, store.resident + self._reserved)

    def _beside(self, plan: Plan) -> int:
        """The bytes of arrays that stay in memory, since the plan folds or transforms them."""
        packed = {buffer.parameter for buffer in plan.persistent}
        return sum(
            source.resident
            for name, source in self.model.store.sources.items()
            if not (name in packed and is_adoptable(source))
        )

    def _make_room(self, plan: Plan) -> bool:
        """Whether the plan is within the limit, once arrays are moved to the disk if need be."""
        if self.settings.memory_limit is None:
            return True
        room = self.settings.memory_limit - plan.total(plan.workers) - self._reserved
        if self._beside(plan) > room:
            self.model.store.spill()
        return self._beside(plan) <= room

    def _keep_within_limit(self) -> None:
        """After an assignment, which may have come through a network that shares the weights."""
        if not self._make_room(self.plan):
            raise MemoryLimitError(
                f"weights of {format_bytes(self._beside(self.plan))} do not fit the memory limit "
                "beside their packed copies, and no disk can take them. Set TMPDIR to a folder "
                "on a disk that has room, or use net.clone with a higher memory_limit."
            )
        self._checked_version = self.model.store.version

    @property
    def memory(self) -> Memory:
        from timlcy._planning.report import Memory, layer_memory

        level, batch_size = self.settings[:2]
        with self.lock:
            plan = self.plan
            self._make_room(plan)
            layers = layer_memory(self.model.graph, self.model.store, level, batch_size)
            params = plan.params + self._beside(plan)
        notes = plan.training.savings.notes() if plan.training else []
        return Memory(params, plan.pool, plan.scratch(plan.workers) + self._reserved, layers, notes)

    def least_memory(self) -> int:
        """The lowest limit under which this session could be planned."""
        try:
            planner.plan(self._request, 0, self._reserved)
        except LimitTooLowError as error:
            return error.least
        return 0

    def assign(self, values: Mapping[str, Source | Array]) -> None:
        with self.lock:
            self.model.store.assign(values)
            self._keep_within_limit()

    def ready(self, engine: Engine | None = None) -> Engine:
        """The engine, able to run; if one is given, it takes over. The caller holds the lock."""
        self._engine = engine or self._engine
        if self._asides and self.settings.memory_limit is not None:
            self._asides.clear()
        if self._checked_version != self.model.store.version or not self._engine.is_allocated:
            self._keep_within_limit()
        self._engine.get_ready()
        return self._engine

    def samples_in(self, count: int) -> int:
        """For a graph that mixes its inputs, their whole batch is one sample to the plan."""
        graph = self.model.graph
        declared = graph.input.shape[0]
        if count % declared or (graph.mixes_samples and count != declared):
            raise ShapeError(
                f"this model's graph mixes the samples of a batch, so it expects exactly the "
                f"{declared} that it declares, got {count}. Call it once for each such batch."
            )
        return count // declared

    @property
    def samples_at_most(self) -> int:
        """In a batch."""
        graph = self.model.graph
        return (
            1 if graph.mixes_samples else max(self.settings.batch_size // graph.input.shape[0], 1)
        )

    @property
    def inputs_at_once(self) -> int:
        """How many to prepare for one run. They are few under a limit, which leaves them out."""
        samples, shape = self.plan.at_once, self.model.graph.input.shape
        if self.settings.memory_limit is not None:
            samples = min(samples, max(_UNCOUNTED_DATA // (4 * math.prod(shape)), 1))
        return samples * shape[0]

    @property
    def room_to_prefetch(self) -> float:
        """The bytes in which another thread may prepare the next batch."""
        limit = self.settings.memory_limit
        if self.settings.threads == 1:
            return 0
        used = self.plan.total() + self._reserved
        return math.inf if limit is None else limit - used + _UNCOUNTED_DATA

    def checked_inputs(self, x: ArrayLike) -> Array:
        inputs, shape = checks.real_array("the input", x), self.model.input.shape
        if inputs.shape[1:] != shape or not inputs.ndim:
            name, expected = self.model.graph.input.name, ", ".join(map(str, ("N", *shape)))
            hint = _shape_hint(inputs.shape, shape)
            raise ShapeError(
                f"layer {name!r} expects shape ({expected}), got {inputs.shape}.{hint}"
            )
        if (integers := self.model.input._integers) and inputs.dtype != integers:
            _check_integers(inputs, self.model.graph.input, integers)
        return inputs

    def filling_from(self, x: ArrayLike) -> tuple[int, Fill]:
        inputs = self.checked_inputs(x)

        def fill(buffer: Array, start: int) -> None:
            buffer[...] = inputs[start : start + len(buffer)]

        return len(inputs), fill

    @explaining_no_memory("predicting")
    def predict_array(self, x: ArrayLike) -> list[Floats]:
        """Each output, as a new array. A sample like the last skips the checks that it passed.

        They would add a tenth to a small network's time.
        """
        if type(x) is not np.ndarray:
            return self.predict(*self.filling_from(x))
        store = self.model.store
        with store.lock:
            engine, state = self._engine, (x.shape, x.dtype, store.version, store.untrained)
            if (last := engine.last_call) and last.state == state and not self._asides:
                last.input[...] = x
                engine.predictor.run(1, _kernels.usable(self.settings.threads))
                self._last_samples = 1
                return list(map(np.ndarray.copy, last.outputs))
            outputs, integers = self.predict(*self.filling_from(x)), self.model.input._integers
            # Numbers of another type than the input's integers are checked one by one.
            if self.samples_in(len(x)) == 1 and (not integers or x.dtype == integers):
                views = [self._joined(y[:1]) for y in engine.outputs]
                engine.last_call = CheckedCall(state, engine.input[0], views)
            return outputs

    def _samples_to_predict(self, count: int) -> int:
        if self.model.untrained:
            raise ArgumentError(
                "this network is a definition without weights, so it has nothing to predict with. "
                "Load it with its .caffemodel as the weights, or train it first."
            )
        return self.samples_in(count)

    @contextmanager
    def outputs_of(self, count: int, fill: Fill) -> Iterator[list[Floats]]:
        """As `predict`, but up to `inputs_at_once` are left in the pool, and only lent."""
        samples = self._samples_to_predict(count)
        with self.lock:
            engine = self.ready()
            if samples > engine.plan.at_once:
                yield self.predict(count, fill)
                return
            fill(engine.input[:samples].reshape(-1, *engine.input.shape[2:]), 0)
            engine.predictor.run(samples, self.threads)
            self._last_samples = samples
            yield [self._joined(y[:samples]) for y in engine.outputs]

    def predict(self, count: int, fill: Fill) -> list[Floats]:
        """Each output, as a new array, for this many inputs."""
        samples = self._samples_to_predict(count)
        with self.lock:
            engine, threads = self.ready(), self.threads
            inputs, at_once = engine.input, engine.plan.at_once
            if samples == 1:  # A small network's whole run is no longer than the loop below.
                fill(inputs[0], 0)
                engine.predictor.run(1, threads)
                self._last_samples = 1
                return [self._joined(y[:1].copy()) for y in engine.outputs]
            results = [np.empty((samples, *y.shape[1:]), y.dtype) for y in engine.outputs]
            for start in range(0, samples, at_once):
                self._last_samples = size = min(at_once, samples - start)
                fill(inputs[:size].reshape(-1, *inputs.shape[2:]), start * inputs.shape[1])
                engine.predictor.run(size, threads)
                for result, y in zip(results, engine.outputs):
                    result[start : start + size] = y[:size]
        return list(map(self._joined, results))

    def _joined(self, samples: Floats) -> Floats:
        """Each sample has the graph's own batch axis, and the two become one."""
        if samples.ndim == 1:
            return samples.reshape(()) if self.model.graph.mixes_samples else samples
        if len(samples) == 1:
            return samples[0]
        return samples.reshape(len(samples) * samples.shape[1], *samples.shape[2:])

    @explaining_no_memory("reading a feature map")
    def feature_map(self, name: str) -> Floats:
        with self.lock:
            if not self._last_samples:
                raise ArgumentError(f"layer {name!r} has no feature map yet; call predict first")
            prediction = self.plan.prediction
            view = prediction.feature_maps[name]
            values = self._engine.array(view, prediction.arena)[: self._last_samples]
            return self._joined(
                view.quantization.real(values) if view.quantization else values.astype("f4")
            )

    def profile(self, repeats: int) -> Iterator[tuple[Call, float]]:
        """Each call of predicting a batch of noise, and its median seconds."""
        with self.lock:
            engine, times = self.ready(), []
            shape = engine.input.shape
            noise = np.random.default_rng(0).standard_normal(math.prod(shape), np.float32)
            for _ in range(repeats + 1):
                engine.input[...] = noise.reshape(shape)
                times.append(engine.predictor.run(engine.plan.samples, self.threads, timed=True))
        calls = (call for entry in engine.plan.prediction.arena.entries for call in entry.calls())
        return zip(calls, np.median(np.array(times[1:]), axis=0).tolist())


def _shape_hint(got: Shape, sample: Shape) -> str:
    if got == sample:
        return " For one sample, pass x[None]."
    if len(sample) == 3 and got[1:] == (*sample[1:], sample[0]):
        return " This looks like NHWC; pass x.transpose(0, 3, 1, 2)."
    if len(sample) == 3 and got[1:] == (sample[2], *sample[:2]):
        return " This looks like NCHW, and the model takes NHWC; pass x.transpose(0, 2, 3, 1)."
    if sample[:1] == (1,) and got[1:] == sample[1:]:
        return " The channel axis is missing; pass x[:, None]."
    return " Resize the data, or the network with input_shape."


def _check_integers(inputs: Array, node: Node, dtype: str) -> None:
    least, most = (0, 255) if dtype == "uint8" else (-128, 127)
    wrong = ~((inputs >= least) & (inputs <= most))
    if inputs.dtype.kind == "f":
        wrong |= inputs != np.floor(inputs)
    if wrong.any() and node.quantization:
        scale, zero = node.quantization.scale, node.quantization.zero_point + least + 128
        raise ArgumentError(
            f"layer {node.name!r} takes the whole numbers of {dtype}, from {least} to {most}, and "
            f"got {inputs[wrong][0]:g}. Its scale is {scale:.8g} and its zero point {zero}: for "
            "real values, pass round(x / scale) + zero point."
        )
