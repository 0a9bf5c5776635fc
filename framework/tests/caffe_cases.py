"""Short training runs, whose results under Caffe itself are in caffe_cases.json.

To write that file again: python caffe_cases.py PATH/TO/caffe (it is from Caffe 1.0.0, on a CPU).
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from caffe_support import data, layer, logged, waves, write, write_lmdb, write_mean

import ferrule
from ferrule.caffe._weights import read_weights

RESULTS = Path(__file__).with_suffix(".json").absolute()


def block(kind, name, options, *ends):
    return layer(kind, f"{name}_param {{ {options} }}", *ends)


def conv(options, *ends, kind="Convolution"):
    return block(kind, "convolution", options, *ends)


def pool(options):
    return block("Pooling", "pooling", options)


def dense(size, bottom="x", top="y", more="", options=""):
    return layer(
        "InnerProduct",
        f"inner_product_param {{ num_output: {size} {options} }} {more}",
        bottom,
        top,
    )


def loss(kind, options="", bottoms="s label", tops="extra"):
    """Beside the usual one. `s` is scores, `t` more of them, and `bits` zeros and ones."""
    sides = dense(4, "x", "s") + dense(4, "data", "t") + layer("Threshold", "", "data", "bits")
    rest = layer("Split") + layer("Silence", "", "s t bits", "")
    return sides + layer(kind, options, bottoms, tops) + rest


OTHER = conv("num_output: 4 kernel_size: 1", "data", "z")
FLAGS = block("Threshold", "threshold", "threshold: 1", "label", "flags")
PLACES = block("ArgMax", "argmax", "axis: 1", "data", "places")
SHARED = 'param { name: "w" lr_mult: 2 } param { name: "b" decay_mult: 0 }'

# Each goes from x, of shape (4, 4, 6, 7), to y.
LAYERS = {
    **{kind: layer(kind) for kind in ["AbsVal", "BNLL", "ReLU", "Sigmoid", "Softmax", "TanH"]},
    **{kind: layer(kind) for kind in ["Bias", "Exp", "Flatten", "MVN", "PReLU", "Scale"]},
    "in place": layer("ReLU", "", "x", "x") + layer("TanH"),
    "leaky": block("ReLU", "relu", "negative_slope: 0.1"),
    "elu": block("ELU", "elu", "alpha: 0.5"),
    "shared prelu": block("PReLU", "prelu", "channel_shared: true"),
    "power": block("Power", "power", "power: 1.5 scale: 0.1 shift: 2"),
    "exp": block("Exp", "exp", "base: 2 scale: 0.5 shift: -1"),
    "log": block("Log", "log", "base: 10 scale: 0.5 shift: 3"),
    "softmax axis": block("Softmax", "softmax", "axis: -1"),
    "conv": conv("num_output: 6 kernel_size: 3 stride: 2 pad: 1 group: 2"),
    "conv sides": conv("num_output: 2 kernel_h: 3 kernel_w: 2 pad_w: 1 stride_h: 2 stride_w: 1"),
    "conv lists": conv("num_output: 2 kernel_size: [2, 3] dilation: 2 bias_term: false"),
    "deconv": conv("num_output: 6 kernel_size: 3 stride: 2 pad: 1 group: 2", kind="Deconvolution"),
    "max pool": pool("kernel_size: 3 stride: 2"),
    "mean pool": pool("pool: AVE kernel_size: 3 stride: 2"),
    "padded max pool": pool("kernel_size: 2 stride: 2 pad: 1"),
    "padded mean pool": pool("pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    "much padded max pool": pool("kernel_size: 3 stride: 2 pad: 2"),
    "much padded mean pool": pool("pool: AVE kernel_size: 3 stride: 3 pad: 2"),
    "pool beyond the image": pool("pool: AVE kernel_size: 7 stride: 2"),
    "pool sides": pool("kernel_h: 2 kernel_w: 3 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 1"),
    "global pool": pool("pool: AVE global_pooling: true"),
    "lrn": block("LRN", "lrn", "local_size: 3 alpha: 0.7 k: 2"),
    "lrn within": block("LRN", "lrn", "local_size: 3 k: 2 norm_region: WITHIN_CHANNEL"),
    "mvn across": block("MVN", "mvn", "across_channels: true"),
    "batch norm": block("BatchNorm", "batch_norm", "moving_average_fraction: 0.9 eps: 0.01"),
    "frozen batch norm": block("BatchNorm", "batch_norm", "use_global_stats: true"),
    "batch norm of one value": block("Reshape", "reshape", "shape { dim: [1, -1] }", "x", "r")
    + layer("BatchNorm", "", "r", "n")
    + block("Reshape", "reshape", "shape { dim: [4, -1] }", "n"),
    "residual": layer("BatchNorm", "param { lr_mult: 0 } " * 3, "x", "n")
    + block("Scale", "scale", "bias_term: true", "n", "n")
    + layer("Eltwise", "", "n x", "y")
    + layer("ReLU", "", "y", "y"),
    "scale axes": block("Scale", "scale", "axis: 2 num_axes: -1 bias_term: true"),
    "scalar scale": block("Scale", "scale", "num_axes: 0"),
    "scale by a bottom": dense(4, top="s") + block("Scale", "scale", "axis: 0", "x s"),
    "bias by a bottom": dense(4, top="s") + block("Bias", "bias", "axis: 0", "x s"),
    "weighted sum": OTHER + block("Eltwise", "eltwise", "coeff: [1, -2]", "x z"),
    "product": OTHER + block("Eltwise", "eltwise", "operation: PROD", "x z data"),
    "maximum": OTHER + block("Eltwise", "eltwise", "operation: MAX", "x z data"),
    "concat": OTHER + block("Concat", "concat", "concat_dim: 2", "x z"),
    "slice": block("Slice", "slice", "slice_point: 1", "x", "a b") + layer("Concat", "", "b a"),
    "equal slices": block("Slice", "slice", "axis: 2", "x", "a b") + layer("Eltwise", "", "a b"),
    "reshape": block("Reshape", "reshape", "axis: 1 num_axes: 2 shape { dim: [0, -1, 2] }"),
    "crop": conv("num_output: 1 kernel_size: 3", "data", "z")
    + block("Crop", "crop", "offset: [1, 2]", "x z"),
    "tile": block("Tile", "tile", "axis: 2 tiles: 2"),
    **{
        name.lower(): block("Reduction", "reduction", f"operation: {name} axis: 2 coeff: 0.1")
        for name in ["SUM", "ASUM", "SUMSQ", "MEAN"]
    },
    "argmax": block("ArgMax", "argmax", "top_k: 2 out_max_val: true", "data", "a")
    + block("Reduction", "reduction", "axis: 2", "a", "b")
    + layer("Split"),
    "transposed product": dense(3, options="transpose: true axis: 2"),
    "embed": block("Embed", "embed", "input_dim: 4 num_output: 3", "label", "e")
    + dense(3, top="s")
    + layer("Eltwise", "", "e s"),
    "shared weights": dense(3, "x", "a", SHARED)
    + dense(3, "data", "b", 'param { name: "w" } param { name: "b" }')
    + layer("Concat", "", "a b"),
    "frozen": dense(3, more="param { lr_mult: 0 }"),
    "unused": dense(1, "x", "a") + layer("Silence", "", "a", "") + layer("Split"),
    "no propagation": OTHER + layer("Eltwise", "propagate_down: [true, false]", "x z"),
    "weighted top": dense(2, "x", "a", "loss_weight: 0.01") + layer("Split"),
    "euclidean": loss("EuclideanLoss", "loss_weight: 0.3", "s t"),
    "hinge": loss("HingeLoss"),
    "squared hinge": loss("HingeLoss", "hinge_loss_param { norm: L2 }"),
    "sigmoid loss": loss("SigmoidCrossEntropyLoss", "loss_weight: 0.1", "x bits"),
    "sigmoid loss, ignoring": loss(
        "SigmoidCrossEntropyLoss", "loss_param { ignore_label: 0 normalization: VALID }", "x bits"
    ),
    "multinomial": dense(4, "x", "a")
    + layer("Softmax", "", "a", "p")
    + loss("MultinomialLogisticLoss", "", "p label"),
    **{
        f"contrastive, legacy {old}": FLAGS
        + loss(
            "ContrastiveLoss",
            f"contrastive_loss_param {{ margin: 9 legacy_version: {old} }} loss_weight: 0.05",
            "s t flags",
        )
        for old in ["true", "false"]
    },
    **{
        f"softmax loss, {mode}": PLACES
        + loss("SoftmaxWithLoss", f"loss_param {{ ignore_label: 1 {mode} }}", "x places")
        for mode in ["normalization: FULL", "normalization: VALID", "normalize: false"]
    },
    "accuracy": loss("Accuracy", "accuracy_param { top_k: 2 ignore_label: 3 }"),
    "accuracy by class": PLACES + loss("Accuracy", "", "x places", "all each"),
}

FIXED = 'lr_policy: "fixed"'
SOLVERS = {
    "step": 'lr_policy: "step" gamma: 0.3 stepsize: 2 momentum: 0.9',
    "multistep": 'lr_policy: "multistep" gamma: 0.3 stepvalue: [1, 3] momentum: 0.9',
    "exp policy": 'lr_policy: "exp" gamma: 0.7',
    "inv": 'lr_policy: "inv" gamma: 0.5 power: 0.75',
    "poly": 'lr_policy: "poly" power: 2 momentum: 0.5',
    "sigmoid policy": 'lr_policy: "sigmoid" gamma: -1 stepsize: 2',
    "nesterov": 'type: "Nesterov" lr_policy: "exp" gamma: 0.5 momentum: 0.9',
    "adagrad": f"solver_type: ADAGRAD {FIXED} delta: 0.01",
    "rmsprop": f'type: "RMSProp" {FIXED} rms_decay: 0.9 delta: 0.01',
    "adadelta": f'type: "AdaDelta" {FIXED} momentum: 0.9 delta: 0.001',
    "adam": f'type: "Adam" {FIXED} momentum: 0.8 momentum2: 0.99 delta: 0.01',
    "l1": f'{FIXED} regularization_type: "L1" momentum: 0.9',
    "iter size": f"{FIXED} iter_size: 3 momentum: 0.9",
    "clipping": f"{FIXED} iter_size: 2 clip_gradients: 0.5",
    "clipping that is not needed": f"{FIXED} clip_gradients: 1000",
}
TRANSFORMS = {
    "mean file": 'mean_file: "mean" scale: 0.5',
    "mean values": "mean_value: [0.1, 0.2, -0.3, 0.4] scale: 0.5",
}

_RATES = dense(3, more="param { lr_mult: 0.5 decay_mult: 3 } param { lr_mult: 2 decay_mult: 0 }")
CASES = {
    **{name: (text, FIXED, "") for name, text in LAYERS.items()},
    **{name: (_RATES, text, "") for name, text in SOLVERS.items()},
    **{name: (_RATES, FIXED, text) for name, text in TRANSFORMS.items()},
}
assert len(CASES) == len(LAYERS) + len(SOLVERS) + len(TRANSFORMS)

ARGUMENTS = ["train", "-solver", "solver.prototxt", "-weights", "start.caffemodel"]


def prepare(name):
    """Writes the case's files into the current folder."""
    middle, solver, transform = CASES[name]
    write_lmdb("db", waves((10, 4, 6, 7)), [0, 3, 1, 2, 2, 0, 1, 3, 3, 1])
    write_mean("mean", waves((4, 6, 7), 1))
    start = data(more=f"transform_param {{ {transform} }}")
    start += conv("num_output: 4 kernel_size: 1", "data", "x")
    end = dense(4, "y", "scores") + layer("SoftmaxWithLoss", "", "scores label", "loss")
    net = ferrule.caffe.load(write("net.prototxt", start + middle + end))
    with ferrule.no_grad():
        for number, (key, blob) in enumerate(net.named_parameters()):
            values = waves(blob.shape, number + 1) / np.sqrt(blob.numel() / (*blob.shape, 1)[0] + 3)
            blob.copy_(ferrule.tensor(1 + values if "BatchNorm" in key else values))
    net.save_weights("start.caffemodel")
    write(
        "solver.prototxt",
        f"""net: "net.prototxt" base_lr: 0.02 weight_decay: 0.1 max_iter: 4 display: 3 {solver}
        test_iter: 3 test_interval: 4 test_initialization: false
        snapshot_prefix: "end" solver_mode: CPU""",
    )


def outcome(log):
    """The numbers in the log, and for each blob the length of its change and one component."""
    start, end = (read_weights(Path(f"{x}.caffemodel")) for x in ("start", "end_iter_4"))
    changes = [b - a for name in start for a, b in zip(start[name], end[name], strict=True)]
    return {
        "log": logged(log),
        "changes": [
            float(f"{value:.6g}")
            for x in changes
            for value in (np.linalg.norm(x.ravel()), (x * waves(x.shape, 0.5)).sum())
        ],
    }


def _under(caffe, name):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        prepare(name)
        done = subprocess.run([caffe, *ARGUMENTS], capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{name}: {done.stderr[-1500:]}"
        return f"{json.dumps(name)}: {json.dumps(outcome(done.stderr))}"


if __name__ == "__main__":
    write(RESULTS, "{\n" + ",\n".join(_under(sys.argv[1], name) for name in CASES) + "\n}\n")
