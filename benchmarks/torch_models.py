"""The networks with seeded weights, and in each runtime's own format."""

from __future__ import annotations

import subprocess
import warnings
from pathlib import Path

import networks
import other_networks
import torch
from torch import nn

DEFINITIONS = networks.NETWORKS | other_networks.NETWORKS


def build(name: str) -> nn.Module:
    """The network in eval mode, with weights that keep activations near unit size."""
    torch.manual_seed(0)
    model = nn.Sequential(*DEFINITIONS[name][0]())
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            # Distinct values stop exporters from merging equal tensors.
            nn.init.uniform_(layer.weight, 0.6, 1.0)
            nn.init.normal_(layer.bias, std=0.1)
    return model.eval()


def write_onnx(model: nn.Module, x: torch.Tensor, folder: Path, *, fold: bool) -> None:
    """Without `fold`, batch normalisation stays a layer that can be trained."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (x,),
            folder / "model.onnx",
            opset_version=17,
            dynamo=False,
            do_constant_folding=fold,
        )


def write_openvino(folder: Path) -> None:
    import openvino

    model = openvino.Core().read_model(folder / "model.onnx")
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


def write_ncnn(model: nn.Module, x: torch.Tensor, folder: Path) -> None:
    import pnnx

    torch.jit.trace(model, x).save(folder / "model.pt")
    shape = ",".join(map(str, x.shape))
    command = [pnnx.EXEC_PATH, "model.pt", f"inputshape=[{shape}]", "fp16=0"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    for leftover in [folder / "model.pt", *folder.glob("*pnnx*"), *folder.glob("*.py")]:
        leftover.unlink(missing_ok=True)
