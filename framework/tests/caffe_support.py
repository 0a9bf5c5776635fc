"""Small nets, solvers and databases for the tests of Caffe's workflow."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("google.protobuf")
lmdb = pytest.importorskip("lmdb")

import ferrule  # noqa: E402
from ferrule.caffe._schema import new  # noqa: E402


def waves(shape, phase=0.0):
    """Values from -1 to 1 that look random, and that no version of NumPy will change."""
    steps = np.arange(np.prod(shape, dtype=int), dtype=float)
    return np.sin(0.37 * steps**2 + steps + phase).reshape(shape).astype(np.float32)


def layer(kind, options="", bottoms="x", tops="y", name=None):
    ends = [*(f'bottom: "{x}"' for x in bottoms.split()), *(f'top: "{x}"' for x in tops.split())]
    name = name or f"{kind} {tops}"
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {options} }}\n'


def inputs(**shapes):
    blocks = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return layer("Input", f"input_param {{ {blocks} }}", "", " ".join(shapes))


def data(source="db", batch=4, more="", tops="data label"):
    options = f'data_param {{ source: "{source}" batch_size: {batch} backend: LMDB }} {more}'
    return layer("Data", options, "", tops)


def write(path, text):
    Path(path).write_text(text, encoding="utf-8")
    return Path(path)


def write_records(path, records):
    with lmdb.open(str(path), sync=False) as database, database.begin(write=True) as writer:
        for number, record in enumerate(records):
            writer.put(b"%08d" % number, record)


def datum(image, label):
    sizes = dict(zip(["channels", "height", "width"], image.shape, strict=True))
    values = {"data": image.tobytes()} if image.dtype == np.uint8 else {"float_data": image.ravel()}
    return new("Datum", label=int(label), **sizes, **values).SerializeToString()


def write_lmdb(path, images, labels):
    write_records(path, map(datum, images, labels))


def write_mean(path, mean):
    sizes = dict(zip(["num", "channels", "height", "width"], (1, *mean.shape), strict=True))
    blob = new("Blob", data=[mean.astype("<f4").tobytes()], **sizes)
    Path(path).write_bytes(blob.SerializeToString())


def write_hdf5(path, **datasets):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values


def batches(text, count=1, **options):
    """Each top of a net's data layers, over some batches."""
    net = ferrule.caffe.load(write("net.prototxt", text), **options)
    parts = zip(*(net.next_batch() for _ in range(count)), strict=True)
    return [ferrule.cat(part).numpy() for part in parts]


def write_idx(folder, part, images, labels):
    Path(folder).mkdir(exist_ok=True)
    for name, values in ("images-idx3", images), ("labels-idx1", labels):
        header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
        Path(folder, f"{part}-{name}-ubyte").write_bytes(header + values.astype("u1").tobytes())


def logged(log):
    """The rates and outputs in a log of Caffe's or of ours."""
    return [float(x) for x in re.findall(r"(?:net output #\d+: \S+|, lr) = (\S+)", log)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
