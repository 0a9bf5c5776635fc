"""What users type to install a project from a site, and never a namesake from elsewhere."""

import shlex
from typing import Literal

from wainwright.config.torch import fit_check
from wainwright.formats import layout
from wainwright.index.catalog import Catalog, Offer
from wainwright.index.install_files import VARIABLE, key_of, quoted

Tool = Literal["pip", "uv", "requirements.txt", "uv project", "conda"]


def tools_for(catalog: Catalog, offer: Offer) -> list[Tool]:
    tools: list[Tool] = ["pip", "uv", "requirements.txt", "uv project"]
    return [*tools, "conda"] if any(file.conda for file in catalog.wheels_of(offer)) else tools


def needs_address(catalog: Catalog, offer: Offer) -> bool:
    """Whether its requirements file must be told where the site is."""
    return not (catalog.manifest.url or all(file.url for file in catalog.wheels_of(offer)))


def install_command(
    url: str, catalog: Catalog, offer: Offer, tool: Tool = "pip", *, pinned: bool = False
) -> str:
    """For requirements.txt and a uv project, lines for their files."""
    url = quoted(url.rstrip("/"))
    listing = f"{url}/{key_of(offer, pinned=pinned or tool == 'requirements.txt')}"
    if tool == "requirements.txt":
        return f"-r {listing}"
    if tool == "conda":
        release = offer.version.partition("+")[0]
        spec = f"{url}/{layout.conda_folder(offer.channel)}::{offer.project}=={release}"
        return shlex.join(["conda", "install", "-c", "conda-forge", spec])
    if tool == "uv project":
        # A lock is for every platform, which takes an index.
        wanted = f"{catalog.wheels_of(offer)[0].requirement}=={offer.version}"
        index = f"{url}/{layout.index_folder(offer.channel, offer.variant)}"
        return (
            f'[[tool.uv.index]]\nname = "{offer.project}"\nurl = "{index}"\nexplicit = true\n\n'
            f'[tool.uv.sources]\n{offer.project} = {{ index = "{offer.project}" }}\n\n'
            f"# Then run: {shlex.join(['uv', 'add', wanted])}"
        )
    address = f"{VARIABLE}={shlex.quote(url)} " * needs_address(catalog, offer)
    install = shlex.join([*["uv"] * (tool == "uv"), "pip", "install", "-r", listing])
    return _torch_check(offer, tool) + address + install


def _torch_check(offer: Offer, tool: Tool) -> str:
    """An installer would replace a torch of another series, and not notice one for another CUDA."""
    if not offer.torch:
        return ""
    python = ["python"] if tool == "pip" else ["uv", "run", "--no-project", "python"]
    return f"{shlex.join([*python, '-c', fit_check(offer.torch, offer.variant)])} && "
