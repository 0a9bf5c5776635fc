"""Carries out a generated workflow: each job in a new folder, with only artifacts between them."""

import graphlib
import os
import re
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from wainwright.util.cache import Cache

# What a real runner downloads. Wheels, pins and compiled objects are not among it.
DOWNLOADED = ("toolchains", "conda", "downloads", "requirements", "locks")
_SET_UP = ("setup-python", "cache", "configure-pages")


def expand_braces(pattern):
    """As minimatch does, which leaves braces with no comma alone."""
    if not (found := re.search(r"\{([^{}]*,[^{}]*)\}", pattern)):
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    return [each for part in found[1].split(",") for each in expand_braces(before + part + after)]


def evaluate(expression, values):
    """GitHub's expressions, as far as the workflows use them."""
    tokens = r"'[^']*'|&&|\|\||!(?!=)|[a-zA-Z][\w.*-]*"
    words = {"&&": "and", "||": "or", "!": "not "}
    python = re.sub(
        tokens, lambda m: m[0] if m[0][0] == "'" else words.get(m[0], f"_[{m[0]!r}]"), expression
    )
    functions = {
        "always": lambda: True,
        "cancelled": lambda: False,
        "contains": lambda items, item: item in items,
        "format": str.format,
        "join": lambda items, separator: separator.join(items),
    }
    return eval(f"({python})", {"_": functions | values})


def fill(text, values):
    return re.sub(r"\$\{\{ (.*?) }}", lambda m: str(evaluate(m[1], values)), str(text))


def is_wanted(node, values, so_far_so_good):
    condition = re.sub(r"^\$\{\{ | }}$", "", node.get("if", "always"))
    return (so_far_so_good or "()" in condition) and evaluate(condition, values)


class WorkflowRun:
    """`results` and `logs` are by the name that GitHub shows."""

    def __init__(self, project, name, folder, *, ref_type="branch"):
        self.project, self.folder = project, folder
        self.jobs = self._read(f"workflows/{name}")["jobs"]
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir(parents=True)
        self.results, self.logs = {}, {}
        self.values = {
            "github.server_url": f"file://{folder.parent}",
            "github.repository": "forge.git",
            "github.event.repository.private": True,
            "github.token": "github-token",
            "github.ref_type": ref_type,
            "github.ref_name": "main",
            "github.run_attempt": 1,
            "inputs.accept": "",
        }

    def _read(self, name):
        return yaml.safe_load((self.project.folder / ".github" / name).read_text())

    def _members(self, key):
        job = self.jobs[key]
        cells = job.get("strategy", {}).get("matrix", {}).get("cell", [None])
        return {fill(job["name"], {"matrix.cell": cell}): cell for cell in cells}

    def _values(self, key):
        def result(need):
            seen = {self.results[name] for name in self._members(need)}
            worst = min(seen, key=["failure", "skipped", "success"].index)
            return (
                "success"
                if worst == "failure" and self.jobs[need].get("continue-on-error")
                else worst
            )

        needs = {f"needs.{need}.result": result(need) for need in self.jobs[key].get("needs", ())}
        return self.values | needs | {"needs.*.result": list(needs.values())}

    def run_all(self):
        needs = {key: job.get("needs", ()) for key, job in self.jobs.items()}
        for key in graphlib.TopologicalSorter(needs).static_order():
            values = self._values(key)
            for name in self._members(key):
                self.results[name] = "skipped"
                if is_wanted(self.jobs[key], values, set(values["needs.*.result"]) <= {"success"}):
                    self.run(name)
        return self

    def rerun(self, name):
        self.values["github.run_attempt"] += 1
        return self.run(name)

    def run(self, name):
        (key,) = (key for key in self.jobs if name in self._members(key))
        machine = self.folder / name
        shutil.rmtree(machine, ignore_errors=True)
        for folder in ("checkout", "temp/cache/v1"):
            (machine / folder).mkdir(parents=True)
        for kind in DOWNLOADED if key != "publish" else ():
            (Cache().root / kind).mkdir(parents=True, exist_ok=True)
            (machine / "temp/cache/v1" / kind).symlink_to(Cache().root / kind)
        self.results[name], self.logs[name] = "success", ""
        own = {"matrix.cell": self._members(key)[name], "runner.temp": str(machine / "temp")}
        self._steps(name, self.jobs[key]["steps"], self._values(key) | own, {})
        for output, text in self.jobs[key].get("outputs", {}).items():
            self.values[f"needs.{key}.outputs.{output}"] = fill(text, self.values)
        return self.results[name]

    def _steps(self, name, steps, values, env):
        for step in steps:
            action = step.get("uses", "").partition("@")[0].rpartition("/")[2]
            is_set_up = action in _SET_UP or "Install" in step.get("name", "")
            if is_set_up or not is_wanted(step, values, self.results[name] == "success"):
                continue
            inputs, more = (
                {k: fill(v, values) for k, v in step.get(table, {}).items()}
                for table in ("with", "env")
            )
            if step.get("uses", "").startswith("./"):
                shared = self._read(f"../{step['uses']}/action.yml")
                given = {f"inputs.{key}": inputs.get(key, "") for key in shared["inputs"]}
                self._steps(name, shared["runs"]["steps"], values | given, more)
            elif action:
                getattr(self, f"_{action.replace('-', '_')}")(
                    inputs, self.folder / name / "checkout"
                )
            else:
                self._command(name, step["run"], env | more, step.get("shell"))

    def _command(self, name, script, env, shell=None):
        machine = self.folder / name
        env = env | {"GITHUB_RUN_ATTEMPT": str(self.values["github.run_attempt"])}
        own = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "WAINWRIGHT_"))}
        own["PATH"] = f"{Path(sys.executable).parent}:{own['PATH']}"
        own["XDG_CACHE_HOME"] = str(machine / "temp/users-cache")
        done = subprocess.run(
            ["python", "-c", script] if shell == "python" else ["bash", "-ec", script],
            cwd=machine / "checkout",
            env=own | {"RUNNER_TEMP": str(machine / "temp")} | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.logs[name] += done.stdout
        if done.returncode:
            self.results[name] = "failure"

    def _checkout(self, inputs, checkout):
        depth = f"--depth={inputs.get('fetch-depth', 1)}"
        tags = [] if inputs.get("fetch-tags") else ["--no-tags"]
        source = (
            ["-b", inputs["ref"], self.folder.parent / "forge.git"] if "ref" in inputs else ["."]
        )
        self.project.git("clone", "--quiet", "--no-local", depth, *tags, *source, checkout)

    def _upload_pages_artifact(self, inputs, checkout):
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(checkout / inputs["path"], self.folder.parent / "artifact-7", ignore=hidden)

    def _upload_artifact(self, inputs, checkout):
        """As on GitHub, a name can be used once."""
        if Path(inputs["path"]).exists():
            shutil.copytree(inputs["path"], self.artifacts / inputs["name"])

    def _download_artifact(self, inputs, checkout):
        for artifact in self.artifacts.iterdir():
            if any(fnmatchcase(artifact.name, each) for each in expand_braces(inputs["pattern"])):
                shutil.copytree(artifact, Path(inputs["path"], artifact.name))
