"""The layers. List them for a chain, or call them on each other for a network that branches."""

from timlcy.layers._activation import (
    Clip,
    HardSigmoid,
    HardSwish,
    LeakyReLU,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Tanh,
)
from timlcy.layers._arithmetic import Add, Multiply, Scale
from timlcy.layers._base import Layer, Tensor
from timlcy.layers._conv import Conv, ConvTranspose, Linear
from timlcy.layers._cost import Softmax, SoftmaxCost, SquaredErrorCost
from timlcy.layers._dropout import Dropout
from timlcy.layers._input import Input
from timlcy.layers._layout import Concat, Flatten, Pad
from timlcy.layers._norm import LRN, BatchNorm, InstanceNorm
from timlcy.layers._pool import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool
from timlcy.layers._resize import Resize

__all__ = [
    "LRN",
    "Add",
    "AveragePool",
    "BatchNorm",
    "Clip",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Dropout",
    "Flatten",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "HardSigmoid",
    "HardSwish",
    "Input",
    "InstanceNorm",
    "Layer",
    "LeakyReLU",
    "Linear",
    "MaxPool",
    "Multiply",
    "PReLU",
    "Pad",
    "ReLU",
    "Resize",
    "Scale",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "SoftmaxCost",
    "SquaredErrorCost",
    "Tanh",
    "Tensor",
]
