"""Reads and reruns the jobs of a GitHub Actions workflow. No code of the pull request runs here."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from wainwright.bot import selection
from wainwright.bot.definition import Definition
from wainwright.bot.forge import Backend, BusyError, Pull, RefusedError, Result, Run
from wainwright.bot.markdown import code, link
from wainwright.bot.reports import MAX_BYTES, Report, last_lines, read_archive
from wainwright.bot.rest import unless_missing
from wainwright.formats.attempt import State
from wainwright.jobs.graph import Jobs
from wainwright.jobs.matrices import SUMMARY, hosted, with_matrix_needs
from wainwright.util.errors import ForgeError
from wainwright.util.forge_api import Api, Query

_CONCLUSIONS: dict[str, State] = {
    "success": "passed",
    "neutral": "passed",
    "skipped": "skipped",
    "cancelled": "interrupted",
    "timed_out": "timed-out",
}


class Actions(Backend):
    """GitHub starts and stops its own runs, and shows its own checks."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def run(self, pull: Pull, definition: Definition) -> Run | None:
        for found in self._runs(pull, definition, {"event": "pull_request", "head_sha": pull.head}):
            # Anyone can open a pull request of their own on the same commit.
            source = found["head_repository"] and found["head_repository"]["full_name"]
            if (source, found["head_branch"]) == (pull.head_repository, pull.head_branch):
                return self._read(pull, definition, found)
        return None

    def base_run(self, pull: Pull, definition: Definition, jobs: Collection[str]) -> Run | None:
        query = {"event": "push", "branch": pull.base_branch, "status": "completed"}
        for found in self._runs(pull, definition, query):
            if found["conclusion"] in ("success", "failure"):
                return self._read(pull, definition, found)
        return None

    def release(self, pull: Pull, run: Run) -> None:
        raise RefusedError(f"A maintainer has to approve {link('the run', run.url)} first.")

    def start(self, pull: Pull, run: Run, jobs: Collection[str]) -> list[str]:
        rerun = selection.smallest_rerun(run, jobs)
        actions = f"repos/{pull.repository}/actions"
        if isinstance(rerun.what, Result):
            path = f"jobs/{rerun.what.id}/rerun"
        else:
            path = f"runs/{run.id}/{'rerun' if rerun.what == 'all' else 'rerun-failed-jobs'}"
        try:
            self._api.send("POST", f"{actions}/{path}")
        except ForgeError as error:
            # "Busy" and "forbidden" are both 403, in words that are not documented.
            now = self._api.get(f"{actions}/runs/{run.id}")
            if now["status"] != "completed" or now["run_attempt"] != run.attempt:
                raise BusyError(str(error)) from None
            raise RefusedError(f"GitHub refused the rerun: {code(str(error))}") from None
        return rerun.jobs

    def report(self, pull: Pull, run: Run, result: Result) -> Report:
        actions = f"repos/{pull.repository}/actions"
        query = {"name": f"report-{result.name}-attempt-{result.attempt}"}
        # A job that crashed leaves none.
        artifact = next(
            self._api.each(f"{actions}/runs/{run.id}/artifacts", query, "artifacts"), None
        )
        try:
            with unless_missing():
                if artifact:
                    path = f"{actions}/artifacts/{artifact['id']}/zip"
                    return read_archive(self._api.download(path, MAX_BYTES), result.name)
            with unless_missing():
                log = self._api.download(f"{actions}/jobs/{result.id}/logs", MAX_BYTES)
                return Report(log=last_lines(_up_to_error(log)))
        except ForgeError as error:
            if error.status != 413:
                raise
            return Report(problems=(str(error),))
        return Report()

    def _runs(self, pull: Pull, definition: Definition, query: Query) -> list[Any]:
        """The newest come first."""
        path = f"repos/{pull.repository}/actions/workflows/{definition.settings.workflow}/runs"
        with unless_missing():
            return list(self._api.get(path, query)["workflow_runs"])
        return []

    def _read(self, pull: Pull, definition: Definition, found: Any) -> Run:
        path = f"repos/{pull.repository}/actions/runs/{found['id']}/jobs"
        listed = list(self._api.each(path, {"filter": "all", "per_page": 100}, "jobs"))
        expected, entries = hosted(definition.jobs).names, defaultdict(list)
        for entry in _expanded(listed, expected):
            entries[entry["name"]].append(entry)
        results = {name: _result(each) for name, each in entries.items() if name != SUMMARY}
        attempt, is_busy = found["run_attempt"], found["status"] != "completed"
        if is_busy:
            everything = with_matrix_needs(definition.narrowed([*expected, *results]))
            results = _with_unlisted(results, everything, attempt)
        jobs = definition.narrowed(results)
        # In a matrix, GitHub starts a job whose own need has failed, and wainwright then blocks it.
        for name in jobs.with_dependants(name for name in results if results[name].has_failed):
            is_held_back = any(results[need].state != "passed" for need in jobs[name].needs)
            if is_held_back and results[name].state in ("failed", "skipped"):
                results[name] = replace(results[name], state="blocked")
        return Run(
            commit=found["head_sha"],
            attempt=attempt,
            results={name: results[name] for name in jobs.names},
            jobs=jobs,
            is_busy=is_busy,
            is_held=found["conclusion"] == "action_required",
            id=str(found["id"]),
            url=found["html_url"],
            created=datetime.fromisoformat(found["created_at"]),
        )


def _expanded(entries: list[Any], names: Collection[str]) -> Iterator[Any]:
    """A matrix that was skipped is listed once, with the expression still in its name."""
    listed = {(entry["name"], entry["run_attempt"]) for entry in entries}
    for entry in entries:
        start, expression, _ = entry["name"].partition("${{")
        if not expression:
            yield entry
        for name in names if expression else ():
            if name.startswith(f"{start}cp3") and (name, entry["run_attempt"]) not in listed:
                yield entry | {"name": name}


def _up_to_error(log: bytes) -> bytes:
    """A job's log goes on after its failure, with the runner's tidying up."""
    before, mark, after = log.rpartition(b"##[error]")
    told = before + after.partition(b"\n")[0] if mark else log
    return re.sub(rb"(?m)^\d{4}-[\d:.T-]{1,30}Z ", b"", told[-65_536:])


def _state(entry: Any) -> State:
    if entry["status"] == "completed":
        return _CONCLUSIONS.get(entry["conclusion"], "failed")
    return "running" if entry["status"] == "in_progress" else "waiting"


def _result(entries: list[Any]) -> Result:
    """An attempt also lists the jobs that it did not rerun. Only their start time tells."""
    entries = sorted(entries, key=lambda entry: entry["run_attempt"])
    tries: dict[object, Any] = {}
    for entry in entries:
        is_over = entry["status"] == "completed"
        tries.setdefault((is_over and entry["started_at"]) or entry["id"], entry)
    *earlier, last = tries.values()
    return Result(
        name=last["name"],
        state=_state(last),
        attempt=last["run_attempt"],
        earlier=tuple(map(_state, earlier)),
        id=entries[-1]["id"],
        url=last["html_url"],
    )


def _with_unlisted(listed: dict[str, Result], jobs: Jobs, attempt: int) -> dict[str, Result]:
    """A job is not listed in an attempt until all that it needs has finished."""
    begun = [name for name, result in listed.items() if result.attempt == attempt]
    coming = jobs.names if attempt == 1 else jobs.with_dependants(begun)
    unlisted = (name for name in coming if name not in begun)
    return listed | {name: Result(name=name, state="waiting", attempt=attempt) for name in unlisted}
