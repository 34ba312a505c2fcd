"""Plans at level 1: the forward pass, the backward pass and the update on one timeline."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING

from timlcy._kernels import Machine
from timlcy._model.graph import Graph
from timlcy._planning.arena import Arena
from timlcy._planning.inference import PredictionOps
from timlcy._planning.lowering import lower
from timlcy._planning.plan import Plan, Savings, Training, halvings
from timlcy._planning.recomputation import Recomputation
from timlcy._planning.setup import TrainingSetup
from timlcy._planning.trunk import Candidate, Tiles, Trunk, search
from timlcy._primitives.builder import LEARNING, PREDICTING, Builder
from timlcy._primitives.moments import PACKED_MOMENTS
from timlcy._primitives.op import Call, Op, calls_of
from timlcy._primitives.persistent import Persistent, State
from timlcy._primitives.tape import Tape
from timlcy._primitives.views import Buffer, View, whole_lines
from timlcy._support.errors import UnsupportedError

if TYPE_CHECKING:
    from timlcy._planning.segments import Segment

_SMALL_POOL = 16 * 2**20  # Bytes. A batch is not cut up to make its maps smaller than this.
_SMALL_MOMENTS = 4 * 2**20  # Bytes. Adam's moments are not packed to save less.


class _TrainingOps:
    """A training step's ops, and those with which the same network predicts between steps."""

    def __init__(
        self,
        graph: Graph,
        machine: Machine,
        samples: int,
        setup: TrainingSetup,
        savings: Savings,
        winograd: bool,
    ) -> None:
        self._savings = savings
        self.samples, self._setup, learning = samples, setup, setup.learning_layers(graph)
        new_builder = partial(Builder, machine, samples, PREDICTING, winograd=winograd)
        self._test = PredictionOps(graph, new_builder(), learning)

        forward = new_builder(training=True, frozen=setup.fixed_statistics)
        skipped = {output.skipped_layer or "" for output in setup.outputs}
        views, ends = lower(graph, forward, graph.outputs, learning, skipped), []
        for name, output in zip(graph.outputs, setup.outputs):
            forward.layer, forward.rules = name, LEARNING
            ends.append(output.loss_input(forward, forward.keep(views[name])))
        self.trunk, self._input = Trunk(forward, ends, learning), forward.input
        ops = self.trunk.rest
        self._lay_out_gradients(_learners(ops, setup.fixed_parameters(graph)))

        backward, self._losses = forward.for_backward_pass(), []
        tape = Tape(backward, ops, self._gradients)
        for name, output, x in zip(graph.outputs, setup.outputs, ends):
            backward.layer = name
            self._losses.append(output.loss(backward, x, setup.class_weights))
            tape.add(x, self._losses[-1].gradient)
        tape.unwind()

        tracked = [calls for op in ops if (calls := op.tracking(bool(savings.group)))]
        self.can_split = not tracked  # Whether a batch in parts gives the same result.
        self._updates = [*(calls.update for calls in tracked), *self._optimizer_calls()]
        gradient, self._norm = self._state["gradient"], State(1).view()
        self._clears = [Call("optimizer.Clear", {"y": gradient}, {}, {"size": gradient.size})]
        self._clears += [call for calls in tracked for call in calls.before_batch]
        sums = [call for calls in tracked for call in calls.after_group]
        norm = Call("optimizer.Norm", {"y": self._norm}, {"x": gradient}, {"size": gradient.size})
        later = [*calls_of(backward.ops), *sums, norm, *self._updates]
        self.recomputation = Recomputation(ops, later, self.trunk.results, samples)

    def _lay_out_gradients(self, learners: Sequence[Persistent]) -> None:
        """All gradients are one buffer, and each slot of the optimiser is another like it."""
        size = sum(map(_padded_size, learners))
        slots = self._setup.optimizer._slots() if self._setup.optimizer else ()
        self._state = {"gradient": State(size).view()}
        if self._savings.packed_moments:
            self._state[PACKED_MOMENTS] = State(size, "int16").view()
        else:
            self._state |= {name: State(size).view() for name in slots}
        self._gradients: dict[Persistent, View] = {}
        offset = 0
        for weights in learners:
            place = range(offset, offset + weights.size)
            self._gradients[weights] = self._state["gradient"].slice(0, place)
            offset += _padded_size(weights)

    def _optimizer_calls(self) -> Iterator[Call]:
        for weights, gradient in self._gradients.items():
            if self._setup.optimizer and weights.parameter:
                state = {name: gradient.on(view.buffer) for name, view in self._state.items()}
                yield self._setup.optimizer._update(
                    weights.parameter, weights.view(), state, _padded_size(weights)
                )

    def plan(self, tiles: Tiles, dropped: Collection[Buffer], pool: int | None = None) -> Plan:
        """`pool` is the bytes for each sample towards which the trunk is run in bands."""
        train, test = (_bands(trunk, pool) for trunk in (self.trunk, self._test.trunk))
        timeline = [
            *self._clears,
            *self.trunk.timeline(tiles, train),
            *self.recomputation.timeline(dropped),
        ]
        training = Training(
            Arena(timeline, self.samples, [self._input.buffer], []),
            *(self._input, self._losses, self._gradients, self._state, self._norm),
            *(len(self._clears), len(self._updates), self._savings),
        )
        idle = () if self._setup.optimizer else (self._state["gradient"].buffer, self._norm.buffer)
        return Plan(self.samples, self._test.prediction(tiles, test), training, idle)

    def layout(self, dropped: Collection[Buffer], pool: int) -> Candidate:
        return Candidate(partial(self.plan, dropped=dropped, pool=pool), _bands(self.trunk, pool))


def _bands(trunk: Trunk, pool: int | None) -> Sequence[Segment]:
    return () if pool is None else trunk.bands_towards(pool)


def _padded_size(weights: Persistent) -> int:
    """Its values, rounded up to the whole cache lines on which update kernels work."""
    return whole_lines(weights.nbytes()) // 4


def _learners(ops: Sequence[Op], fixed: Collection[str]) -> list[Persistent]:
    learners: dict[str, Persistent] = {}
    for op in ops:
        for weights in (view.buffer for view in op.inputs + op.parameters()):
            if not isinstance(weights, Persistent) or not weights.parameter:
                continue
            name = weights.parameter
            if name not in fixed and learners.setdefault(name, weights) != weights:
                raise UnsupportedError(
                    f"layer {op.layer!r} shares {name!r} with a layer that lays it out another "
                    "way, so it cannot be trained; freeze one of the two"
                )
    return list(learners.values())


def plans(
    graph: Graph, machine: Machine, batch: int, setup: TrainingSetup, room: int
) -> Iterator[Plan]:
    """The plans that keep the result, from fast to lean; then those that change it, least first."""
    choices = _savings_to_try(graph, batch, setup)
    for savings in choices:
        last = savings is choices[-1]
        if room > 0 or last:
            yield from _plans_with(savings, graph, machine, batch, setup, room, last)


def _savings_to_try(graph: Graph, batch: int, setup: TrainingSetup) -> list[Savings]:
    """No savings, then those that are worth a change in the result. The last saves the most."""
    if setup.optimizer is None:
        return [Savings()]
    fixed = setup.fixed_parameters(graph)
    weights = sum(math.prod(p.shape) for name, p in graph.parameters.items() if name not in fixed)
    packs = setup.optimizer._can_pack_slots() and 6 * weights > _SMALL_MOMENTS
    packings = (False, True) if packs else (False,)
    groups = (None, *_group_sizes(graph, batch, setup))
    return [Savings(packed, group) for group in groups for packed in packings]


def _group_sizes(graph: Graph, batch: int, setup: TrainingSetup) -> list[int]:
    """Ever smaller groups for batch statistics, while the maps that they save are large."""
    layers = setup.learning_layers(graph)
    tracked = (graph[name] for name in layers - setup.fixed_statistics)
    pixels = [math.prod(node.shape[2:]) for node in tracked if node.layer._tracks_statistics]
    if not pixels:
        return []
    # With one value a sample to normalise, two samples would always give -1 and 1.
    least = 4 if 1 in pixels else 2
    sample_bytes = 4 * sum(math.prod(graph[name].shape) for name in layers)
    return [
        size
        for larger, size in pairwise(halvings(batch))
        if size >= least and larger * sample_bytes > 2 * _SMALL_POOL
    ]


def _plans_with(
    savings: Savings,
    graph: Graph,
    machine: Machine,
    batch: int,
    setup: TrainingSetup,
    room: int,
    last: bool,
) -> Iterator[Plan]:
    """Yields plans with smaller parts of the batch, then a leaner trunk, then recomputation."""
    for samples in halvings(savings.group or batch):
        ops = _TrainingOps(graph, machine, samples, setup, savings, winograd=True)
        whole = ops.plan({}, ops.recomputation.cheap)
        peak = max(ops.recomputation.live(ops.recomputation.cheap))
        # As in predicting, fewer samples at once are as fast while their maps outweigh the weights.
        cramped = whole.pool > max(whole.comfortable_pool, min(2 * peak, _SMALL_POOL))
        if not (cramped and ops.can_split and samples > 1):
            yield whole
        if not ops.can_split:
            break
        if samples > 1:
            del ops, whole
    del whole
    yield from _leaner_plans(ops, room, last=False)
    del ops  # Two lowered graphs at once would show in the process's peak.
    ops = _TrainingOps(graph, machine, samples, setup, savings, winograd=False)
    yield from _leaner_plans(ops, room, last)


def _leaner_plans(ops: _TrainingOps, room: int, last: bool) -> Iterator[Plan]:
    """Yields plans with bands and recomputation. If `last`, they go on to the very leanest."""
    recomputation, samples = ops.recomputation, ops.samples
    # Bands gain nothing once the trunk needs less than the layers that learn.
    floor = max(recomputation.live(recomputation.cheap)) // samples
    pools = (pool for pool, _ in ops.trunk.ever_leaner())
    rungs = [*takewhile(lambda pool: pool > floor, pools), floor]
    layouts = (ops.layout(recomputation.cheap, pool) for pool in rungs)
    for plan in search(ops.trunk, layouts, room, tries=4):
        spare = room - (plan.total() - plan.pool)
        yield plan
        del plan
    if spare >= recomputation.least_live() or last:
        # Placing blocks is slow, so it waits for a layout that may fit, or that may be the least.
        layouts = (
            ops.layout(dropped, peak // samples)
            for peak, dropped in recomputation.ever_leaner()
            if last or peak <= spare
        )
        yield from search(ops.trunk, layouts, room, tries=1)
