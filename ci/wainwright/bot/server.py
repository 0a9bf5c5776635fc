"""Runs the bot as a webhook server: one thread stores events, one handles them, one runs jobs."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from wainwright.bot.actions import Actions
from wainwright.bot.checkouts import Checkouts
from wainwright.bot.database import Database
from wainwright.bot.events import Due
from wainwright.bot.executor import Executor, Stopping
from wainwright.bot.forge import Backend
from wainwright.bot.inbox import Inbox
from wainwright.bot.local import Local
from wainwright.bot.local_runs import Attempts
from wainwright.bot.responder import respond
from wainwright.bot.rest import Gitea, GitHub
from wainwright.bot.webhooks import make_app
from wainwright.util.errors import TryLaterError, WainwrightError
from wainwright.util.web import serving

log = logging.getLogger("wainwright.bot")
_IDLE_SECONDS = 0.5
_SECONDS_AFTER_A_FAULT = 10


@contextlib.contextmanager
def served(
    forge: GitHub | Gitea,
    *,
    secret: bytes,
    data: Path,
    host: str,
    port: int,
    public_url: str | None,
    poll: float,
) -> Iterator[str]:
    """Yields the address for the webhook."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_owning(data))
        database = stack.enter_context(contextlib.closing(Database(data / "bot.sqlite")))
        inbox, stopping = Inbox(database), Stopping()
        backend: Backend
        workers: list[tuple[Callable[[], bool], threading.Event]]
        if isinstance(forge, Gitea):
            attempts = Attempts(database, data / "runs")
            backend = Local(forge, attempts, public_url)
            app = make_app(secret, inbox, backend.find_log)
            checkouts = Checkouts(
                data / "git", forge.clone_url, forge.authorization, stopping.check
            )
            executor = Executor(attempts, checkouts, inbox, stopping)
            executor.resume()
            workers = [(executor.work, attempts.changed)]
        else:
            backend, app, workers = Actions(forge.api), make_app(secret, inbox), []
        workers.append(
            (functools.partial(_handle_next, forge, backend, inbox, poll), inbox.changed)
        )
        url = stack.enter_context(serving(app, host=host, port=port))
        for work, wake in workers:
            stack.enter_context(_repeating(work, wake, stopping))
        yield url


@contextlib.contextmanager
def _owning(data: Path) -> Iterator[None]:
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(data / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise WainwrightError(
            f"another bot is using {data}", tip="Stop it, or give this one its own --data."
        ) from None
    with held:
        yield


@contextlib.contextmanager
def _repeating(
    work: Callable[[], bool], wake: threading.Event, stopping: Stopping
) -> Iterator[None]:
    def loop() -> None:
        with contextlib.suppress(Stopping.Stopped):
            while not stopping.is_set():
                wake.clear()
                try:
                    if not work():
                        wake.wait(_IDLE_SECONDS)
                except Exception:
                    # Such as a full disk. What was being worked on is still stored.
                    log.exception("a worker failed, and will try again")
                    stopping.wait(_SECONDS_AFTER_A_FAULT)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        wake.set()
        thread.join()


def _handle_next(forge: GitHub | Gitea, backend: Backend, inbox: Inbox, poll: float) -> bool:
    if (item := inbox.next()) is None:
        return False
    event = item.event
    try:
        busy = respond(forge, backend, event)
    except Exception as error:
        # Even a refusal is tried again, since whoever runs the bot can mend its token.
        pause = inbox.postpone(item, error.seconds if isinstance(error, TryLaterError) else 0)
        then = "Giving up." if pause is None else f"Trying again in {pause:.0f} s."
        if isinstance(error, WainwrightError):
            log.warning("%s: %s. %s", event.repository, error, f"{error.tip or ''} {then}".strip())
        else:
            log.exception("%s: a %s event failed. %s", event.repository, event.kind, then)
        return True
    # GitHub never sends a lost delivery again, so the end of a run is not left to one.
    for pull in busy:
        inbox.add(Due(repository=event.repository, pull=pull), poll)
    inbox.finish(item)
    if not isinstance(event, Due):
        log.info("%s: handled a %s event", event.repository, event.kind)
    return True
