"""Plans that only predict, from the fastest to the leanest."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from timlcy._kernels import Machine
from timlcy._model.graph import Graph
from timlcy._model.passes.channels_first import channels_first
from timlcy._planning.arena import Arena
from timlcy._planning.lowering import lower
from timlcy._planning.plan import Plan, Prediction, halvings
from timlcy._planning.spacing import space_out_pixels
from timlcy._planning.trunk import Candidate, Tiles, Trunk, search
from timlcy._primitives import movement
from timlcy._primitives.builder import INSPECTING, PREDICTING, Builder
from timlcy._primitives.op import calls_of

if TYPE_CHECKING:
    from timlcy._planning.segments import Segment


class PredictionOps:
    """A graph's ops in the test phase. The layers in `learning` read weights as training does."""

    def __init__(
        self,
        graph: Graph,
        builder: Builder,
        learning: Collection[str] = (),
        keeps_maps: bool = False,
    ) -> None:
        views = lower(graph, builder, list(graph.nodes) if keeps_maps else graph.outputs, learning)
        self.samples, self.input, self.outputs = builder.samples, builder.input, []
        for name in graph.outputs:
            builder.layer = name
            self.outputs.append(movement.dense(builder, views[name], range(len(views[name].shape))))
        self.maps = {
            name: view if view.buffer.per_sample else movement.copy(builder, view, view.order)
            for name, view in (views.items() if keeps_maps else ())
        }
        self._cache = builder.machine.core.last_level
        self._layers = len(graph.nodes)
        self._results = [*self.outputs, *self.maps.values()]
        ops = builder.needed_for(self._results)
        if builder.machine.precision == "float16":
            from timlcy._planning.float16 import in_float16

            ops = in_float16(ops, {view.buffer for view in (self.input, *self.outputs)})
        space_out_pixels(ops, {view.buffer for view in self._results})
        builder.ops = dict.fromkeys(ops)
        self.trunk = Trunk(builder, self._results, learning)

    def prediction(self, tiles: Tiles, segments: Sequence[Segment] = ()) -> Prediction:
        timeline = [*self.trunk.timeline(tiles, segments), *calls_of(self.trunk.rest)]
        results = [view.buffer for view in self._results]
        arena = Arena(timeline, self.samples, [self.input.buffer], results)
        return Prediction(arena, self.input, self.outputs, self.maps, self._layers, self._cache)

    def plan(self, tiles: Tiles, segments: Sequence[Segment] = ()) -> Plan:
        return Plan(self.samples, self.prediction(tiles, segments))


def plans(graph: Graph, machine: Machine, batch: int, room: int) -> Iterator[Plan]:
    """Yields plans with smaller parts of the batch, then smaller tiles and bands."""
    graph = channels_first(graph)
    for samples in halvings(batch):
        ops = PredictionOps(graph, Builder(machine, samples, PREDICTING))
        whole = ops.plan({})
        yield _within_cache(ops, whole) if samples == 1 else whole
        del whole  # Before the next is made.
    layouts = (Candidate(partial(ops.plan, segments=s), s) for _, s in ops.trunk.ever_leaner())
    yield from search(ops.trunk, layouts, room, tries=4)


def _within_cache(ops: PredictionOps, whole: Plan) -> Plan:
    """The plan in a few bands that come nearest to the cache's size, if they halve the pool."""
    target = whole.comfortable_pool
    while whole.pool > 2 * target:
        if segments := ops.trunk.few_bands_within(target):
            return ops.plan({}, segments)
        target *= 2
    return whole


def inspecting_plans(graph: Graph, machine: Machine, batch: int, room: int) -> Iterator[Plan]:
    """Yields level 2's plans. Every map must outlast the run, so only the tiles can shrink."""
    ops = PredictionOps(graph, Builder(machine, batch, INSPECTING), keeps_maps=True)
    yield ops.plan({})
    yield from search(ops.trunk, [Candidate(ops.plan, ())], room, tries=1)
