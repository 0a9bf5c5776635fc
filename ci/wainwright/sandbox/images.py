"""Builds the images in `docker/` from locked packages, with no registry."""

import tarfile
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import docker.errors

from wainwright import files
from wainwright.cache import Cache
from wainwright.names import PYTHONS
from wainwright.resources import resource
from wainwright.sandbox.docker import DockerSandbox, EngineError, engine_errors
from wainwright.toolchain.prefixes import Prefixes

Context = Iterable[tuple[Path, str]]
"""Files and folders, each with its name in the build context."""


class Images:
    def __init__(self, sandbox: DockerSandbox, cache: Cache, prefixes: Prefixes) -> None:
        self._client = sandbox.client
        self._cache = cache
        self._prefixes = prefixes

    def tester(self) -> str:
        glibc, shell = self._prefixes.glibc(), self._prefixes.shell()

        def context() -> Context:
            old = glibc.install()
            yield next(old.glob("*/sysroot/lib64")), "rootfs/lib64"
            for pattern in ("libstdc++.so.6*", "libgcc_s.so.1", "libatomic.so.1*"):
                for library in sorted((old / "lib").glob(pattern)):
                    yield library, f"rootfs/lib64/{library.name}"
            yield shell.install() / "bin", "rootfs/usr/bin"
            yield shell.install() / "lib", "rootfs/usr/lib"
            with self._cache.scratch() as scratch:
                (scratch / "bin").symlink_to("usr/bin")
                yield scratch / "bin", "rootfs/bin"

        return self._ensure("tester", {}, context, glibc.key, shell.key)

    def builder(self) -> str:
        pythons = " ".join(python.manylinux_folder for python in PYTHONS)
        return self._ensure("builder", {"TESTER": self.tester(), "PYTHONS": pythons}, tuple)

    def runtime(self, tag: str, context: Context) -> None:
        self._build("runtime", tag, {"TESTER": self.tester()}, context)

    def stock(self, name: str) -> str:
        """The image's id, after pulling it if it is not here."""
        with engine_errors(f"pull {name}"):
            if not self._exists(name):
                self._client.images.pull(name)
            return str(self._client.images.get(name).id)

    def _exists(self, tag: str) -> bool:
        try:
            self._client.images.get(tag)
        except docker.errors.ImageNotFound:
            return False
        return True

    def _ensure(
        self, name: str, arguments: dict[str, str], context: Callable[[], Context], *inputs: str
    ) -> str:
        key = files.fingerprint(files.sha256(_dockerfile(name)), arguments, inputs)
        tag = f"wainwright-{name}:{key}"
        with self._cache.lock(f"image-{key}"), engine_errors(f"inspect {tag}"):
            if not self._exists(tag):
                self._build(name, tag, arguments, context())
        return tag

    def _build(self, name: str, tag: str, arguments: dict[str, str], context: Context) -> None:
        with tempfile.TemporaryFile() as stream, engine_errors(f"build the {name} image"):
            with tarfile.open(fileobj=stream, mode="w") as archive:
                archive.add(_dockerfile(name), "Dockerfile")
                for path, inside in context:
                    archive.add(path, inside, filter=_readable_by_all)
            stream.seek(0)
            try:
                self._client.images.build(
                    fileobj=stream,
                    custom_context=True,
                    tag=tag,
                    buildargs=arguments,
                    network_mode="none",
                    rm=True,
                    forcerm=True,
                )
            except docker.errors.BuildError as error:
                said = "".join(str(line.get("stream", "")) for line in error.build_log)
                raise EngineError(
                    f"the {name} image did not build: {error.msg}\n{said[-1500:]}"
                ) from None


def _dockerfile(name: str) -> Path:
    return resource("docker") / f"{name}.Dockerfile"


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Undoes the user's umask, since containers do not run as root."""
    member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    return member
