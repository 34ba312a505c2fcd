"""Training in little memory: parts by default, and packed moments and groups under a limit."""

import numpy as np
import pytest
from support import assert_close, normal

import timlcy
from timlcy import layers as L
from timlcy._planning import training

MIB = 2**20


def planned(name, limit, frozen_norms):
    layers = timlcy.models.build(name, (3, 224, 224), 6)
    net = timlcy.Network(layers, batch_size=16, threads=1, memory_limit=limit)
    norms = [name for name, layer in net.layers.items() if isinstance(layer, L.BatchNorm)]
    timlcy.Trainer(net, timlcy.Adam(), freeze=norms * frozen_norms)
    return net.memory


@pytest.fixture
def small_networks_save_too(monkeypatch):
    monkeypatch.setattr(training, "_SMALL_MOMENTS", 0)
    monkeypatch.setattr(training, "_SMALL_POOL", 0)


def trainer_for(layers, optimizer, batch_size, *, lean, threads=1):
    """If `lean`, under the least limit that it can have."""
    net = timlcy.Network(layers, batch_size=batch_size, threads=threads, seed=0)
    trainer = timlcy.Trainer(net, optimizer)
    if lean:
        trainer = timlcy.Trainer(net.clone(memory_limit=net._session.least_memory()), optimizer)
    return trainer


def classifier():
    return [L.Input((3, 6, 6)), L.Conv(9, 3), L.Tanh(), L.Linear(30), L.Tanh(), L.Linear(3)]


def test_with_frozen_norms_the_default_plan_is_lean():
    memory = planned("mobilenet_v2", None, frozen_norms=True)
    assert memory.total < 90 * MIB
    assert not memory.notes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limit", "frozen_norms", "note"),
    [
        ("mobilenet_v2", 64, True, None),
        ("mobilenet_v2", 40, True, "16 bits"),
        ("resnet18", 128, True, "16 bits"),
        ("mobilenet_v2", 96, False, "groups of 4"),
    ],
)
def test_the_plan_says_when_it_changes_the_result(name, limit, frozen_norms, note, caplog):
    memory = planned(name, limit * MIB, frozen_norms)
    assert memory.total <= limit * MIB
    assert bool(memory.notes) == bool(note)
    if note:
        assert note in str(memory)
        assert note in caplog.text


def test_small_networks_keep_their_results_at_the_least_limit():
    layers = [L.Input((3, 8, 8)), L.Conv(4, 3), L.BatchNorm(), L.Linear(3)]
    assert not trainer_for(layers, timlcy.Adam(), 8, lean=True).net.memory.notes


@pytest.mark.arm
def test_packed_moments_follow_adam(isa, small_networks_save_too):
    x, labels = normal(8, 3, 6, 6), np.arange(8) % 3
    exact, packed = (
        trainer_for(classifier(), timlcy.Adam(1e-3), 8, lean=lean) for lean in (False, True)
    )
    start = dict(exact.net.parameters)
    for _ in range(30):
        for trainer in (exact, packed):
            trainer.step(x, labels)
    assert "16 bits" in packed.net.memory.notes[0]
    for name in ("conv1.weight", "linear1.weight"):
        ours, theirs = (t.net.parameters[name] - start[name] for t in (packed, exact))
        assert np.linalg.norm(ours - theirs) < 0.1 * np.linalg.norm(theirs)
        # Rounding to the nearest code would stop the squares from growing.
        ours, theirs = (t._learner.state()[f"square/{name}"].read() for t in (packed, exact))
        assert np.median(ours / theirs) == pytest.approx(1, abs=0.05)


def test_moments_that_might_not_fit_are_not_packed(small_networks_save_too):
    trainer = trainer_for(classifier(), timlcy.Adam(betas=(0.9, 0.99999)), 8, lean=True)
    assert not trainer.net.memory.notes


@pytest.mark.arm
@pytest.mark.parametrize("before", ["packed", "exact"])
def test_a_run_with_packed_moments_resumes(before, small_networks_save_too):
    x, labels = normal(4, 3, 6, 6), np.arange(4) % 3
    first = trainer_for(classifier(), timlcy.Adam(1e-2), 4, lean=before == "packed")
    second = trainer_for(classifier(), timlcy.Adam(1e-2), 4, lean=True, threads=2)
    for _ in range(3):
        first.step(x, labels)
    state = {name: source.snapshot() for name, source in first._learner.state().items()}
    second._learner.restore(state, first.steps, "a checkpoint")
    for trainer in (first, second, first, second):
        trainer.step(x, labels)
    for name, values in first.net.parameters.items():
        assert_close(second.net.parameters[name], values, 0 if before == "packed" else 2e-2)


@pytest.mark.arm
@pytest.mark.parametrize("groups", [[2, 2, 2, 2], [1, 2, 2]])
def test_groups_are_batches_of_their_own_whose_results_are_averaged(
    groups, small_networks_save_too
):
    layers = [L.Input((3, 6, 6)), L.Conv(5, 3), L.BatchNorm(momentum=1), L.Tanh(), L.Linear(3)]
    count = sum(groups)
    x, labels = normal(count, 3, 6, 6), np.arange(count) % 3
    grouped, whole = (trainer_for(layers, timlcy.SGD(0), 8, lean=lean) for lean in (True, False))
    assert "groups of 2" in grouped.net.memory.notes[0]

    def results(trainer, picks):
        loss = trainer.step(x[picks], labels[picks])
        statistics = {k: v for k, v in trainer.net.parameters.items() if k not in trainer.gradients}
        return {"loss": loss, **trainer.gradients, **statistics}

    with pytest.raises(timlcy.Error, match="loss nan"):  # It must leave nothing in the sums.
        grouped.step(np.nan * x, labels)
    each = [results(whole, picks) for picks in np.split(np.arange(count), np.cumsum(groups)[:-1])]
    for name, got in results(grouped, np.arange(count)).items():
        expected = np.average([result[name] for result in each], 0, groups)
        assert_close(got, expected, what=name, floor=1e-2)
