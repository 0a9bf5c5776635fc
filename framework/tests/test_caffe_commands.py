"""`ferrule train`, `test` and `time`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from caffe_cases import conv, dense
from caffe_support import (
    data,
    in_scratch_folder,  # noqa: F401
    inputs,
    layer,
    logged,
    new,
    waves,
    write,
    write_hdf5,
    write_lmdb,
)

import ferrule
from ferrule import caffe
from ferrule._cli import main

XAVIER = 'weight_filler { type: "xavier" }'
NET = (
    data(batch=3, more="transform_param { crop_size: 5 mirror: true }")
    + conv(f"num_output: 3 kernel_size: 2 {XAVIER}", "data", "x")
    + "".join(layer(kind, "", "x", "x") for kind in ["BatchNorm", "Scale", "ReLU", "Dropout"])
    + dense(4, options=XAVIER)
    + layer("Accuracy", "include { phase: TEST }", "y label", "accuracy")
    + layer("SoftmaxWithLoss", "", "y label", "loss")
)
SOLVER = """net: "net.prototxt" base_lr: 0.01 lr_policy: "step" gamma: 0.5 stepsize: 4
    max_iter: 9 display: 1 average_loss: 3 test_iter: 2 test_interval: 3 random_seed: 1
    snapshot: 3 snapshot_prefix: "out/run" solver_mode: CPU
    """
TRAIN = ["train", "--solver", "solver.prototxt"]


@pytest.fixture(autouse=True)
def files(in_scratch_folder):  # noqa: F811
    write_lmdb("db", waves((11, 2, 6, 7)), np.arange(11) % 4)
    write("net.prototxt", NET)
    write("solver.prototxt", SOLVER)


def weights(iteration):
    return Path(f"out/run_iter_{iteration}.caffemodel").read_bytes()


@pytest.mark.parametrize(
    "more", ["momentum: 0.9", 'type: "Adam" momentum: 0.9 iter_size: 2', 'type: "AdaDelta"']
)
def test_a_resumed_run_is_the_unbroken_one_bit_for_bit(more, capsys):
    write("solver.prototxt", SOLVER + more)
    assert main(TRAIN) == 0
    log, expected = capsys.readouterr().out, weights(9)
    Path("out/run_iter_9.caffemodel").unlink()
    assert main([*TRAIN, "--snapshot=out/run_iter_3.solverstate"]) == 0
    assert weights(9) == expected != weights(6)

    def from_the_test(log):
        return re.sub(r" \(\S+ iter/s\)", "", log[log.index("Iteration 3, Testing") :])

    assert from_the_test(capsys.readouterr().out) == from_the_test(log)


def test_a_resumed_run_takes_its_rate_from_the_new_solver(capsys):
    assert main([*TRAIN, "-max_iter", "3"]) == 0
    write("solver.prototxt", SOLVER.replace("0.01", "0.002"))
    assert main([*TRAIN, "-snapshot", "out/run_iter_3.solverstate"]) == 0
    assert "Iteration 3, lr = 0.002\n" in capsys.readouterr().out


def test_training_replays_one_graph_and_the_test_net_sees_its_weights():
    solver = caffe.Solver("solver.prototxt")
    assert solver.solve()
    assert solver._learn.cache_info() == (1, 8, 1)
    assert list(map(id, solver.net.parameters())) == list(map(id, solver.test_nets[0].parameters()))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_takes_a_snapshot_that_resumes_exactly(name):
    write("solver.prototxt", SOLVER.replace("snapshot: 3", ""))
    command = [sys.executable, "-m", "ferrule", *TRAIN, "--max-iter", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("Iteration 2"))
            process.send_signal(signal.SIGHUP)
            next(line for line in process.stdout if line.startswith("Snapshotting"))
            next(line for line in process.stdout if ", lr = " in line)
            process.send_signal(signal.Signals[name])
            log = process.stdout.read()
            assert process.wait() == 128 + signal.Signals[name]
        finally:
            process.kill()
    path, reached = re.search(r"--snapshot (\S+_(\d+)\.solverstate)", log).groups()
    end = int(reached) + 2
    assert main([*TRAIN, "--max-iter", str(end), "--snapshot", path]) == 0
    resumed = weights(end)
    assert main([*TRAIN, "--max-iter", str(end)]) == 0
    assert weights(end) == resumed


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_takes_a_snapshot_though_it_ended_the_reader_of_the_log():
    write("solver.prototxt", SOLVER.replace("snapshot: 3", ""))
    command = [sys.executable, "-m", "ferrule", *TRAIN, "--max-iter", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            next(line for line in process.stdout if line.startswith(b"Iteration 2"))
            process.stdout.close()
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130
        finally:
            process.kill()
    assert len(list(Path("out").glob("*.solverstate"))) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("name", "effect", "status", "saved"),
    [("SIGINT", "snapshot", 0, [1, 2]), ("SIGINT", "none", 0, [2]), ("SIGHUP", "stop", 129, [1])],
)
def test_flags_choose_what_signals_do(name, effect, status, saved, monkeypatch):
    step = caffe.Solver.step
    monkeypatch.setattr(
        caffe.Solver, "step", lambda x: (signal.raise_signal(signal.Signals[name]), step(x))
    )
    assert main([*TRAIN, "-max_iter", "2", f"-{name.lower()}_effect", effect]) == status
    assert [x for x in range(3) if Path(f"out/run_iter_{x}.solverstate").exists()] == saved


def test_a_run_on_shuffled_hdf5_resumes_exactly():
    for name, rows in ("a.h5", 7), ("b.h5", 4):
        write_hdf5(name, data=waves((rows, 2, 5, 5), rows), label=np.arange(rows) % 4)
    write("list", "a.h5\nb.h5")
    options = 'hdf5_data_param { source: "list" batch_size: 3 shuffle: true }'
    write("net.prototxt", layer("HDF5Data", options, "", "data label") + NET.partition("\n")[2])
    assert main(TRAIN) == 0
    expected = weights(9)
    write("solver.prototxt", SOLVER.replace("random_seed: 1", "random_seed: 2"))
    assert main([*TRAIN, "--snapshot", "out/run_iter_3.solverstate"]) == 0
    assert weights(9) == expected


def write_as_caffe(solver, suffix):
    """Its history has each kind in turn, for all blobs: here three that are not learned."""
    kept, blobs = solver._updater._history, list(solver.net.parameters())
    history = [(kept[x][i] if x in kept else x.detach() * 0).numpy() for i in (0, 1) for x in blobs]
    name = f"gone/caffe.caffemodel{suffix}"
    if suffix:
        named = solver.net.state_dict()
        datasets = {"data/" + "/".join(k.split(".")[1:]): x.numpy() for k, x in named.items()}
        write_hdf5("caffe.caffemodel.h5", **datasets)
        datasets = {f"history/{number}": x for number, x in enumerate(history)}
        write_hdf5("caffe.solverstate.h5", iter=[solver.iteration], learned_net=name, **datasets)
    else:
        solver.net.save_weights("caffe.caffemodel")
        history = [{"shape": {"dim": x.shape}, "data": [x.tobytes()]} for x in history]
        state = new("SolverState", iter=solver.iteration, learned_net=name, history=history)
        Path("caffe.solverstate").write_bytes(state.SerializeToString())


@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_a_snapshot_in_caffes_own_format_resumes(suffix, capsys):
    write("net.prototxt", data(batch=11) + NET.partition("\n")[2].replace('"Dropout"', '"TanH"'))
    solver = caffe.Solver(write("adam", SOLVER + 'type: "Adam" momentum: 0.9'))
    solver.step(2)
    write_as_caffe(solver, suffix)
    solver.step(1)
    expected, flags = weights(3), ["--snapshot", f"caffe.solverstate{suffix}", "--max-iter", "3"]
    Path("out/run_iter_3.caffemodel").unlink()
    assert main(["train", "--solver", "adam", *flags]) == 0
    assert weights(3) == expected
    assert main([*TRAIN, *flags]) == 1
    assert "another type of solver" in capsys.readouterr().err


def test_a_snapshot_that_is_cut_short_is_refused(capsys):
    path = caffe.Solver("solver.prototxt").snapshot()
    content = path.read_bytes()
    for size in 0, 5, 100, len(content) - 1:
        path.write_bytes(content[:size])
        assert main([*TRAIN, "--snapshot", str(path)]) == 1
        assert re.match("error: cannot resume .*is damaged", capsys.readouterr().err)


def test_earlier_snapshots_are_not_replaced_unannounced(capsys):
    assert main(TRAIN) == 0
    written = Path("out/run_iter_9.solverstate").stat().st_ino
    assert main([*TRAIN, "--snapshot", "out/run_iter_9.solverstate"]) == 0
    assert Path("out/run_iter_9.solverstate").stat().st_ino == written
    assert not capsys.readouterr().err
    assert main([*TRAIN, "--snapshot", "out/run_iter_6.solverstate"]) == 0
    assert re.search(r"will replace out.run_iter_9\.caffemodel", capsys.readouterr().err)


def test_a_solver_with_no_mode_uses_the_cpu(monkeypatch):
    monkeypatch.setattr(ferrule.cuda, "is_available", lambda: True)
    write("solver.prototxt", SOLVER.replace("solver_mode: CPU", ""))
    assert next(caffe.Solver("solver.prototxt").net.parameters()).device == ferrule.ones(1).device


def test_the_weighted_loss_is_reported(capsys):
    write("net.prototxt", NET + layer("HingeLoss", "loss_weight: 0.5", "y label", "more"))
    write("solver.prototxt", SOLVER + "test_compute_loss: true")
    assert main([*TRAIN, "--max-iter", "1"]) == 0
    assert main(["test", "-model", "net.prototxt", "-weights", "out/run_iter_1.caffemodel"]) == 0
    reports = re.findall(
        r"(?s)[Ll]oss: (\S+).*?loss = (\S+).*?more = (\S+)", capsys.readouterr().out
    )
    totals, first, second = np.array(reports, float).T
    assert (len(totals), totals) == (3, pytest.approx(first + second / 2, rel=1e-4))


@pytest.mark.parametrize("suffix", ["caffemodel", "solverstate"])
def test_test_scores_as_the_solver_does(suffix, capsys):
    write("net.prototxt", NET.replace("mirror: true", ""))
    write("solver.prototxt", SOLVER.replace("test_iter: 2", "test_iter: 11"))
    assert main(TRAIN) == 0
    expected = logged(capsys.readouterr().out)[-2:]
    flags = ["-model", "net.prototxt", "-weights", f"out/run_iter_9.{suffix}", "-iterations=11"]
    assert main(["test", *flags]) == 0
    scores = re.findall(r"(?m)^(?:accuracy|loss) = (\S+)", capsys.readouterr().out)
    assert list(map(float, scores)) == expected


@pytest.mark.skipif(ferrule.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_a_solver_falls_back_but_the_flag_does_not(capsys):
    write("solver.prototxt", SOLVER.replace("CPU", "GPU"))
    assert main([*TRAIN, "--max-iter", "1"]) == 0
    assert "training on the CPU" in capsys.readouterr().err
    assert main([*TRAIN, "-gpu", "0"]) == 1
    assert "CUDA is not available" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("base_lr", "base_rl", "line 1: solver has no field 'base_rl'; did you mean 'base_lr'"),
        ("base_lr: 0.01", "", "needs a base_lr"),
        ("base_lr: 0.01", "base_lr: nan", "base_lr must be 0 or more"),
        ("base_lr: 0.01", "base_lr: 1e30", "the loss is (nan|inf) at iteration"),
        ('"step"', '"cosine"', "lr_policy is one of fixed, step"),
        ("stepsize: 4", "", "needs a stepsize"),
        ("display: 1", 'type: "Lion"', "type is one of SGD, Nesterov"),
        ("display: 1", 'type: "AdaGrad" momentum: 0.9', "takes no momentum"),
        ("display: 1", 'train_net: "net.prototxt"', "exactly one of net"),
        ("display: 1", "test_state {} test_state {}", "2 test_state for 1 test nets"),
        ("test_interval: 3", "", "needs a test_interval"),
        ("net.prototxt", "other.prototxt", "names 'other.prototxt', which does not exist"),
        ("out/run", "net.prototxt/run", "cannot write snapshots in net.prototxt"),
        ('net: "net.prototxt"', f"net_param {{ {inputs(x=[1, 1])} {dense(1)} }}", "has no loss"),
    ],
    ids=range(14),
)
def test_a_bad_solver_is_one_message(old, new, message, capsys):
    write("solver.prototxt", SOLVER.replace(old, new))
    assert main(TRAIN) == 1
    assert re.match(f"error: .*{message}", capsys.readouterr().err)


def test_a_label_out_of_range_in_a_later_batch_is_one_message_and_a_snapshot(capsys):
    write("solver.prototxt", SOLVER.replace("snapshot: 3", ""))
    write_lmdb("db", waves((11, 2, 6, 7)), [0] * 10 + [4])
    assert main(TRAIN) == 1
    assert re.match("error: .*4 is out of range", capsys.readouterr().err)
    write_lmdb("mended", waves((11, 2, 6, 7)), [0] * 11)
    write("net.prototxt", NET.replace('"db"', '"mended"'))
    assert main([*TRAIN, "--snapshot", "out/run_iter_3.solverstate"]) == 0


def test_the_wrong_snapshot_is_refused(capsys):
    assert main([*TRAIN, "--max-iter", "1"]) == 0
    assert main([*TRAIN, "--snapshot", "out/run_iter_1.caffemodel"]) == 1
    assert "use --weights" in capsys.readouterr().err
    write("solver.prototxt", SOLVER + 'type: "Adam"')
    assert main([*TRAIN, "--snapshot", "out/run_iter_1.solverstate"]) == 1
    assert "of type SGD, not Adam" in capsys.readouterr().err


def test_the_solver_names_weights_to_start_from_unless_a_flag_does(capsys):
    assert main(TRAIN) == 0
    write("solver.prototxt", SOLVER + 'weights: "out/run_iter_6.caffemodel"')
    caffe.Solver("solver.prototxt").snapshot()
    assert weights(0) == weights(6)
    Path("out/run_iter_6.caffemodel").unlink()
    assert main([*TRAIN, "--snapshot", "out/run_iter_9.solverstate"]) == 0


def test_a_layer_that_only_the_test_net_has_is_pointed_out_and_takes_weights(caplog):
    write("net.prototxt", NET + dense(1, top="z", more="include { phase: TEST }"))
    caffe.Solver("solver.prototxt")
    assert "Only a test net has layer 'InnerProduct z'" in caplog.text
    net = caffe.load("net.prototxt")
    with ferrule.no_grad():
        list(net.parameters())[-1].fill_(5)
    net.save_weights("w")
    assert caffe.Solver("solver.prototxt", weights=["w"]).test()[0]["z"].tolist() == [[5]] * 3


def test_a_missing_extra_is_named():
    code = "import sys, ferrule._cli; sys.modules['google.protobuf'] = None; ferrule._cli.main()"
    done = subprocess.run([sys.executable, "-c", code, *TRAIN], capture_output=True, check=False)
    assert re.fullmatch(rb"error: .*pip install 'ferrule\[caffe\]'\s+", done.stderr)


@pytest.mark.parametrize("flags", [[], ["--graph"]])
def test_time_prints_each_layer_and_writes_the_same_as_json(flags, capsys):
    assert (
        main(["time", "-model=net.prototxt", "-iterations", "2", "--json", "t.json", *flags]) == 0
    )
    text, report = capsys.readouterr().out, json.loads(Path("t.json").read_text())
    assert [row["name"] for row in report["layers"]] == [
        name for name in re.findall(r'name: "(.*?)"', NET) if not name.startswith(("Data", "Acc"))
    ]
    for row in report["layers"]:
        assert re.search(f"{row['name']} +{row['forward_ms']:.3f} +{row['backward_ms']:.3f}", text)
    assert f"Average Backward pass: {report['backward_ms']:.3f} ms." in text
    for column in ("forward_ms", "backward_ms"):
        assert 0 < sum(row[column] for row in report["layers"]) < report[column]


def test_the_json_does_not_replace_the_model(capsys):
    assert main(["time", "--model", "net.prototxt", "--json", "./net.prototxt"]) == 1
    assert Path("net.prototxt").read_text() == NET


def timed(capsys, *flags):
    assert main(["time", "--iterations", "1", "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def test_time_takes_the_shape_from_a_crop_when_there_is_no_data(capsys):
    write("net.prototxt", NET.replace('"db"', '"absent"'))
    assert timed(capsys, "--model", "net.prototxt")["input_shapes"] == [[3, 3, 5, 5], [3]]


def test_time_runs_on_cuda(capsys, cuda_on_host):
    report = timed(capsys, "--model", "net.prototxt", "--gpu", "0")
    assert (report["device"], len(report["layers"])) == ("cuda", 7)


def test_time_takes_a_models_name(capsys):
    report = timed(capsys, "--model", "lenet", "--input_shape", "2x1x28x28")
    assert report["input_shapes"] == [[2, 1, 28, 28]]
    backward = {row["name"]: row["backward_ms"] for row in report["layers"]}
    for name, _ in ferrule.models.lenet().named_parameters():
        assert backward[name.rpartition(".")[0]] > 0
    assert main(["time", "--model", "lenet5"]) == 1
    assert "nor one of these: mlp, lenet" in capsys.readouterr().err


def test_time_takes_an_onnx_file(capsys):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        tiny (float[N, 2] x) => (float[N, 1] y) <float[2, 1] w = {1, 2}> {
            [product] h = MatMul(x, w)
            [squash] y = Tanh(h)
        }"""
    )
    onnx.save(model, "tiny.onnx")
    report = timed(capsys, "--model", "tiny.onnx")
    assert report["input_shapes"] == [[1, 2]]
    assert [row["name"] for row in report["layers"] if row["backward_ms"]] == ["product", "squash"]
