"""Snapshots: when they are taken, and going on from them."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from caffe_run import (
    NET,
    SOLVER,
    TRAIN,
    files,  # noqa: F401
    weights,
)
from caffe_support import (
    data,
    in_scratch_folder,  # noqa: F401
    layer,
    new,
    waves,
    write,
    write_hdf5,
    write_lmdb,
)

from ferrule import caffe
from ferrule._cli import main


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
