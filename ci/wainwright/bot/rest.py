"""The two forges. Gitea's API follows GitHub's, so they differ in little."""

import base64
import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from wainwright.bot.forge import Comment, Pull
from wainwright.util.errors import ForgeError
from wainwright.util.forge_api import GITHUB_HEADERS, Api

ACTIONS_ACCOUNT = "github-actions[bot]"


_TOKEN = "WAINWRIGHT_BOT_TOKEN"


class Status(NamedTuple):
    context: str
    state: str
    description: str
    target_url: str = ""


@contextlib.contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except ForgeError as error:
        if error.status not in (404, 410):
            raise


class _Rest:
    def __init__(self, api: Api, account: str | None) -> None:
        self.api = api
        self._account = account

    @functools.cached_property
    def account(self) -> str:
        return self._account or self._own_account()

    def _own_account(self) -> str:
        return str(self.api.get("user")["login"])

    def pull(self, repository: str, number: int) -> Pull:
        found = self.api.get(f"repos/{repository}/pulls/{number}")
        head, base = found["head"], found["base"]
        return Pull(
            repository=repository,
            number=number,
            is_open=found["state"] == "open",
            author=found["user"]["login"],
            head=head["sha"],
            head_repository=head["repo"] and head["repo"]["full_name"],
            head_branch=head["ref"],
            base_branch=base["ref"],
            base=base["sha"],
        )

    def can_write(self, repository: str, user: str) -> bool:
        with unless_missing():
            path = f"repos/{repository}/collaborators/{quote(user, safe='')}/permission"
            # GitHub reports "maintain" as "write" here, and "triage" as "read".
            return self.api.get(path)["permission"] in ("write", "admin", "owner")
        return False

    def _read(self, repository: str, ref: str, path: str) -> bytes | None:
        with unless_missing():
            found = self.api.get(f"repos/{repository}/contents/{quote(path)}", {"ref": ref})
            if isinstance(found, dict) and found["type"] == "file":
                return base64.b64decode(found["content"] or "")
        return None

    def comments(self, pull: Pull) -> list[Comment]:
        path = f"repos/{pull.repository}/issues/{pull.number}/comments"
        return [_comment(each) for each in self.api.each(path, {"per_page": 100})]

    def add_comment(self, pull: Pull, body: str) -> Comment:
        path = f"repos/{pull.repository}/issues/{pull.number}/comments"
        return _comment(self.api.send("POST", path, {"body": body}))

    def edit_comment(self, pull: Pull, comment: Comment, body: str) -> None:
        with unless_missing():
            path = f"repos/{pull.repository}/issues/comments/{comment.id}"
            self.api.send("PATCH", path, {"body": body})

    def delete_comment(self, pull: Pull, comment: Comment) -> None:
        with unless_missing():
            self.api.send("DELETE", f"repos/{pull.repository}/issues/comments/{comment.id}")


def _comment(found: Any) -> Comment:
    author = found["user"]["login"] if found["user"] else ""
    return Comment(id=found["id"], author=author, body=found["body"] or "", url=found["html_url"])


class GitHub(_Rest):
    def __init__(self, address: str, token: str, account: str | None = None) -> None:
        headers = {"Authorization": f"Bearer {token}", **GITHUB_HEADERS}
        super().__init__(Api(address, headers, _TOKEN), account)

    def _own_account(self) -> str:
        try:
            return super()._own_account()
        except ForgeError as error:
            # A workflow's token belongs to no user.
            if error.status != 403:
                raise
            return ACTIONS_ACCOUNT

    def pulls_from(self, repository: str, owner: str, branch: str) -> list[int]:
        query = {"state": "open", "head": f"{owner}:{branch}"}
        return [each["number"] for each in self.api.each(f"repos/{repository}/pulls", query)]

    def read_base(self, pull: Pull, path: str) -> bytes | None:
        # A pull request's base commit lags behind its base branch here.
        return self._read(pull.repository, f"refs/heads/{pull.base_branch}", path)


class Gitea(_Rest):
    def __init__(self, address: str, token: str, account: str | None = None) -> None:
        self.address = address.rstrip("/").removesuffix("/api/v1")
        self.authorization = f"token {token}"
        headers = {"Authorization": self.authorization}
        super().__init__(Api(f"{self.address}/api/v1", headers, _TOKEN), account)

    def pulls_from(self, repository: str, owner: str, branch: str) -> list[int]:
        """Runs of Gitea's own Actions are not the bot's."""
        return []

    def can_write(self, repository: str, user: str) -> bool:
        try:
            return super().can_write(repository, user)
        except ForgeError as error:
            if error.status != 403:
                raise
            raise ForgeError(
                f"{self.account} may not ask who can write to {repository}",
                error.status,
                tip="Make it an administrator of that repository.",
            ) from None

    def read_base(self, pull: Pull, path: str) -> bytes | None:
        return self._read(pull.repository, pull.base, path)

    def clone_url(self, repository: str) -> str:
        return f"{self.address}/{repository}.git"

    def statuses(self, repository: str, commit: str) -> set[Status]:
        """The latest for each context. What is written as `state` is read back as `status`."""
        found: set[Status] = set()
        for page in itertools.count(1):
            query = {"page": page, "limit": 50}
            listed = self.api.get(f"repos/{repository}/commits/{commit}/status", query)["statuses"]
            new = {
                Status(each["context"], each["status"], each["description"], each["target_url"])
                for each in listed or ()
            }
            if new <= found:
                break
            found |= new
        return found

    def set_status(self, repository: str, commit: str, status: Status) -> None:
        self.api.send("POST", f"repos/{repository}/statuses/{commit}", status._asdict())
