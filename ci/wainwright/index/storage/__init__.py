"""Where a site is kept: a folder, an S3 bucket or a git branch."""

import re
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path

from wainwright.config.settings import is_pypi
from wainwright.index.storage.base import Conflict, Storage, read, retrying
from wainwright.index.storage.branch import open_branch
from wainwright.index.storage.folder import open_folder
from wainwright.util.errors import UsageError
from wainwright.util.text import without_credentials

__all__ = ["Conflict", "Storage", "is_folder", "open_storage", "read", "retrying"]

# git would take the scheme, or the user's name, for a host.
_MISTYPED = re.compile(r"(https?|ssh|git|file):/(?!/)|[\w.-]+:[^/]*@")
_LIKE_PYPI = re.compile(r"(test\W?)?pypi(\W?test|\.org)?", re.IGNORECASE)


def is_folder(to: str) -> bool:
    """An address that is mistyped must not become a folder's name, password and all."""
    return (
        bool(to)
        and not is_pypi(to)
        and not _LIKE_PYPI.fullmatch(to)
        and "://" not in to
        and not re.match(r"git\+|[\w+]+:(/|[^/]*@)", to)
    )


def open_storage(to: str, *, change: str | None = None) -> AbstractContextManager[Storage]:
    """Opens a site to read, or to make the change described. Leaving may raise `Conflict`."""
    if is_folder(to):
        return open_folder(Path(to), writing=change is not None)
    if to.startswith("git+") and not _MISTYPED.match(to[4:].rpartition("@")[0]):
        return open_branch(to, change)
    if to.startswith("s3://"):
        if find_spec("boto3") is None:
            raise UsageError("S3 needs boto3", tip="Install wainwright with its s3 extra.")
        from wainwright.index.storage.s3 import open_bucket

        return open_bucket(to)
    raise UsageError(
        f"a site cannot be kept at {without_credentials(f'://{to}')[3:]!r}",
        tip=f"For a server like PyPI, write pypi+URL. For a folder, write ./{to}."
        if _LIKE_PYPI.fullmatch(to)
        else "Give a folder, s3://BUCKET/PREFIX or git+URL@BRANCH.",
    )
