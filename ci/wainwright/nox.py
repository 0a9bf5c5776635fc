"""Offers a project's jobs as nox sessions. A noxfile ends with `wainwright.nox.add_sessions()`."""

import os
import sys
from pathlib import Path

import nox
import nox.registry
from nox.logger import logger

from wainwright.config.project import load_project
from wainwright.jobs.graph import Job
from wainwright.jobs.listing import list_jobs
from wainwright.util.errors import UsageError

__all__ = ["add_sessions"]

_DESCRIPTIONS = {
    "build": "Build and audit the wheel for {cell}.",
    "cibuildwheel": "Build and test the wheels for {platform} with cibuildwheel.",
    "collect": "Label and record the wheels for {platform}.",
    "test": "Test the installed wheel for {cell}.",
    "gpu": "Test the installed wheel for {cell} on a GPU.",
    "bench": "Compare the speed of {cell} with the last published wheel.",
    "sdist": "Make the sdist.",
    "command": "Run: {command}",
}


def add_sessions(folder: str | Path = ".") -> None:
    """Adds a session for each job, with its groups as tags. Plain `nox` runs none of them.

    A session that the noxfile has defined already keeps its name, so a job's command can call it.
    """
    try:
        project = load_project(Path(folder))
        jobs = list_jobs(project)
    except UsageError as error:  # The noxfile's other sessions must still work.
        logger.warning("wainwright's jobs are left out: %s", error)
        return
    taken = nox.registry.get()
    for job in jobs:
        if job.name not in taken:
            _add(job, project.root)


def _add(job: Job, root: Path) -> None:
    def run(session: nox.Session) -> None:
        if os.environ.get("WAINWRIGHT_JOB") == job.name:
            session.error(f"the job {job.name} calls a session that the noxfile does not define")
        with session.chdir(root):
            command = (sys.executable, "-P", "-m", "wainwright", "run", job.name)
            session.run(*command, *session.posargs)

    command = " ".join(str(job.settings and job.settings.command).split())
    cell = job.cell and job.cell.name
    run.__doc__ = _DESCRIPTIONS[job.kind].format(cell=cell, platform=job.platform, command=command)
    nox.session(name=job.name, python=False, tags=list(job.groups), default=False)(run)
