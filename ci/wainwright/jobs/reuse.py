"""Decides when an earlier attempt can stand in for a new one."""

import contextlib
import functools
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from wainwright.build.source import Source, read_whole_tree
from wainwright.config.fields import Container
from wainwright.config.project import Project
from wainwright.config.pyproject import read_pyproject
from wainwright.formats.attempt import LOG, RECORD, Attempt
from wainwright.jobs import artifacts
from wainwright.jobs.context import Context
from wainwright.jobs.graph import Job, Jobs
from wainwright.jobs.planning import plan
from wainwright.jobs.task import Outcome, Task
from wainwright.sandbox.environment import allowed_mounts
from wainwright.util import files
from wainwright.util.errors import WainwrightError

_REUSED = "reused"


def build_inputs(project: Project, source: Source) -> str:
    """While this stays the same, a wheel that a job built need not be built again."""
    tools = read_pyproject(project.root / project.config.package).get("tool", {})
    keys = ("package", "build", "cuda", "variant", "torch")
    settings = [getattr(project.config, key) for key in keys]
    return files.fingerprint(
        source.digest, settings, tools.get("cibuildwheel"), _lock_hash(project)
    )


def _lock_hash(project: Project) -> str | bool:
    lock = project.root / project.config.lock
    return lock.exists() and files.sha256(lock)


def plan_with_history(
    context: Context, jobs: Jobs, chosen: Sequence[str], latest: Mapping[str, Attempt]
) -> tuple[list[str], dict[str, Attempt]]:
    """The jobs to run, and the attempts that are reused. A wheel of other sources never is."""

    @functools.cache
    def inputs() -> str | None:
        with contextlib.suppress(WainwrightError):  # The build meets it too, and records it.
            return build_inputs(context.project, context.source)
        return None

    def is_done(job: Job) -> bool:
        attempt = latest.get(job.name)
        if not attempt or attempt.state != "passed":
            return False
        is_built = job.kind in ("build", "sdist", "cibuildwheel", "collect")
        return not is_built or (attempt.inputs == inputs() and artifacts.has_files(attempt))

    names = plan(jobs, chosen, is_done)
    needs = {need for name in names for need in jobs[name].needs}.difference(names)
    return names, {name: latest[name] for name in needs if name in latest}


def unless_passed(
    context: Context,
    task: Task,
    container: Container,
    more: Callable[[], object],
    run: Callable[[], Outcome],
) -> Outcome:
    """Runs a test or a command, unless its last verdict was a pass on the same inputs.

    Those are the whole tree with its commit and tags, the settings, the mounts, the files of the
    job's needs, and what `more` gives.
    """
    project, inputs = context.project, None
    if not project.untrusted:
        # A tree that cannot be read whole, or that another job is changing, is never reused.
        with contextlib.suppress(WainwrightError, OSError):
            tree = read_whole_tree(project, context.site_folder)
            inputs = files.fingerprint(
                (tree.digest, tree.commit, project.config, _lock_hash(project), more()),
                [files.stamp(mount.source) for mount in allowed_mounts(project, container)],
                list(map(files.sha256, task.needed_files())),
            )
    earlier = context.history.attempts(task.job.name)
    last = next((a for a in earlier if a.state in ("passed", "failed", "timed-out")), None)
    if not (
        context.options.reuse
        and inputs
        and last
        and (last.state, last.inputs) == ("passed", inputs)
    ):
        return replace(run(), inputs=inputs)
    ignored = shutil.ignore_patterns(RECORD, LOG)
    shutil.copytree(last.folder, task.folder, ignore=ignored, dirs_exist_ok=True)
    print(f"Not run: it passed on the same inputs. See {last.log}")
    before = last.summary.removesuffix(_REUSED).rstrip(", ")
    return Outcome(summary=", ".join(filter(None, [before, _REUSED])), inputs=inputs)
