"""A real Gitea on loopback, and the people who use it."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from base64 import b64encode
from pathlib import Path

import httpx
from bot_support import SECRET, free_port
from projects import eventually

PASSWORD = "test-password"
_SETTINGS = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[webhook]
ALLOWED_HOST_LIST = loopback
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = warn
"""


class Person:
    def __init__(self, client, name):
        self.client, self.name = client, name
        request = {"name": "tests", "scopes": ["write:repository", "write:issue", "read:user"]}
        made = client.post(f"users/{name}/tokens", json=request, auth=(name, PASSWORD))
        self.token = made.raise_for_status().json()["sha1"]

    def call(self, method, path, **body):
        headers = {"Authorization": f"token {self.token}"}
        response = self.client.request(method, path, json=body or None, headers=headers)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def commit(self, repository, files, branch="main", new_branch=""):
        """Returns the commit."""
        changes = [
            {"operation": "upload", "path": path, "content": b64encode(text.encode()).decode()}
            for path, text in files.items()
        ]
        body = {"files": changes, "branch": branch, "new_branch": new_branch}
        return self.call("POST", f"repos/{repository}/contents", **body)["commit"]["sha"]


class Gitea:
    def __init__(self, url, client):
        self.url, self.client = url, client
        for name in ("ci-bot", "outsider"):
            account = {"username": name, "email": f"{name}@example.org", "password": PASSWORD}
            self.as_owner("admin/users", account | {"must_change_password": False})
        self.owner, self.bot, self.outsider = (
            Person(client, n) for n in ("owner", "ci-bot", "outsider")
        )

    def as_owner(self, path, body):
        self.client.post(path, json=body, auth=("owner", PASSWORD)).raise_for_status()

    def repository(self, name, files, webhook, *, private=False):
        self.as_owner("user/repos", {"name": name, "default_branch": "main", "private": private})
        repository = f"owner/{name}"
        self.owner.commit(repository, files)
        self.owner.call("PUT", f"repos/{repository}/collaborators/ci-bot", permission="admin")
        self.owner.call(
            "POST",
            f"repos/{repository}/hooks",
            type="gitea",
            active=True,
            events=["pull_request_only", "pull_request_sync", "pull_request_comment"],
            config={"url": webhook, "content_type": "json", "secret": SECRET},
        )
        return repository


class PullRequest:
    def __init__(self, gitea, author, repository, head):
        self._owner, self._repository = gitea.owner, repository
        made = author.call("POST", f"repos/{repository}/pulls", head=head, base="main", title="A")
        self.path = f"repos/{repository}/issues/{made['number']}"

    def comment(self, person, body):
        return person.call("POST", f"{self.path}/comments", body=body)

    def said(self, kind):
        comments = self._owner.call("GET", f"{self.path}/comments")
        bodies = (each["body"].partition("\n") for each in comments)
        return [text for note, _, text in bodies if f'"kind":"{kind}"' in note]

    @property
    def summary(self):
        (text,) = self.said("summary") or [""]
        return text

    def statuses(self, commit, field="status"):
        found = self._owner.call("GET", f"repos/{self._repository}/commits/{commit}/status")
        return {each["context"]: each[field] for each in found["statuses"] or ()}


@contextlib.contextmanager
def local_gitea(program):
    with tempfile.TemporaryDirectory() as scratch:
        folder, port = Path(scratch), free_port()
        (folder / "app.ini").write_text(_SETTINGS.format(port=port))
        options = {"cwd": folder, "env": {"PATH": os.environ["PATH"], "HOME": scratch}}
        if os.geteuid() == 0:
            # Gitea does not run as root, and another user may not reach the program's folder.
            nobody, program = pwd.getpwnam("nobody"), shutil.copy(program, folder)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            options["env"] |= {"USER": "nobody", "PATH": f"{os.defpath}:{os.environ['PATH']}"}
            for path in (folder, folder / "app.ini"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        gitea = [program, "--work-path", scratch, "--config", folder / "app.ini"]
        owner = ["--username=owner", f"--password={PASSWORD}", "--email=owner@example.org"]
        for command in (["migrate"], ["admin", "user", "create", "--admin", *owner]):
            subprocess.check_output([*gitea, *command], **options)
        url = f"http://127.0.0.1:{port}"
        with (
            subprocess.Popen([*gitea, "web"], **options) as server,
            httpx.Client(base_url=f"{url}/api/v1", timeout=60) as client,
        ):

            def answers():
                assert server.poll() is None
                with contextlib.suppress(httpx.TransportError):
                    return client.get("version").is_success

            try:
                eventually(answers)
                yield Gitea(url, client)
            finally:
                server.kill()
