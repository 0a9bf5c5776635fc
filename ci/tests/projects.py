"""Tiny real projects, and the command line that tests drive them with."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
import uuid
import zipfile
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
PYTHON = f"3.{sys.version_info.minor}"
CELL = f"cp3{sys.version_info.minor}-cpu"
WAINWRIGHT = [sys.executable, "-m", "wainwright"]

MODULE = """\
#include <Python.h>
#include "value.h"
static PyObject* value(PyObject* self, PyObject* none) { return PyLong_FromLong(VALUE); }
static PyMethodDef methods[] = {{"value", value, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", NULL, 0, methods};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""
SETUP = """\
from setuptools import Extension, setup
setup(ext_modules=[Extension("native", ["native.c"], {options})], py_modules=[])
"""


@dataclass
class Run:
    code: int
    text: str

    def __contains__(self, words):
        return words in self.text

    def __repr__(self):
        return f"exit {self.code}:\n{self.text}"


class Project:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, relative, text):
        path = self.folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def pyproject(self, extra="", *, requires=("setuptools",), version='version = "1.2.0"'):
        # The nonce keeps what an earlier run left in the cache from answering for this one.
        self.write(
            "pyproject.toml",
            f"# {uuid.uuid4()}\n[build-system]\nrequires = {json.dumps(list(requires))}\n"
            f'[project]\nname = "{self.name}"\n{version}\n{textwrap.dedent(extra)}',
        )

    def native(self, extra="", options=""):
        """A C extension whose `native.value()` is 1."""
        self.pyproject(extra)
        self.write("setup.py", SETUP.format(options=options))
        self.write("native.c", MODULE)
        self.write("value.h", "#ifndef VALUE\n#define VALUE 1\n#endif\n")
        self.write("MANIFEST.in", "include value.h\n")
        return self

    def config(self, text="", python=(PYTHON,)):
        self.write("wainwright.toml", f"python = {json.dumps(python)}\n{textwrap.dedent(text)}")
        return self

    def git(self, *arguments):
        identity = {
            f"GIT_{role}_{field}": value
            for role in ("AUTHOR", "COMMITTER")
            for field, value in (
                ("NAME", "Test"),
                ("EMAIL", "test@example.org"),
                ("DATE", "2026-03-04T05:06:07Z"),
            )
        }
        env = os.environ | identity | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(["git", *arguments], cwd=self.folder, env=env, text=True)

    def commit(self):
        if not (self.folder / ".git").exists():
            self.git("init", "--quiet")
        self.git("add", "--all", "--", ".", ":!build")
        self.git("commit", "--quiet", "--message", "Change")
        return self

    def start(self, *arguments, env=None, command=WAINWRIGHT, **options):
        own = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "CIBW_"))}
        return subprocess.Popen(
            [*command, *map(str, arguments)],
            cwd=self.folder,
            env=own | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def run(self, *arguments, code=0, given=None, **options):
        started = self.start(*arguments, **options)
        text, _ = started.communicate(given)
        run = Run(started.returncode, text)
        assert run.code == code, run
        assert "Traceback" not in run
        return run

    @property
    def wheels(self):
        return sorted((self.folder / "build/wheels").glob("*.whl"))

    @property
    def wheel(self):
        (wheel,) = self.wheels
        return wheel

    def record(self, wheel=None):
        return json.loads(Path(f"{wheel or self.wheel}.json").read_text())

    def log(self, stage="build", cell=CELL):
        path = self.folder / f"build/logs/{stage}-{cell}.log"
        return path.read_text() if path.exists() else ""

    def wait_for_line(self, line):
        deadline = time.monotonic() + 300
        while not re.search(f"^{line}$", self.log(), re.MULTILINE):
            assert time.monotonic() < deadline, self.log()
            time.sleep(0.1)

    def evaluate(self, expression="native.value()"):
        """Imports the wheel's module in a new interpreter."""
        target = self.folder.parent / f"unpacked-{uuid.uuid4()}"
        with zipfile.ZipFile(self.wheel) as archive:
            archive.extractall(target)
        script = f"import native; print({expression})"
        return subprocess.check_output(
            [sys.executable, "-c", script], cwd=target, text=True
        ).strip()


def eventually(condition, seconds=60, explain=str, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(pause)
    return found


def member(wheel, suffix):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(suffix))
        return archive.read(name)


def sbom_of(wheel, name="wainwright"):
    """Checked against CycloneDX's own schema."""
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    text = member(wheel, f".dist-info/sboms/{name}.cdx.json").decode()
    version = SchemaVersion.from_version(json.loads(text)["specVersion"])
    assert JsonStrictValidator(version).validate_str(text) is None
    return json.loads(text)


def make_wheel(folder, name="demo-1.0-py3-none-any.whl", files=(), metadata=None, record=None):
    """A valid wheel, unless `metadata` or `record` (a function of RECORD's text) spoils it."""
    from hashlib import sha256

    from packaging.tags import parse_tag

    from wainwright.formats.wheel import record_hash

    project, version, tags = name.removesuffix(".whl").split("-", 2)
    info = f"{project}-{version}.dist-info"
    metadata = metadata or f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
    declared = "".join(f"Tag: {tag}\n" for tag in parse_tag(tags))
    members = {
        **dict(files),
        f"{info}/METADATA": metadata.encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\n{declared}".encode(),
    }
    rows = (
        f'"{path}",{record_hash("sha256", sha256(data).digest())},{len(data)}\n'
        for path, data in members.items()
    )
    listing = f"{''.join(rows)}{info}/RECORD,,\n"
    members[f"{info}/RECORD"] = (record(listing) if record else listing).encode()
    with zipfile.ZipFile(folder / name, "w") as archive:
        for path, data in members.items():
            archive.writestr(path, data)
    return folder / name
