"""Networks whose channels have very different ranges, as MobileNetV3's do."""

import numpy as np

import timlcy
from timlcy import layers as L


def with_one_large_channel(activation, *ending, width=5):
    """One channel after conv1 is so large that rounding wipes out the others, which conv2 reads."""
    layers = [L.Input((3, 10, 12)), L.Conv(8, 3), activation, L.Conv(8, 3), L.ReLU()]
    return enlarged(timlcy.Network([*layers, L.Linear(width), *ending], level=3, seed=0), "conv2")


def enlarged(net, *readers, writers=("conv1",)):
    """Makes channel 0 of the writers 3000 times larger, and the readers' weights for it smaller."""
    weights = net.parameters
    for name in writers:
        values = weights[f"{name}.weight"].copy()
        values[0] *= np.float32(3000)
        weights[f"{name}.weight"] = values
    for name in readers:
        values = weights[f"{name}.weight"].copy()
        channels = net.layers[writers[0]].channels
        is_depthwise = values.shape[1] == 1
        first = values[0] if is_depthwise else values.reshape(len(values), channels, -1)[:, 0]
        first /= np.float32(3000)
        weights[f"{name}.weight"] = values
    return net
