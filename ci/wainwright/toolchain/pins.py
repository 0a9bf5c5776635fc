"""Answers a request for packages from the lock if it can, and by resolving if it cannot."""

import threading
from collections.abc import Callable, Iterable
from typing import Literal

from wainwright import files
from wainwright.cache import Cache
from wainwright.resources import resource
from wainwright.toolchain.lock import Lock, Pinned, Request, read_lock

SHIPPED_LOCK = "wheels/toolchain.lock"
Resolver = Callable[[tuple[str, ...]], dict[str, str]]
"""Turns requirements into file names and their hashes."""
Relock = Literal["keep", "upgrade"]
"""While a lock is being written: whether what is pinned already stays."""


def shipped_lock() -> Lock:
    """The toolchains that this release of wainwright was tested with."""
    return read_lock(resource(SHIPPED_LOCK)) or Lock()


class Pins:
    """Looks in the project's lock, then wainwright's own, then what earlier runs resolved."""

    def __init__(
        self,
        cache: Cache,
        lock: Lock | None,
        *,
        on_stale: Callable[[], None],
        relock: Relock | None = None,
        scope: str = "",
    ) -> None:
        """What a backend asks for late is remembered only for runs with the same `scope`."""
        self._scope = scope
        self._cache = cache
        self._lock = lock
        shipped = shipped_lock()
        self._toolchains = shipped if relock else lock or shipped
        self._known = [] if relock == "upgrade" else [*filter(None, [lock]), shipped]
        self._on_stale = on_stale
        self._reuse_resolved = relock is None
        self._guard = threading.Lock()
        self._resolving: dict[Request, threading.Lock] = {}
        self.used: dict[Request, Pinned] = {}

    def has_toolchain(self, platform: str) -> bool:
        return self._toolchains.has_toolchain(platform)

    def get(self, request: Request, resolve: Resolver, late: Iterable[str] = ()) -> Pinned:
        """`late` adds to the request's requirements, now and for all who ask later."""
        with self._guard:
            resolving = self._resolving.setdefault(request, threading.Lock())
        with resolving:
            pinned = self.used.get(request) or self._look_up(request)
            wanted = tuple(sorted({*late, *(pinned.late if pinned else ())}))
            if pinned is None or wanted != pinned.late:
                found = dict(sorted(resolve((*request.requires, *wanted)).items()))
                pinned = Pinned(**request.model_dump(), late=wanted, files=found)
                self._remember(pinned)
            if self._reuse_resolved and self._lock and self._lock.find(request) != pinned:
                self._on_stale()
            self.used[request] = pinned
            return pinned

    def _look_up(self, request: Request) -> Pinned | None:
        for lock in self._known:
            if pinned := lock.find(request):
                return pinned
        for scope in (self._scope, "") if self._reuse_resolved else ():
            if text := self._cache.recall(_key(request, scope)):
                return Pinned.model_validate_json(text)
        return None

    def _remember(self, pinned: Pinned) -> None:
        key = _key(pinned.request, self._scope if pinned.late else "")
        self._cache.remember(key, pinned.model_dump_json())


def _key(request: Request, scope: str) -> str:
    return files.fingerprint(request.model_dump(), scope)
