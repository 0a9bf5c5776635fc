"""Solves, looks up or installs conda packages. It runs as its own process: see `main`."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import rattler


def _channel() -> rattler.Channel:
    return rattler.Channel(os.environ.get("WAINWRIGHT_CONDA_CHANNEL", "conda-forge"))


async def solve(subdir: str, specs: list[str], cache: str) -> dict[str, str]:
    # The builder image, not this machine, is what the packages must run on.
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in (("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0"))
    ]
    records = await rattler.solve(
        [_channel()],
        specs,
        gateway=rattler.Gateway(cache_dir=Path(cache, "repodata")),
        platforms=[rattler.Subdir(subdir), "noarch"],
        virtual_packages=virtual,
    )
    return {f"{r.subdir}/{r.file_name}": (r.sha256 or b"").hex() for r in records}


async def python_packages(subdir: str, names: list[str], cache: str) -> list[str]:
    """Those of the names that the channel has, as packages that need Python."""
    gateway = rattler.Gateway(cache_dir=Path(cache, "repodata"))
    platforms = [rattler.Subdir(subdir), rattler.Subdir("noarch")]
    found = await gateway.query([_channel()], platforms, list(names), recursive=False)
    records = (record for records in found for record in records)
    return sorted(
        {
            r.name.normalized
            for r in records
            if any(re.match(r"python\b(?!-)", d) for d in r.depends)
        }
    )


def _record(path: str, sha256: str) -> rattler.RepoDataRecord:
    subdir, file_name = path.split("/")
    name, version, build = re.sub(r"\.(conda|tar\.bz2)$", "", file_name).rsplit("-", 2)
    free_threaded = name == "python" and re.search(r"_cp3(\d+t)$", build)
    package = rattler.PackageRecord(
        name,
        version,
        rattler.BuildString(build),
        0,
        subdir,
        sha256=bytes.fromhex(sha256),
        python_site_packages_path=(
            f"lib/python3.{free_threaded[1]}/site-packages" if free_threaded else None
        ),
    )
    base = _channel().base_url
    return rattler.RepoDataRecord(package, file_name, f"{base.rstrip('/')}/{path}", base)


async def install(packages: dict[str, str], prefix: str, target: str, cache: str) -> None:
    await rattler.install(
        [_record(path, sha256) for path, sha256 in packages.items()],
        prefix,
        cache_dir=Path(cache, "packages"),
        alternative_target_prefix=target,
        execute_link_scripts=False,
        show_progress=False,
    )


def main() -> None:
    """Leaves through `os._exit`, since rattler's threads can crash a normal shutdown."""
    actions: dict[str, Any] = {each.__name__: each for each in (solve, python_packages, install)}
    try:
        result = asyncio.run(actions[sys.argv[1]](**json.loads(sys.argv[2])))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    print(json.dumps(result), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
