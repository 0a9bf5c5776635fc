"""Installs as users do, and checks what was installed."""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from wainwright.index import install_files
from wainwright.index.catalog import Catalog, Offer
from wainwright.index.published import read_published
from wainwright.util import process
from wainwright.util.errors import WainwrightError
from wainwright.util.text import without_credentials

# A dependency's build script may run, and must see no token of the publisher's.
_FOR_PIP = re.compile(
    r"PATH|HOME|LANG|TMPDIR|NETRC|LD_LIBRARY_PATH|(LC|PIP|XDG|SSL_CERT)_\w+"
    r"|\w+_CA_BUNDLE|(?i:\w+_proxy)"
)


def check_install(
    url: str,
    catalog: Catalog,
    offer: Offer,
    *,
    python: Path,
    log: Path,
    own_pip: bool = False,
    wheels_only: bool = False,
) -> None:
    """Installs with pip into a new environment of `python`.

    A wheel for torch is installed alone, since the user is to bring that.
    `own_pip` takes that Python's pip, for one that is too old to run wainwright's.
    `wheels_only` keeps a dependency's build script from running beside the site's secrets.
    """
    url, key = url.rstrip("/"), install_files.key_of(offer, pinned=offer not in catalog.offers)
    env = {name: value for name, value in os.environ.items() if _FOR_PIP.fullmatch(name)}
    env[install_files.VARIABLE] = url
    log.parent.mkdir(parents=True, exist_ok=True)
    tip = f"The whole log is in {log}."
    with tempfile.TemporaryDirectory(prefix="wainwright-install-") as scratch:
        folder, listing, python = Path(scratch), f"{url}/{key}", python.absolute()
        if (public := catalog.manifest.url) and public != url and _is_preview(url):
            text = (read_published(url, key) or b"").decode()
            listing = "requirements.txt"
            (folder / listing).write_text(
                text.replace(f" {install_files.quoted(public)}/", f" {url}/"), encoding="utf-8"
            )
        create = [str(python), "-m", "venv", "--without-pip", "venv"]
        process.capture(create, cwd=folder, env=env, failure=f"{python} cannot make an environment")
        # Aiming an existing pip at it saves the seconds of installing one there.
        pip = [python if own_pip else sys.executable, "-m", "pip", "--python", "venv", "install"]
        options = ["--no-input", "--no-compile", "--report", "report.json"]
        options += ["--no-deps"] * bool(offer.torch) + ["--only-binary=:all:"] * wheels_only
        with log.open("ab", buffering=0) as output:
            output.write(without_credentials(f"$ pip install -r {url}/{key}\n").encode())
            if process.run([*pip, *options, "-r", listing], output=output, cwd=folder, env=env):
                tail = log.read_text(encoding="utf-8", errors="replace").splitlines()[-5:]
                raise WainwrightError(
                    "\n  ".join([f"pip could not install {offer}:", *tail]), tip=tip
                )
        installed = {
            item["download_info"]["archive_info"]["hashes"]["sha256"]: item["metadata"]["version"]
            for item in json.loads((folder / "report.json").read_bytes())["install"]
            if canonicalize_name(item["metadata"]["name"]) == offer.project
        }
    if installed.keys().isdisjoint(file.sha256 for file in catalog.wheels_of(offer)):
        came = "".join(f"another file, of {each}" for each in installed.values()) or "none of it"
        raise WainwrightError(f"asked for {offer}, but pip installed {came}", tip=tip)


def _is_preview(url: str) -> bool:
    """On this machine, a site may be one that its public address does not show yet."""
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
