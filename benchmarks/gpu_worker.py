"""One process of a step of gpu_check.py. It is also the pytest plugin that reports to that."""

import contextlib
import importlib.metadata
import json
import os
import sys
from pathlib import Path

import pytest

import ferrule
from ferrule._backends.cuda import fatbins

IS_REHEARSAL = bool(os.environ.get("GPU_CHECK_REHEARSAL"))
STEP = os.environ.get("GPU_CHECK_STEP")
_CRASHED = 70


def _note(name, outcome, **more):
    with Path(os.environ["GPU_CHECK_EVENTS"]).open("a") as events:
        print(json.dumps({"step": STEP, "id": name, "outcome": outcome, **more}), file=events)


def _already_started():
    names = set()
    for line in Path(os.environ["GPU_CHECK_EVENTS"]).read_text().splitlines():
        with contextlib.suppress(json.JSONDecodeError):
            if (event := json.loads(line))["step"] == STEP:
                names.add(event["id"])
    return names


def _note_failure(name, text):
    """After an illegal access, CUDA fails every later call. So another process must go on."""
    try:
        if "cuda" in ferrule._backends.active:
            ferrule._backends.active["cuda"].driver.synchronize()
    except RuntimeError as error:
        _note(name, "crashed", note=str(error))
        os._exit(_CRASHED)
    _note(name, "failed", note=text)


class Reporter:
    def __init__(self, is_wanted):
        self._is_wanted, self._reports = is_wanted, []

    def pytest_collection_modifyitems(self, items):
        started = _already_started()
        items[:] = [x for x in items if self._is_wanted(x.nodeid) and x.nodeid not in started]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        """A file that needs a package which this machine lacks is skipped."""
        report = yield
        reason = str(report.longrepr).splitlines()[-1].removeprefix("E").strip()
        if report.failed and reason.startswith("ModuleNotFoundError") and "ferrule" not in reason:
            report.outcome, report.longrepr = "skipped", (report.nodeid, 1, reason)
        if not report.passed:
            note = report.longrepr[2] if report.skipped else reason
            _note(report.nodeid, report.outcome, note=note)
        return report

    def pytest_runtest_logreport(self, report):
        self._reports.append(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item):
        _note(item.nodeid, "started")
        self._reports = []
        result = yield
        if failed := [report for report in self._reports if report.failed]:
            print(f"\n{item.nodeid}\n{failed[0].longreprtext}", flush=True)
            crash = getattr(failed[0].longrepr, "reprcrash", None)
            _note_failure(item.nodeid, (crash.message if crash else "see log.txt").split("\n")[0])
        elif skipped := [report for report in self._reports if report.skipped]:
            reason = skipped[0].longrepr
            _note(item.nodeid, "skipped", note=reason[2] if type(reason) is tuple else "xfail")
        else:
            _note(item.nodeid, "passed")
        return result


def _pytest(paths, is_wanted):
    options = ["-q", "-p", "leeway", "--leeway", "-p", "no:cacheprovider", "-m", "not slow"]
    options += ["-p", "gpu_worker", "--continue-on-collection-errors", "--tb=short"]
    status = pytest.main([*options, *paths], [Reporter(is_wanted)]) if paths else 0
    return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status


def wheel(*paths):
    # A wheel that is only unpacked has no command.
    return _pytest(paths, lambda name: "test_the_command" not in name)


def tests(*paths):
    left_out = ["every_block_of_a_vast_launch"] if IS_REHEARSAL else []
    return _pytest(paths, lambda x: "cuda-gpu" in x and not any(word in x for word in left_out))


def sanitized(*paths):
    """CuPy's pool would hide the end of each buffer."""
    importlib.import_module("cupy").cuda.set_allocator(None)
    return tests(*paths)


def benchmarks():
    gpu, started = importlib.import_module("gpu"), _already_started()
    quick = ["lenet-step-64-default", "attention", "--small", "--rounds", "1", "--seconds", "0"]
    bench = gpu.Benchmark(gpu.parse_arguments(quick if IS_REHEARSAL else []))
    if not bench.torch:
        _note("PyTorch", "skipped", note="there is no PyTorch for this GPU to compare with")
    for row in (row for row in bench.rows if row.name not in started):
        _note(row.name, "started")
        try:
            cells, faults = bench.measure(row)
        except Exception as error:
            sys.excepthook(*sys.exc_info())
            _note_failure(row.name, repr(error))
        else:
            _note(row.name, "failed" if faults else "passed", row=cells, note="; ".join(faults))


def machine():
    try:
        ferrule._backends.get("cuda")
    except RuntimeError as error:
        sys.exit(str(error))
    facts = {"ferrule": ferrule.__version__, "python": sys.version.split()[0]}
    facts["gpu"] = ferrule._backends.cuda.requirements.describe_gpus()[0]
    for package in ("cupy-cuda12x", "cupy-cuda13x", "torch"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts[package] = importlib.metadata.version(package)
    print(json.dumps(facts))


# At import, so that it also holds in a process that pytest-leeway starts to confirm a miss.
if IS_REHEARSAL and not hasattr(sys.modules.get("cupy"), "contexts"):
    sys.path.append(str(Path(__file__).parents[1] / "framework" / "tests"))
    stand_in = importlib.import_module("cuda_on_host.cupy_stand_in").stand_in
    sys.modules["cupy"] = stand_in(importlib.import_module("cupy"))
    if not fatbins.build():  # The emulation compiles the sources, so a CPU build will do.
        fatbins.build = lambda: fatbins.Build((13, 0), ("80",), ())
    sys.modules["tensorrt"] = None  # It would want a real GPU, so its tests skip.

if __name__ == "__main__":
    jobs = {job.__name__: job for job in (machine, wheel, tests, sanitized, benchmarks)}
    sys.exit(jobs[sys.argv[1]](*sys.argv[2:]))
