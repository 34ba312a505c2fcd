"""Python gets what `inspect`, `bench` and `info` print as JSON."""

from pictures import small_network

import timlcy


def test_inspect(cli):
    small_network().save("m.timlcy")
    net = timlcy.load("m.timlcy", batch_size=2, threads=1)
    assert timlcy.inspect(net) == cli("inspect m.timlcy --batch-size 2 --threads 1 --json")


def test_bench(cli):
    small_network().save("m.timlcy")
    ours = timlcy.bench(timlcy.load("m.timlcy"), repeats=2)
    printed = cli("bench m.timlcy --repeats 2 --json")
    assert printed.keys() - ours.keys() == {"model"}
    for key in ("input_shape", "memory", "repeats", "multiply_adds"):
        assert ours[key] == printed[key]


def test_info(cli):
    changing = {"available_memory": 0}
    assert timlcy.info() | changing == cli("info --json") | changing
