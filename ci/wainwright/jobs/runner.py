"""The one way to run jobs: every command chooses some, and hands them to `run_jobs`."""

import contextlib
from collections.abc import Callable, Mapping, Sequence

from wainwright.config import torch
from wainwright.config.settings import Config
from wainwright.formats.attempt import Attempt
from wainwright.jobs import locking, other_platforms, releasing, shell, stages
from wainwright.jobs.context import Context
from wainwright.jobs.graph import Job, Jobs, Kind
from wainwright.jobs.limits import limit_own_memory
from wainwright.jobs.planning import start_order
from wainwright.jobs.scheduler import Listener, Scheduler
from wainwright.jobs.task import Outcome, Task
from wainwright.util.errors import WainwrightError
from wainwright.util.machine import machine_capacity

_WORK: dict[Kind, Callable[[Context, Task], Outcome]] = {
    "build": stages.build,
    "cibuildwheel": other_platforms.run_cibuildwheel,
    "collect": other_platforms.collect,
    "sdist": stages.sdist,
    "test": stages.test,
    "gpu": stages.test,
    "bench": stages.bench,
    "time": stages.time_alone,
    "compare": stages.compare,
    "command": shell.run_command,
    "label": releasing.label,
    "publish": releasing.publish,
    "verify": releasing.verify,
    "lock": locking.pin_cell,
}


def memory_per_job(config: Config) -> int:
    usual = max(config.build.memory_per_cell // 2, torch.MEMORY_PER_JOB * bool(config.torch))
    return int(config.build.memory_per_job or usual)


def run_jobs(
    context: Context,
    jobs: Jobs,
    names: Sequence[str],
    done: Mapping[str, Attempt],
    listener: Listener,
) -> list[Attempt]:
    """`done` has the attempts that stand in for the needs which are not among `names`."""
    options, commit, capacity = context.options, context.commit, machine_capacity()
    config = context.base.config
    per_job, memory = memory_per_job(config), int(config.build.memory_per_cell)
    if not options.untrusted and any(
        jobs[name].kind in ("build", "test", "lock") for name in names
    ):
        # Once, for all jobs. If it fails, each meets the same error, and records it.
        with contextlib.suppress(WainwrightError):
            _ = context.source, context.sandbox

    def work(job: Job, attempts: Mapping[str, Attempt], together: int) -> Outcome:
        if options.untrusted:
            limit_own_memory()
        if any(jobs[name].kind == "command" for name in jobs.with_needs(job.needs)):
            vars(context).pop("source", None)  # That command may have written some.
        threads = capacity.threads(per_job, together, config.build.container.memory)
        task = Task(job=job, jobs=jobs, attempts=attempts, wheels=options.wheels, threads=threads)
        return _WORK[job.kind](context, task)

    return Scheduler(
        jobs=jobs,
        work=work,
        history=context.history,
        listener=listener,
        workers=options.workers or capacity.workers(max(memory, per_job)),
        attempts=dict(done),
        commit=commit.sha if commit and not commit.dirty else None,
        is_untrusted=bool(options.untrusted),
    ).run(start_order(jobs, names, chain_pythons=context.base.may_use_stable_abi))
