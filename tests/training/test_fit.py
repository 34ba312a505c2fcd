import csv
import tracemalloc

import numpy as np
import pytest
from pictures import COLOURS, class_folders, label_maps, noisy, small_network

import timlcy
from timlcy import layers as L

LABELS = np.arange(10) % 3
X = np.array([noisy(list(COLOURS)[k], seed=i) for i, k in enumerate(LABELS)]).transpose(0, 3, 1, 2)


def trainer(**options):
    return timlcy.Trainer(small_network(**options), timlcy.SGD(0.02, momentum=0.9))


def weights(trained):
    return trained.net.parameters["linear1.weight"].tobytes()


def test_an_epoch_is_steps_with_a_short_last_one():
    by_hand, fitted = trainer(), trainer()
    losses = [by_hand.step(X[i : i + 4], LABELS[i : i + 4]) for i in (0, 4, 8)]
    (epoch,) = fitted.fit(X, LABELS, shuffle=False)
    assert weights(fitted) == weights(by_hand)
    assert epoch.loss == pytest.approx(np.average(losses, weights=[4, 4, 2]))
    assert (epoch.epoch, epoch.rate, epoch.val_accuracy) == (1, 0.02, None)


def test_every_epoch_has_every_sample_in_a_new_order(monkeypatch):
    fitted, seen = trainer(), []
    step = fitted.step
    monkeypatch.setattr(fitted, "step", lambda x, y: seen.extend(x[:, 0, 0, 0]) or step(x, y))
    numbered = np.arange(10).reshape(10, 1, 1, 1) + np.zeros(X.shape)
    fitted.fit(numbered, LABELS, epochs=2)
    fitted.fit(numbered, LABELS)
    orders = np.reshape(seen, (3, 10))
    assert (np.sort(orders) == np.arange(10)).all() and len(set(map(tuple, orders))) == 3


def test_one_seed_fixes_the_run():
    runs = [trainer(seed=1), trainer(seed=1, threads=2), trainer(seed=2)]
    for run in runs:
        run.fit(X, LABELS, epochs=2, augment=True)
    assert weights(runs[0]) == weights(runs[1]) != weights(runs[2])


def test_validation_callbacks_and_the_history(tmp_path):
    fitted, seen = trainer(), []
    callbacks = [lambda epoch: epoch.epoch == 3, seen.append]
    history = fitted.fit(X, LABELS, epochs=9, validation=(X[:6], LABELS[:6]), callbacks=callbacks)
    assert history == seen and len(history) == 3
    result = fitted.net.evaluate(X[:6], LABELS[:6])
    assert (history[-1].val_loss, history[-1].val_accuracy) == (result.loss, 1)
    history.save(tmp_path / "history.csv")
    rows = list(csv.DictReader((tmp_path / "history.csv").read_text().splitlines()))
    assert [float(row["loss"]) for row in rows] == pytest.approx([e.loss for e in history])


def test_data_brings_its_names_and_its_validation(tmp_path, caplog):
    (class_folders(tmp_path, size=(12, 9)) / "red" / "9.jpg").write_bytes(b"")
    fitted = trainer()
    history = fitted.fit(timlcy.open_data(tmp_path), epochs=3, augment="crop,flip")
    assert (fitted.net.classes, history[-1].val_accuracy) == (list(COLOURS), 1)
    assert fitted.net.classify(noisy("green"))[0][0][0] == "green"
    assert caplog.text.count("9.jpg") == 1


@pytest.mark.parametrize("void", [2, 255])
def test_label_maps_with_an_ignored_label(tmp_path, void):
    data = timlcy.open_data(label_maps(tmp_path, 5, void=void), ignore_label=void)
    layers = [L.Input((3, 8, 12), 100, 1 / 64), L.Conv(len(data.classes), 1), L.SoftmaxCost()]
    net = timlcy.Network(layers, batch_size=2, seed=0)
    history = timlcy.Trainer(net, timlcy.SGD(1)).fit(data, epochs=3)
    assert (net.ignore_label, history[-1].val_accuracy) == (void, 1)


def test_several_outputs():
    x = L.Input((3, 8, 8), 100, 1 / 640)
    outputs = [L.SquaredErrorCost()(L.Linear(1)(x)), L.SoftmaxCost()(L.Linear(3)(x))]
    labels = (LABELS[:, None] / 2, LABELS)
    fitted = timlcy.Trainer(timlcy.Network(outputs, batch_size=10, seed=0), timlcy.SGD(0.1))
    first, second = fitted.fit(X, labels, epochs=2, validation=(X, labels))
    assert second.loss == pytest.approx(first.val_loss, 1e-4) and second.loss < first.loss


def test_a_single_class_is_refused(tmp_path):
    with pytest.raises(timlcy.Error, match=r"only one class to train on, 'red'.*Add images"):
        trainer().fit(timlcy.open_data(class_folders(tmp_path, classes=["red"])))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"epochs": 0}, "epochs must be"),
        ({"augment": "rotate"}, "crop, flip, brightness"),
        ({"validation": X}, "validation must be"),
        ({"validation": (X, LABELS[:3])}, "a label for each"),
        ({"callbacks": ["print"]}, "callbacks must be"),
        ({"checkpoint": "absent/run.ckpt"}, "cannot write absent/run.ckpt"),
    ],
)
def test_mistakes_are_found_before_the_first_step(options, message):
    fitted = trainer()
    with pytest.raises(timlcy.Error, match=message):
        fitted.fit(X, LABELS, **options)
    assert fitted.steps == 0


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["npz", "files"])
def test_memory_stays_flat_with_ten_times_the_images(tmp_path, stored):
    peaks = []
    for count in (30, 30, 300):  # The first run also imports.
        folder = tmp_path / str(len(peaks))
        if stored == "files":
            class_folders(folder, count // 3, size=(96, 96), suffix="bmp")
        else:
            folder.mkdir()
            np.savez(
                folder / "set", x=np.ones((count, 3, 96, 96), np.uint8), y=np.arange(count) % 3
            )
        tracemalloc.start()
        timlcy.Trainer(small_network(shape=(3, 96, 96)), timlcy.Adam()).fit(
            timlcy.open_data(folder)
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.05 * 270 * 3 * 96 * 96
