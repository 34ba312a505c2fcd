"""Each function writes a damaged or odd model into a folder, and returns its paths."""

import json
from contextlib import suppress

from fuzz_models import random_model, size
from fuzz_values import REALS, anything, damage_json, damaged_bytes, whole
from support import REAL

from timlcy import _formats
from timlcy._formats import container, native
from timlcy._formats.caffe.conversion import KINDS
from timlcy._formats.onnx import schema
from timlcy._model.graph import Graph
from timlcy._storage.sources import Filler
from timlcy.layers._base import KINDS as LAYERS


def small_model(random):
    while True:
        model = random_model(random)
        if sum(model.store[name].size for name in model.graph.parameters) < 2**16:
            return model


def native_description(random, folder):
    """The checksums are right, and so are the tensors where possible: the layers get the damage."""
    model = small_model(random)
    description, tensors = json.loads(json.dumps(native.describe(model))), model.store.sources
    for _ in range(random.choice([0, 0, 1, 1, 2, 4])):
        part = description
        with suppress(Exception):
            part = random.choice(description["layers"])["settings"]
        damage_json(random, random.choice([description, part, part]))
    with suppress(Exception):
        graph = Graph()
        for entry in description["layers"]:
            layer = LAYERS[entry["kind"]]._from_settings(entry["settings"])
            graph.add(layer, entry["inputs"], entry["name"], entry["parameters"])
        needed = {str(n): Filler(need.shape, 0.5, 0.4) for n, need in graph.parameters.items()}
        if sum(source.size for source in needed.values()) < 2**18:
            tensors = needed
    container.write(folder / "m.timlcy", "model", native.MODEL_VERSION, description, tensors)
    return (folder / "m.timlcy",)


def native_container(random, folder):
    native.write(small_model(random), path := folder / "m.timlcy")
    content = path.read_bytes()
    if random.random() < 0.4:
        path.write_bytes(damaged_bytes(random, content))
        return (path,)
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    del header["__metadata__"]["header_crc32"]
    damage_json(random, header)
    with suppress(Exception):
        header["__metadata__"]["header_crc32"] = container._checksum(header)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[end:])
    return (path,)


def fields_of(message):
    for field, value in message.ListFields():
        yield message, field.name
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from fields_of(child)


def damage_message(random, root):
    fields = list(fields_of(root))
    if not fields:
        return
    message, name = random.choice(fields)
    value = getattr(message, name)
    peers = [other for other, field in fields if (type(other), field) == (type(message), name)]
    alike = getattr(random.choice(peers), name)

    def changed(old):
        if isinstance(old, bytes) and name == "raw_data" and len(old) % 8 == 0 and old:
            at = 8 * random.randrange(len(old) // 8)
            return old[:at] + whole(random).to_bytes(8, "little", signed=True) + old[at + 8 :]
        if isinstance(old, bytes):
            other = alike if isinstance(alike, bytes) else random.choice(list(alike))
            return random.choice([other, other, other, b"", damaged_bytes(random, old)])
        return random.choice(REALS if isinstance(old, float) else [whole(random), old + 1])

    with suppress(ValueError, OverflowError):  # The value does not fit the field.
        if random.random() < 0.1:
            message.ClearField(name)
        elif isinstance(value, bytes | int | float):
            setattr(message, name, changed(value))
        elif hasattr(value, "ListFields"):
            value.ParseFromString(alike.SerializeToString())
        elif random.random() < 0.3:
            value.append(random.choice(list(alike)))
        elif hasattr(value[0], "ListFields") or random.random() < 0.2:
            del value[random.randrange(len(value))]
        else:
            at = random.randrange(len(value))
            value[at] = changed(value[at])


def onnx(random, folder, seeds=()):
    """`seeds` are files of other exporters; without them, our own exports are damaged."""
    path = folder / "m.onnx"
    if seeds:
        path.write_bytes(random.choice(seeds).read_bytes())
    else:
        _formats.write(small_model(random), path)
    if random.random() < 0.15:
        path.write_bytes(damaged_bytes(random, path.read_bytes()))
        return (path,)
    model = schema.messages.ModelProto.FromString(path.read_bytes())
    for _ in range(random.choice([1, 1, 2, 3])):
        damage_message(random, model)
    if random.random() < 0.2 and model.opset_import:
        model.opset_import[0].version = random.randint(1, 25)
    path.write_bytes(model.SerializeToString())
    return (path,)


CAFFE_WORDS = {
    "pool": ["MAX", "AVE"],
    "round_mode": ["FLOOR", "CEIL"],
    "norm_region": ["0", "1"],
    "operation": ["1", "2", "3", "4", "PROD"],
    "normalization": ["0", "1", "2", "3"],
}
CAFFE_FLAGS = "bias_term transpose global_pooling ceil_mode use_global_stats normalize_variance \
    across_channels across_spatial channel_shared scale_train out_max_val flip clip normalize"
CAFFE_NEEDS = (
    "num_output kernel_size min max tiles shape min_size pyramid_height scale height width"
)


def caffe_value(random, field):
    if random.random() < 0.02:
        return ascii(anything(random))
    if field.endswith("filler"):
        kind = random.choice(["constant", "uniform", "gaussian", "xavier", "msra", "bilinear"])
        return f"{{ type: '{kind}' value: {random.choice(REALS[:9])} }}"
    if field == "shape":
        return (
            f"{{ dim: {random.choices([0, 0, -1, 1, 2, whole(random)], k=random.randint(0, 4))} }}"
        )
    if field in CAFFE_FLAGS.split():
        return random.choice(["true", "false"])
    if field in CAFFE_WORDS:
        return random.choice(CAFFE_WORDS[field])
    return random.choice([1, 1, 1, 2, 2, 3, 0, whole(random)])


def caffe_definition(random, folder):
    """Layers with random fields, and no weights."""
    sizes = [random.choice([1, 1, 2]), *(size(random) for _ in range(random.choice([3, 3, 3, 1])))]
    lines = [f"input: '0' input: 'label' input_shape {{ dim: {sizes} }}"]
    for top in range(1, random.randint(2, 4)):
        name, kind = random.choice(list(KINDS.items()))
        fields = [
            f for f in kind.fields if random.random() < (0.9 if f in CAFFE_NEEDS.split() else 0.15)
        ]
        settings = " ".join(f"{field}: {caffe_value(random, field)}" for field in fields)
        count = random.randint(kind.bottoms[0], kind.bottoms[1] or 2)
        bottoms = [str(top - 1), *(str(random.randrange(top)) for _ in range(count - 1))]
        bottoms[1:] = ["label"] if name.endswith("Loss") else bottoms[1:]
        tops = [str(top), f"{top}b"][: 1 + (name in ("Slice", "Split") or random.random() < 0.02)]
        block = f"{kind.block} {{ {settings} }}" if kind.block else ""
        shared = "param { name: 's' }" * (random.random() < 0.2)
        ends = f"bottom: {bottoms} top: {tops}"
        lines.append(f"layer {{ name: '{top}' type: '{name}' {ends} {block} {shared} }}")
    (path := folder / "m.prototxt").write_text("\n".join(lines))
    return (path,)


def damaged_words(random, text):
    words = text.split()
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randrange(len(words))
        numeric = words[at].lstrip("-")[:1].isdigit()
        alike = [word for word in words if (word[0], word[-1]) == (words[at][0], words[at][-1])]
        new = [whole(random), whole(random), anything(random)] if numeric else [*alike[:9], ""]
        words[at] = ascii(random.choice(new)) if numeric else random.choice(new) or "#\n"
    return " ".join(words)


def caffe_trained(random, folder):
    name = random.choice(["mtcnn_det1", "mtcnn_det1", "mtcnn_det2", "cifar10_quick_v1"])
    paths = folder / "m.prototxt", folder / "m.caffemodel"
    text, weights = ((REAL / f"caffe/{name}{path.suffix}").read_bytes() for path in paths)
    match random.randrange(4):
        case 0:
            text = damaged_bytes(random, text)
        case 1:
            weights = damaged_bytes(random, weights)
        case _:
            text = damaged_words(random, text.decode()).encode()
    paths[0].write_bytes(text)
    paths[1].write_bytes(weights)
    return paths


def real_onnx(random, folder):
    names = ["mnist_8"] * 3 + ["vww_96", "super_resolution", "selfie_segmentation", "yunet"]
    return onnx(random, folder, [REAL / f"onnx/{name}.onnx" for name in names])
