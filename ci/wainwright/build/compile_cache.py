"""ccache, which keeps each object as it is compiled, and tells how many there have been."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from wainwright.build.inputs import Inputs
from wainwright.build.source import Source
from wainwright.sandbox.workspace import TOOLS_ROOT, Workspace
from wainwright.util import files
from wainwright.util.cache import Cache
from wainwright.util.text import PROGRESS, counted

log = logging.getLogger(__name__)

_STATISTICS = "compiled.log"
_OBJECT = re.compile(rb"^(cache_miss|direct_cache_hit|preprocessed_cache_hit)$", re.MULTILINE)
_MAX_STATISTICS = 256 * 1024**2
_SECONDS_BETWEEN_COUNTS = 2


def folder_of(cache: Cache) -> Path:
    return cache.store("compiler")


def add(inputs: Inputs, source: Source, space: Workspace, *, reuse: bool) -> None:
    tools = inputs.prefixes["tools"]
    space.prepend("PATH", f"{tools.target or tools.install()}/cached")
    folder = folder_of(inputs.environment.cache)
    if space.confined:  # The host touches a marker in the store, so that must be out of reach.
        folder /= "confined"
        folder.mkdir(exist_ok=True)
    space.env |= {
        "CCACHE_DIR": space.mount(folder, f"{TOOLS_ROOT}/ccache", writable=True),
        "CCACHE_COMPILERCHECK": "content",
        # ccache cannot tell that a new header hides an old one further down the include path.
        # Each torch has the same paths, and of two compiles at once ccache remembers only one.
        "CCACHE_NAMESPACE": files.fingerprint(tools.key, source.header_names, inputs.cell.torch),
        "CCACHE_STATSLOG": f"{space.work}/{_STATISTICS}",
        # torch would put a bare ccache before nvcc, which returns stale code: see nvcc.sh.
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }
    if not reuse:
        space.env |= {"CCACHE_RECACHE": "1", "CCACHE_READONLY": "1"}
    if space.image is None:
        space.env["CCACHE_BASEDIR"] = space.work
    if "cuda" in inputs.prefixes:
        space.env["WAINWRIGHT_CUDA_KEY"] = inputs.prefixes["cuda"].key


def objects(space: Workspace) -> list[bytes]:
    """How each object so far came about. To ask a compiler its version makes none."""
    return _OBJECT.findall(space.read(_STATISTICS, _MAX_STATISTICS) or b"")


@contextlib.contextmanager
def counting(space: Workspace) -> Iterator[None]:
    """Logs the number of objects as it grows."""
    ended = threading.Event()

    def count() -> None:
        shown = 0
        # No file of untrusted code's is opened while that runs.
        while not space.confined and not ended.wait(_SECONDS_BETWEEN_COUNTS):
            if len(found := objects(space)) > shown:
                shown, cached = len(found), len(found) - found.count(b"cache_miss")
                said = f"building, {counted(shown, 'object')} done"
                log.log(PROGRESS, "%s", f"{said} ({cached} cached)" if cached else said)

    (counter := threading.Thread(target=count)).start()
    try:
        yield
    finally:
        ended.set()
        counter.join()
