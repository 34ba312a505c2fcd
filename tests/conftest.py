import json
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest
from support import ROOT


def _prefer_installed_package():
    """`python -m pytest` puts the checkout first on the path, even if nothing is compiled there."""
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != ROOT]
    compiled = any((ROOT / "timlcy" / "_kernels").rglob("*.so"))
    if not compiled and PathFinder.find_spec("timlcy", elsewhere):
        sys.path[:] = elsewhere


_prefer_installed_package()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports its use by default.
sys.path.append(str(ROOT / "tests" / "core"))  # Its references and networks serve every folder.


@pytest.fixture(scope="session", autouse=True)
def _outside_the_checkout(tmp_path_factory):
    """Keeps the checkout from shadowing the package in subprocesses, too."""
    start = os.getcwd()
    os.chdir(tmp_path_factory.mktemp("cwd"))
    yield
    os.chdir(start)


def pytest_generate_tests(metafunc):
    if "isa" in metafunc.fixturenames:
        from timlcy import _kernels

        metafunc.parametrize("isa", _kernels.available(), indirect=True)


@pytest.fixture
def isa(request):
    """Runs the test once on each instruction set that this CPU has."""
    from timlcy import _kernels

    before = _kernels.isa()
    _kernels._use(request.param)
    yield request.param
    _kernels._use(before)


class Commands:
    """Runs `timlcy` in this process. `out` and `err` hold what the last command printed."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, *words, status=0):
        """Returns stdout, parsed if the command had --json. `words` are passed on unsplit."""
        from timlcy._cli import main

        arguments = [*line.split(), *map(str, words)]
        found = main(arguments)
        self.out, self.err = self._capsys.readouterr()
        assert found == status, self.err
        return json.loads(self.out) if "--json" in arguments and self.out else self.out

    def fails(self, line, *words):
        """Returns the message of a command that must stop with status 1 and print no result."""
        self(line, *words, status=1)
        assert self.out == ""
        return self.err.partition("timlcy: ")[2]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs commands in the test's own folder, as in `cli("predict m.timlcy a.png --json")`."""
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)
