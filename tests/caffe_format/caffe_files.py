"""Writes Caffe's files for the tests, without the reader's own tables."""

import numpy as np

import timlcy


def _varint(number):
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def shape_field(shape):
    return field(7, field(1, b"".join(map(_varint, shape))))


def blob(values):
    values = np.asarray(values, "<f4")
    return shape_field(values.shape) + field(5, values.tobytes())


def legacy_blob(values):
    values = np.asarray(values, "<f4")
    sizes = (1, 1, 1, 1, *values.shape)[-4:]
    return b"".join(field(*pair) for pair in enumerate(sizes, 1)) + field(5, values.tobytes())


def caffemodel(layers, encode=blob, numbers=(100, 1, 7)):
    """`layers` maps names to arrays. `numbers` are those of the fields layer, name and blobs."""
    layer, name_number, blobs_number = numbers
    return b"".join(
        field(
            layer,
            field(name_number, name.encode())
            + b"".join(field(blobs_number, encode(values)) for values in blobs),
        )
        for name, blobs in (layers.items() if isinstance(layers, dict) else layers)
    )


def layer(kind, settings="", bottoms="x", tops="y", name=None):
    ends = [f'bottom: "{end}"' for end in bottoms.split()]
    ends += [f'top: "{end}"' for end in tops.split()]
    name = name or tops.split()[0]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def declare(*sizes):
    dims = " ".join(f"dim: {size}" for size in sizes)
    return layer("Input", f"input_param {{ shape {{ {dims} }} }}", "", "x")


def save(folder, text, weights=None):
    """The arguments of timlcy.load for this definition and these blobs or bytes."""
    (folder / "net.prototxt").write_bytes(text if isinstance(text, bytes) else text.encode())
    if weights is None:
        return folder / "net.prototxt", None
    content = weights if isinstance(weights, bytes) else caffemodel(weights)
    (folder / "net.caffemodel").write_bytes(content)
    return folder / "net.prototxt", folder / "net.caffemodel"


def load(folder, text, weights=None, **options):
    return timlcy.load(*save(folder, text, weights), **options)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)
