"""A model file that is replaced while it is open gives the old answer or an error."""

import itertools
import os
import zipfile

import numpy as np
import pytest
from tflite_files import File

import timlcy
from timlcy import layers as L
from timlcy._support import files
from timlcy._support.errors import FormatError
from timlcy.tflite import Interpreter

pytestmark = pytest.mark.arm

X = np.ones((1, 300), np.float32)


def tflite(weight):
    f = File(X.shape)
    return f.content(f.FULLY_CONNECTED(f.x, np.full((300, 300), weight, np.float32)))


def native(weight):
    net = timlcy.Network([L.Input((300,)), L.Linear(300, bias=False, name="fc")])
    net.parameters["fc.weight"] = np.full((300, 300), weight)
    net.save("made.timlcy")
    with open("made.timlcy", "rb") as file:
        return file.read()


@pytest.mark.parametrize("suffix, content_of", [("tflite", tflite), ("timlcy", native)])
@pytest.mark.parametrize("is_emptied", [True, False])
def test_a_file_overwritten_before_any_one_read(
    suffix, content_of, is_emptied, tmp_path, monkeypatch
):
    path, old, new = tmp_path / f"m.{suffix}", content_of(1), content_of(2)
    preadv = os.preadv

    def overwriting(*arguments):
        if next(reads) == moment:
            path.write_bytes(b"" if is_emptied else new)
        return preadv(*arguments)

    monkeypatch.setattr(os, "preadv", overwriting)
    for moment in itertools.count():
        reads = itertools.count()
        path.write_bytes(old)
        wait_for_the_clock(path)
        try:
            assert (timlcy.load(path, threads=1).predict(X) == 300).all()
        except FormatError as error:
            assert path.name in str(error)
        if next(reads) <= moment:
            break
    assert moment > 2


def wait_for_the_clock(path):
    """File times move in ticks of some milliseconds."""
    other = path.with_name("tick")
    other.touch()
    while other.stat().st_ctime_ns <= path.stat().st_ctime_ns:
        other.touch()


def answer(interpreter):
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0, 0]


def test_an_interpreter_keeps_the_model_that_it_was_made_from(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(tflite(1))
    interpreter = Interpreter(path, num_threads=1)
    path.rename(tmp_path / "old.tflite")
    path.write_bytes(tflite(2))
    assert answer(interpreter) == 300
    interpreter = Interpreter(path, num_threads=1)
    wait_for_the_clock(path)
    path.write_bytes(tflite(3))
    with pytest.raises(FormatError, match="overwritten"):
        answer(interpreter)


def test_a_file_that_is_read_whole_may_be_renamed_over_but_not_overwritten(tmp_path):
    (path := tmp_path / "m").write_bytes(b"old")
    with open(path, "rb") as file, files.unchanged(file.fileno(), path), files.replacing(path):
        pass
    with pytest.raises(FormatError, match="changed while"), files.unchanged(path, path):
        path.write_bytes(b"newer")


@pytest.mark.parametrize(
    "method, notes, message",
    [
        (zipfile.ZIP_DEFLATED, {"metadata.json": b"{1: [" + b"0," * 300_000 + b"]}"}, "words"),
        (zipfile.ZIP_DEFLATED, {"metadata.json": bytes(2**23 + 1)}, "limit of 8.0 MiB"),
        (zipfile.ZIP_BZIP2, {"metadata.json": b"{}"}, "neither stored nor deflated"),
        (zipfile.ZIP_STORED, {f"{n:01000}": b"" for n in range(1100)}, "directory"),
    ],
    ids=["literal", "long", "bzip2", "directory"],
)
def test_notes_after_a_model_are_bounded(method, notes, message, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(tflite(1))
    with zipfile.ZipFile(path, "a", method) as archive:
        for name, content in notes.items():
            archive.writestr(name, content)
    with pytest.raises(FormatError, match=message):
        timlcy.load(path)
