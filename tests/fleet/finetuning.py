"""What each of two ranks runs for test_ranks.py: `finetune` on every kind of labels."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from box_files import NAMES, scenes, voc
from launching import patterns
from PIL import Image
from scenarios import RANK, assert_alike, assert_same_on_all_ranks, everyones

import timlcy
from timlcy import layers as L
from timlcy._tasks.boxes import finetune as box_head


def pretrained(channels=1, side=16):
    chain = [L.Input((channels, side, side), 100, 1 / 100)]
    for width in (6, 8, 12, 12) if channels == 3 else (4,):
        chain += [L.Conv(width, 3, 2, 1), L.ReLU()]
    pooling = [L.GlobalAveragePool()] * (channels == 3)
    return timlcy.Network([*chain, *pooling, L.Linear(7)], level=3, seed=0)


def listed(name, heading, text_of, classes, count=24):
    """This rank's folder, with a list whose cells follow from each image's pattern."""
    (folder := Path(f"{name}-{RANK}")).mkdir()
    rows = [f"file,{heading}"]
    for index, (image, pattern) in enumerate(zip(*patterns(count, classes, RANK))):
        Image.fromarray(image[0]).save(folder / f"{index}.png")
        rows.append(f"{index}.png,{text_of(pattern)}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return f"{name}-{{rank}}"


def answers(net, classes):
    return net.predict(patterns(len(classes), classes, 9)[0])


def boards_have_seen_only_some_labels():
    tags = ["sun", "sea;sun", "ant", "ant;sea"]
    data = listed("tags", "tags", tags.__getitem__, [2 * RANK, 2 * RANK + 1])
    net = timlcy.finetune(pretrained(), data, epochs=60, fleet="average")
    assert net.classes == ["ant", "sea", "sun"]
    found = answers(net, range(4)) > 0.5
    assert found.tolist() == [[name in tag for name in net.classes] for tag in tags]


def boards_list_their_measurements_in_any_order():
    def cells(pattern):
        return ",".join([f"{pattern}.5", f"{1000 - 100 * pattern}.5"][:: 1 - 2 * RANK])

    data = listed("sizes", ["x,mass", "mass,x"][RANK], cells, [0, 1, 2], 90)
    net = timlcy.finetune(pretrained(), data, epochs=30, fleet="average")
    assert net.classes == ["mass", "x"]
    expected = [[1000.5, 0.5], [900.5, 1.5], [800.5, 2.5]]
    assert (np.abs(answers(net, range(3)) - expected) < [50, 0.5]).all()
    assert net.report["count"] == sum(everyones(len(timlcy.open_data(f"sizes-{RANK}").val)))
    data = listed("others", ["x,mass", "x,age"][RANK], cells, [0, 1])
    with pytest.raises(timlcy.Error, match="'age', 'mass', 'x', but rank 0's only 'x', 'mass'"):
        timlcy.finetune(pretrained(), data, fleet="average")


def boxes_in_sync_equal_one_process():
    folder = voc(Path(f"boxes-{RANK}"), scenes([("train", 7), ("val", 2)]))
    alone, together = (
        timlcy.finetune(pretrained(3, 32), folder, input_shape=(3, 64, 64), epochs=2, fleet=fleet)
        for fleet in (None, "sync")
    )
    assert_alike(together, alone.parameters, 0)


def a_fleet_scores_boxes_as_evaluate_does():
    """Only one val image has a box of the last class, so the mean of the ranks' mAPs is another."""
    some = scenes([("train", 12), ("val", 16)])
    for scene in some[13:]:
        scene.boxes[:] = [box for box in scene.boxes if box[0] != 2]
    data = timlcy.open_data(voc(Path(f"scored-{RANK}"), some))
    net = timlcy.finetune(pretrained(3, 32), data, input_shape=(3, 64, 64), epochs=30, fleet="sync")
    expected = net.evaluate(data.val)
    assert expected.map50 > 0.05 and net.report["count"] == 16
    trainer = timlcy.Trainer(net.clone(level=1, batch_size=4), timlcy.SGD(0), fleet="sync")
    said = trainer.fit(data)[-1].val_accuracy
    assert said == pytest.approx(trainer.net.evaluate(data.val).map50)


def a_board_with_nothing_new_joins_a_lesson():
    first = listed("first", "label", "ab".__getitem__, [0, 1], 6).format(rank=0)
    Path(f"empty-{RANK}").mkdir()
    everyones("the folders are there")
    taught = timlcy.teach(pretrained(), first)
    expected = timlcy.teach(taught, "first-1")
    for nothing_new in (first, "empty-0"):
        net = timlcy.teach(taught, "first-1" if RANK else nothing_new, fleet="average")
        assert net.report["images"] == [6, 6]
        assert_alike(net, expected.parameters, 1e-4)


def a_share_without_boxes_counts_as_in_one_batch():
    box_head._LEAST_EPOCHS, box_head._LEAST_STEPS, epochs = 1, 0, []
    options = {"input_shape": (3, 64, 64), "epochs": 1, "batch_size": 2, "unfreeze": 1}
    for fleet in (None, "sync"):
        net = pretrained(3, 32)
        timlcy.finetune(net, "boxes-0", callbacks=[epochs.append], fleet=fleet, **options)
    assert epochs[1].loss == pytest.approx(epochs[0].loss, rel=1e-4)


def boards_have_seen_only_some_kinds_of_box():
    some = scenes([("train", 7), ("val", 3)], RANK)
    for scene in some:
        scene.boxes[:] = [box for box in scene.boxes if box[0] != RANK]
    voc(Path(f"kinds-{RANK}"), some)
    net = timlcy.finetune(pretrained(3, 32), "kinds-{rank}", epochs=2, fleet="average")
    assert sorted(net.classes) == sorted(NAMES)
    assert everyones(net.classes) == [net.classes] * 2
    assert_same_on_all_ranks(net)


def a_board_without_its_checkpoint_takes_the_other_back_to_the_head():
    data = listed("pets", "label", "abcd".__getitem__, [2 * RANK, 2 * RANK + 1], 400)

    def run(name, *callbacks):
        options = {"checkpoint": f"{name}-{{rank}}.ckpt", "callbacks": callbacks}
        return timlcy.finetune(pretrained(), data, unfreeze=1, epochs=2, fleet="average", **options)

    def cut(epoch):
        if epoch.epoch == 2:
            raise OSError("cut")

    with pytest.raises((OSError, timlcy.Error), match="cut"):
        run("cut", cut)
    if RANK:
        os.remove("cut-1.ckpt")
    assert_alike(run("cut"), run("whole").parameters, 0)


def a_signal_reaches_a_rank_that_waits_for_the_head():
    data, waiting = listed("same", "label", "ab".__getitem__, [0, 1]), everyones(os.getpid())[1]

    def interrupt(epoch):
        time.sleep(0.2)
        os.kill(waiting, signal.SIGINT)
        return True

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt if RANK else timlcy.Error):
        timlcy.finetune(pretrained(), data.format(rank=0), callbacks=[interrupt], fleet="sync")


def a_limit_that_is_too_low_on_one_board_ends_both():
    limit = [None, "2KiB"][RANK]
    with pytest.raises(timlcy.Error, match="limit") as caught:
        timlcy.finetune(
            pretrained(), "tags-{rank}", unfreeze=1, memory_limit=limit, fleet="average"
        )
    assert str(caught.value).startswith("rank 1 failed") == (RANK == 0)


boards_have_seen_only_some_labels()
boards_list_their_measurements_in_any_order()
boxes_in_sync_equal_one_process()
a_fleet_scores_boxes_as_evaluate_does()
a_board_with_nothing_new_joins_a_lesson()
a_share_without_boxes_counts_as_in_one_batch()
boards_have_seen_only_some_kinds_of_box()
a_board_without_its_checkpoint_takes_the_other_back_to_the_head()
a_signal_reaches_a_rank_that_waits_for_the_head()
a_limit_that_is_too_low_on_one_board_ends_both()
if everyones(True) and not RANK:
    print("passed")
