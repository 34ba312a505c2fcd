"""Seeded random networks that branch and join."""

import random
from functools import cache

from layer_check import Case, chain

from timlcy import layers as L

CHANNELS = [1, 3, 4, 7, 8, 16, 19]
ACTIVATIONS = [
    *(L.ReLU, L.ReLU, lambda: L.Clip(0, 2), lambda: L.LeakyReLU(0.1), L.PReLU),
    *(L.Tanh, L.SiLU, L.HardSwish),
]


@cache
def shape_of(x):
    return x._layer._shape(*map(shape_of, x._inputs))


class Grower:
    """Each move takes a map and gives another. Any earlier map may be joined in again."""

    def __init__(self, seed, dropout):
        self.random, self.maps = random.Random(seed), []
        self.moves = [self.conv, self.conv, self.depthwise, self.residual, self.pool, self.skip]
        self.moves += [self.inception, self.excite, self.activate, self.other]
        self.moves += [L.Dropout(0.3)] * dropout

    def pick(self, *choices):
        return self.random.choice(choices)

    def grow(self, x, depth):
        for _ in range(depth):
            self.maps.append(x)
            x = self.pick(*self.moves)(x)
        return x

    def stride(self, x):
        return self.pick(1, 1, 2) if min(shape_of(x)[2:]) > 5 else 1

    def activate(self, x):
        return self.pick(*ACTIVATIONS)()(x)

    def finish(self, x):
        x = chain(x, *self.pick([], [], [L.BatchNorm()], [L.Scale()]))
        return self.activate(x) if self.pick(True, True, False) else x

    def conv(self, x, channels=None, stride=None):
        channels, window = channels or self.pick(*CHANNELS), self.pick(1, 1, 3, 3, 5)
        groups = self.pick(1, 2) if channels % 2 == shape_of(x)[1] % 2 == 0 else 1
        gap = self.pick(1, 1, 1, 2)
        pad, stride = window // 2 * gap, stride or self.stride(x)
        return self.finish(L.Conv(channels, window, stride, pad, groups, gap)(x))

    def depthwise(self, x):
        channels, window = shape_of(x)[1], self.pick(3, 5)
        return self.finish(L.Conv(channels, window, self.stride(x), window // 2, channels)(x))

    def residual(self, x):
        body = self.conv(self.conv(x, stride=1), shape_of(x)[1], 1)
        return self.finish(self.pick(body + x, x + body))

    def inception(self, x):
        arms = [self.conv(x, stride=1), self.conv(x, stride=1)]
        return L.Concat()(*arms, *self.pick([], [x], [L.MaxPool(3, 1, 1)(x)]))

    def excite(self, x):
        squeezed = chain(x, L.GlobalAveragePool(), L.Conv(4, 1), L.SiLU())
        return x * chain(squeezed, L.Conv(shape_of(x)[1], 1), self.pick(L.Sigmoid, L.HardSigmoid)())

    def pool(self, x):
        pool, stride = self.pick(L.MaxPool, L.AveragePool), self.stride(x)
        return self.pick(pool(3, stride, 1), pool(2, stride, 2 - stride, ceil=True))(x)

    def skip(self, x):
        earlier = self.pick(*self.maps)
        if shape_of(x)[2:] != shape_of(earlier)[2:]:
            x = L.Resize(shape_of(earlier)[2:], mode=self.pick("nearest", "bilinear"))(x)
        return x + earlier if shape_of(x) == shape_of(earlier) else L.Concat()(earlier, x)

    def other(self, x):
        layers = [L.LRN(3, 0.5), L.Pad((0, 1, 1, 0)), L.Pad(1, "reflect"), L.BatchNorm()]
        if max(shape_of(x)[2:]) < 9:
            layers += [L.ConvTranspose(self.pick(*CHANNELS), 2, 2)] * 2
        return self.pick(*layers)(x)

    def head(self, x):
        return chain(
            x,
            *self.pick(
                [L.Linear(5), L.SoftmaxCost()],
                [L.GlobalAveragePool(), L.Linear(5), L.SoftmaxCost()],
                [L.Conv(3, 1), L.SoftmaxCost()],
                [L.Conv(2, 3, pad=1), L.SquaredErrorCost(weight=0.5)],
            ),
        )


def random_case(seed, sides=(6, 13), dropout=False):
    grower = Grower(seed, dropout)

    def network(x):
        x = grower.grow(grower.conv(x), grower.random.randint(3, 7))
        ends = [x, *grower.pick([], [], [grower.pick(*grower.maps)])]
        return tuple(map(grower.head, ends))

    shape = (grower.pick(1, 3, 5), grower.random.randint(*sides), grower.random.randint(*sides))
    return Case(shape, [network], batch=grower.pick(2, 3, 4), seed=seed)
