"""Writes the lock that ships with wainwright: `python -m wainwright.toolchain.shipped`."""

from wainwright.cache import Cache
from wainwright.names import DEFAULT_PYTHONS
from wainwright.resources import resource
from wainwright.toolchain.lock import Lock, write_lock
from wainwright.toolchain.pins import SHIPPED_LOCK, Pins
from wainwright.toolchain.prefixes import Prefixes

PLATFORM = "linux-x86_64"
CUDA_VERSIONS = ("12.9", "13.0")


def request_all(prefixes: Prefixes) -> None:
    prefixes.tools()
    prefixes.glibc()
    prefixes.shell()
    for python in DEFAULT_PYTHONS:
        prefixes.python(python)
    for version in CUDA_VERSIONS:
        prefixes.cuda(version)


if __name__ == "__main__":
    cache = Cache()
    pins = Pins(cache, None, on_stale=lambda: None, relock="upgrade")
    request_all(Prefixes(cache, pins, PLATFORM, None))
    write_lock(resource(SHIPPED_LOCK), Lock(pinned=tuple(pins.used.values())))
