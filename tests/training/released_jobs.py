"""The jobs whose files each release left in tests/files/VERSION. Never make those files again.

Each NAME.checkpoint was cut off before step `CUT`. NAME.npz has the parameters with which that
version ended the same job, unbroken. All start from the models of 0.1.0, and use only what it had.
"""

import numpy as np

import timlcy
from timlcy import layers as L
from timlcy._cli import main

CUT = 6
SOLVER = """
base_lr: 0.05 momentum: 0.9 weight_decay: 0.01 lr_policy: "step" stepsize: 4 gamma: 0.5 max_iter: 10
net_param {
  layer { name: "data" type: "Data" top: "x" top: "label" data_param { batch_size: 4 }
          transform_param { scale: 0.00390625 mirror: true } }
  layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
          inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
}"""


def pixels(index, label):
    """By arithmetic, so that they are the same for every version of NumPy."""
    values = (np.arange(8 * 8 * 3).reshape(8, 8, 3) * (index + 3) * 37 + index) % 101
    return (values + 150 * (np.arange(3) == label)).astype(np.uint8)


def write_data(folder):
    """PPM and PGM, whose bytes no encoder decides."""

    def write(name, kind, values):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(kind + b"\n8 8\n255\n" + values.tobytes())

    for index in range(18):
        write(f"photos/{'abc'[index % 3]}/{index}.ppm", b"P6", pixels(index, index % 3))
        labels = np.broadcast_to(np.arange(8) > 1 + index % 5, (8, 8)).astype(np.uint8)
        write(f"maps/images/{index}.ppm", b"P6", pixels(index, labels[..., None]))
        write(f"maps/labels/{index}.pgm", b"P5", labels)
    (folder / "solver.prototxt").write_text(SOLVER)


def command(line):
    def run(*options):
        status = main([*line.split(), "--threads", "1", "--out", "out.timlcy", *options])
        assert status == 0
        return timlcy.load("out.timlcy")

    return lambda path: run(*(["--checkpoint", path, "--checkpoint-every", "0"] if path else []))


def fit(checkpoint, in_parts=False):
    net = timlcy.load("classifier.timlcy", level=1, batch_size=4, threads=1)
    net.classes = None
    trainer = timlcy.Trainer(
        net, timlcy.SGD(0.04, 0.9), freeze=["conv1"], clip_norm=2, class_weights=[1, 2, 1]
    )

    def halve(epoch):
        trainer.optimizer.rate /= 2

    data = timlcy.open_data("photos")
    options = {"checkpoint": checkpoint, "checkpoint_every": 0, "callbacks": [halve]}
    if in_parts:
        data, options["validation"] = data.train, data.val
    trainer.fit(data, epochs=3, shuffle=False, **options)
    return net


SHORT = "--epochs 3 --batch-size 4"
FINETUNE = f"finetune classifier.onnx --data photos {SHORT}"
JOBS = {
    "fit": fit,
    "train": command(f"train classifier.timlcy --data photos {SHORT} --augment --seed 3"),
    "train_onnx": command(f"train classifier.onnx --data photos {SHORT} --optimizer sgd --std 70"),
    "train_solver": command("train solver.prototxt --data photos"),
    "finetune": command(FINETUNE),
    "finetune_unfreeze": command(f"{FINETUNE} --unfreeze 1 --rate 0.01"),
    "finetune_augment": command(f"{FINETUNE} --augment --rate 0.01"),
    "finetune_both": command(f"{FINETUNE} --unfreeze all --augment crop,flip --rate 0.01"),
    "finetune_maps": command(f"finetune segmenter.timlcy --data maps {SHORT}"),
}
# Version 0.2.0 saved these, with a centre crop and a split by position. 0.3.0 saved the first.
LATER_JOBS = {
    "finetune_crop": command(f"{FINETUNE} --preprocess torch"),
    "fit_parts": lambda checkpoint: fit(checkpoint, in_parts=True),
}


def networks():
    """Saved as NAME.timlcy, NAME.onnx and NAME.pickle."""

    def trunk():
        first = L.Input((3, 8, 8), [110, 100, 90], 1 / 64)
        return [first, L.Conv(4, 3, pad=1), L.BatchNorm(), L.ReLU(), L.Conv(6, 3, 2, 1), L.ReLU()]

    tails = {
        "classifier": [L.GlobalAveragePool(), L.Linear(3), L.SoftmaxCost()],
        "segmenter": [L.Conv(5, 1), L.Resize(8, mode="bilinear")],
    }
    return {
        name: timlcy.Network([*trunk(), *tail], batch_size=2, threads=1, seed=0)
        for name, tail in tails.items()
    }
