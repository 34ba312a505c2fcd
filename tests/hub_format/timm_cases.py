"""timm's own outputs for seeded weights. With timm installed, running this writes them again."""

import gzip
import json
import math
import zlib
from pathlib import Path

import numpy as np

RECORD = Path(__file__).parent.parent / "files" / "timm.json.gz"
ARCHITECTURES = ["resnet18", "resnet34", "resnet50", "mobilenetv2_100", "mobilenetv2_120d"]
ARCHITECTURES += ["mobilenetv3_small_100", "mobilenetv3_large_100", "mobilenetv4_conv_small"]
ARCHITECTURES += ["efficientnet_b0", "tf_efficientnet_lite0"]
SHAPE = (3, 49, 64)
CONFIG = {"input_size": SHAPE, "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.25, 0.3]}


def seeded(name, shape):
    """The legacy generator's stream is the same in every NumPy."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    if len(shape) > 1:
        values = random.standard_normal(shape) * math.sqrt(1.5 / math.prod(shape[1:]))
    elif name.endswith(("weight", "running_var")):
        values = random.uniform(0.8, 1.2, shape)
    else:
        values = random.uniform(-0.2, 0.2, shape)
    return values.astype(np.float32)


def pixels():
    return np.random.RandomState(0).uniform(0, 255, (2, *SHAPE)).astype(np.float32)


def recorded(architecture):
    """The tensors, and the logits that timm gives for `pixels`."""
    case = json.loads(gzip.decompress(RECORD.read_bytes()))[architecture]
    return {name: seeded(name, shape) for name, shape in case["shapes"].items()}, case["logits"]


def _from_timm(architecture):
    import timm
    import torch

    model = timm.create_model(architecture, num_classes=5).eval()
    shapes = {
        name: list(tensor.shape) for name, tensor in model.state_dict().items() if tensor.ndim
    }
    tensors = {name: torch.tensor(seeded(name, shape)) for name, shape in shapes.items()}
    model.load_state_dict(tensors, strict=False)
    mean, std = (np.reshape(CONFIG[key], (3, 1, 1)) for key in ("mean", "std"))
    logits = model.double()(torch.tensor((pixels() / 255 - mean) / std))
    return {"shapes": shapes, "logits": logits.tolist()}


if __name__ == "__main__":
    cases = {architecture: _from_timm(architecture) for architecture in ARCHITECTURES}
    RECORD.write_bytes(gzip.compress(json.dumps(cases).encode(), mtime=0))
