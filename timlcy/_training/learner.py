"""Does a Trainer's work: the two halves of a step, and the state that a checkpoint keeps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._model import pixels
from timlcy._planning.setup import TrainingSetup
from timlcy._runtime.packed_weights import InPlan
from timlcy._runtime.parameters import same_values
from timlcy._runtime.session import Session
from timlcy._runtime.training_engine import Targets, TrainingEngine
from timlcy._storage.sources import Filler, Source
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, DivergedError, FormatError, ShapeError
from timlcy._support.lazy_rows import LazyRows
from timlcy._support.log import log
from timlcy._support.text import listed
from timlcy._support.types import Array, Floats
from timlcy._tasks.objective import Objective, objectives_of
from timlcy._training.optimizers import Optimizer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_UNCOUNTED_PIXELS = 5 * 2**19  # Bytes. The usual batch of 16 photos fits.


class Learner:
    """Takes one of so many `shares` of each batch.

    `buffer_bytes` gives the memory that a fleet needs beside the plan, to exchange so many values.
    """

    def __init__(
        self,
        session: Session,
        optimizer: Optimizer,
        *,
        freeze: Iterable[str] = (),
        clip_norm: float | None = None,
        class_weights: ArrayLike | None = None,
        shares: int = 1,
        buffer_bytes: Callable[[int], int] | None = None,
    ) -> None:
        self.session, self.optimizer, self.steps, self._shares = session, optimizer, 0, shares
        if shares > 1 and session.model.graph.mixes_samples:
            raise ArgumentError(
                "this model's graph mixes the samples of a batch, so ranks cannot split one. "
                "Let them average their weights instead."
            )
        if not np.iterable(freeze):
            raise ArgumentError(f"freeze must be a list of layers' names, got {freeze!r}")
        names = [freeze] if isinstance(freeze, str) else freeze
        self.frozen = frozen = sorted({session.model.graph[name].name for name in names})
        self.clip_norm = None if clip_norm is None else checks.number("clip_norm", clip_norm, 1e-30)
        self.tasks = objectives_of(session.model)
        self.class_weights = _checked_class_weights(class_weights, self.tasks)
        for task in self.tasks:
            task.check_trainable(self.class_weights)
        # These layers normalise one value a sample, so they learn nothing from a batch of one.
        self._pointwise_norms = [
            node.name
            for node in session.model.graph.nodes.values()
            if node.layer._tracks_statistics
            and node.name not in frozen
            and math.prod(node.shape) == node.shape[1]
        ]
        self._last_samples = 1
        untracked = self._pointwise_norms if session.samples_at_most <= shares else ()
        setup = TrainingSetup(self.tasks, optimizer, frozen, self.class_weights, untracked)
        buffers = buffer_bytes(_changing_values(session, setup)) if buffer_bytes else 0
        buffers += _pixels_to_count(session, shares)
        self._engine = session.plan_training(setup, shares, buffers)
        self.fixed_parameters = setup.fixed_parameters(session.model.graph)
        for note in self._engine.training.savings.notes():
            log.warning("%s A higher memory limit avoids this.", note)
        if untracked:
            self._warn_of_norms("so it keeps to its running statistics, as if they were frozen")

    def _warn_of_norms(self, result: str) -> None:
        log.warning(
            "In a batch of one sample, layer %s has one value a channel to normalise, %s. "
            "Use larger batches, or BatchNorm(batch_statistics=False).",
            *(listed(self._pointwise_norms, 3), result),
        )
        self._pointwise_norms = []

    @property
    def rate(self) -> float:
        return self.optimizer._rate_at(self.steps)

    @property
    def engine(self) -> TrainingEngine:
        """The engine, made ready to run. The caller holds the session's lock."""
        self.session.ready(self._engine)
        return self._engine

    def step(self, x: ArrayLike, labels: Any) -> float:
        if self._shares > 1:
            raise ArgumentError(
                "ranks in sync train through fit; a step would be this rank's alone"
            )
        with self.session.lock:
            loss = self.run_passes(*self.checked_batch(x, labels))
            self.apply(loss)
        return loss

    def checked_batch(self, x: Any, labels: Any) -> tuple[Array | LazyRows, list[Targets]]:
        session = self.session
        inputs = x if isinstance(x, LazyRows) else session.checked_inputs(x)
        most = max(session.settings.batch_size, session.model.graph.input.shape[0])
        if not 0 < len(inputs) <= most:
            raise ShapeError(
                f"a step expects 1 to {most} samples, got {len(inputs)}; "
                "use fit, or a network with a larger batch_size"
            )
        samples = session.samples_in(len(inputs))
        targets = self._targets(labels, samples)
        if not isinstance(inputs, LazyRows):
            pixels.note_training_batch(session.model, inputs)
        # An epoch's short last batch does no harm.
        if self._pointwise_norms and samples == self._last_samples == 1:
            self._warn_of_norms("so no gradient passes it")
        self._last_samples = samples
        return inputs, targets

    def run_passes(
        self, x: Array | LazyRows, targets: Sequence[Targets], first_sample: int = 0
    ) -> float:
        """Work out a batch's mean gradient, and return its mean loss. No parameter changes."""
        session = self.session
        with session.lock:
            seed = session.settings.seed
            return self.engine.backward(x, targets, session.threads, seed, self.steps, first_sample)

    def apply(self, loss: float, rate: float | None = None) -> None:
        """Update the parameters by the last gradient, unless it or its loss has diverged."""
        session, rate = self.session, self.rate if rate is None else rate
        with session.lock:
            norm = self.engine.gradient_norm(session.threads)
            if not math.isfinite(loss) or not math.isfinite(norm):
                raise DivergedError(
                    f"step {self.steps + 1} has loss {loss:g} and gradient norm {norm:g}, so the "
                    f"weights were left as they were. Likely causes: too high a rate ({rate:g}), "
                    "input that is not scaled to about 1, or NaN or infinity in the data. "
                    "clip_norm or a warm-up can also help."
                )
            scale = 1 if self.clip_norm is None else min(self.clip_norm / (norm + 1e-6), 1)
            self._engine.apply(session.threads, self.steps, rate, scale)
            self.steps += 1
            session.model.mark_trained()

    def _targets(self, labels: Any, samples: int) -> list[Targets]:
        several = isinstance(labels, tuple) and all(map(np.iterable, labels))
        parts = labels if several and len(labels) == len(self.tasks) else [labels] * len(self.tasks)
        return [
            task.targets(part, samples, self.class_weights) for task, part in zip(self.tasks, parts)
        ]

    def gradients(self) -> dict[str, Floats]:
        with self.session.lock:
            if not self._engine.is_allocated:
                raise ArgumentError("there are no gradients before the first step")
            return {name: source.read() for name, source in self._engine.slot("gradient").items()}

    def slots(self) -> dict[str, dict[str, InPlan]]:
        """What the optimiser keeps for each parameter, by slot. The caller holds the lock."""
        return {slot: self.engine.slot(slot) for slot in self.optimizer._slots()}

    def state(self) -> dict[str, Source]:
        """The parameters, and each slot of the optimiser as SLOT/PARAMETER.

        Those in fewer bytes than float32 are frozen, and the model's own file has them.
        """
        model = self.session.model
        with self.session.lock:
            self.session.ready(self._engine)
            slots = {
                f"{slot}/{name}": source
                for slot, tensors in self.slots().items()
                for name, source in tensors.items()
            }
            sources = {name: model.store[name] for name in model.graph.parameters}
            return {name: s for name, s in sources.items() if s.dtype == "float32"} | slots

    def state_shapes(self) -> dict[str, Source]:
        """Stand-ins for `state`, which allocate nothing."""
        needs, store = self.session.model.graph.parameters, self.session.model.store
        learning = [weights.parameter or "" for weights in self._engine.training.gradients]
        kept = [name for name in needs if name in learning or store[name].dtype == "float32"]
        return {name: Filler(needs[name].shape) for name in kept} | {
            f"{slot}/{name}": Filler(needs[name].shape)
            for slot in self.optimizer._slots()
            for name in learning
        }

    def restore(self, tensors: Mapping[str, Source], steps: int, path: str) -> None:
        """Take a saved `state`. Tensors that this learner has no use for are passed over."""
        session = self.session
        for name, needed in self.state_shapes().items():
            if name not in tensors or tensors[name].shape != needed.shape:
                raise FormatError(
                    f"{path} lacks {name!r} of shape {needed.shape}, so it is the checkpoint of "
                    "another job. To start afresh, delete it or name another file."
                )
        with session.lock:
            store = session.model.store
            # What is frozen stays as the model holds it, and so keeps its type.
            session.assign(
                {
                    name: tensors[name]
                    for name in session.model.graph.parameters
                    if name in tensors and not same_values(store[name], tensors[name])
                }
            )
            session.ready(self._engine)
            for slot in self.optimizer._slots():
                names = self._engine.slot(slot)
                self._engine.fill_slot(slot, {name: tensors[f"{slot}/{name}"] for name in names})
            self.steps = steps
            if steps:
                session.model.mark_trained()


def _pixels_to_count(session: Session, shares: int) -> int:
    """The bytes of a batch of decoded images, beyond those that any limit leaves room for."""
    shape = session.model.input.shape
    pixels = session.settings.batch_size // shares * math.prod(shape) if len(shape) == 3 else 0
    return max(pixels - _UNCOUNTED_PIXELS, 0)


def _changing_values(session: Session, setup: TrainingSetup) -> int:
    graph = session.model.graph
    layers = (graph[name] for name in setup.learning_layers(graph) - {*setup.frozen})
    names = {name for node in layers for name in node.parameters.values()}
    return sum(math.prod(graph.parameters[name].shape) for name in names)


def _checked_class_weights(given: ArrayLike | None, tasks: Sequence[Objective]) -> Floats | None:
    if given is None:
        return None
    weights = checks.real_array("class_weights", given).astype(np.float32)
    has_classes = any(task.takes_class_weights for task in tasks)
    if not (has_classes and np.all(np.isfinite(weights) & (weights >= 0))):
        raise ArgumentError("class_weights must be finite and at least 0, for an output of classes")
    return weights
