import hashlib
import json
import sys
import types

import numpy as np
import pytest
import timm_cases
from support import assert_close, normal, real, run_python

import timlcy
from timlcy import _cli

CONFIG = {"input_size": [3, 16, 16], "mean": [0.5, 0.4, 0.3], "std": [0.2] * 3, "crop_pct": 0.8}
NORM = ("weight", "bias", "running_mean", "running_var")
RESNET = "hf-hub:timm/resnet18.a1_in1k"


class Tensors(dict):
    """A narrow model under timm's names."""

    def conv(self, name, *shape, norm=None):
        self[f"{name}.weight"] = normal(*shape, shape[-1], seed=len(self)) / shape[-1]
        for role in NORM if norm else ():
            self[f"{norm}.{role}"] = 0.5 + abs(normal(shape[0], seed=len(self)))
        if not norm:
            self[f"{name}.bias"] = normal(shape[0], seed=len(self))

    def head(self, name, width):
        self.update({f"{name}.weight": normal(3, width), f"{name}.bias": normal(3)})
        return self


def resnet():
    tensors = Tensors({"bn1.num_batches_tracked": np.array(5)})
    tensors.conv("conv1", 4, 3, 7, norm="bn1")
    for stage in range(1, 5):
        for step in (1, 2):
            tensors.conv(f"layer{stage}.0.conv{step}", 4, 4, 3, norm=f"layer{stage}.0.bn{step}")
        if stage > 1:
            name = f"layer{stage}.0.downsample"
            tensors.conv(f"{name}.0", 4, 4, 1, norm=f"{name}.1")
    return tensors.head("fc", 4)


def write(folder, tensors, codes=None, **config):
    header, end = {}, 0
    for name, values in tensors.items():
        code = (codes or {}).get(name) or {"f4": "F32", "f2": "F16"}.get(
            values.dtype.str[1:], "I64"
        )
        span = [end, end := end + values.nbytes]
        header[name] = {"dtype": code, "shape": values.shape, "data_offsets": span}
    text, data = json.dumps(header).encode(), b"".join(v.tobytes() for v in tensors.values())
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    config = {"architecture": "resnet18", "pretrained_cfg": CONFIG} | config
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def pixels(side=16):
    return np.random.default_rng(0).uniform(0, 255, (1, 3, side, side)).astype(np.float32)


def test_a_folder_brings_its_preprocessing_and_names(tmp_path):
    net = timlcy.load(write(tmp_path, resnet(), label_names=["a", "b", "c"]))
    assert (net.task, net.classes, net.input_shape) == ("classes", ["a", "b", "c"], (3, 16, 16))
    assert net._model.preprocessing == {"resize": 20, "crop": [16, 16]}
    assert_close(net.parameters["input.mean"], [127.5, 102, 76.5])
    assert_close(net.parameters["layer3.0.bn2.variance"], resnet()["layer3.0.bn2.running_var"])
    assert not any(net._model.store[name].resident for name in net.parameters if "conv" in name)
    larger = timlcy.load(tmp_path / "model.safetensors", input_shape=(3, 32, 32))
    assert larger._model.preprocessing == {"resize": 40, "crop": [32, 32]}
    assert _cli.main(["inspect", str(tmp_path)]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("architecture", timm_cases.ARCHITECTURES)
def test_outputs_are_timms(tmp_path, architecture):
    tensors, expected = timm_cases.recorded(architecture)
    write(tmp_path, tensors, architecture=architecture, pretrained_cfg=timm_cases.CONFIG)
    logits = timlcy.load(tmp_path).predict(timm_cases.pixels())
    assert_close(logits, expected)
    # Late layers' biases must not hide a fault in the early ones.
    assert_close(logits[0] - logits[1], np.subtract(*expected), 1e-2)


def test_narrow_types(tmp_path):
    tensors = resnet()
    half, upper = tensors["conv1.weight"].astype("f2"), tensors["fc.weight"].view("u2")[:, 1::2]
    narrow = tensors | {"conv1.weight": half, "fc.weight": upper}
    net = timlcy.load(write(tmp_path, narrow, {"fc.weight": "BF16"}))
    np.testing.assert_array_equal(net.parameters["conv1.weight"], half)
    assert_close(net.parameters["fc.weight"], tensors["fc.weight"], 2**-7)


def test_a_model_without_a_head_gives_features(tmp_path):
    frame = pixels()[0].transpose(1, 2, 0).astype(np.uint8)
    features = timlcy.load(write(tmp_path, resnet())).embed(frame)
    net = timlcy.load(write(tmp_path, {k: v for k, v in resnet().items() if k[:2] != "fc"}))
    assert_close(net.predict(net.preprocess(frame)), features)
    assert_close(net.embed(frame), features)


@pytest.mark.parametrize(
    "more, config, message",
    [
        ({"layer1.0.se.fc1.weight": normal(2)}, {}, "nothing reads its tensors.*se.fc1"),
        ({"bn1.bias": normal(5)}, {}, r"no tensor 'bn1.bias' of shape \(4,\)"),
        ({"fc.bias": np.arange(3, dtype="i8")}, {}, "holds 'fc.bias' as I64"),
        ({}, {"architecture": "vit_tiny"}, "is a vit_tiny.*Export it to ONNX"),
        ({}, {"architecture": "mobilenetv2_100"}, "no tensor 'conv_stem.weight'"),
        ({}, {"model_args": {"output_stride": 8}}, "output_stride=8"),
        ({}, {"global_pool": "max"}, "global_pool=max"),
        ({}, {"pretrained_cfg": {}}, "lacks 'input_size'"),
    ],
)
def test_what_would_change_the_result_is_refused(tmp_path, more, config, message):
    with pytest.raises(timlcy.Error, match=message):
        timlcy.load(write(tmp_path, resnet() | more, **config))


def test_missing_and_cut_files(tmp_path):
    weights = write(tmp_path, resnet()) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(timlcy.Error, match="cut off"):
        timlcy.load(tmp_path)
    weights.unlink()
    with pytest.raises(timlcy.Error, match=r"has no model\.safetensors"):
        timlcy.load(tmp_path)


def test_a_name_is_fetched_once_and_offline_errors_say_what_to_copy(tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(timlcy.Error, match=r"pip install .huggingface_hub.*copy config\.json"):
        timlcy.load(RESNET)
    client = types.SimpleNamespace(hf_hub_download=offline)
    client.try_to_load_from_cache = lambda *arguments, **options: None
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    with pytest.raises(timlcy.Error, match=r"no route.*copy config\.json and model\.safetensors"):
        timlcy.load(RESNET)
    write(tmp_path, resnet())
    client.try_to_load_from_cache = lambda name, file, revision: str(tmp_path / file)
    assert timlcy.load(RESNET).output_shapes == [(3,)]


@pytest.mark.parametrize("damaged", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("linked", [True, False])
def test_a_damaged_file_in_the_cache_is_fetched_again(tmp_path, monkeypatch, damaged, linked):
    path, fetched = write(tmp_path, resnet()) / damaged, []
    sound = path.read_bytes()
    if linked:  # Only the hash in its blob's name shows this damage.
        is_small = damaged == "config.json"
        git = hashlib.sha1(b"blob %d\0" % len(sound) + sound)
        blob = tmp_path / (git if is_small else hashlib.sha256(sound)).hexdigest()
        path.unlink(), path.symlink_to(blob)
        blob.write_bytes(sound.replace(b"0.5", b"0.7") if is_small else sound[:-9] + bytes(9))
    else:
        path.write_bytes(sound[:-9])

    def download(name, file, revision, force_download):
        fetched.append((file, revision, force_download))
        path.write_bytes(sound)
        return path

    client = types.SimpleNamespace(hf_hub_download=download)
    client.try_to_load_from_cache = lambda name, file, revision: str(tmp_path / file)
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    for _ in range(2):
        assert timlcy.load(RESNET).output_shapes == [(3,)]
    assert fetched == [(damaged, tmp_path.name, True)]


@pytest.mark.slow
def test_resnet18_knows_photos_without_pytorch():
    photos = sorted(real("data/photos").glob("*.JPEG"))[:12]
    try:
        timlcy.load(RESNET)
    except (OSError, ImportError) as error:
        pytest.skip(str(error))
    code = """
        import sys, timlcy
        answers = timlcy.load(sys.argv[1]).classify(sys.argv[2:], top=1)
        assert "torch" not in sys.modules
        print(*(best[0][0] for best in answers))
    """
    said = run_python(code, RESNET, *photos).split()
    assert sum(int(k) == int(path.name[:3]) for k, path in zip(said, photos)) >= 9
