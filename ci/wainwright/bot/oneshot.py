"""Handles one event in a GitHub workflow, where there is no server to come back later."""

import time
from collections.abc import Callable

from wainwright.bot.actions import Actions
from wainwright.bot.events import Due, Event
from wainwright.bot.responder import respond
from wainwright.bot.rest import GitHub
from wainwright.util.errors import TryLaterError

_TRIES = 5


def handle(
    forge: GitHub, event: Event, *, wait: float, poll: float, say: Callable[[str], None]
) -> None:
    """Stays for up to `wait` seconds with a rerun, whose end starts no workflow.

    The end of a run's first attempt does start one, which serves any request left waiting.
    """
    backend, deadline = Actions(forge.api), time.monotonic() + wait
    pending, failures = [event], 0
    while pending:
        try:
            busy = respond(forge, backend, pending[0])
        except TryLaterError as error:
            failures += 1
            pause = max(error.seconds, min(2.0**failures, poll))
            if failures == _TRIES or time.monotonic() + pause > deadline:
                raise
            say(f"{error}. Trying again in {pause:.0f} s.")
            time.sleep(pause)
            continue
        reruns = [pull for pull, run in busy.items() if run.attempt > 1]
        pending, failures = pending[1:], 0
        if reruns and time.monotonic() + poll > deadline:
            say("The rerun is still going. Asking for `status` brings the summary up to date.")
        elif reruns:
            pending += [Due(repository=event.repository, pull=pull) for pull in reruns]
            time.sleep(poll)
