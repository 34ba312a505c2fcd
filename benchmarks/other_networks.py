"""Networks of other families, to show that speed comes from general rules."""

from __future__ import annotations

import torch
from networks import LRN, Definition, Sum, conv_bn, pooled_head
from torch import Tensor, nn


class Concat(nn.Module):
    def __init__(self, *arms: list[nn.Module]) -> None:
        super().__init__()
        self.arms = nn.ModuleList(nn.Sequential(*arm) for arm in arms)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([arm(x) for arm in self.arms], 1)


class Excite(nn.Sequential):
    def __init__(self, width: int, narrow: int, inner: nn.Module, gate: nn.Module) -> None:
        squeeze = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, narrow, 1), inner]
        super().__init__(*squeeze, nn.Conv2d(narrow, width, 1), gate)

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x)


class ShuffleUnit(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        half, self.stride = cout // 2, 1 if cin == cout else 2
        self.main = nn.Sequential(
            *rectified(half if cin == cout else cin, half, 1),
            *conv_bn(half, half, 3, self.stride, half),
            *rectified(half, half, 1),
        )
        side = [] if cin == cout else [*conv_bn(cin, cin, 3, 2, cin), *rectified(cin, half, 1)]
        self.side = nn.Sequential(*side)

    def forward(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, 1) if self.stride == 1 else (x, x)
        y = torch.cat([self.side(a), self.main(b)], 1)
        n, c, h, w = y.shape
        return y.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, h, w)


def rectified(cin: int, cout: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [*conv_bn(cin, cout, size, stride), nn.ReLU()]


def resnet50() -> list[nn.Module]:
    layers, cin = [*rectified(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width, depth, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for stride in [first_stride] + [1] * (depth - 1):
            body = [*rectified(cin, width, 1), *rectified(width, width, 3, stride)]
            shortcut = conv_bn(cin, 4 * width, 1, stride) if cin != 4 * width else []
            layers += [Sum([*body, *conv_bn(width, 4 * width, 1)], shortcut), nn.ReLU()]
            cin = 4 * width
    return layers + pooled_head(cin)


def unet() -> list[nn.Module]:
    def level(cin: int, width: int) -> list[nn.Module]:
        down = [*rectified(cin, width, 3), *rectified(width, width, 3)]
        if width == 256:
            return down
        below = [
            nn.MaxPool2d(2),
            *level(width, 2 * width),
            nn.ConvTranspose2d(2 * width, width, 2, 2),
        ]
        up = [*rectified(2 * width, width, 3), *rectified(width, width, 3)]
        return [*down, Concat([], below), *up]

    return [*level(3, 16), nn.Conv2d(16, 4, 1)]


def inverted_residual(
    cin: int, wide: int, cout: int, size: int, stride: int, act: type, excite: list[nn.Module]
) -> list[nn.Module]:
    body = [*conv_bn(cin, wide, 1), act()] if wide != cin else []
    body += [*conv_bn(wide, wide, size, stride, wide), act(), *excite, *conv_bn(wide, cout, 1)]
    return [Sum(body, [])] if stride == 1 and cin == cout else body


def mobilenet_v3_small() -> list[nn.Module]:
    layers, cin = [*conv_bn(3, 16, 3, 2), nn.Hardswish()], 16
    blocks = [(16, 16, 3, 2), (72, 24, 3, 2), (88, 24, 3, 1), (96, 40, 5, 2), (240, 40, 5, 1)]
    blocks += [(240, 40, 5, 1), (120, 48, 5, 1), (144, 48, 5, 1), (288, 96, 5, 2)]
    for index, (wide, cout, size, stride) in enumerate([*blocks, *[(576, 96, 5, 1)] * 2]):
        excite = [] if index in (1, 2) else [Excite(wide, wide // 4, nn.ReLU(), nn.Hardsigmoid())]
        act = nn.ReLU if index < 3 else nn.Hardswish
        layers += inverted_residual(cin, wide, cout, size, stride, act, excite)
        cin = cout
    layers += [*conv_bn(96, 576, 1), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return [*layers, nn.Linear(576, 1024), nn.Hardswish(), nn.Linear(1024, 1000)]


def efficientnet_b0() -> list[nn.Module]:
    layers, cin = [*conv_bn(3, 32, 3, 2), nn.SiLU()], 32
    stages = [(1, 16, 3, 1, 1), (6, 24, 3, 2, 2), (6, 40, 5, 2, 2), (6, 80, 3, 3, 2)]
    stages += [(6, 112, 5, 3, 1), (6, 192, 5, 4, 2), (6, 320, 3, 1, 1)]
    for growth, cout, size, depth, first_stride in stages:
        for stride in [first_stride] + [1] * (depth - 1):
            excite = [Excite(cin * growth, cin // 4, nn.SiLU(), nn.Sigmoid())]
            layers += inverted_residual(cin, cin * growth, cout, size, stride, nn.SiLU, excite)
            cin = cout
    return [*layers, *conv_bn(320, 1280, 1), nn.SiLU(), *pooled_head(1280)]


def shufflenet_v2() -> list[nn.Module]:
    layers, cin = [*rectified(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)], 24
    for cout in [116] * 4 + [232] * 8 + [464] * 4:
        layers.append(ShuffleUnit(cin, cout))
        cin = cout
    return [*layers, *rectified(464, 1024, 1), *pooled_head(1024)]


def tiny_yolo() -> list[nn.Module]:
    layers, cin = [], 3
    for cout in (16, 32, 64, 128, 256, 512, 1024, 512):
        layers += [*conv_bn(cin, cout, 3), nn.LeakyReLU(0.1)]
        layers += [nn.MaxPool2d(2)] if cout <= 256 else []
        cin = cout
    return [*layers, nn.Conv2d(512, 125, 1)]


def googlenet() -> list[nn.Module]:
    def pool() -> nn.Module:
        return nn.MaxPool2d(3, 2, ceil_mode=True)

    def inception(cin: int, a: int, b_in: int, b: int, c_in: int, c: int, d: int) -> nn.Module:
        return Concat(
            rectified(cin, a, 1),
            [*rectified(cin, b_in, 1), *rectified(b_in, b, 3)],
            [*rectified(cin, c_in, 1), *rectified(c_in, c, 5)],
            [nn.MaxPool2d(3, 1, 1), *rectified(cin, d, 1)],
        )

    return [
        *(*rectified(3, 64, 7, 2), pool(), LRN()),
        *(*rectified(64, 64, 1), *rectified(64, 192, 3), LRN(), pool()),
        inception(192, 64, 96, 128, 16, 32, 32),
        *(inception(256, 128, 128, 192, 32, 96, 64), pool()),
        inception(480, 192, 96, 208, 16, 48, 64),
        inception(512, 160, 112, 224, 24, 64, 64),
        inception(512, 128, 128, 256, 24, 64, 64),
        inception(512, 112, 144, 288, 32, 64, 64),
        *(inception(528, 256, 160, 320, 32, 128, 128), pool()),
        inception(832, 256, 160, 320, 32, 128, 128),
        inception(832, 384, 192, 384, 48, 128, 128),
        *pooled_head(1024),
    ]


NETWORKS: dict[str, Definition] = {
    "resnet50": (resnet50, (3, 224, 224)),
    "unet": (unet, (3, 256, 256)),
    "mobilenet_v3_small": (mobilenet_v3_small, (3, 224, 224)),
    "efficientnet_b0": (efficientnet_b0, (3, 224, 224)),
    "shufflenet_v2": (shufflenet_v2, (3, 224, 224)),
    "tiny_yolo": (tiny_yolo, (3, 416, 416)),
    "googlenet": (googlenet, (3, 224, 224)),
}
