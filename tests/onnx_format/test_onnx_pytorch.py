"""The blocks of today's networks, through both of PyTorch's exporters."""

import warnings

import numpy as np
import pytest
from onnx_support import assert_exports, assert_outputs, kinds, noise, outputs_of
from support import assert_close

import timlcy

torch = pytest.importorskip("torch")
pytest.importorskip("onnx")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(12, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.Hardswish())
        self.gate = nn.Sequential(
            nn.Conv2d(8, 4, 1), nn.SiLU(), nn.Conv2d(4, 8, 1), nn.Hardsigmoid()
        )
        self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.gamma = nn.Parameter(torch.rand(8, 1, 1))
        self.style = nn.Sequential(
            *(nn.ReflectionPad2d(1), nn.Conv2d(8, 8, 3), nn.InstanceNorm2d(8), nn.PReLU(8)),
            *(nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 4, 3, 2, 1, 1), nn.PixelShuffle(2)),
        )
        self.head = nn.Linear(8, 5)

    def forward(self, image):
        x = self.stem(torch.cat([image[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1))
        x = x * self.gate(x.mean((2, 3), keepdim=True))
        n, c, h, w = x.shape
        left, right = x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, -1, h, w).chunk(2, 1)
        x = torch.cat([left, F.mish(right)], 1)
        x = x + self.gamma * self.mlp(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

        boxes = x.view(n, 2, 4, h, w).permute(0, 1, 3, 4, 2).sigmoid()
        grid = torch.stack(torch.meshgrid(torch.arange(h), torch.arange(w), indexing="ij"), 2)
        boxes = torch.cat([boxes[..., :2] * 2 - 0.5 + grid, boxes[..., 2:] ** 2], -1)
        labels = F.interpolate(x, image.shape[2:], mode="bilinear").log_softmax(1)
        scores = self.head(F.normalize(F.adaptive_avg_pool2d(x, 1).flatten(1)))
        return scores, boxes.view(n, -1, 4), labels, F.local_response_norm(self.style(x), 3, 0.5)


def export(module, x, path, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.from_numpy(x),), path, input_names=["x"], **settings)
    return path


@pytest.mark.parametrize(
    "settings",
    [
        {"dynamo": False, "opset_version": 11},
        {"dynamo": False, "opset_version": 17, "dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}},
        {"dynamo": True, "verbose": False},
    ],
    ids=["opset 11, batch 2", "opset 17, all free", "dynamo, external data"],
)
def test_blocks(settings, tmp_path):
    if settings["dynamo"]:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    module, x = Blocks().eval(), noise(3, 3, 12, 16)
    net = timlcy.load(
        export(module, x[:2], tmp_path / "blocks.onnx", **settings), input_shape=x.shape[1:]
    )
    with torch.no_grad():
        assert_outputs(outputs_of(net, x), module(torch.from_numpy(x)))
    assert {"HardSwish", "SiLU", "gelu"} <= set(kinds(net))
    assert_exports(net, x, tmp_path)


def test_fresh_batch_norms_train_as_in_pytorch(tmp_path):
    """The exporter writes their equal tensors once, and hands them out through Identity."""
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4, momentum=0.3), nn.Flatten(), nn.Linear(16, 3)),
    )
    x, labels = noise(4, 3, 6, 6), np.array([0, 1, 2, 1])
    path = export(
        module.eval(), x[:1], tmp_path / "net.onnx", dynamo=False, do_constant_folding=False
    )
    net = timlcy.load(path, level=1, batch_size=4)
    trainer, optimizer = (
        timlcy.Trainer(net, timlcy.SGD(0.1)),
        torch.optim.SGD(module.parameters(), 0.1),
    )
    for _ in range(3):
        optimizer.zero_grad()
        loss = F.cross_entropy(module.train()(torch.from_numpy(x)), torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        assert_close(trainer.step(x, labels), loss.item())
    assert_close(net.predict(x), module.eval()(torch.from_numpy(x)).detach())
