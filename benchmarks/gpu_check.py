"""Checks a CUDA wheel on this machine's GPU: the one in a kit, or else the installed one.

It needs CuPy and pytest, and no network. Steps that need compute-sanitizer, PyTorch or TensorRT
say so if those are absent. Exits 1 if there is no GPU, or if a step fails or is cut short.
"""

import argparse
import contextlib
import fcntl
import hashlib
import importlib.util
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
# Only a kit has these. They are unpacked beside it.
WHEELS, SITE = ROOT / "dist", ROOT / "site-packages"
WORKER = [sys.executable, str(ROOT / "benchmarks" / "gpu_worker.py")]
TESTS = ROOT / "framework" / "tests"
FILES = ("events.jsonl", "log.txt", "results.json", "results.txt")
START_SECONDS = 120
# A file with none of these words has no test for a GPU, and need not be imported.
_TAKES_A_DEVICE = re.compile(r"\b(device|each_device|places|cuda)\b")


class Step(NamedTuple):
    seconds: int  # its limit, unless it comes last
    arguments: list[str]  # for the worker
    sanitizer: str | None = None


def _tests(*names):
    return [str(path) for name in names for path in TESTS.glob(f"test_{name}.py")]


def steps():
    """The most valuable first."""
    kernels = _tests("cuda_kernels", "cuda_dense", "cuda_fus*", "cuda_attention")
    training, ops, tensorrt = _tests("cuda", "graph_models"), _tests("ops"), _tests("tensorrt")
    named = {*kernels, *training, *ops, *tensorrt}
    rest = [x for x in sorted(_tests("*")) if _TAKES_A_DEVICE.search(Path(x).read_text())]
    return {
        "wheel": Step(60, ["wheel", str(ROOT / "wheels" / "tests")]),
        "kernels": Step(90, ["tests", *kernels]),
        "training": Step(60, ["tests", *training]),
        "ops": Step(120, ["tests", *ops]),
        "benchmarks": Step(240, ["benchmarks"]),
        "features": Step(90, ["tests", *(x for x in rest if x not in named)]),
        **{
            tool: Step(180, ["sanitized", *kernels], tool)
            for tool in ("memcheck", "racecheck", "synccheck")
        },
        "tensorrt": Step(300, ["tests", *tensorrt]),
    }


def unpack(wheels):
    """Does nothing if these very wheels are there. One that is built again keeps its name."""
    stamp = SITE / "wheels.sha256"
    digest = hashlib.sha256(b"".join(wheel.read_bytes() for wheel in wheels)).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        shutil.rmtree(SITE, ignore_errors=True)
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(SITE)
        stamp.write_text(digest)


def environment(events, rehearse):
    variables = os.environ | {
        "GPU_CHECK_EVENTS": str(events),
        "GPU_CHECK_REHEARSAL": "1" if rehearse else "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONUNBUFFERED": "1",
        "WAINWRIGHT_GPU": "1",
    }
    paths = [ROOT / "benchmarks"]
    if wheels := sorted(WHEELS.glob("*.whl")):
        (name,) = (wheel.name for wheel in wheels if wheel.name.startswith("ferrule-"))
        cuda, major, minor = re.search(r"\+cuda([\d.]+)-cp(\d)(\d+)", name).groups()
        if (int(major), int(minor)) != sys.version_info[:2]:
            sys.exit(f"error: this kit is for Python {major}.{minor}. Set PYTHON to such a one.")
        unpack(wheels)
        paths.append(SITE)
        variables |= {"WAINWRIGHT_VARIANT": f"cuda{cuda}", "WAINWRIGHT_CUDA_VERSION": cuda}
        cache = ROOT / "cache"
        variables |= {"XDG_CACHE_HOME": str(cache), "CUPY_CACHE_DIR": str(cache / "cupy")}
        variables |= {"CUDA_CACHE_PATH": str(cache / "cuda")}
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    return variables | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


@contextlib.contextmanager
def started(command, **options):
    """A process that ends with this one, however this one ends, and so do all that it starts."""
    reader, writer = os.pipe()
    process = subprocess.Popen(command, cwd=ROOT, stdin=reader, process_group=0, **options)
    try:
        # If this process is killed, the pipe closes, and the kernel sends the group a fatal SIGIO.
        with contextlib.suppress(OSError):
            fcntl.fcntl(reader, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(reader)
        os.close(writer)


def set_aside(folder):
    """Moves an earlier run's files to a folder within this one, `earlier-1` and so on."""
    if found := [folder / name for name in FILES if (folder / name).exists()]:
        places = (folder / f"earlier-{number}" for number in itertools.count(1))
        (place := next(x for x in places if not x.exists())).mkdir()
        for path in found:
            path.rename(place / path.name)


class Check:
    """Workers append a line to `events.jsonl` as each test or row starts and ends."""

    def __init__(self, folder, rehearse):
        self._folder, self._events = folder, folder / "events.jsonl"
        self._variables = environment(self._events, rehearse)
        self.results = {"format": 1, "rehearsal": rehearse, "machine": None, "steps": {}}
        self.was_stopped = False

    def find_gpu(self):
        if missing := [x for x in ("cupy", "pytest") if not importlib.util.find_spec(x)]:
            sys.exit(f"error: {sys.executable} has no {' or '.join(missing)}, so nothing was run.")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with started([*WORKER, "machine"], env=self._variables, **pipes) as process:
            try:
                facts, errors = process.communicate(timeout=START_SECONDS)
            except subprocess.TimeoutExpired:
                sys.exit(f"error: CUDA did not start in {START_SECONDS} s, so nothing was run.")
        if process.returncode:
            sys.exit(f"error: there is no GPU to check, so nothing was run.\n{errors.strip()}")
        self.results["machine"] = json.loads(facts.splitlines()[-1])

    def open_folder(self):
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            set_aside(self._folder)
            self._events.touch()
            self._save()
        except OSError as error:
            sys.exit(f"error: cannot write results to {self._folder}: {error.strerror}")

    def _save(self):
        texts = {"json": json.dumps(self.results, indent=1), "txt": table(self.results)}
        for suffix, text in texts.items():
            (partial := self._folder / "partial").write_text(text)
            partial.replace(self._folder / f"results.{suffix}")

    def _outcomes(self, name):
        """The last event of each test or row. A worker that was killed may leave half a line."""
        found = {}
        for line in self._events.read_text().splitlines():
            with contextlib.suppress(json.JSONDecodeError):
                if (event := json.loads(line))["step"] == name:
                    found[event["id"]] = event
        return found

    def _call(self, name, command, seconds):
        """The exit status, or None if time ran out or this process was told to stop."""
        variables = self._variables | {"GPU_CHECK_STEP": name}
        try:
            with (self._folder / "log.txt").open("a") as log:
                print(f"\n== {name}", file=log, flush=True)
                with started(command, env=variables, stdout=log, stderr=log) as process:
                    return process.wait(seconds)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
            self.was_stopped = isinstance(error, KeyboardInterrupt)
            return None
        finally:
            with self._events.open("a") as events:
                events.write("\n")

    def _run(self, name, command, seconds):
        """After a crash, a new worker goes on with what has not yet started."""
        end, statuses = time.monotonic() + seconds, []
        while True:
            before = len(self._outcomes(name))
            statuses.append(self._call(name, command, max(0, end - time.monotonic())))
            events = list(self._outcomes(name).values())
            is_new = len(events) > before and events[-1]["outcome"] in ("started", "crashed")
            if statuses[-1] is None or not is_new:
                break
        notes = [f"it was cut short {'by a signal' if self.was_stopped else 'at its limit'}"]
        if statuses[-1] is not None:
            notes = []
        elif is_new and events[-1]["outcome"] == "started":
            notes[0] += f", in {events.pop()['id']}"
        bad = [event for event in events if event["outcome"] not in ("passed", "skipped")]
        passed = sum(event["outcome"] == "passed" for event in events)
        skips = sorted({event["note"] for event in events if event["outcome"] == "skipped"})
        if bad or any(statuses):
            outcome = "failed"
        else:
            outcome = "out of time" if statuses[-1] is None else "passed" if passed else "skipped"
        if outcome == "skipped" and not skips:
            outcome, skips = "failed", ["it ran nothing"]
        notes += skips + [f"exit status {x}: see log.txt" for x in statuses if x and not bad]
        return {
            "outcome": outcome,
            "passed": passed,
            "skipped": len(events) - passed - len(bad),
            "failures": {x["id"]: x.get("note", "its process died") for x in bad},
            "notes": notes,
            "rows": [event["row"] for event in events if "row" in event],
        }

    def run(self, name, step, seconds):
        command, start = [*WORKER, *step.arguments], time.monotonic()
        if step.sanitizer:
            options = ["--error-exitcode", "1", "--report-api-errors", "no"]
            options += ["--launch-timeout", "0"]  # Python's imports may outlast the default.
            command = ["compute-sanitizer", "--tool", step.sanitizer, *options, *command]
        if seconds < 1 or self.was_stopped:
            result = {"outcome": "out of time", "notes": ["it did not start"]}
        elif step.sanitizer and (self.results["rehearsal"] or not shutil.which(command[0])):
            result = {"outcome": "skipped", "notes": ["it needs compute-sanitizer and a GPU"]}
        else:
            result = self._run(name, command, seconds)
        self.results["steps"][name] = result | {"seconds": round(time.monotonic() - start)}
        self._save()
        print(f"{name}: {result['outcome']}", flush=True)


def table(results):
    lines = ["A rehearsal on the host. Nothing here ran on a GPU."] * results["rehearsal"]
    lines += [f"{key}: {value}" for key, value in results["machine"].items()]
    lines += ["", f"{'step':<12}{'outcome':<13}passed  failed  skipped  seconds"]
    notes, rows = [], []
    for name, step in results["steps"].items():
        failures = step.get("failures", {})
        counts = f"{step.get('passed', 0):>6}{len(failures):>8}{step.get('skipped', 0):>9}"
        lines.append(f"{name:<12}{step['outcome']:<13}{counts}{step['seconds']:>9}")
        said = [*(f"{test}: {note}" for test, note in failures.items()), *step["notes"]]
        notes += [f"{name}: {text[:200]}" for text in said[:3]]
        rows += step.get("rows", [])
    if rows:
        lines += ["", *(" | ".join(row) for row in (rows[0], *(x.values() for x in rows)))]
    return "\n".join([*lines, "", *notes]).rstrip() + "\n"


def main(argv=None):
    known, parser = steps(), argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", help=f"some of {', '.join(known)}; default: all")
    add("--out", type=Path, default=ROOT / "build" / "gpu-results", help="default: %(default)s")
    add("--seconds", type=float, default=560, help="for all steps together; default: 560")
    add("--rehearse", action="store_true", help="on the host's emulation, which needs GCC and CuPy")
    args, start = parser.parse_args(argv), time.monotonic()
    if unknown := set(args.steps) - known.keys():
        parser.error(f"there is no step {min(unknown)!r}. Choose from: {', '.join(known)}")
    if not args.seconds >= 0:
        parser.error(f"--seconds must be 0 or more, got {args.seconds:g}")
    names = list(dict.fromkeys(args.steps or known))
    check = Check(args.out.resolve(), args.rehearse)
    check.find_gpu()
    check.open_folder()
    for name in names:
        left = args.seconds - (time.monotonic() - start)
        check.run(name, known[name], left if name == names[-1] else min(left, known[name].seconds))
    print(f"\n{table(check.results)}\nAll of it is in {args.out}")
    # A step that was asked for by name must run.
    good = {"passed"} if args.steps else {"passed", "skipped"}
    return 0 if {step["outcome"] for step in check.results["steps"].values()} <= good else 1


def start(argv=None):
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        return main(argv)
    except KeyboardInterrupt:
        return "error: it was stopped"


if __name__ == "__main__":
    sys.exit(start())
