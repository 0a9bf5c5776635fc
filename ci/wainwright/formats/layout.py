"""Where things are on a site, and how each is served. These paths are a public promise."""

import mimetypes
import re
from functools import cache
from typing import Literal, get_args

Channel = Literal["stable", "dev"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)
CPU = "cpu"

MANIFEST = "manifest.json"
RENDERED = "rendered.json"
FRONT_PAGE = "index.html"
NOT_FOUND = "404.html"
JSON_TYPE = "application/vnd.pypi.simple.v1+json"
FLAT_PAGES: dict[str, tuple[Channel, bool]] = {
    "wheel-cpu.html": ("stable", False),
    "wheel-cuda.html": ("stable", True),
    "wheel-cpu-dev.html": ("dev", False),
    "wheel-cuda-dev.html": ("dev", True),
}
"""The pages for `pip -f`: each one's channel, and whether it is for CUDA."""

_VARIANT = re.compile(r"cuda\d+(\.\d+\b)?|cu\d+|rocm\d+(\.\d+\b){0,2}|\b(cuda|rocm|xpu|gpu)\b")
_TYPES = {
    "html": "text/html; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "metadata": "text/plain; charset=utf-8",
    "txt": "text/plain; charset=utf-8",
    "gz": "application/octet-stream",
}


@cache
def variant_of(version: str) -> str:
    """The accelerator that a normalised version's local label names, or `cpu`."""
    label = re.sub(r"\bcu(da)?\.(?=\d\d\b)", "cuda", version.partition("+")[2])
    found = _VARIANT.search(re.sub(r"\b(cu|rocm)\.(?=\d)", r"\1", label))
    return found[0] if found else CPU


@cache
def torch_of(version: str) -> str | None:
    """The series of torch that the label names, in any of the usual spellings."""
    found = re.search(r"(?:torch|(?<![a-z])pt)\.?(\d)\.?(\d\d?)", version.partition("+")[2])
    return found and f"{found[1]}.{found[2]}"


def label_of(variant: str, torch: str | None) -> str:
    """Labels compare piece by piece, so torch2.9 sorts below torch2.14."""
    if torch and not torch.endswith("+"):
        return f"{variant}.torch{torch}"
    return "" if variant == CPU else variant


def cuda_of(variant: str) -> tuple[int, int] | None:
    """The CUDA version in `cuda12.9`, `cuda12` or `cu129`."""
    if found := re.fullmatch(r"cu(?:da)?(1\d|\d)\.?(\d*)", variant):
        return int(found[1]), int(found[2] or 0)
    return None


def on_flat_page(variant: str, *, cuda: bool) -> bool:
    return variant.startswith("cu") if cuda else variant == CPU


def natural_order(name: str) -> list[str | int]:
    """Sorts cuda9.2 before cuda12.9, and cp39 before cp311."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def index_folder(channel: str, variant: str, tree: Literal["whl", "json"] = "whl") -> str:
    return f"{tree}/{channel}/{variant}/"


def conda_folder(channel: str) -> str:
    return f"conda/{channel}"


def href(key: str) -> str:
    """Of the characters that a stored name may have, hosts disagree only about `+`."""
    return key.replace("+", "%2B")


def is_package(key: str) -> bool:
    """Whether it may be large, and never changes."""
    return key.startswith("files/") or key.endswith(".conda")


def content_type(key: str) -> str:
    if key == "feed.xml":
        return "application/atom+xml; charset=utf-8"
    if key.startswith("json/"):
        return JSON_TYPE
    known = _TYPES.get(key.rpartition(".")[2]) or mimetypes.guess_type(key)[0]
    return known or "application/octet-stream"


def cache_control(key: str) -> str:
    if is_package(key):
        return "public, max-age=31536000, immutable"
    return "no-cache" if key in (MANIFEST, RENDERED) else "public, max-age=600"
