"""What each matrix becomes on GitHub Actions."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from wainwright.config.targets import System, is_native
from wainwright.jobs.graph import Job, Jobs
from wainwright.jobs.matrices import Matrix, matrices
from wainwright.util.errors import UsageError

_USUAL = {"linux": "ubuntu-24.04", "windows": "windows-2025", "macos": "macos-15"}
_BY_ARCH = {
    ("linux", "aarch64"): "ubuntu-24.04-arm",
    ("linux", "armv7l"): "ubuntu-24.04-arm",
    ("macos", "x86_64"): "macos-15-intel",
    ("windows", "ARM64"): "windows-11-arm",
}
_GITHUBS = re.compile(r"(ubuntu|windows|macos)-(latest|slim|[\d.]+)(-(arm|intel|x?large))?")
_SET_UP_MINUTES = 10
_MAX_CELLS = 256
_CELL = "${{ matrix.cell }}"


@dataclass(frozen=True, kw_only=True)
class Hosted:
    id: str
    matrix: Matrix
    labels: tuple[str, ...]
    needs: dict[str, bool]
    """By id, whether its jobs need all of that matrix's."""
    downloads: tuple[str, ...]
    """The jobs whose artifacts it takes."""

    @property
    def job(self) -> Job:
        return self.matrix.jobs[0]

    @property
    def cells(self) -> list[str]:
        """Empty for a single job."""
        jobs = self.matrix.jobs
        return [job.cell.name for job in jobs if job.cell] if len(jobs) > 1 else []

    @property
    def name(self) -> str:
        return f"{self.job.kind}-{_CELL}" if self.cells else self.job.name

    @property
    def is_own(self) -> bool:
        """Whether the runner may be the project's own. Any label that is not GitHub's may be."""
        return len(self.labels) > 1 or not _GITHUBS.fullmatch(self.labels[0])

    @property
    def needs_emulator(self) -> bool:
        """A runner of the project's own must bring one, or be that kind of machine."""
        platform, machine = self.job.platform, "aarch64" if "arm" in self.labels[0] else "x86_64"
        is_foreign = (
            platform and platform.system == "linux" and not is_native(platform.arch, machine)
        )
        return bool(is_foreign) and not self.is_own

    @property
    def minutes(self) -> int:
        """Later than wainwright's own timeout, which leaves a log and a report."""
        spare = _SET_UP_MINUTES if self.job.os == "linux" else 0
        return math.ceil(max(job.timeout for job in self.matrix.jobs) / 60) + spare

    @property
    def conditions(self) -> list[str]:
        """One cell's failure must not hold back the others. wainwright blocks only its own."""
        if all(self.needs.values()):
            return []
        tests = {True: "== 'success'", False: "!= 'skipped'"}
        return ["!cancelled()", *(f"needs.{n}.result {tests[w]}" for n, w in self.needs.items())]

    @property
    def pattern(self) -> str:
        # Braces round a single name would be taken literally.
        names = ",".join(self.downloads)
        return f"{{report,files}}-{names if len(self.downloads) == 1 else f'{{{names}}}'}-attempt-*"


def hosted_jobs(jobs: Jobs, every: Jobs) -> list[Hosted]:
    """`every` is the whole graph, whose cells tell the kind of machine."""
    found = matrices(jobs)
    ids = _ids(found)

    def host(matrix: Matrix) -> Hosted:
        first = matrix.jobs[0]
        if len(matrix.jobs) > _MAX_CELLS:
            raise UsageError(f"GitHub runs at most {_MAX_CELLS} cells in a matrix")
        downloads = (
            f"build-{_CELL}"
            if len(matrix.jobs) > 1 and job.cell and need == f"build-{job.cell.name}"
            else need
            for job in matrix.jobs
            for need in job.needs
            if jobs[need].leaves_attempt
        )
        # A build goes on from the objects of an attempt that ran out of time.
        own = f"build-{_CELL}" if len(matrix.jobs) > 1 else first.name
        needs = {
            ids[other]: all(set(other.names) <= set(job.needs) for job in matrix.jobs)
            for other in found
            if not set(other.names).isdisjoint(first.needs)
        }
        return Hosted(
            id=ids[matrix],
            matrix=matrix,
            labels=first.runner or (_runner_for(first, every),),
            needs=needs,
            downloads=tuple(dict.fromkeys([*downloads, *[own] * (first.kind == "build")])),
        )

    return list(map(host, found))


def _ids(found: Sequence[Matrix]) -> dict[Matrix, str]:
    ids, seen = {}, Counter(["publish", "required", "pages", "verify"])
    for matrix in found:
        first = matrix.jobs[0]
        stem = first.kind if first.cell else re.sub(r"[._]", "-", first.name)
        seen[stem] += 1
        ids[matrix] = stem if seen[stem] == 1 else f"{stem}_{seen[stem]}"
    return ids


def _runner_for(job: Job, jobs: Jobs) -> str:
    if job.kind == "cibuildwheel" and job.platform:
        return _BY_ARCH.get((job.os, job.platform.arch), _USUAL[job.os])
    return usual_runner(job.os, jobs)


def usual_runner(system: System, jobs: Jobs) -> str:
    """Command jobs too must be on the cells' kind of machine, or the jobs have other names."""
    is_arm = any(each.cell and each.cell.machine == "aarch64" for each in jobs)
    return _USUAL[system] + "-arm" * (is_arm and system == "linux")
