"""The stored truth about a site, from which every page is rendered."""

from functools import cache
from typing import Annotated, Final, Literal

from packaging.version import Version
from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints

from wainwright.formats import layout
from wainwright.formats.layout import Channel
from wainwright.formats.versioned import parse_versioned

FORMAT: Final = 1
NO_GPU = "not run on a GPU"
SAFE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._+!-]*$"

parse_version = cache(Version)
"""A site has many files to each version, and sorts them often."""

# These become paths and attribute values, so a manifest from elsewhere is held to them too.
_Name = Annotated[str, StringConstraints(pattern=SAFE_NAME)]
_Hex = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]+$")]
_Time = Annotated[str, StringConstraints(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")]
_Relative = Annotated[str, StringConstraints(pattern=r"^[^./\\][^/\\]*(/[^./\\][^/\\]*)*$")]
_Url = Annotated[str, StringConstraints(pattern=r"^https?://[\w.~%:/\[\]-]+$")]
ServedTorch = Annotated[str, StringConstraints(pattern=r"^[0-9]+\.[0-9]+\+?$")]
"""The series that a wheel works with. With a `+`, all later ones too."""


class _Stored(BaseModel):
    # A field that this version does not know would be lost when it wrote the manifest back.
    model_config = ConfigDict(frozen=True, extra="forbid")


class Flake(_Stored):
    test: str
    reason: str
    reproduce: str | None = None
    """A command for the seed with which it failed."""


class Margin(_Stored):
    check: str
    used: float
    """The share of its tolerance that the check's error took: 1 is the limit."""


class Run(_Stored):
    """How one cell's tests went. `record` names the full record, which is stored apart."""

    cell: str
    result: Literal["passed", "failed", "skipped"]
    record: _Hex
    gpu: bool | None = None
    counts: dict[str, int] = {}
    flakes: tuple[Flake, ...] = ()
    margins: tuple[Margin, ...] = ()


class CondaPackage(_Stored):
    """One made from a wheel. It has the name and release of that."""

    subdir: _Name
    build: _Name
    build_number: int
    depends: tuple[str, ...]
    constrains: tuple[str, ...] = ()
    sha256: _Hex
    size: int


class File(_Stored):
    name: _Name
    project: _Name
    version: Annotated[_Name, AfterValidator(lambda text: parse_version(text) and text)]
    sha256: _Hex
    size: int
    uploaded: _Time
    channels: tuple[Channel, ...]
    revision: int = 0
    """The revision of the manifest in which this entry last changed."""
    url: _Url | None = None
    """Where it is, if that is not on the site. Once it is pruned, until it has been deleted."""
    metadata_sha256: _Hex | None = None
    requires_python: str | None = None
    torch: ServedTorch | None = None
    extra: _Name | None = None
    """Its extra that is named after its accelerator."""
    summary: str = ""
    yanked: str | None = None
    """The reason."""
    pruned: bool = False
    """Taken off the dev channel. The entry stays, so that its name is never used again."""
    commit: str | None = None
    runs: tuple[Run, ...] = ()
    conda: tuple[CondaPackage, ...] = ()

    @property
    def key(self) -> str:
        return f"files/{self.project}/{self.name}"

    def link(self, root: str) -> str:
        """`root` leads to the top of the site."""
        return self.url or root + layout.href(self.key)

    def conda_key(self, package: CondaPackage, channel: Channel) -> str:
        name = f"{self.project}-{self.release}-{package.build}.conda"
        return f"{layout.conda_folder(channel)}/{package.subdir}/{name}"

    @property
    def release(self) -> str:
        """The version without its label, which all of a release's variants share."""
        return self.version.partition("+")[0]

    @property
    def requirement(self) -> str:
        """What to ask an installer for, without a version."""
        return f"{self.project}[{self.extra}]" if self.extra else self.project

    @property
    def variant(self) -> str:
        return layout.variant_of(self.version)

    @property
    def served_torch(self) -> str | None:
        return self.torch or layout.torch_of(self.version)

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")

    @property
    def is_pure(self) -> bool:
        return self.name.endswith("-none-any.whl") and self.variant == layout.CPU

    @property
    def flavour(self) -> str:
        """What sets the Pythons for this wheel apart, that no environment marker can tell."""
        abi, platform = self.name.split("-")[-2:] if self.is_wheel else ("", "")
        parts = ["musl"] * ("musllinux" in platform and "manylinux" not in platform)
        parts += ["32-bit"] * platform.endswith(("win32.whl", "_i686.whl", "_armv7l.whl"))
        return ".".join(parts + ["free-threaded"] * (abi.endswith("t") and "." not in abi))

    @property
    def gpu_note(self) -> str | None:
        """What a reader must be told of a wheel for a GPU, until it has passed on one."""
        if self.variant == layout.CPU or any(r.gpu and r.result == "passed" for r in self.runs):
            return None
        is_known = self.runs and all(run.gpu is not None for run in self.runs)
        return NO_GPU if is_known else "not known to have run on a GPU"

    @property
    def listed_in(self) -> tuple[Channel, ...]:
        return tuple(c for c in self.channels if c != "dev") if self.pruned else self.channels


class Manifest(_Stored):
    format: Literal[1]
    revision: int = 0
    url: str | None = None
    """The site's public address."""
    files_at: _Url | None = None
    """The repository whose releases take new files."""
    docs: tuple[_Relative, ...] = ()
    """The manual's files, relative to `docs/`."""
    files: tuple[File, ...] = ()

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1, exclude_defaults=True).encode() + b"\n"


def parse_manifest(data: bytes) -> Manifest:
    tip = "Restore it from a backup. The site was not changed."
    return parse_versioned(Manifest, data, f"the site's {layout.MANIFEST}", tip)


def record_key(project: str, record: str) -> str:
    return f"tests/{project}/{record}.json"
