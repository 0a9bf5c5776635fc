"""Reading nets and weights: the forms that real files take, and what is wrong with bad ones."""

import re
from pathlib import Path

import numpy as np
import pytest
from caffe_cases import block, conv, dense, pool
from caffe_support import in_scratch_folder, inputs, layer, new, waves, write, write_hdf5  # noqa: F401
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import caffe

X = inputs(x=(2, 4, 6, 7))
NET = """name: 'tiny'  # café
input: "x"
input_dim: 1 input_dim: 1
input_dim: 1 input_dim: 3
layer {
  name: "ip" type: 'InnerProduct'
  bottom: "x" top: "y"
  include: { phase: TEST }
  inner_product_param { num_output: 2 weight_filler { value: .5e0 } }
}
"""


def load(text, **options):
    return caffe.load(write("net.prototxt", text), **options)


def run(text, x):
    return load(inputs(x=x.shape) + text)(ferrule.tensor(x)).outputs["y"].detach().numpy()


@pytest.mark.parametrize(
    "content",
    [
        NET.encode(),
        NET.encode("utf-8-sig"),
        NET.encode("cp1252"),
        NET.replace("\n", "\r\n").encode(),
        NET.replace("\n", "\r").encode(),
        NET.replace("  ", "\t").rstrip().encode(),
    ],
    ids=["plain", "bom", "cp1252", "crlf", "cr", "tabs"],
)
def test_a_file_reads_alike_however_it_was_saved(content):
    Path("net.prototxt").write_bytes(content)
    net = caffe.load("net.prototxt")
    assert net(ferrule.ones(1, 1, 1, 3)).outputs["y"].tolist() == [[1.5, 1.5]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_output: 2", "num_output 2", 'line 9: Expected ":"'),
        ("num_output: 2", "num_output: two", "line 9: Couldn't parse integer"),
        ("num_output", "num_ouput", "line 9: .*no field 'num_ouput'; did you mean 'num_output'"),
        ("phase: TEST", "phase: TSET", "line 8: .*TSET"),
        ('top: "y"', 'top: "y', "line 7"),
        ('top: "y"', "top: “y”", "line 7"),
        ("} }\n}", "} }\n", r"line \d+: .*has 4 of \{ and 3 of \}"),
        ("name: 'tiny'", "base_lr: 1", "line 1: .*looks like a solver's file"),
        ("'InnerProduct'", "'Innerproduct'", "'ip' has the unsupported type .*mean 'InnerProduct'"),
        ("'InnerProduct'", "'ROI' roi_param { a { b: C } }", "'ip' has the unsupported type 'ROI'"),
        ("input_dim: 3", "", "four input_dim"),
        ("phase: TEST", "phase: TRAIN } exclude {", "both include and exclude"),
        ("layer {", "layers {} layer {", "both `layer` and the old `layers`"),
        ("layer {", "a { " * 5000, "line 5: net has no field 'a'"),
        ("tiny", "\0", "binary or UTF-16"),
        ("layer {", "layers { layer {", "line 5: .*upgrade_net_proto_text"),
        (NET, 'input: "x"', "has no shape"),
        (NET, "", "has no layers"),
        ("café", "-" * 2**23, "over 8 MiB"),
    ],
    ids=range(19),
)
def test_a_bad_file_is_refused_with_its_cause(old, new, message):
    with pytest.raises(ValueError, match=rf"(?s)^net\.prototxt.*{message}"):
        load(NET.replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (layer("ReLU", "", "z"), "no earlier layer in this phase has the top 'z'"),
        (layer("ReLU") + layer("TanH"), "already a top called 'y'"),
        (layer("ReLU", "", "x x"), "cannot take 2 bottoms"),
        (layer("ReLU", "", "x", "y z"), "gives 1 tops, but names 2"),
        (layer("ReLU", "param {}"), "1 param blocks for its 0 blobs"),
        (layer("ReLU", "loss_weight: [1, 1]"), "loss_weight must be given once"),
        (layer("Input"), "has tops, and no bottom"),
        (layer("Reduction") + layer("EuclideanLoss", "", "y y", "z"), "batches of one size"),
        (layer("InnerProduct"), "needs a num_output"),
        (dense(2**31), "a blob has from 1 to 2,147,483,647 elements"),
        (dense(1, options='weight_filler { type: "he" }'), "no filler 'he'"),
        (conv("num_output: 2"), "needs a kernel_size"),
        (conv("num_output: 2 kernel_size: 9"), "too small"),
        (conv("num_output: 3 kernel_size: 1 group: 3"), "do not make 3 groups"),
        (conv("num_output: 2 kernel_size: 1 kernel_h: 1"), "not both"),
        (pool("kernel_size: 2 pad: 2"), "below the kernel"),
        (pool("kernel_size: 2 pool: STOCHASTIC"), "not supported"),
        (dense(2, top="z") + layer("Eltwise", "", "x z"), "must have one shape"),
        (block("Slice", "slice", "slice_point: 4", "x", "y z"), "does not cut axis 1"),
        (layer("SoftmaxWithLoss", "", "x x"), "need 84 labels"),
        (
            dense(2, more='param { name: "w" }') + dense(3, top="z", more='param { name: "w" }'),
            r"shares 'w' as \(3, 168\)",
        ),
        (
            dense(2, more='param { name: "w" lr_mult: 1 }')
            + dense(2, top="z", more='param { name: "w" lr_mult: 2 }'),
            "another lr_mult",
        ),
    ],
    ids=range(22),
)
def test_a_bad_layer_is_named(text, message):
    with pytest.raises(ValueError, match=rf"^net\.prototxt: layer '.*' \(\w+\): .*{message}"):
        load(X + text)


@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.data())
def test_a_file_with_one_word_changed_loads_or_is_refused_by_name(data):
    text = X + conv("num_output: 2 kernel_size: 3 stride: 1 group: 1 pad: 1", "x", "c")
    text += block("Pooling", "pooling", "kernel_size: 2 stride: 2", "c", "p") + dense(2, "p")
    words = re.findall(r'"[^"]*"|\w+|\S', text)
    words[data.draw(st.integers(0, len(words) - 1))] = data.draw(
        st.sampled_from(["", "0", "-1", "9", "1e99", *sorted(set(words))])
    )
    try:
        outcome = f"net.prototxt gave {load(' '.join(words)).outputs}"
    except ValueError as error:
        outcome = str(error)
    assert outcome.startswith("net.prototxt")


def test_the_old_syntax_becomes_the_new():
    net = load(
        """input: "x" input_shape { dim: [2, 3] }
        layers { name: "a" type: INNER_PRODUCT bottom: "x" top: "a" param: "w"
                 blobs_lr: 1 blobs_lr: 0 weight_decay: 5 inner_product_param { num_output: 3 } }
        layers { name: "b" type: INNER_PRODUCT bottom: "a" top: "b" param: "w"
                 inner_product_param { num_output: 3 bias_term: false } }
        layers { name: "loss" type: EUCLIDEAN_LOSS bottom: "b" bottom: "x" }"""
    )
    assert [blob.requires_grad for blob in net.parameters()] == [True, False]
    assert [param.decay_mult for _, param in net._learned] == [5]
    assert net(ferrule.ones(2, 3)).loss.item() == 1.5


@pytest.mark.parametrize(
    ("state", "kept"),
    [
        ({}, "ad"),
        ({"phase": "TRAIN"}, "d"),
        ({"stages": ["s"]}, "abd"),
        ({"stages": ["s", "t"]}, "a"),
        ({"phase": "TRAIN", "level": 2}, "acd"),
        ({"level": 3}, "ad"),
    ],
)
def test_rules_choose_the_layers(state, kept):
    rules = {
        "a": "include { phase: TEST } include { min_level: 1 }",
        "b": 'include { stage: "s" not_stage: "t" }',
        "c": "include { min_level: 2 max_level: 2 }",
        "d": 'exclude { stage: ["s", "t"] }',
    }
    text = X + "".join(layer("ReLU", rule, "x", top) for top, rule in rules.items())
    assert load(text, **state).outputs == list(kept)


def test_the_stages_in_a_files_state_count_too():
    text = 'state { stage: "s" }' + X + layer("ReLU", 'include { stage: ["s", "t"] }')
    assert load(text, stages=["t"]).outputs == ["y"]


def test_any_name_will_do_for_a_layer_and_inner_blobs_can_be_kept():
    names = ["a.b", "a_b", "a_b", "keys", "training", "c/1x1"]
    net = load(X + "".join(block("Power", "power", "shift: 1", "x", "x", n) for n in names))
    assert net(ferrule.zeros(5)).outputs["x"].tolist() == [6] * 5
    net = load(X + layer("Exp", "", "x", "e") + layer("Log", "", "e"))
    assert net(ferrule.zeros(1), keep=["e"]).outputs["e"].item() == 1


def test_layers_that_came_after_caffe_1_0():
    x = waves((1, 1, 5, 5))
    np.testing.assert_allclose(run(block("Clip", "clip", "min: 0 max: 0.5"), x), x.clip(0, 0.5))
    swish = run(block("Swish", "swish", "beta: 2"), x)
    np.testing.assert_allclose(swish, x / (1 + np.exp(-2 * x)), rtol=1e-5)
    pooled = run(pool("kernel_size: 2 stride: 2 round_mode: FLOOR"), x)
    np.testing.assert_array_equal(pooled[0, 0], x[0, 0, :4, :4].reshape(2, 2, 2, 2).max((1, 3)))


def test_a_window_outside_the_image_is_kept_when_there_is_no_padding():
    x = np.arange(4, dtype="f").reshape(1, 1, 1, 4)
    assert run(pool("kernel_size: 1 stride: 2"), x).ravel().tolist() == [0, 2, np.finfo("f").min]


def test_a_tie_or_nan_is_not_a_right_answer():
    net = load(inputs(x=(4, 2), label=(4,)) + layer("Accuracy", "", "x label"))
    scores = ferrule.tensor([[1, 0], [1, 1], [np.nan, 0], [1, np.nan]])
    assert net(scores, ferrule.zeros(4)).outputs["y"].item() == 0.25


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_dropout_acts_only_in_training(phase):
    net = load(X + block("Dropout", "dropout", "dropout_ratio: 0.75"), phase=phase)
    y = net(ferrule.ones(1000)).outputs["y"]
    assert set(y.tolist()) == ({0, 4} if phase == "TRAIN" else {1})


@pytest.mark.parametrize(
    ("filler", "mean", "std"),
    [
        ("", 0, 0),
        ("value: 3", 3, 0),
        ('type: "uniform" min: 1 max: 3', 2, 3**-0.5),
        ('type: "gaussian" mean: 1 std: 2', 1, 2),
        ('type: "gaussian" sparse: 250', 0, 0.5),
        ('type: "xavier"', 0, 64**-0.5),
        ('type: "xavier" variance_norm: FAN_OUT', 0, 16000**-0.5),
        ('type: "msra" variance_norm: AVERAGE', 0, (2 / 8032) ** 0.5),
        ('type: "positive_unitball"', 1 / 64, 3**-0.5 / 64),
        ('type: "bilinear"', 0.25, np.outer([1, 3, 3, 1], [1, 3, 3, 1]).std() / 16),
    ],
)
def test_fillers(filler, mean, std):
    ferrule.manual_seed(0)
    net = load(X + conv(f"num_output: 1000 kernel_size: 4 weight_filler {{ {filler} }}"))
    weight = next(net.parameters()).detach().numpy()
    assert weight.mean() == pytest.approx(mean, abs=std / 50)
    assert weight.std() == pytest.approx(std, rel=0.02)


@pytest.mark.parametrize("generation", ["today", "old", "oldest"])
def test_weights_load_from_each_generation_of_file(generation):
    weight = waves((2, 3))
    blobs = [
        {"num": 1, "channels": 1, "height": 2, "width": 3, "data": [weight.tobytes()]},
        {"shape": {"dim": [2]}, "double_data": [np.array([7.0, 8.0]).tobytes()]},
    ]
    stored = {"name": "ip", "blobs": blobs}
    fields = {"today": {"layer": [stored]}, "old": {"layers": [stored]}}
    message = new("Weights", **fields.get(generation, {"layers": [{"layer": stored}]}))
    Path("w").write_bytes(message.SerializeToString())
    assert [x.tolist() for x in load(NET, weights="w").parameters()] == [weight.tolist(), [7, 8]]


@pytest.mark.parametrize("name", ["w.caffemodel", "w.safetensors"])
def test_layers_of_one_name_each_get_their_own_weights(name):
    text = X + block("Scale", "scale", "filler { type: 'gaussian' }", "x", "x", "twin") * 2
    net = load(text)
    net.save_weights("w.caffemodel")
    ferrule.save(net.state_dict(), "w.safetensors")
    expected = [x.tolist() for x in net.parameters()]
    assert [x.tolist() for x in load(text, weights=name).parameters()] == expected


def test_weights_that_do_not_fit_change_nothing(caplog):
    first = dense(2, top="a", options="weight_filler { value: 1 }")
    load(X + first + dense(3, "a")).save_weights("w")
    net = load(X + dense(2, top="a") + dense(4, "a"))
    with pytest.raises(ValueError, match=r"has \[\(4, 2\), \(4,\)\], but the file has \[\(3, 2\)"):
        net.load_weights("w")
    assert not next(net.parameters()).any()

    renamed = load(X + dense(2, top="a") + dense(4, "a", "z"), weights="w")
    assert next(renamed.parameters()).all()
    assert "has no weights for InnerProduct z" in caplog.text
    with pytest.raises(ValueError, match="for no layer"):
        load(NET, weights="w")
    for content in (b"", NET.encode(), Path("w").read_bytes()[:-3]):
        Path("bad").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad is not a \.caffemodel"):
            net.load_weights("bad")


@pytest.mark.parametrize("name", ["data", "data/ip", "data/ip/w", "model_weights/ip/0"])
def test_hdf5_that_is_not_caffes_is_refused(name):
    write_hdf5("w.h5", **{name: [1, 2]})
    with pytest.raises(ValueError, match=r"cannot read w\.h5 as Caffe's HDF5"):
        load(NET, weights="w.h5")
