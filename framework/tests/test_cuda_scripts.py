"""The scripts that are meant for a GPU, as far as they run without one."""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ferrule


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


@pytest.mark.skipif(ferrule.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize("name", ["gpu", pytest.param("gpu_check", marks=pytest.mark.slow)])
def test_without_a_gpu_they_fail_and_say_why(name, script, tmp_path):
    with pytest.raises(SystemExit, match=r"(?s)^error: .*(CUDA is not available: |has no cupy)"):
        script(name).main([] if name == "gpu" else ["--out", str(tmp_path)])
    assert not list(tmp_path.iterdir())


def test_a_wheel_that_was_built_again_is_unpacked_again(script, tmp_path, monkeypatch):
    check, wheel = script("gpu_check"), tmp_path / "a.whl"
    monkeypatch.setattr(check, "SITE", tmp_path / "site")
    for text in ("old", "new"):
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr("a.py", text)
        check.unpack([wheel])
        assert (check.SITE / "a.py").read_text() == text


FILES = {
    "good": "def test_it(where): pass",
    "crashing": """
def test_before(where): pass
def test_dies(where): os.kill(os.getpid(), 9)
def test_wrong(where): assert 1 + 1 == 3
def test_spoils_the_gpu(where):
    def synchronize(): raise RuntimeError("an illegal access")
    driver = types.SimpleNamespace(synchronize=synchronize)
    ferrule._backends.active["cuda"] = types.SimpleNamespace(driver=driver)
    synchronize()
def test_after(where): assert "cuda" not in ferrule._backends.active
""",
    "hanging": "def test_first(where): pass\ndef test_it(where): time.sleep(600)",
    "lacking": "import no_such_package",
    "empty": "def test_on_the_cpu(): pass",
}
PREAMBLE = """import os, time, types, ferrule, pytest
@pytest.fixture(params=["cuda-gpu"])
def where(): pass
"""


@pytest.mark.slow
def test_the_check_outlasts_crashes_and_hangs_and_loses_no_result(script, tmp_path, monkeypatch):
    check, steps = script("gpu_check"), {}
    for name, text in FILES.items():
        (path := tmp_path / f"test_{name}.py").write_text(PREAMBLE + text)
        steps[name] = check.Step(10 if name == "hanging" else 60, ["tests", str(path)])
    monkeypatch.setattr(check, "steps", lambda: steps)
    monkeypatch.setattr(check.Check, "find_gpu", lambda self: self.results.update(machine={}))
    out = ["--out", str(tmp_path)]
    assert check.main(out) == 1
    found = json.loads((tmp_path / "results.json").read_text())["steps"]
    assert {name: (x["outcome"], x["passed"]) for name, x in found.items()} == {
        "good": ("passed", 1),
        "crashing": ("failed", 2),
        "hanging": ("out of time", 1),
        "lacking": ("skipped", 0),
        "empty": ("failed", 0),
    }
    reasons = ["its process died", "assert (1 + 1) == 3", "an illegal access"]
    assert list(found["crashing"]["failures"].values()) == reasons
    assert found["hanging"]["notes"][0].endswith("::test_it[cuda-gpu]")
    assert "No module named 'no_such_package'" in (tmp_path / "results.txt").read_text()
    assert [check.main([*out, name]) for name in ("good", "lacking")] == [0, 1]
    assert check.main([*out, "good", "--seconds", "0"]) == 1
    assert json.loads((tmp_path / "earlier-1" / "results.json").read_text())["steps"] == found


@pytest.mark.slow
def test_a_rehearsal_takes_any_build_and_skips_tensorrt(script, tmp_path, monkeypatch):
    pytest.importorskip("cupy")
    check, path = script("gpu_check"), tmp_path / "test_tensorrt.py"
    path.write_text(PREAMBLE + "def test_it(where): pytest.importorskip('tensorrt')")
    monkeypatch.setattr(check, "steps", lambda: {"tensorrt": check.Step(60, ["tests", str(path)])})
    assert check.main(["--rehearse", "--out", str(tmp_path)]) == 0
    assert "tensorrt    skipped" in (tmp_path / "results.txt").read_text()


STOPPED = """import sys, gpu_check
gpu_check.Check.find_gpu = lambda self: self.results.update(machine={})
gpu_check.steps = lambda: dict.fromkeys("ab", gpu_check.Step(60, ["tests", sys.argv[1]]))
sys.exit(gpu_check.start(["--out", sys.argv[2]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_check_that_is_stopped_keeps_its_results_and_leaves_no_worker(how, script, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    hanging = FILES["hanging"].replace("time.sleep", f"held = open('{fifo}', 'w'); time.sleep")
    (path := tmp_path / "test_hanging.py").write_text(PREAMBLE + hanging.replace("600", "100"))
    command = [sys.executable, "-c", STOPPED, path, tmp_path]
    folder = Path(script("gpu_check").__file__).parent
    with subprocess.Popen(command, cwd=folder) as check, fifo.open() as held:
        check.send_signal(how)
        start = time.monotonic()
        held.read()  # It ends when the worker does.
    assert time.monotonic() - start < 90
    assert (tmp_path / "events.jsonl").read_text().count('"passed"') == 1
    found = json.loads((tmp_path / "results.json").read_text())["steps"]
    expected = {} if how == signal.SIGKILL else {"a": 1, "b": None}
    assert {name: step.get("passed") for name, step in found.items()} == expected


LISTING = """
  /*00*/  LDG.E R1, [R0] ;
.L_x_0:
  /*10*/  @P0 BRA `(.L_x_1) ;
  /*20*/  LDG.E.U16 R2, [R0] ;
  /*30*/  BRA `(.L_x_3) ;
.L_x_1:
  /*40*/  LDG.E.128 R4, [R0] ;
  /*50*/  BRX R2 -0x60 (*"BRANCH_TARGETS .L_x_2,.L_x_3"*);
.L_x_2:
  /*60*/  FADD R4, R4, R1 ;
  /*70*/  STG.E.128 [R0], R4 ;
.L_x_3:
  /*80*/  @!P1 BRA `(.L_x_0) ;
  /*90*/  EXIT ;
"""


def test_instructions_are_counted_round_the_loop_that_moves_the_right_width(script):
    counter = script("gpu_instructions")
    code, wanted = counter.parse(LISTING), [(4, 1, 1), (4, 1, 0), (1, 1, 0)]
    assert [counter.shortest_trip(code, *moves) for moves in wanted] == [6, 4, None]


def test_the_benchmark_notices_a_loss_that_does_not_fall(script):
    agree, losses = script("gpu").agree, np.array([2.3, 2.2, 2.1])
    assert agree(losses + np.array([1e-3, 1e-2, 1e-2]), losses, "float32")
    assert not agree(np.full(3, 2.3), losses, "float32")
    assert not agree(losses * [1, 1, np.nan], losses, "float16")


@pytest.mark.slow
def test_the_benchmark_runs_under_emulation(script, cuda_on_host, capsys):
    names = ["lenet-step-64-float16", "attention-step-8-b"]
    assert script("gpu").main([*names, "--small", "--rounds", "1", "--seconds", "0"]) == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0].split("-")[-1] for row in rows] == ["float16", "bfloat16"]
    assert all(float(row[1]) > 0 and float(row[2]) > 0 for row in rows)


@pytest.mark.slow
def test_the_benchmark_agrees_with_pytorch_on_the_cpu(script, torch):
    names = [f"{net}-float32" for net in ("lenet-step-64", "gpt-step-8", "attention-step-8")]
    quick = ["--device", "cpu", "--small", "--rounds", "1", "--seconds", "0"]
    assert script("gpu").main([*names, *quick]) == 0
