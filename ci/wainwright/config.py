"""Reads `wainwright.toml` or `[tool.wainwright]`, and reports every mistake by file and key."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, TypeVar, get_args

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    field_validator,
)

from wainwright.errors import UsageError
from wainwright.names import Python, nearest, parse_architecture, parse_variant
from wainwright.pyproject import read_pyproject
from wainwright.toml import read_toml

FILE_NAME = "wainwright.toml"


def _python(value: object) -> Python:
    if value == 3.1:
        raise ValueError('TOML reads the number 3.10 as 3.1. Put it in quotes: "3.10".')
    return Python.parse(str(value))


def _requirement(text: str) -> str:
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise ValueError(f'{text!r} is not a requirement. Write it like "numpy>=2".') from None


def is_folder_requirement(text: str) -> bool:
    return text.startswith("./")


def _inner_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{text!r} must be a relative path inside the project's folder.")
    return str(path)


def _variable_value(value: object) -> object:
    """`FLAG = 1` and `FLAG = true` mean what a shell user expects."""
    return str(int(value)) if isinstance(value, int) else value


def _variable_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        raise ValueError(f"{text!r} cannot be the name of an environment variable.")
    return text


def _mount(text: str) -> str:
    source, target, mode = [*text.split(":", 2), "", ""][:3]
    if not source or not target.startswith("/") or mode not in ("", "ro", "rw"):
        raise ValueError(f'{text!r} is not a mount. Write it like "data:/data" or "out:/out:rw".')
    return text


def _with_unit(value: object) -> object:
    if not isinstance(value, str):
        raise ValueError('give a size with its unit, like "20 MB".')
    return value


_Item = TypeVar("_Item")
_List = Annotated[
    tuple[_Item, ...], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
_Path = Annotated[str, AfterValidator(_inner_path)]
_Requirement = Annotated[str, AfterValidator(_requirement)]
_RequirementOrFolder = Annotated[
    str, AfterValidator(lambda text: text if is_folder_requirement(text) else _requirement(text))
]
_Variant = Annotated[str, AfterValidator(parse_variant)]
_Architecture = Annotated[str, PlainValidator(lambda value: parse_architecture(str(value)))]
_Size = Annotated[ByteSize, BeforeValidator(_with_unit)]
_Environment = dict[
    Annotated[str, AfterValidator(_variable_name)], Annotated[str, BeforeValidator(_variable_value)]
]
CudaLibraries = Literal["static", "bundle", "wheels"]


class _Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=lambda name: name.replace("_", "-")
    )


class Container(_Table):
    network: bool | str = False
    gpus: Literal["all"] | Annotated[int, Field(gt=0)] | None = None
    mounts: _List[Annotated[str, AfterValidator(_mount)]] = ()
    memory: _Size | None = None


class VariantSettings(_Table):
    dependencies: _List[_Requirement] = ()
    environment: _Environment = Field(default_factory=dict)
    conda_packages: _List[str] = ()
    max_size: _Size | None = None
    architectures: Annotated[_List[_Architecture], Field(min_length=1)] | None = None
    libraries: CudaLibraries | None = None


class Build(_Table):
    toolchain: Literal["locked", "system"] = "locked"
    image: str | None = None
    git: bool | None = None
    requires: _List[_Requirement] = ()
    environment: _Environment = Field(default_factory=dict)
    conda_packages: _List[str] = ()
    max_size: _Size | None = None
    timeout: float = Field(default=4 * 3600, gt=0)
    memory_per_cell: _Size = ByteSize(2 * 1024**3)
    container: Container = Container()


class Suite(_Table):
    requires: _List[_RequirementOrFolder] = ()
    environment: _Environment = Field(default_factory=dict)
    timeout: float = Field(default=3600, gt=0)
    container: Container = Container()


class Test(Suite):
    __test__ = False

    command: str | None = None
    sources: _List[_Path] = ()


class Bench(Suite):
    suite: _Path | None = None


class Publish(_Table):
    to: str | None = None
    url: str | None = None


class Config(_Table):
    version: Literal[1] = 1
    package: _Path = "."
    sources: Annotated[_List[_Path], Field(min_length=1)] = (".",)
    lock: _Path = "wainwright.lock"
    output: _Path = "build"
    python: (
        Annotated[_List[Annotated[Python, PlainValidator(_python)]], Field(min_length=1)] | None
    ) = None
    variants: Annotated[_List[_Variant], Field(min_length=1)] = ("cpu",)
    exclude: _List[str] = ()
    build: Build = Build()
    cuda: VariantSettings = VariantSettings()
    variant: dict[_Variant, VariantSettings] = Field(default_factory=dict)
    test: Test = Test()
    bench: Bench = Bench()
    publish: Publish = Publish()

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


def load_config(folder: Path) -> Config:
    if named := os.environ.get("WAINWRIGHT_CONFIG"):
        if not (folder / named).is_file():
            raise UsageError(f"WAINWRIGHT_CONFIG names {named}, which is not a file")
        return parse_config(read_toml(folder / named), named)
    own, pyproject = folder / FILE_NAME, folder / "pyproject.toml"
    embedded = read_pyproject(folder).get("tool", {}).get("wainwright")
    if embedded is None:
        return parse_config(read_toml(own), own.name)
    if own.exists():
        raise UsageError(
            f"both {own.name} and [tool.wainwright] in {pyproject.name} configure wainwright",
            tip="Keep one of them.",
        )
    return parse_config(embedded, pyproject.name, "tool.wainwright.")


def parse_config(tables: Mapping[str, Any], file_name: str, prefix: str = "") -> Config:
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        problems = error.errors()
        # A list whose only item is wrong is also reported as too short.
        problems = [each for each in problems if each["type"] != "too_short"] or problems
        lines = dict.fromkeys(f"{file_name}: {prefix}{_describe(each)}" for each in problems)
        raise UsageError("\n".join(lines)) from None


def _describe(problem: Mapping[str, Any]) -> str:
    table, keys = _locate(problem["loc"])
    if problem["type"] == "extra_forbidden":
        message = f"unknown key. {_suggest(table, keys[-1])}"
    elif problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "too_short":
        message = "the list is empty."
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"this should be a table, not {problem['input']!r}."
    else:
        message = f"{problem['msg'].replace('Input', 'this', 1)}, not {problem['input']!r}."
    return f"{'.'.join(keys)}: {message}"


def _fields(table: type[_Table]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in table.model_fields.items()}


def _is_table(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, _Table)


def _locate(location: tuple[int | str, ...]) -> tuple[type[_Table], list[str]]:
    """The keys in pydantic's location, without its indexes and type names, and their table."""
    table: type[_Table] = Config
    keys: list[str] = []
    parts = iter(location)
    for part in parts:
        keys.append(str(part))
        inner = _fields(table).get(str(part))
        if getattr(inner, "__origin__", None) is dict and (key := next(parts, None)):
            keys.append(str(key))
            inner = get_args(inner)[1]
        if inner is None or not _is_table(inner):
            break
        table = inner
    return table, [key for key in keys if key != "[key]"]


def _suggest(table: type[_Table], key: str) -> str:
    """A key under the wrong heading is as common as a misspelt one."""
    tables = {name: inner for name, inner in _fields(Config).items() if _is_table(inner)}
    if key in _fields(Config):
        return "It belongs at the top, above the first [table]."
    if homes := [f"[{name}]" for name, inner in tables.items() if key in _fields(inner)]:
        return f"It belongs under {' or '.join(homes)}."
    if key in _fields(Container):
        return "It belongs under [build.container] or [test.container]."
    return nearest(key, _fields(table))
