"""`bot serve` and `bot handle` as processes, against the local GitHub."""

import contextlib
import json
import random
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from bot_github import REPOSITORY, TOKEN, Refusal
from bot_github_api import local_github
from bot_support import SECRET, Server, signed
from projects import eventually

from wainwright.bot import rest
from wainwright.bot.events import MAX_BYTES
from wainwright.util.errors import ForgeError, TryLaterError

SECRETS = {"WAINWRIGHT_BOT_TOKEN": TOKEN, "WAINWRIGHT_BOT_SECRET": SECRET}


@pytest.fixture(scope="module")
def client():
    with httpx.Client(timeout=30) as opened:
        yield opened


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with local_github() as github:
        options = (f"--github-api={github.url}", "--poll=0.1")
        with Server(tmp_path_factory.mktemp("bot"), TOKEN, *options).running() as server:
            yield github, server


def test_only_a_delivery_with_the_right_signature_is_stored(shared, client):
    github, server = shared
    github.open_pull(1).finish("lint")
    payload = github.comment("@ci-bot status", number=1)
    good = signed(payload)
    for bad in (
        good | {"headers": {}},
        good | {"headers": {"X-Hub-Signature-256": b"sha256=\xe9"}},
        good | {"content": good["content"] + b" "},
        signed(payload, "another secret"),
    ):
        assert client.post(server.url, **bad).status_code == 401
    assert [client.post(server.url, **good).status_code for _ in range(2)] == [202, 200]
    eventually(lambda: github.said("ticket", 1))


@pytest.mark.parametrize(
    ("payload", "status", "said"),
    [
        ({"zen": "A ping."}, 200, "Ignored"),
        (b"payload=%7B%7D", 415, "application/json"),
        (b"\xff", 400, "not an event"),
        (b"[" * 100_000, 400, "not an event"),
        ([], 400, "not an event"),
        ({"action": "opened", "pull_request": {"number": 1}}, 400, "repository.full_name"),
        (
            {
                "action": "opened",
                "pull_request": {"number": 1},
                "repository": {"full_name": "a/.."},
            },
            400,
            "repository.full_name: String should match",
        ),
    ],
    ids=["ping", "form", "bytes", "deep", "list", "partial", "path"],
)
def test_what_is_no_event_gets_a_reason(shared, client, payload, status, said):
    response = client.post(shared[1].url, **signed(payload))
    assert response.status_code == status
    assert said in response.text


def test_a_bot_for_github_takes_nothing_from_gitea(shared, client):
    delivery = signed({})
    delivery["headers"]["X-Gitea-Event"] = "issue_comment"
    assert "Start it with --gitea" in client.post(shared[1].url, **delivery).text


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_the_limit_is_refused_before_it_ends(shared, declared):
    size = MAX_BYTES + 1
    framing = f"Content-Length: {size}" if declared else "Transfer-Encoding: chunked"
    head = f"POST / HTTP/1.1\r\nHost: a\r\nX-Hub-Signature-256: a\r\n{framing}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", shared[1].port), timeout=30) as connection:
        connection.sendall(head.encode() + (b"" if declared else b"%x\r\n" % size + b"a" * size))
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_request_outlasts_an_outage_and_a_lost_delivery(shared, client):
    github, server = shared
    run = github.open_pull(2)
    run.end("lint", "failure")

    def fail_once(*_):
        github.before = lambda *_: None
        raise Refusal(503, "Unavailable")

    eventually(lambda: client.get(f"{server.url}/health").json() == {"backlog": 0})
    github.before = fail_once
    client.post(server.url, **signed(github.comment("@ci-bot run ci lint", number=2)))
    eventually(lambda: github.said("summary", 2))
    run.finish()
    eventually(lambda: github.reruns == [["lint"]])
    assert "got 503: Unavailable. Trying again in 1 s" in server.output()
    run.finish()
    eventually(lambda: "CI passed" in github.said("summary", 2)[0])


@pytest.mark.slow
def test_two_servers_cannot_share_a_queue(shared, project, github):
    run = project.run("bot", "serve", "--port=0", "--data", shared[1].data, env=SECRETS, code=1)
    assert "another bot is using" in run


@pytest.mark.parametrize("missing", SECRETS)
def test_the_server_does_not_start_without_its_secrets(project, github, missing):
    run = project.run("bot", "serve", "--port=0", "--data=d", env=SECRETS | {missing: " "}, code=2)
    assert f"{missing} is not set" in run


@pytest.mark.slow
def test_a_queue_from_a_newer_version_is_left_alone(project, github):
    with contextlib.closing(sqlite3.connect(project.folder / "bot.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    run = project.run("bot", "serve", "--port=0", "--data=.", env=SECRETS, code=1)
    assert "has version 2; this wainwright reads 1" in run


def test_200_deliveries_with_duplicates_and_a_kill_lose_none_and_run_none_twice(
    github, client, tmp_path
):
    numbers = range(1, 121)
    runs = [github.open_pull(n, f"{n:040x}", {"lint": []}).finish("lint") for n in numbers]
    requests = [github.comment("@ci-bot run ci lint", number=n) for n in numbers]
    chance = random.Random(7)
    deliveries = [*requests, *chance.choices(requests, k=80)]
    chance.shuffle(deliveries)
    server = Server(tmp_path, TOKEN, f"--github-api={github.url}", "--poll=0.1")
    killed = threading.Event()

    def after(_, path):
        # The worst moment: GitHub has started the rerun, and the bot has not been told.
        if path.endswith("/rerun") and not killed.is_set():
            eventually(lambda: len(answered) >= 100)
            server.kill()
            killed.set()
        # It fails again at once, so that nothing but the bot's memory prevents another rerun.
        for run in runs if path.endswith("/rerun") else ():
            run.finish("lint")

    def send(payload):
        with contextlib.suppress(httpx.TransportError):
            assert client.post(server.url, **signed(payload)).is_success
            answered.append(payload)
            return True
        return False

    answered, github.after = [], after
    server.start()
    try:
        with ThreadPoolExecutor(8) as pool:
            sent = list(pool.map(send, deliveries[:110]))
        assert killed.wait(60)
    finally:
        server.kill()
    assert len(github.reruns) == 1
    # A delivery that was answered is never sent again.
    unanswered = [each for each, done in zip(deliveries, sent, strict=False) if not done]
    with server.running(), ThreadPoolExecutor(8) as pool:
        assert all(pool.map(send, [*unanswered, *deliveries[110:]]))
        eventually(lambda: all("1 failed" in str(github.said("summary", n)) for n in numbers), 300)
    assert len(answered) == 200
    assert [run.fields["run_attempt"] for run in runs] == [2] * 120
    assert [len(github.said("ticket", number)) for number in numbers] == [1] * 120


@pytest.fixture
def handle(project, github):
    github.account = "github-actions[bot]"

    def start(payload, *options):
        project.write("event.json", json.dumps(payload))
        return project.start("bot", "handle", "event.json", "--poll=0.1", *options, env=SECRETS)

    return start


def test_a_workflow_leaves_a_request_for_the_next_which_stays_with_the_rerun(github, handle):
    run = github.open_pull()
    run.end("lint", "failure")
    with handle(github.comment("@ci-bot run ci lint")) as first:
        assert first.wait(60) == 0, first.stdout.read()
    assert "once the current run has finished" in github.replies[0]
    with handle(github.ended(run.finish())) as second:
        eventually(lambda: "Attempt 2" in github.summary)
        run.finish()
        assert second.wait(60) == 0, second.stdout.read()
    assert github.reruns == [["lint"]]
    assert "CI passed" in github.summary


@pytest.mark.slow
def test_a_workflow_waits_out_a_rate_limit_unless_it_lasts_too_long(github, handle):
    github.open_pull().finish("lint")
    request = github.comment("@ci-bot status")
    github.remaining, github.reset = 0, int(time.time()) + 3600
    with handle(request, "--wait=1") as handler:
        assert "rate limit exceeded" in handler.communicate()[0]
        assert (handler.returncode, len(github.requests)) == (1, 1)

    def limit_once(*_):
        github.before, github.reset = (lambda *_: None), 0
        raise Refusal(429, "Slow down", retry_after=1)

    github.before = limit_once
    with handle(request) as handler:
        assert "Trying again in 1 s" in handler.communicate()[0]
    assert len(github.replies) == 1


@pytest.mark.parametrize(
    ("refusal", "seconds"),
    [
        (Refusal(403, "No", retry_after=30), 30),
        (Refusal(403, "You have exceeded a secondary rate limit"), 60),
        (Refusal(429, "No"), 60),
        (Refusal(403, "Resource not accessible", x_ratelimit_remaining=9), None),
    ],
)
def test_nothing_is_sent_while_a_rate_limit_lasts(github, refusal, seconds):
    def refuse(*_):
        raise refusal

    github.before = refuse
    forge = rest.GitHub(github.url, TOKEN)
    with contextlib.closing(forge.api):
        for _ in range(2):
            with pytest.raises(TryLaterError if seconds else ForgeError) as caught:
                forge.pull(REPOSITORY, 1)
            assert not seconds or seconds / 2 < caught.value.seconds <= seconds
    assert len(github.requests) == (1 if seconds else 2)
