"""ferrule.save and ferrule.load."""

import argparse
import io
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ferrule
from ferrule._checkpoint import files
from ferrule._dtypes import ALL

VERSION_1 = Path(__file__).parent / "fixtures" / "checkpoint-v1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.safetensors"


def described(value):
    """Equal only where types and bits are."""
    if isinstance(value, ferrule.Tensor):
        return "tensor", described(value.numpy())
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return dict, described(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    return repr(value)


shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
transposed = arrays.arrays(st.sampled_from(ALL), shapes).map(lambda x: x.T)
keys = st.sampled_from(["a", "a.a", "0", 0, "a.a#1", "", "__metadata__", "tensor", "é", (1, 2)])
plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
nests = st.recursive(
    transposed.map(ferrule.from_numpy) | transposed | st.just(np.uint64(2**63)) | plain,
    lambda inner: st.dictionaries(keys, inner) | st.lists(inner) | st.tuples(inner, inner),
    max_leaves=8,
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(nests)
def test_any_nest_of_values_comes_back_the_same(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "nest"
    ferrule.save(value, path)
    assert described(ferrule.load(path)) == described(value)


def test_paths_that_spell_the_same_name_stay_apart(path):
    one, two, three = (ferrule.tensor([n]) for n in (1, 2, 3))
    value = {"a.0#2": three, "a.0": one, "a": [two], "__metadata__": one}
    ferrule.save(value, path)
    assert described(ferrule.load(path)) == described(value)


def test_version_1_still_loads():
    saved = ferrule.load(VERSION_1)
    assert saved["model"]["weight"].tolist() == [[0.5, -1.5]]
    assert saved["optimizer"]["param_groups"][0]["betas"] == (0.9, 0.999)
    assert saved["optimizer"]["state"][0]["step"] == 1
    assert described(saved["_extra"]) == described(
        {"epoch": 3, "best": np.inf, "rate": np.float32(0.25), "seen": np.arange(3)}
    )


def test_a_saved_state_dict_is_an_ordinary_safetensors_file(path):
    model = ferrule.nn.Sequential(ferrule.nn.Conv2d(2, 3, 2))
    ferrule.save(model.state_dict(), path)
    expected = {name: value.tolist() for name, value in model.state_dict().items()}
    assert {n: x.tolist() for n, x in safetensors.numpy.load_file(path).items()} == expected


def test_pytorchs_weights_load_in_their_own_dtypes(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    values = torch.tensor([[1.5, -3e38], [float("inf"), 1e-39]])
    theirs = {"b": values.bfloat16(), "h": values.half(), "n": torch.tensor(7)}
    save_file(theirs, path, {"format": "pt"})
    ours = {name: (f"torch.{x.dtype}", x.tolist()) for name, x in ferrule.load(path).items()}
    assert ours == {name: (str(x.dtype), x.tolist()) for name, x in theirs.items()}


def test_loaded_tensors_are_writable_and_outlive_the_file(path):
    ferrule.save(ferrule.ones(3), path)
    loaded = ferrule.load(path)
    path.write_bytes(b"")
    assert loaded.add_(1).tolist() == [2, 2, 2]


def test_no_changed_byte_and_no_cut_goes_unnoticed(path):
    value = {"w": ferrule.tensor([[1.0, 2.0, 3.0]]), "epoch": 12}
    ferrule.save(value, path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            if b'"__metadata__"' in damaged or len(damaged) < len(whole):
                with pytest.raises(ValueError, match=f"load: .*{path.name}"):
                    ferrule.load(path)


def write(path, tree, version="1", **arrays):
    metadata = {"version": version, "tree": tree, "crc32": files._checksum(tree, arrays)}
    safetensors.numpy.save_file(arrays, path, {f"ferrule.{k}": v for k, v in metadata.items()})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: write(p, "1", version="2"), "format version 2, .* upgrade ferrule"),
        (lambda p: write(p, "[" * 100_000), "is damaged"),
        (lambda p: write(p, '{"code": "x"}'), "is damaged: an entry is of no known kind"),
        (lambda p: write(p, json.dumps([{"tensor": "x"}] * 2), x=np.ones(1)), "do not fit"),
        (lambda p: p.write_bytes(pickle.dumps({})), "is a pickle, but not one from torch.save"),
        (lambda p: p.write_bytes(b"PK\x03\x04" + bytes(99)), "is damaged, or not from torch.save"),
        (lambda p: p.write_text("version https://git-lfs"), "is a Git LFS pointer"),
        (lambda p: p.write_text("version 1\noid sha256:0\n"), "is not safetensors"),
        (lambda p: safetensors.numpy.save_file({"z": np.ones(1, "c8")}, p), "z in .* type C64"),
    ],
)
def test_other_files_are_refused_with_the_reason(make, message, path):
    make(path)
    with pytest.raises(ValueError, match=message):
        ferrule.load(path)


def test_a_file_object_holds_what_a_path_does(path):
    state = {"w": ferrule.arange(3).bfloat16(), "more": (np.uint16([7]), None)}
    ferrule.save(state, buffer := io.BytesIO())
    path.write_bytes(buffer.getvalue())
    buffer.seek(0)
    for loaded in map(ferrule.load, (buffer, path)):
        assert repr(loaded) == repr(state)
        assert loaded["w"].add_(1).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="is damaged"):
        ferrule.load(io.BytesIO(buffer.getvalue()[:-1]))
    with pytest.raises(TypeError, match="opened in binary"):
        ferrule.save(state, io.StringIO())


def test_what_cannot_be_stored_is_named_and_the_old_file_stays(path):
    ferrule.save(1, path)
    with pytest.raises(TypeError, match=r"run.0 is of type ReLU, .* save its state_dict"):
        ferrule.save({"run": [ferrule.nn.ReLU()]}, path)
    (loop := []).append(loop)
    with pytest.raises(ValueError, match="hold themselves"):
        ferrule.save(loop, path)
    assert ferrule.load(path) == 1


def test_a_write_that_fails_leaves_only_the_old_file(path):
    ferrule.save(1, path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write {path}"):
            ferrule.save(ferrule.ones(2**20), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (ferrule.load(path), list(path.parent.iterdir())) == (1, [path])


def test_a_process_that_dies_while_it_writes_leaves_the_old_file(path):
    ferrule.save(1, path)
    script = (
        "import ferrule, resource as r, signal as s, sys; s.signal(s.SIGXFSZ, s.SIG_DFL);"
        "r.setrlimit(r.RLIMIT_CORE, (0, 0)); r.setrlimit(r.RLIMIT_FSIZE, (2**20, 2**20));"
        "ferrule.save(ferrule.ones(2**20), sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", script, path], check=False)
    assert (done.returncode, ferrule.load(path)) == (-signal.SIGXFSZ, 1)


def test_the_data_reaches_the_disk_before_the_name_does(path, monkeypatch):
    flushed = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: flushed.append((os.fstat(fd).st_ino, path.exists()))
    )
    ferrule.save(1, path)
    assert flushed == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


def test_saving_makes_folders_and_keeps_links_and_permissions(tmp_path):
    target, link, usual = tmp_path / "new" / "run", tmp_path / "latest", tmp_path / "usual"
    usual.touch()
    ferrule.save(1, target)
    assert target.stat().st_mode == usual.stat().st_mode
    target.chmod(0o640)
    link.symlink_to(target)
    ferrule.save(2, link)
    assert (ferrule.load(target), target.stat().st_mode & 0o777) == (2, 0o640)
    with pytest.raises(OSError, match="not a regular file"):
        ferrule.save(3, target.parent)


def test_a_programs_arguments_are_saved_as_data(tmp_path):
    args = argparse.Namespace(
        lr=0.1, out=tmp_path, device=ferrule.device("cpu"), dtype=ferrule.bfloat16
    )
    ferrule.save({"args": args, "shape": ferrule.ones(2, 3).shape}, tmp_path / "run")
    loaded = ferrule.load(tmp_path / "run")
    assert (loaded["args"], loaded["shape"].numel()) == (args, 6)
