"""What `load` says of files that it cannot take."""

import contextlib
import gzip
import random
import subprocess
import sys

import numpy as np
import pytest
from onnx_support import normal, onnx, parsed

import ferrule
from ferrule.onnx import UnsupportedError, load


def product():
    return parsed(
        "(float[N, 4] x) => (float[N, 3] y) { h = MatMul(x, w) y = Elu<alpha = 2.0>(h) }",
        w=normal(4, 3),
    )


def test_all_that_is_unsupported_is_listed_at_once():
    model = parsed(
        """(float[2,2] x, uint32[2] u, int32[2,2] i)
        => (float a, float b, float c, float d, bfloat16 e, uint32[2] f, int32[2,2] g) {
            [first] a = Det(x)
            b = Det(x)
            c = mine.Special(x)
            d = ScatterElements<reduction = "mul">(x, i, x)
            e = Cast<to = 16>(x)
            f = Identity(u)
            g = MatMul(i, i)
        }"""
    )
    with pytest.raises(UnsupportedError) as caught:
        load(model)
    assert [line.split(", at ")[0] for line in caught.value.problems] == [
        *("dtype uint32", "operator Det", "operator mine.Special"),
        *("ScatterElements with reduction='mul'", "dtype bfloat16", "MatMul of int32"),
    ]
    assert "\n  operator Det, at node 'first' and 1 more\n" in str(caught.value)


def test_a_branch_that_is_not_taken_is_checked_too():
    text = """(bool c, float[2,2] x) => (float y) { y = If(c) <
        then_branch = a () => (float p) { p = Det(x) },
        else_branch = b () => (float q) { q = ReduceSum<keepdims = 0>(x) }> }"""
    with pytest.raises(UnsupportedError, match="operator Det"):
        load(parsed(text))


@pytest.mark.parametrize("opset", [6, 99])
def test_other_opsets_are_refused(opset):
    with pytest.raises(UnsupportedError, match=rf"opset {opset} \(it reads 7 to"):
        load(parsed("(float[2] x) => (float[2] y) { y = Relu(x) }", opset))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no graph"),
        (product().SerializeToString()[:100], "cut short"),
        (gzip.compress(product().SerializeToString()), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04" + bytes(60), "ZIP"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
    ],
    ids=range(6),
)
def test_foreign_files_are_named(tmp_path, data, cause):
    (path := tmp_path / "net.onnx").write_bytes(data)
    with pytest.raises(ValueError, match=f"net.onnx: not an ONNX model: .*{cause}"):
        load(path)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Relu(z)", "needs the value 'z'"),
        ("y = Relu(x) y = Relu(x)", "'y' is made twice"),
        ("y = Relu(x, x)", r"\(Relu\) is not valid"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = MatMul(x, x)", r"\(MatMul\) is not valid"),
        ("h = Add(x, y) y = Relu(h)", "needs the value 'y', which nothing before it makes"),
        (f"n = Constant<value_ints = [{2**50}]>() y = ConstantOfShape(n)", "cannot allocate"),
        ("y = mine.Again(x)", "nested more than 32 deep"),
    ],
)
def test_unsound_graphs_are_explained(nodes, cause):
    again = '<domain: "mine", opset_import: ["mine": 1]> Again (a) => (b) { b = mine.Again(a) }'
    with pytest.raises(ValueError, match=cause):
        load(parsed(f"(float[2,3] x) => (float[2,3] y) {{ {nodes} }}", functions=again))


def test_a_damaged_byte_gives_no_other_error():
    whole, draw = product().SerializeToString(), random.Random(0)
    for at in list(range(len(whole))) * 8:
        with contextlib.suppress(ValueError):
            assert load(whole[:at] + draw.randbytes(1) + whole[at + 1 :]).outputs


def test_short_data_is_named():
    model = product()
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ValueError, match="data of tensor 'w' is damaged"):
        load(model)


@pytest.fixture
def split_model(tmp_path):
    (path := tmp_path / "model" / "net.onnx").parent.mkdir()
    onnx.save(product(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_data_is_found_beside_the_model(split_model):
    np.testing.assert_array_equal(
        load(split_model)(ferrule.eye(4)).numpy(force=True) > 0, normal(4, 3) > 0
    )
    with pytest.raises(ValueError, match="load the model by its path"):
        load(split_model.read_bytes())
    split_model.with_name("w.bin").write_bytes(bytes(5))
    with pytest.raises(ValueError, match="'w' is damaged"):
        load(split_model)
    split_model.with_name("w.bin").unlink()
    with pytest.raises(ValueError, match=r"'w\.bin', which is not a file"):
        load(split_model)


def test_a_model_and_its_data_may_both_be_links_into_one_folder(split_model, tmp_path):
    """So they are in Hugging Face's cache."""
    (blobs := tmp_path / "blobs").mkdir()
    for number, path in enumerate([split_model, split_model.with_name("w.bin")]):
        path.symlink_to(path.rename(blobs / str(number)))
    np.testing.assert_array_equal(load(split_model).w.numpy(force=True), normal(4, 3))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_must_stay_in_the_models_folder(split_model, tmp_path, way):
    outside = split_model.with_name("w.bin").rename(tmp_path / "w.bin")
    split_model.with_name("link").symlink_to(outside)
    model = onnx.load(split_model, load_external_data=False)
    entry = next(x for x in model.graph.initializer[0].external_data if x.key == "location")
    entry.value = {"relative": "../w.bin", "absolute": str(outside), "link": "link"}[way]
    split_model.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="leads out of the model's folder"):
        load(split_model)


def test_without_the_extra_only_its_use_fails():
    code = "import sys; sys.modules['onnx'] = None; from ferrule import *; print('in'); onnx.load"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert result.stdout == "in\n"
    assert "pip install 'ferrule[onnx]'" in result.stderr
