"""Times adding one wheel to a large index, beside dumb-pypi, and measures memory.

    python benchmarks/index_speed.py

Both tools run as whole processes, start-up included, on the same list of files. The files that
are already listed do not exist: neither tool may need them. Exits with 1 if a target is missed.
"""

import argparse
import hashlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wainwright.formats.manifest import FORMAT, File, Manifest
from wainwright.formats.wheel import record_hash

PYTHONS = ("cp311", "cp312", "cp313", "cp314", "cp315")
LABELS = ("", "+cuda12.9", "+cuda13.0")
UPLOADED = "2026-01-01T00:00:00Z"
MAX_TIME_RATIO = 0.5
MAX_MEMORY_RATIO = 1.25


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(*arguments: object) -> Cost:
    command = [sys.executable, "-m", *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)


def entries(count: int, projects: int) -> Iterator[File]:
    """Releases of 15 wheels each, dealt out among the projects."""
    for number in range(count):
        release, cell = divmod(number, len(PYTHONS) * len(LABELS))
        python, label = PYTHONS[cell // len(LABELS)], LABELS[cell % len(LABELS)]
        project, version = f"project{release % projects}", f"1.0.dev{release}{label}"
        digest = hashlib.sha256(str(number).encode()).hexdigest()
        yield File(
            name=f"{project}-{version}-{python}-{python}-manylinux_2_28_x86_64.whl",
            project=project,
            version=version,
            sha256=digest,
            metadata_sha256=digest,
            size=3_000_000,
            uploaded=UPLOADED,
            channels=("dev",),
            requires_python=">=3.11",
            summary="A package with C++ and CUDA inside",
        )


def write_wheel(folder: Path, version: str, megabytes: int = 1) -> Path:
    tag, info = "cp311-cp311-manylinux_2_28_x86_64", f"project0-{version}.dist-info"
    members = {
        "project0.so": (os.urandom(1 << 20) for _ in range(megabytes)),
        f"{info}/METADATA": [
            f"Metadata-Version: 2.1\nName: project0\nVersion: {version}\n".encode()
        ],
        f"{info}/WHEEL": [f"Wheel-Version: 1.0\nTag: {tag}\n".encode()],
    }
    path, record = folder / f"project0-{version}-{tag}.whl", f"{info}/RECORD,,\n"
    with zipfile.ZipFile(path, "w") as archive:
        for name, chunks in members.items():
            digest = hashlib.sha256()
            with archive.open(name, "w") as member:
                for chunk in chunks:
                    member.write(chunk)
                    digest.update(chunk)
            size = archive.getinfo(name).file_size
            record += f"{name},{record_hash('sha256', digest.digest())},{size}\n"
        archive.writestr(f"{info}/RECORD", record)
    return path


def peer_line(name: str, sha256: str) -> str:
    entry = {"filename": name, "hash": f"sha256={sha256}", "core_metadata": f"sha256={sha256}"}
    return json.dumps({**entry, "requires_python": ">=3.11", "upload_timestamp": 0}) + "\n"


def speed(folder: Path, count: int, projects: int, rounds: int) -> bool:
    files = tuple(entries(count, projects))
    site, before, after = folder / "site", folder / "before.jsonl", folder / "after.jsonl"
    site.mkdir()
    (site / "manifest.json").write_bytes(Manifest(format=FORMAT, files=files).to_bytes())
    after.write_text("".join(peer_line(file.name, file.sha256) for file in files))
    peer = ["dumb_pypi.main", "--output-dir", folder / "peer", "--packages-url", "../../files"]
    peer += ["--package-list-json", after]

    our_whole = run("wainwright", "publish", "--to", site, "--url", "https://example.org").seconds
    peer_whole = run(*peer).seconds
    ours, theirs = [], []
    for number in range(rounds):
        wheel = write_wheel(folder, f"2.0.dev{number}")
        before.write_text(after.read_text())
        after.write_text(before.read_text() + peer_line(wheel.name, "0" * 64))
        ours.append(run("wainwright", "publish", wheel, "--to", site).seconds)
        theirs.append(run(*peer, "--previous-package-list-json", before).seconds)
    our_one, peer_one = statistics.median(ours), statistics.median(theirs)

    print(f"{count:,} files in {projects} project(s)")
    for title, mine, other in (
        ("render all", our_whole, peer_whole),
        ("add one wheel", our_one, peer_one),
    ):
        print(f"  {title:<14} {mine:6.2f} s   dumb-pypi {other:6.2f} s   ratio {mine / other:.2f}")
    return our_one / peer_one <= MAX_TIME_RATIO


def memory(folder: Path, megabytes: int, more: Sequence[str]) -> bool:
    subprocess.run(["git", "init", "--quiet", "--bare", folder / "site.git"], check=True)
    # The receiving git runs as our descendant and is measured with us, so it must stream too.
    with (folder / "site.git/config").open("a") as config:
        config.write("[core]\nbigFileThreshold=1m\npackedGitWindowSize=1m\npackedGitLimit=8m\n")
        config.write("[receive]\nunpackLimit=1\n[uploadpack]\nallowFilter=true\n")
    small, large = write_wheel(folder, "1"), write_wheel(folder, "2", megabytes)
    flat = True
    places = {
        "folder": ["--to", folder / "site"],
        "git": ["--to", f"git+{folder / 'site.git'}@pages"],
        **{each: shlex.split(each) for each in more},
    }
    for kind, options in places.items():
        low, high = (run("wainwright", "publish", w, *options).megabytes for w in (small, large))
        print(
            f"Peak memory, {kind}: {low:.0f} MB for a 1 MB wheel, {high:.0f} MB for {megabytes} MB"
        )
        flat &= high / low <= MAX_MEMORY_RATIO
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(description="Times publishing, beside dumb-pypi.")
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--projects", type=int, nargs="*", default=[1, 200])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--large-wheel", type=int, default=500, metavar="MB")
    parser.add_argument(
        "--also", action="append", default=[], metavar="'--to SITE ...'", help="an empty site"
    )
    options = parser.parse_args()
    # Memory goes first: a child's peak starts from this process's size when it was forked.
    with tempfile.TemporaryDirectory() as folder:
        met = memory(Path(folder), options.large_wheel, options.also)
    for projects in options.projects:
        with tempfile.TemporaryDirectory() as folder:
            met &= speed(Path(folder), options.files, projects, options.rounds)
    sys.exit(0 if met else "a target was missed")


if __name__ == "__main__":
    main()
