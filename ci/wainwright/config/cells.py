"""A cell is one Python, variant and platform, and for a PyTorch extension one torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging import tags
from packaging.version import Version

from wainwright.config.names import Python, architecture_number
from wainwright.config.settings import Config, CudaLibraries, VariantSettings
from wainwright.config.targets import Platform, manylinux
from wainwright.config.torch import Torch


@dataclass(frozen=True, kw_only=True)
class Variant:
    name: str
    dependencies: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    conda_packages: tuple[str, ...] = ()
    max_size: int | None = None
    architectures: tuple[str, ...] = ()
    libraries: CudaLibraries = "static"

    @property
    def cuda(self) -> str | None:
        """The CUDA version, such as `12.9`."""
        return None if self.name == "cpu" else self.name.removeprefix("cuda")


@dataclass(frozen=True, kw_only=True)
class Cell:
    python: Python
    variant: Variant
    machine: str
    torch: Torch | None = None
    target: Platform | None = None
    """One of `platforms`, for a cell that cibuildwheel builds and wainwright does not."""

    @property
    def name(self) -> str:
        if self.target:
            return f"{self.python.tag}-{self.variant.name}-{self.target}"
        suffix = "" if self.machine == "x86_64" else f"-{self.machine}"
        torch = f"-torch{self.torch}" if self.torch else ""
        return f"{self.python.tag}-{self.variant.name}{torch}{suffix}"

    @property
    def platform(self) -> str:
        return self.target.name if self.target else f"linux-{self.machine}"

    @property
    def identifier(self) -> str:
        """cibuildwheel's name for this Python and platform."""
        return f"{self.python.tag}-{self.target or manylinux(self.machine)}"

    def supported_tags(self, platforms: Sequence[str]) -> list[tags.Tag]:
        """What this cell's Python installs on these platforms, the best first."""
        version = (3, self.python.minor)
        return [
            *tags.cpython_tags(version, [self.python.tag], platforms),
            *tags.compatible_tags(version, f"cp3{self.python.minor}", platforms),
        ]

    def accepts(self, wheel_tags: Iterable[tags.Tag]) -> bool:
        offered, own = set(wheel_tags), self.target or manylinux(self.machine)
        platforms = [tag.platform for tag in offered if own.accepts(tag.platform)]
        return not offered.isdisjoint(self.supported_tags([*platforms, "any"]))


def resolve_variant(config: Config, name: str) -> Variant:
    """Layers `[build]`, then `[cuda]`, then `[variant.NAME]`."""
    own = config.variant.get(name, VariantSettings())
    shared = VariantSettings() if name == "cpu" else config.cuda
    architectures = set(own.architectures or shared.architectures or _default_architectures(name))
    return Variant(
        name=name,
        dependencies=shared.dependencies + own.dependencies,
        environment=tuple(
            (config.build.environment | shared.environment | own.environment).items()
        ),
        conda_packages=config.build.conda_packages + shared.conda_packages + own.conda_packages,
        max_size=own.max_size or shared.max_size or config.build.max_size,
        architectures=tuple(sorted(architectures, key=lambda a: (architecture_number(a), a))),
        libraries=own.libraries or shared.libraries or "static",
    )


def _default_architectures(variant: str) -> tuple[str, ...]:
    if variant == "cpu":
        return ()
    has_blackwell = Version(variant.removeprefix("cuda")) >= Version("12.8")
    return ("75", "80", "90", "100", "120") if has_blackwell else ("75", "80", "90")
