import numpy as np
import pytest
from pictures import COLOURS, class_folders, label_maps, noisy
from support import assert_close

import timlcy
from timlcy import layers as L

HEADS = {
    "linear": lambda: [L.GlobalAveragePool(), L.Flatten(), L.Dropout(), L.Linear(7)],
    "softmax": lambda: [L.Linear(7), L.Softmax()],
    "squeezenet": lambda: [L.Dropout(), L.Conv(7, 1), L.ReLU(), L.GlobalAveragePool(), L.Softmax()],
    "pooled convolution": lambda: [L.GlobalAveragePool(), L.Conv(7, 1), L.BatchNorm(), L.Flatten()],
}
QUICK = {"epochs": 4, "batch_size": 4, "threads": 1}


def pretrained(head):
    trunk = [L.Input((3, 8, 8), 100, 1 / 64), L.Conv(6, 3), L.BatchNorm(), L.ReLU()]
    return timlcy.Network([*trunk, L.Conv(8, 3), L.ReLU(), *head], level=3, seed=0)


def changed(old, new):
    names = old.parameters.keys() & new.parameters.keys()
    return {name for name in names if (old.parameters[name] != new.parameters[name]).any()}


@pytest.mark.parametrize("head", HEADS)
def test_the_head_is_found_and_replaced(tmp_path, head):
    old, epochs = pretrained(HEADS[head]()), []
    data = timlcy.open_data(class_folders(tmp_path))
    new = timlcy.finetune(old, data, callbacks=[epochs.append], **QUICK)
    assert (new.classes, new.output_shapes, old.classes) == (list(COLOURS), [(3,)], None)
    assert new.parameters.keys() - old.parameters.keys() == {"head1.weight", "head1.bias"}
    assert "conv2.weight" in new.parameters and not changed(old, new)
    assert not any(values.shape[0] == 7 for values in new.parameters.values())
    result = new.evaluate(data.val)
    assert result.accuracy == 1
    assert_close(result.loss, epochs[-1].val_loss, 1e-3, what="the joined network's loss")


def test_a_model_without_a_head_gets_one(tmp_path):
    x = L.Input((3, 8, 8), 100, 1 / 64)
    old = timlcy.Network(L.GlobalAveragePool()(L.Conv(3, 1)(x) + x), level=3, seed=0)
    new = timlcy.finetune(old, class_folders(tmp_path), **QUICK)
    assert "conv1.weight" in new.parameters and new.classify(noisy("red"))[0][0][0] == "red"


def test_a_result_can_be_tuned_again(tmp_path):
    first = timlcy.finetune(pretrained(HEADS["linear"]()), class_folders(tmp_path / "a"), **QUICK)
    first.save(tmp_path / "first.timlcy")
    two = class_folders(tmp_path / "b", classes=["red", "blue"])
    second = timlcy.finetune(tmp_path / "first.timlcy", two, **QUICK)
    assert second.classify(noisy("red"))[0][0][0] == "red"


@pytest.mark.parametrize(
    "options, layers",
    [
        ({"augment": True}, set()),
        ({"unfreeze": 1}, {"conv2"}),
        ({"unfreeze": "all"}, {"conv1", "conv2"}),
    ],
)
def test_what_is_unfrozen_learns(tmp_path, options, layers):
    old = pretrained(HEADS["linear"]())
    new = timlcy.finetune(old, class_folders(tmp_path), **options, **QUICK | {"epochs": 1})
    assert {name.partition(".")[0] for name in changed(old, new)} == layers
    assert new.evaluate(timlcy.open_data(tmp_path)).accuracy == 1


def test_a_segmenter_gets_a_head_for_each_pixel(tmp_path):
    layers = [L.Input((3, 8, 12), 100, 1 / 64), L.Conv(8, 1), L.ReLU(), L.Conv(1, 1), L.Sigmoid()]
    data = timlcy.open_data(label_maps(tmp_path, void=9), ignore_label=9)
    new = timlcy.finetune(timlcy.Network(layers, seed=0), data, rate=0.3, epochs=8)
    assert (new.output_shapes, new.ignore_label) == ([(2, 8, 12)], 9)
    assert new.evaluate(data).accuracy > 0.98
    with pytest.raises(timlcy.Error, match="segmentation model"):
        timlcy.finetune(pretrained(HEADS["linear"]()), data)


@pytest.mark.parametrize("unfreeze", [0, 1])
def test_it_resumes_from_a_checkpoint(tmp_path, unfreeze):
    def run(**options):
        old = pretrained(HEADS["linear"]())
        new = timlcy.finetune(old, tmp_path / "data", unfreeze=unfreeze, **QUICK, **options)
        return new.parameters["head1.weight"]

    class_folders(tmp_path / "data")
    with pytest.raises(ZeroDivisionError):
        run(checkpoint=tmp_path / "run", callbacks=[lambda epoch: 1 / (3 - epoch.epoch)])
    seen = []
    np.testing.assert_array_equal(run(checkpoint=tmp_path / "run", callbacks=[seen.append]), run())
    assert [epoch.epoch for epoch in seen] == [3, 4]


@pytest.mark.parametrize(
    "options, message",
    [({"unfreeze": "some"}, "unfreeze"), ({"epochs": 0}, "epochs"), ({"memory_limit": 100}, "100")],
)
def test_mistakes(tmp_path, options, message):
    with pytest.raises(timlcy.Error, match=message):
        timlcy.finetune(pretrained(HEADS["linear"]()), class_folders(tmp_path), **options)
