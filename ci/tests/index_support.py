"""Small real distributions, sites and installers, for the tests of the index."""

import contextlib
import hashlib
import io
import itertools
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import uuid
import venv
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote, urljoin, urlsplit

import uv
from packaging.tags import sys_tags

from wainwright.formats.comparison import Comparison, comparison_path, write_comparison
from wainwright.formats.record import WheelRecord, write_record
from wainwright.formats.wheel import record_hash
from wainwright.index.app import served
from wainwright.index.catalog import Catalog
from wainwright.index.install_commands import install_command
from wainwright.index.links import links_in
from wainwright.index.published import published_manifest
from wainwright.util import files

NATIVE = str(next(iter(sys_tags())))
PURE = "py3-none-any"


def make_wheel(
    folder: Path,
    version: str = "1.0",
    *,
    name: str = "demo",
    tag: str = NATIVE,
    origin: str = "ours",
    headers: str = "",
    payload: bytes = b"",
    members: Mapping[str, bytes] = {},
) -> Path:
    """A wheel whose module holds `origin`, so that an install shows where it came from."""
    info = f"{name}-{version}.dist-info"
    members = {
        **members,
        f"{name}.py": f"ORIGIN = {origin!r}\n".encode(),
        f"{name}.bin": payload,
        f"{info}/METADATA": _metadata(name, version, headers),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode(),
    }
    rows = [
        f"{member},{record_hash('sha256', hashlib.sha256(data).digest())},{len(data)}\n"
        for member, data in members.items()
    ]
    members[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(zipfile.ZipInfo(member), data)
    return path


def make_sdist(
    folder: Path, version: str = "1.0", *, name: str = "demo", headers: str = ""
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}.tar.gz"
    data = _metadata(name, version, headers)
    member = tarfile.TarInfo(f"{name}-{version}/PKG-INFO")
    member.size = len(data)
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(member, io.BytesIO(data))
    return path


def _metadata(name: str, version: str, headers: str) -> bytes:
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}\n".encode()


def add_record(
    wheel: Path,
    *,
    cell: str = "cp311-cpu",
    result: str = "passed",
    gpu: bool | None = None,
    **report: Any,
) -> Path:
    """Puts a record beside the wheel. `report` overrides fields of pytest-leeway's report."""
    seconds = report.pop("seconds", 1.0)
    leeway = {"version": 1, "summary": {"passed": 3}, "closest": [], "tests": [], **report}
    tests = {"result": result, "seconds": seconds, "sandbox": "host", "leeway": leeway}
    tests["gpu"] = gpu
    record = {
        "wheel": wheel.name,
        "sha256": files.sha256(wheel),
        "commit": "c0ffee" * 6 + "c0ff",
        "dirty": False,
        "platform": "linux-x86_64",
        "variant": cell.partition("-")[2],
        "cells": [cell],
        "builder": "host",
        "toolchain": {},
        "build_requirements": [],
        "gpu_architectures": [],
        "tests": {cell: tests},
    }
    write_record(wheel, WheelRecord.model_validate(record))
    return wheel


def make_comparison(
    base: Path | None, head: Path, ratios: Mapping[str, float | str], cpu: str = "A", **fields: Any
) -> Comparison:
    """`ratios` gives each benchmark's ratio, or its verdict where it has none."""

    def build(wheel: Path) -> dict[str, object]:
        known = {"wheel": wheel.name, "version": wheel.name.split("-")[1], "import_seconds": 0.1}
        return {**known, "sha256": files.sha256(wheel), "size": wheel.stat().st_size}

    def finding(name: str, ratio: float | str) -> dict[str, object]:
        known = {"name": name, "threshold": 0.05, "head_seconds": 0.001}
        if isinstance(ratio, str):
            return {**known, "verdict": ratio}
        verdict = "slower" if ratio > 1.05 else "faster" if ratio < 0.95 else "same"
        return {
            **known,
            "verdict": verdict,
            "ratio": ratio,
            "low": ratio / 1.02,
            "high": ratio * 1.02,
        }

    known = {
        "base": base and build(base),
        "head": build(head),
        "cell": "cp311-cpu",
        "hardware": {"machine": "x86_64", "cpu": cpu, "cores": 2},
        "seconds": 1,
        "benchmarks": [finding(*each) for each in ratios.items()],
    }
    return Comparison.model_validate(known | fields)


def add_comparison(base: Path | None, head: Path, *arguments: Any, **fields: Any) -> Path:
    write_comparison(comparison_path(head), make_comparison(base, head, *arguments, **fields))
    return head


def contents(folder: Path) -> dict[str, bytes]:
    """What a site's folder holds, without its hidden files."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("[!.]*")}
    return {key: path.read_bytes() for key, path in paths.items() if path.is_file()}


def listed(held: Mapping[str, bytes], page: str) -> list[str]:
    """The names of the distributions that a page links to."""
    targets = [link["href"] for link in links_in(held[page].decode())]
    return sorted(unquote(t.partition("#")[0]).rpartition("/")[2] for t in targets if "#sha" in t)


def dead_links(held: Mapping[str, bytes]) -> list[str]:
    """Links that lead nowhere, from the front page, installers' pages and all that they reach."""
    pending = [key for key in held if key.startswith(("index.html", "whl/", "json/"))]
    seen, dead = set(pending), []
    while pending:
        key = pending.pop()
        targets = []
        if key.startswith("json/"):
            targets = [file["url"] for file in json.loads(held[key]).get("files", [])]
        elif key.endswith((".html", ".xml", "/")):
            targets = [link["href"] for link in links_in(held[key].decode())]
        elif key.endswith(".whl"):
            targets = [f"{key.rpartition('/')[2]}.metadata"]
        for target in targets:
            url = urlsplit(urljoin(f"http://site/{key}", target))
            path = unquote(url.path)[1:] + ("index.html" if url.path.endswith("/") else "")
            if url.netloc == "site" and path not in seen:
                seen.add(path)
                (pending if path in held else dead).append(path)
    return dead


def git(*arguments: object) -> bytes:
    return subprocess.run(["git", *map(str, arguments)], capture_output=True, check=True).stdout


@contextlib.contextmanager
def static_host(folder: Path, *, missing: int = 404, html: str = "text/html") -> Iterator[str]:
    """A plain file server that knows nothing of wainwright."""

    class Handler(SimpleHTTPRequestHandler):
        extensions_map: ClassVar = {".html": html}

        def log_message(self, *_: object) -> None:
            pass

        def send_error(self, code: int, *_: object) -> None:
            super().send_error(missing if code == 404 else code)

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class FolderSite:
    def __init__(self, folder: Path) -> None:
        self.to = str(folder)

    def contents(self) -> dict[str, bytes]:
        return contents(Path(self.to))

    def history(self) -> object:
        """Differs after any write, even of the same bytes."""
        return {key: Path(self.to, key).stat().st_mtime_ns for key in self.contents()}

    def hosted(self) -> AbstractContextManager[str]:
        return served(self.to)


class GitSite:
    def __init__(self, folder: Path) -> None:
        self.repository = folder
        git("init", "--bare", "--template=", folder)
        git("-C", folder, "config", "uploadpack.allowFilter", "true")
        self.to = f"git+{folder.as_uri()}@pages"

    def contents(self) -> dict[str, bytes]:
        if not self.history():
            return {}
        archive = io.BytesIO(git("-C", self.repository, "archive", "--format=zip", "-0", "pages"))
        with zipfile.ZipFile(archive) as tree:
            return {key: tree.read(key) for key in tree.namelist() if not key.endswith("/")}

    def history(self) -> object:
        return git("-C", self.repository, "for-each-ref")

    @contextlib.contextmanager
    def hosted(self) -> Iterator[str]:
        """As Pages does: a checkout, under the repository's name."""
        with tempfile.TemporaryDirectory() as root, static_host(Path(root)) as url:
            git("clone", "--branch=pages", self.repository, Path(root, "project"))
            yield f"{url}/project"


class BucketSite:
    def __init__(self, client: Any) -> None:
        self.client = client
        self.bucket = f"b{uuid.uuid4().hex}"
        client.create_bucket(Bucket=self.bucket)
        client.put_bucket_versioning(
            Bucket=self.bucket, VersioningConfiguration={"Status": "Enabled"}
        )
        public = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": [f"arn:aws:s3:::{self.bucket}", f"arn:aws:s3:::{self.bucket}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [public]})
        client.put_bucket_policy(Bucket=self.bucket, Policy=policy)
        self.to = f"s3://{self.bucket}/some/prefix"
        self.url = f"{client.meta.endpoint_url}/{self.bucket}/some/prefix"

    def contents(self) -> dict[str, bytes]:
        keys = self.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        return {
            key.removeprefix("some/prefix/"): self.client.get_object(Bucket=self.bucket, Key=key)[
                "Body"
            ].read()
            for key in (entry["Key"] for entry in keys)
        }

    def history(self) -> object:
        versions = self.client.list_object_versions(Bucket=self.bucket).get("Versions", [])
        return {
            v["Key"].removeprefix("some/prefix/"): v["VersionId"] for v in versions if v["IsLatest"]
        }

    def hosted(self) -> AbstractContextManager[str]:
        return contextlib.nullcontext(self.url)


class User:
    """A new environment with real pip and uv. Their usual index is `elsewhere`, or none."""

    def __init__(self, folder: Path, elsewhere: str | None = None) -> None:
        venv.create(folder, symlinks=True)
        self.packages = next(folder.glob("lib/*/site-packages"))
        (self.packages / "pip").symlink_to(Path(find_spec("pip").origin).parent)
        (folder / "bin/uv").symlink_to(uv.find_uv_bin())
        (folder / "empty").mkdir()
        self.folder = folder
        usual = elsewhere or (folder / "empty").as_uri()
        self.environment = {
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.defpath}",
            "HOME": str(folder),
            "VIRTUAL_ENV": str(folder),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_INDEX_URL": usual,
            "UV_NO_CONFIG": "1",
            "UV_NO_CACHE": "1",
            "UV_DEFAULT_INDEX": usual,
        }

    def run(self, line: str, *, succeeds: bool = True) -> str:
        done = subprocess.run(
            f'pip() {{ python -m pip "$@"; }}; {line}',
            shell=True,
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    def has(self, name: str = "demo") -> tuple[str, str]:
        """The installed version, and where it came from."""
        (info,) = self.packages.glob(f"{name}-*.dist-info")
        origin = (self.packages / f"{name}.py").read_text().split("'")[1]
        return info.name.removesuffix(".dist-info").partition("-")[2], origin


def start(work: Callable[[], object], *, die_at_step: int | None = None) -> BaseProcess:
    """Runs the work in another process, which may be killed just before one of its effects."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["wainwright.index", "boto3"])
    process = context.Process(target=_work, args=(work, dict(os.environ), die_at_step))
    process.start()
    return process


def _work(work: Callable[[], object], environment: dict[str, str], die_at_step: int | None) -> None:
    steps = itertools.count()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "http.client.send":
            effect = isinstance(arguments[1], bytes) and arguments[1].startswith(
                (b"PUT", b"DELETE")
            )
        else:
            # A removal by descriptor is rmtree's, in a temporary folder.
            effect = event in ("os.rename", "subprocess.Popen") or (
                event == "os.remove" and arguments[1] == -1
            )
        if effect and next(steps) == die_at_step:
            os.kill(os.getpid(), signal.SIGKILL)

    os.environ.clear()
    os.environ.update(environment)
    sys.addaudithook(on_event)
    work()


def command(site, url, tool="pip", *, pinned=None, **wanted):
    """That of the first offer with the wanted fields, among the newest or of one release."""
    catalog = Catalog(published_manifest(site))
    wanted = {"project": "demo", "channel": "stable", "variant": "cpu"} | wanted
    files = [file for file in catalog.files[wanted["project"]] if pinned in (None, file.release)]
    offer = next(o for o in catalog.offers_among(files) if wanted.items() <= vars(o).items())
    return install_command(url, catalog, offer, tool, pinned=bool(pinned))
