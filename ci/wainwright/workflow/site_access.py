"""How a runner reaches the published site, with no more rights than that takes."""

from dataclasses import dataclass

from wainwright.config.settings import ON_SITE, Config
from wainwright.util.errors import UsageError

_S3_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_FORGE_TOKENS = ("GH_TOKEN", "GITEA_TOKEN")


@dataclass(frozen=True, kw_only=True)
class SiteAccess:
    branch: str | None
    """The repository's own branch that holds the site, if no other place is configured."""
    url: str | None
    secrets: tuple[str, ...]
    packages: tuple[str, ...]
    """What publishing needs beside wainwright."""
    is_trusted_publisher: bool
    uses_own_releases: bool
    """Whether the repository's releases keep the files, as no other place is configured."""
    uses_own_token: bool


def site_access(config: Config) -> SiteAccess:
    """A folder would be lost with the runner, so a branch takes its place."""
    (site, pypi), url, files = (
        config.publish.destinations(),
        config.publish.url,
        config.publish.files,
    )
    to, secrets = site or "", config.ci.secrets
    is_s3, is_git = to.startswith("s3://"), to.startswith("git+")
    is_own, has_assets = not (is_s3 or is_git), files not in (None, ON_SITE)
    if not is_own and config.bench.suite and not url:
        raise UsageError(
            "the benchmarks compare with the last published wheel, and their job gets no secrets",
            tip="Set `url` under [publish] to the site's public address.",
        )
    general = ("UV_PUBLISH", *_FORGE_TOKENS * has_assets)
    if is_own:
        secrets = tuple(name for name in secrets if name.startswith(general))
    elif is_s3 and all(name.startswith(general) for name in secrets):
        secrets += _S3_SECRETS
    is_github = "//github.com/" in (files or "")
    if has_assets and not is_github and set(secrets).isdisjoint(_FORGE_TOKENS):
        secrets += ("GITEA_TOKEN",)
    return SiteAccess(
        branch=config.ci.site_branch if is_own else None,
        url=url,
        secrets=secrets,
        packages=("boto3",) * is_s3,
        is_trusted_publisher=bool(pypi) and not any("UV_PUBLISH" in name for name in secrets),
        uses_own_releases=is_own and files is None,
        uses_own_token=(is_own or is_github) and "GH_TOKEN" not in secrets,
    )
