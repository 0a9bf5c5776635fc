"""The tables of the configuration."""

import re
from typing import Annotated, Any, Literal

from packaging.utils import canonicalize_name
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PlainValidator,
    field_validator,
)

from wainwright.config.fields import (
    Container,
    EnvironmentVariables,
    InnerPath,
    OneOrMore,
    PythonVersion,
    RequirementOrFolder,
    RequirementText,
    Size,
    Suite,
    Table,
)
from wainwright.config.names import Python, parse_architecture, parse_variant
from wainwright.config.targets import Platform, System, parse_platform
from wainwright.config.torch import Torch

FILE_NAME = "wainwright.toml"


_Variant = Annotated[str, AfterValidator(parse_variant)]
_Architecture = Annotated[str, PlainValidator(lambda value: parse_architecture(str(value)))]
CudaLibraries = Literal["static", "bundle", "wheels"]


class VariantSettings(Table):
    dependencies: OneOrMore[RequirementText] = ()
    environment: EnvironmentVariables = Field(default_factory=dict)
    conda_packages: OneOrMore[str] = ()
    max_size: Size | None = None
    architectures: Annotated[OneOrMore[_Architecture], Field(min_length=1)] | None = None
    libraries: CudaLibraries | None = None


class Build(Table):
    toolchain: Literal["locked", "system"] = "locked"
    image: str | None = None
    git: bool | None = None
    stamp_commit: bool = False
    allow_private_unwinder: bool = False
    requires: OneOrMore[RequirementText] = ()
    environment: EnvironmentVariables = Field(default_factory=dict)
    conda_packages: OneOrMore[str] = ()
    max_size: Size | None = None
    timeout: float = Field(default=4 * 3600, gt=0)
    memory_per_cell: Size = ByteSize(2 * 1024**3)
    memory_per_job: Size | None = None
    container: Container = Container()


class Test(Suite):
    __test__ = False

    command: str | None = None
    sources: OneOrMore[InnerPath] = ()
    extras: OneOrMore[str] = ()


def parse_percent(value: object) -> float:
    """A bare number is refused, since 0.5 could be 0.5% or 50%."""
    found = re.fullmatch(r"\s*(\d{0,6}\.?\d{1,6})\s*%\s*", str(value), re.ASCII)
    if not found or not float(found[1]):
        raise ValueError(f'{value!r} is not a threshold. Write a percentage above 0, like "5%".')
    return float(found[1]) / 100


_Percent = Annotated[float, PlainValidator(parse_percent)]
_PercentOrOff = Annotated[
    float | None, PlainValidator(lambda value: None if value == "off" else parse_percent(value))
]


class Bench(Suite):
    suite: InnerPath | None = None
    threshold: _Percent = 0.05
    thresholds: dict[str, _Percent] = Field(default_factory=dict)
    memory_threshold: _PercentOrOff = 0.1
    budget: float = Field(default=150, ge=0, le=1e6)
    patience: float = Field(default=300, gt=0, le=1e6)

    @property
    def overtime(self) -> float:
        """It leaves room, since a verdict with its reason is worth more than a timeout."""
        return min(2 * self.budget, (self.timeout - self.budget) / 2)


def is_pypi(to: str) -> bool:
    """Whether a destination is PyPI or a server that takes uploads as it does, and not a site."""
    return to.lower() == "pypi" or to.lower().startswith("pypi+")


def _pypi(value: object) -> object:
    if not isinstance(value, bool) and not re.match("https?://", str(value)):
        raise ValueError("this should be true, or the http or https address that takes uploads.")
    return value


ON_SITE = "site"


def parse_files(text: str) -> str:
    """`site`, or the address of the repository in `releases+URL`."""
    found = re.fullmatch(
        r"releases\+(https?://[\w.:\[\]-]+(?:/[\w.~-]+?){2,}?)(?:\.git|/releases)?/?",
        text.strip(),
        re.ASCII,
    )
    if not found and text != ON_SITE:
        raise ValueError(
            f'files go to "{ON_SITE}" or to "releases+https://HOST/OWNER/REPO", with no user in it.'
        )
    return found[1].replace("://www.github.com/", "://github.com/") if found else text


_CondaNames = Annotated[
    dict[str, Annotated[str, Field(pattern=r"^([a-z0-9_][a-z0-9_.-]*)?$")]],
    AfterValidator(lambda names: {canonicalize_name(key): name for key, name in names.items()}),
]


class Publish(Table):
    to: str | None = None
    url: str | None = None
    files: Annotated[str, AfterValidator(lambda text: parse_files(text) and text)] | None = None
    keep_dev: Annotated[int, Field(ge=1, strict=True)] | Literal[False] | None = None
    conda: bool = False
    conda_names: _CondaNames = Field(default_factory=dict)
    pypi: Annotated[bool | str, PlainValidator(_pypi)] = False
    pypi_variant: _Variant = "cpu"
    pypi_max_size: Size = ByteSize(100 * 1024**2)

    def overridden(self, files: str | None, *, conda: bool) -> "Publish":
        return self.model_copy(update={"files": files or self.files, "conda": conda or self.conda})

    def destinations(self, *asked: str | None) -> tuple[str | None, str | None]:
        """The site and the PyPI, for each of which the first that is asked for wins."""
        own = "pypi" if self.pypi is True else self.pypi and f"pypi+{self.pypi}"
        named = [each for each in (*asked, self.to, own) if each]
        sites = (each for each in named if not is_pypi(each))
        return next(sites, None), next(filter(is_pypi, named), None)


def _spelled(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {what}.")
        return text

    return AfterValidator(check)


NAME = r"[a-z][a-z0-9._-]{0,63}"
_Group = Annotated[str, _spelled(NAME, "a name of small letters, digits, dots and hyphens")]
_Label = Annotated[str, _spelled(r"\w[\w.-]*", 'a runner\'s label, like "self-hosted"')]
_Runner = Annotated[OneOrMore[_Label], Field(min_length=1)]
_Secret = Annotated[str, _spelled(r"[A-Z_][A-Z0-9_]*", 'a secret\'s name, like "DEPLOY_KEY"')]
_Branch = Annotated[str, _spelled(r"\w[\w./-]*", "a branch's name")]
_Cron = Annotated[str, _spelled(r"[\w*/,-]+( [\w*/,-]+){4}", 'a cron time, like "17 3 * * *"')]


def _required(value: object) -> object:
    if not isinstance(value, bool) and value != "stable":
        raise ValueError(f'this should be true, false or "stable", not {value!r}.')
    return value


class JobSettings(Table):
    """With a command, a job. Without, settings for the jobs that the table's name selects."""

    needs: OneOrMore[str] = ()
    groups: OneOrMore[_Group] = ()
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    runner: _Runner | None = None
    required: Annotated[bool | Literal["stable"], PlainValidator(_required)] | None = None

    command: Annotated[str, Field(min_length=1)] | None = None
    os: Annotated[System, BeforeValidator(lambda value: str(value).lower())] = "linux"
    environment: EnvironmentVariables = Field(default_factory=dict)
    requires: OneOrMore[RequirementOrFolder] = ()
    image: str | None = None
    container: Container = Container()

    @property
    def is_sandboxed(self) -> bool:
        return bool(self.requires or self.image)


class Ci(Table):
    python: PythonVersion = Python(13)
    gpu_cells: OneOrMore[str] = ()
    gpu_extras: OneOrMore[str] = ()
    install: OneOrMore[str] = ()
    branch: _Branch = "main"
    site_branch: _Branch = "wheels"
    pages: bool = True
    bot: bool = True
    tags: Annotated[OneOrMore[str], Field(min_length=1)] = ("v*",)
    nightly: _Cron | Literal[False] = "17 3 * * *"
    secrets: OneOrMore[_Secret] = ()
    retention_days: int = Field(default=7, ge=1, le=400, strict=True)


def _account(text: str) -> str:
    name = text.strip().removeprefix("@")
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        raise ValueError(f'{text!r} is not a name that can follow an @. Write it like "ci-bot".')
    return name


def _workflow_file(text: str) -> str:
    name = text.removeprefix(".github/workflows/")
    if not re.fullmatch(r"\w[\w.-]*\.ya?ml", name, re.ASCII):
        raise ValueError(f'{text!r} is not the name of a workflow\'s file. Write it like "ci.yml".')
    return name


class Bot(Table):
    name: Annotated[str, AfterValidator(_account)] = "wainwright-bot"
    # GitHub allows a run 50 reruns.
    reruns: int = Field(default=5, ge=0, le=50, strict=True)
    workflow: Annotated[str, AfterValidator(_workflow_file)] = "ci.yml"


class Config(Table):
    version: Literal[1] = 1
    package: InnerPath = "."
    sources: Annotated[OneOrMore[InnerPath], Field(min_length=1)] = (".",)
    untracked: OneOrMore[InnerPath] = ()
    lock: InnerPath = "wainwright.lock"
    output: InnerPath = "build"
    python: Annotated[OneOrMore[PythonVersion], Field(min_length=1)] | None = None
    variants: Annotated[OneOrMore[_Variant], Field(min_length=1)] = ("cpu",)
    torch: OneOrMore[Annotated[Torch, PlainValidator(Torch.parse)]] = ()
    torch_index: str | None = None
    platforms: OneOrMore[Annotated[Platform, PlainValidator(parse_platform)]] = ()
    exclude: OneOrMore[str] = ()
    build: Build = Build()
    cuda: VariantSettings = VariantSettings()
    variant: dict[_Variant, VariantSettings] = Field(default_factory=dict)
    test: Test = Test()
    bench: Bench = Bench()
    publish: Publish = Publish()
    ci: Ci = Ci()
    jobs: dict[str, JobSettings] = Field(default_factory=dict)
    bot: Bot = Bot()

    @field_validator("platforms")
    @classmethod
    def _only_for_the_cpu(cls, platforms: tuple[Platform, ...], info: Any) -> tuple[Platform, ...]:
        if platforms and info.data.get("torch"):
            raise ValueError("cibuildwheel cannot build for each series of `torch`. Drop one key.")
        if platforms and "cpu" not in info.data.get("variants", ["cpu"]):
            raise ValueError('these get only the "cpu" variant. Add it to `variants`.')
        return platforms

    @field_validator("variant", mode="before")
    @classmethod
    def _join_dotted_names(cls, tables: object) -> object:
        """TOML reads an unquoted `[variant.cuda12.9]` as a table `9` inside `cuda12`."""
        if not isinstance(tables, dict):
            return tables
        joined = {}
        for name, table in tables.items():
            if isinstance(table, dict) and table and all(key.isdigit() for key in table):
                joined.update({f"{name}.{minor}": inner for minor, inner in table.items()})
            else:
                joined[name] = table
        return joined

    @field_validator("variant")
    @classmethod
    def _only_listed_variants(
        cls, tables: dict[str, VariantSettings], info: Any
    ) -> dict[str, VariantSettings]:
        for name in tables:
            if name not in info.data.get("variants", tables):
                raise ValueError(f"{name} has settings but is not in `variants`. Add it there.")
        return tables
