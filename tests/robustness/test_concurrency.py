"""Sharing a process or a machine: threads, forks and the caller's floating-point mode."""

import copy
import os
import pickle
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import normal, run_python

import timlcy
from timlcy import _kernels
from timlcy import layers as L

# A network whose steps are large enough to be shared among threads.
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import timlcy
from timlcy import layers as L

def network(threads, depth=3):
    layers = [L.Input((32, 64, 64)), *(L.Conv(32, 3, pad=1) for _ in range(depth)), L.Linear(3)]
    return timlcy.Network(layers, batch_size=1, threads=threads, seed=0)

def tasks():
    return set(os.listdir("/proc/self/task"))

def in_a_child(check):
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(0 if check() else 1)
    assert os.wait()[1] == 0

x = np.random.default_rng(0).standard_normal((1, 32, 64, 64), np.float32)
"""


def run(code, **environment):
    return run_python(PRELUDE + textwrap.dedent(code), **environment)


def small(**options):
    layers = [L.Input((3, 6, 6)), L.Conv(8, 3), L.ReLU(), L.Linear(4), L.SoftmaxCost()]
    return timlcy.Network(layers, seed=0, **options)


@pytest.mark.slow
def test_a_forked_child_predicts_and_trains():
    run("""
        net = network(2)
        expected = net.predict(x)
        in_a_child(lambda: (net.predict(x) == expected).all())
        in_a_child(lambda: (network(2).predict(x) == expected).all())
        in_a_child(lambda: timlcy.Trainer(net, timlcy.SGD(0.1)).step(x, [1]) > 0)
        assert (net.predict(x) == expected).all(), "the child's training reached the parent"
    """)


@pytest.mark.slow
def test_a_child_forked_while_another_thread_predicts():
    run("""
        net = network(2)
        expected = net.predict(x)

        def predict_for_ever():
            while True:
                net.predict(x)

        threading.Thread(target=predict_for_ever, daemon=True).start()
        for _ in range(3):
            time.sleep(0.01)
            in_a_child(lambda: (net.predict(x) == expected).all())
        os._exit(0)
    """)


@pytest.mark.parametrize("shared", ["network", "weights"])
def test_python_threads_get_their_own_answers(shared):
    net = small(level=3, batch_size=2, threads=2)
    inputs = [normal(5, 3, 6, 6, seed=seed) for seed in range(48)]
    expected = [net.clone().predict(x) for x in inputs[:6]] * 8
    nets = [net if shared == "network" else net.clone(share=True) for _ in inputs]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(timlcy.Network.predict, nets, inputs[:6] * 8))
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("shared", ["network", "weights"])
def test_predictions_beside_training_see_whole_updates(shared):
    x, labels = normal(4, 3, 6, 6), np.arange(4)

    def start():
        net = small(batch_size=4)
        reader = net if shared == "network" else net.clone(level=3, share=True)
        return timlcy.Trainer(net, timlcy.SGD(0.05)), reader

    trainer, reader = start()
    states = {reader.predict(x).tobytes()}
    for _ in range(30):
        trainer.step(x, labels)
        states.add(reader.predict(x).tobytes())
    trainer, reader = start()
    with ThreadPoolExecutor(2) as pool:
        jobs = [
            (pool.submit(trainer.step, x, labels), pool.submit(reader.predict, x))
            for _ in range(30)
        ]
    assert all(step.result() > 0 and seen.result().tobytes() in states for step, seen in jobs)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_a_prediction_goes_on_while_another_thread_holds_the_gil(threads):
    """The main thread keeps the GIL until the answer is there. A step that wanted it would hang."""
    run(f"""
        net = network({threads}, depth=40)
        expected = net.predict(x).tobytes()
        engine = net._session._engine
        engine.outputs[0][...], engine.input[...] = 0, x  # They may share memory.
        answer = memoryview(engine.outputs[0])
        sys.setswitchinterval(1000)  # The GIL now changes hands only when it is given up.
        signal.alarm(120)
        threading.Thread(target=engine.predictor.run, args=(1, {threads})).start()
        while answer.tobytes() != expected:
            pass
    """)


@pytest.mark.slow
def test_one_thread_starts_no_workers_and_idle_workers_sleep():
    run("""
        before = tasks()
        alone = network(1)
        alone.predict(x)
        timlcy.Trainer(alone, timlcy.SGD(0.1)).step(x, [1])
        assert tasks() == before
        network(3).predict(x)
        workers = tasks() - before
        assert len(workers) == 2

        def state(task):
            with open(f"/proc/self/task/{task}/stat") as file:
                return file.read().rpartition(")")[2].split()[0]

        signal.alarm(60)
        while any(state(task) != "S" for task in workers):
            time.sleep(0.01)
    """)


def runs_with_the_worker(contention, cores, runs):
    """Of runs that take 10 ms, by a team of two that the system gives so many cores."""
    count = 0
    for _ in range(runs):
        threads = 2 - contention.idle_threads
        contention.note_run(threads, 0.01, 0.01 * min(threads, cores))
        count += threads == 2
    return count


def test_a_team_that_shares_one_core_mostly_runs_without_its_worker():
    contention = _kernels.load_executor().Contention()
    assert runs_with_the_worker(contention, cores=2, runs=50) == 50
    assert 5 <= runs_with_the_worker(contention, cores=1, runs=200) <= 16
    # The longest rest is 16 runs, so it finds a core that has become free soon after.
    assert runs_with_the_worker(contention, cores=2, runs=50) >= 33


@pytest.mark.slow
def test_threads_that_are_resting_are_not_started():
    run("""
        before, net = tasks(), network(2)
        net._session._engine.get_ready()
        engine = net._session._engine
        engine.predictor.contention.note_run(2, 1e6, 0)
        engine.predictor.run(1, 2)
        assert tasks() == before
    """)


@pytest.mark.slow
def test_the_default_thread_count_follows_the_environment_and_the_affinity():
    assert run("print(network(None).threads)", OMP_NUM_THREADS="3") == "3\n"
    one_core = """
        import os
        os.environ.pop("OMP_NUM_THREADS", None)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    """
    code = textwrap.dedent(one_core) + PRELUDE + "print(network(None).threads)"
    assert run_python(code) == "1\n"


def threads_by_default(**environment):
    """Twice, since libgomp pins the calling thread as it loads."""
    plain = "for name in [n for n in os.environ if 'OMP_' in n]: del os.environ[name]"
    code = f"import os\n{plain}\nos.environ.update({environment})\n{PRELUDE}"
    code += "for net in map(network, [None, None]): net.predict(x), print(net.threads)"
    first, second = run_python(code).split()
    assert first == second
    return int(first)


@pytest.mark.slow
def test_openmp_variables_give_the_default_that_they_mean():
    cpus, usual = sorted(os.sched_getaffinity(0)), threads_by_default()
    for environment, expected in [
        ({"OMP_PROC_BIND": "spread"}, usual),
        ({"OMP_PLACES": "cores"}, usual),
        ({"GOMP_CPU_AFFINITY": " ".join(map(str, cpus))}, usual),
        ({"OMP_PLACES": f"{{{cpus[-1]}}}"}, 1),
        ({"OMP_PLACES": "threads", "OMP_PROC_BIND": "master"}, 1),
        ({"OMP_THREAD_LIMIT": "2", "OMP_NUM_THREADS": "5"}, 2),
        ({"OMP_NUM_THREADS": " 3 ,2"}, 3),
    ]:
        assert threads_by_default(**environment) == expected, environment


@pytest.mark.parametrize("value", ["", "0", "-2", "many", "1.5", "100000"])
def test_a_senseless_thread_count_is_passed_over(monkeypatch, value):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    usual = _kernels.default_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert small().threads == usual


# Its products are subnormal, so a thread that was not told to flush them gives other bits.
SAME_BITS_AND_MODE = """
def check():
    layers = [L.Input((32, 64, 64)), L.Conv(32, 1, bias=False)]
    nets = [timlcy.Network(layers, batch_size=1, threads=n, seed=0) for n in (1, 5)]
    answers = {net.predict(x * 2e-38).tobytes() for net in nets for _ in range(3)}
    smallest = 5e-324
    print(len(answers), (smallest * 2).hex())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=2", "OMP_MAX_ACTIVE_LEVELS=0", "OMP_DYNAMIC=true"],
)
def test_a_smaller_team_than_was_asked_for_changes_neither_bits_nor_mode(setting):
    name, value = setting.split("=")
    assert run(SAME_BITS_AND_MODE + "check()", **{name: value}) == "1 0x0.0000000000002p-1022\n"


# What another library that uses the same libgomp does.
OTHER_TEAM = """
import ctypes

def in_a_team_of_two(library, function):
    openmp = ctypes.CDLL(library)
    body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function(openmp.omp_get_thread_num()))
    openmp.GOMP_parallel(body, None, 2, 0)
"""


def our_libgomp():
    code = "timlcy.isa(); print(*[line for line in open('/proc/self/maps') if 'libgomp' in line])"
    return run(code).split()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("levels", ["1", "3"])
def test_a_call_from_inside_another_team(levels):
    call = f"in_a_team_of_two({our_libgomp()!r}, lambda thread: thread and check())"
    said = run(SAME_BITS_AND_MODE + OTHER_TEAM + call, OMP_MAX_ACTIVE_LEVELS=levels)
    assert said == "1 0x0.0000000000002p-1022\n"


@pytest.mark.slow
def test_a_child_forked_after_another_library_started_workers():
    start = f"in_a_team_of_two({our_libgomp()!r}, int)\n"
    run(OTHER_TEAM + start + "in_a_child(lambda: network(2).predict(x).shape == (1, 3))")


@pytest.mark.slow
def test_a_child_forked_before_any_kernel_was_loaded_has_its_threads():
    run("""
        def starts_a_worker():
            before = tasks()
            network(2).predict(x)
            return len(tasks() - before) == 1

        in_a_child(starts_a_worker)
    """)


@pytest.mark.arm
def test_the_callers_floating_point_mode_is_restored(isa):
    x, smallest = normal(2, 3, 6, 6), 5e-324
    net = small(threads=2)
    trainer = timlcy.Trainer(net, timlcy.SGD(0.1))
    for call in (
        lambda: net.predict(x),
        lambda: trainer.step(x, [0, 1]),
        lambda: timlcy.ops.mask(x, 0.5),
    ):
        call()
        assert (smallest * 2).hex() == "0x0.0000000000002p-1022"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_network_pickles_with_its_settings_and_without_its_file(tmp_path, duplicate):
    x = normal(3, 3, 6, 6)
    small().save(tmp_path / "model.timlcy")
    net = timlcy.load(
        tmp_path / "model.timlcy", level=1, batch_size=3, threads=2, memory_limit="9MiB"
    )
    timlcy.Trainer(net, timlcy.SGD(0.1), freeze=["conv1"]).step(x, [0, 1, 2])
    os.remove(tmp_path / "model.timlcy")
    twin = duplicate(net)
    assert (twin.level, twin.batch_size, twin.threads, twin.memory_limit) == (1, 3, 2, 9 * 2**20)
    np.testing.assert_allclose(twin.predict(x), net.predict(x), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(method):
    run(f"""
        import multiprocessing

        signal.alarm(120)
        net = network(2)
        expected = [net.predict(x), net.predict(-x)]
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            assert np.array_equal(pool.map(net.predict, [x, -x]), expected)
    """)


@pytest.mark.slow
def test_the_environment_picks_the_instruction_set():
    code = """
        import timlcy
        try:
            print(timlcy.isa())
        except timlcy.Error as error:
            print(error)
    """
    for name in _kernels.available():
        assert run_python(code, TIMLCY_ISA=name) == f"{name}\n"
    assert "generic" in run_python(code, TIMLCY_ISA="mmx").partition("TIMLCY_ISA")[2]
