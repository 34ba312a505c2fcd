"""A net's layers for one phase, in Caffe's current form."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest

from timlcy._formats.caffe.text import Message
from timlcy._support import limits
from timlcy._support.errors import FormatError, UnsupportedError

PHASES = ("TRAIN", "TEST")


def layers_in(net: Message, phase: str, state: Message, kinds: Iterable[str]) -> list[Message]:
    """The layers of a net that run in one phase.

    `state` is a solver's level and stages. `kinds` spell the types that V1 has in capitals.
    """
    spellings = {kind.upper(): kind for kind in kinds} | {"SOFTMAXLOSS": "SoftmaxWithLoss"}
    layers = net.blocks("layer") + [_upgraded(old, spellings) for old in net.blocks("layers")]
    if not layers:
        raise FormatError("it defines no layers")
    if len(layers) > limits.LAYERS:
        raise UnsupportedError(f"it has more than the {limits.LAYERS} layers allowed")
    own = net.block("state")
    level = state.integer("level", own.integer("level", 0))
    stages = {*own.texts("stage"), *state.texts("stage")}

    def holds(rule: Message) -> bool:
        return (
            rule.choice("phase", PHASES, phase) == phase
            and rule.integer("min_level", level) <= level <= rule.integer("max_level", level)
            and stages.issuperset(rule.texts("stage"))
            and stages.isdisjoint(rule.texts("not_stage"))
        )

    return _declared_inputs(net) + [
        layer
        for layer in layers
        if any(map(holds, layer.blocks("include") or [Message()]))
        and not any(map(holds, layer.blocks("exclude")))
    ]


def _declared_inputs(net: Message) -> list[Message]:
    """The net's own `input` fields as an Input layer."""
    if "input" not in net:
        return []
    sizes, settings, layer = net.texts("input_dim"), Message(), Message()
    for shape in net.blocks("input_shape"):
        settings.add("shape", shape)
    for start in range(0, len(sizes), 4):
        settings.add("shape", shape := Message())
        shape.fields["dim"] = list(sizes[start : start + 4])
    layer.fields = {"name": ["input"], "type": ["Input"], "top": net.fields["input"]}
    layer.add("input_param", settings)
    return [layer]


def _upgraded(old: Message, spellings: dict[str, str]) -> Message:
    if "layer" in old:
        raise UnsupportedError(
            "it is in the V0 form of 2013; convert it with Caffe's upgrade_net_proto_text"
        )
    layer = Message()
    moved = {"param": "name", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}
    moved["blob_share_mode"] = "share_mode"
    layer.fields = {field: list(old.fields[field]) for field in old.unknown(moved)}
    kind = old.text("type")
    layer.fields["type"] = [spellings.get(kind.replace("_", ""), kind)]
    for values in zip_longest(*(old.texts(field) for field in moved)):
        layer.add("param", settings := Message())
        settings.fields = {new: [value] for new, value in zip(moved.values(), values) if value}
    return layer
