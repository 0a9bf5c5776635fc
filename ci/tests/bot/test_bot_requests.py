"""What becomes of a request on GitHub."""

import pytest
from bot_github import ACCOUNT, NEEDS, NEXT_HEAD, Refusal

from wainwright.bot.commands import parse
from wainwright.util.errors import TryLaterError

TESTS = ["test-cp312-cpu", "test-cp313-cpu"]
AFTER_A_BUILD = ["build-cp312-cpu", *TESTS, "bench-cp313-cpu"]


@pytest.mark.parametrize(
    ("failing", "words", "rerun", "more"),
    [
        (["lint", "sdist"], "[lint]", ["lint"], None),
        (["lint"], "checks", ["lint"], None),
        (TESTS, "test-*", TESTS, None),
        (["lint", "sdist"], "failed", ["sdist", "lint"], None),
        ([], "all", list(NEEDS), None),
        ([], "build-cp312-cpu", AFTER_A_BUILD, "`test-cp312-cpu`, `test-cp313-cpu` and `bench"),
        (["build-cp312-cpu"], "test-cp312-*", AFTER_A_BUILD, "`build-cp312-cpu`, `test-cp313"),
        ([*TESTS, "lint"], "test", [*TESTS, "lint"], "`lint`."),
        (["lint"], "[lint, sdist]", list(NEEDS), "`build-cp312-cpu`, `build-cp313-cpu`, "),
    ],
)
def test_the_least_is_rerun_and_any_more_is_announced(github, ask, failing, words, rerun, more):
    github.open_pull().finish(*failing)
    reply = ask(f"run ci {words}")
    assert github.reruns == [rerun]
    assert f"More will run than you named: {more}" in reply if more else "More" not in reply


def test_an_unknown_name_gets_the_nearest_and_the_list_and_nothing_runs(github, ask):
    github.open_pull().finish("lint")
    reply = ask("run ci [lint, windos-cpu, @everyone]\n\n@ci-bot run ci [zzz]")
    assert "`windos-cpu` matches no job. Did you mean `windows-cpu`" in reply
    assert "`zzz` matches no job.\n" in reply
    assert all(f"`{name}`" in reply for name in [*NEEDS, "checks"])
    assert github.reruns == []


def test_only_the_author_and_writers_may_ask(github, ask):
    run = github.open_pull().finish("lint")
    for words in ("run ci lint", "status", "help"):
        assert "Only this pull request's author" in ask(words, "passer-by")
    assert (len(github.replies), github.reruns) == (1, [])
    for count, person in enumerate(["author", "maintainer", "owner"], 1):
        ask("run ci lint", person)
        assert len(github.reruns) == count
        run.finish("lint")


def test_the_budget_is_per_commit(github, ask):
    run = github.open_pull().finish("lint")
    for left in ("2 reruns", "1 rerun", "0 reruns"):
        assert f"has {left} left" in ask("run ci lint")
        run.finish("lint")
    assert "has used its 3 reruns" in ask("run ci lint", "owner")
    assert len(github.reruns) == 3
    github.open_pull(head=NEXT_HEAD).finish("lint")
    assert "has 2 reruns left" in ask("run ci lint")


def test_requests_wait_for_a_busy_run_and_share_one_rerun(github, ask, deliver):
    run = github.open_pull()
    run.end("lint", "failure")
    assert "once the current run has finished" in ask("run ci lint")
    assert "`lint`, and whatever else fails," in ask("run ci failed", "maintainer")
    assert github.reruns == []
    deliver(github.ended(run.finish("test-cp313-cpu")))
    assert github.reruns == [["test-cp313-cpu", "lint"]]
    assert all("Rerunning" in reply for reply in github.replies)
    deliver(github.ended(run.finish("lint")))
    assert len(github.reruns) == 1


def test_waiting_for_failures_ends_when_there_are_none(github, ask, deliver):
    run = github.open_pull()
    assert "whatever fails" in ask("run ci failed")
    deliver(github.ended(run.finish()))
    assert "Nothing failed" in github.replies[0]
    assert "No job has failed" in ask("run ci failed")
    assert github.reruns == []


def test_a_job_that_two_people_ask_for_runs_once(github, ask, deliver):
    run = github.open_pull().finish("build-cp312-cpu")
    ask("run ci test-cp312-cpu")
    assert "Already under way: `test-cp312-cpu`" in ask("run ci test-cp312-cpu", "maintainer")
    ask("run ci failed", "owner")
    deliver(github.ended(run.finish("test-cp312-cpu")))
    assert len(github.reruns) == 1


def test_a_job_that_a_rerun_passed_over_is_still_owed(github, ask, deliver):
    run = github.open_pull().finish("lint", "sdist")
    ask("run ci lint")
    ask("run ci sdist")
    deliver(github.ended(run.finish()))
    assert github.reruns == [["lint"], ["sdist"]]


def test_a_waiting_request_is_dropped_when_the_head_moves(github, ask, deliver):
    old = github.open_pull()
    old.end("lint", "failure")
    ask("run ci lint")
    github.open_pull(head=NEXT_HEAD).finish("lint")
    deliver(github.ended(old.finish()))
    assert github.replies == ["@author: Dropped, since the head has moved to `b2b2b2b`."]
    assert github.reruns == []


def test_a_request_that_arrives_late_does_not_apply_to_a_newer_commit(github, ask, deliver):
    github.open_pull().finish("lint")
    late = github.comment("@ci-bot run ci lint")
    github.open_pull(head=NEXT_HEAD).finish("lint")
    deliver(late)
    assert "Dropped" in github.replies[0]
    assert "not `a1a1a1a`" in ask("run ci lint at a1a1a1a")
    assert github.reruns == []


def test_edits_plain_issues_other_bots_and_its_own_words_are_ignored(github, deliver):
    github.open_pull().finish("lint")
    command = "@ci-bot run ci lint"
    deliver(github.comment(command) | {"action": "edited"})
    deliver(github.comment(command) | {"issue": {"number": 1}})
    deliver(github.comment(command, ACCOUNT))
    deliver(github.comment("@someone run ci lint"))
    assert (github.replies, github.reruns) == ([], [])


def test_help_and_status_rerun_nothing_and_hold_no_command(github, ask):
    github.open_pull().finish("lint")
    assert "`@ci-bot run ci failed`" in ask("help")
    assert "Say which jobs" in ask("run ci")
    assert "1 failed, 7 passed. Failed: `lint`. This commit has 3 reruns left" in ask("status")
    assert "CI failed" in github.summary
    assert github.reruns == []
    own = [each["body"] for each in github.comments if each["user"]["login"] == ACCOUNT]
    assert [parse(body) for body in own] == [[]] * 4


def test_it_also_answers_to_its_account(github, deliver):
    github.open_pull().finish("lint")
    deliver(github.comment(f"@{ACCOUNT} run ci lint"))
    assert github.reruns == [["lint"]]


def test_a_note_in_another_persons_comment_counts_for_nothing(github, ask, deliver):
    run = github.open_pull()
    run.end("lint", "failure")
    ask("run ci lint")
    github.comments[1]["user"] = {"login": "passer-by"}
    deliver(github.ended(run.finish()))
    assert github.reruns == []


def test_a_run_that_awaits_approval_is_never_started(github, ask):
    run = github.open_pull().finish()
    run.fields["conclusion"] = "action_required"
    assert "write access has to ask" in ask("run ci all")
    assert "has to approve" in ask("run ci all", "maintainer")
    assert github.reruns == []


def test_the_run_of_another_pull_request_on_the_same_commit_is_left_alone(github, ask):
    own = github.open_pull().finish("lint")
    other = github.open_pull(2, author="passer-by").finish("lint")
    ask("run ci lint")
    assert (own.fields["run_attempt"], other.fields["run_attempt"]) == (2, 1)


def test_a_closed_pull_request_a_missing_run_and_an_old_run_are_explained(github, ask):
    run = github.open_pull().finish("lint")
    run.fields["expired"] = True
    assert "over a month old" in ask("run ci lint")
    github.runs.clear()
    assert "There is no run on `a1a1a1a`" in ask("run ci lint")
    github.pulls[1]["state"] = "closed"
    assert "is closed" in ask("run ci lint")


def test_a_rerun_by_hand_at_the_same_moment_serves_the_request(github, ask, deliver):
    run = github.open_pull().finish("lint")
    github.before = lambda _, path: path.endswith("/rerun") and run.restart(["lint"])
    ask("run ci lint")
    assert ("POST", 403) in [(method, status) for method, _, status in github.requests]
    deliver(github.ended(run.finish("lint")))
    assert "was rerun in [attempt 2]" in github.replies[0]
    assert github.reruns == []


def test_long_lists_of_jobs_and_comments_are_read_to_the_end(github, deliver):
    github.open_pull(needs={f"job-{number}": [] for number in range(256)}).finish("job-255")
    for _ in range(230):
        github.comment("Chatter.")
    request = github.comment("@ci-bot run ci failed")
    deliver(request)
    deliver(request)
    assert (github.reruns, len(github.replies)) == ([["job-255"]], 1)


def test_a_new_page_of_comments_is_seen_though_the_one_before_is_unchanged(github, deliver):
    run = github.open_pull().finish("lint")
    deliver(github.ended(run))
    while len(github.comments) < 100:
        github.comment("Chatter.")
    deliver(github.ended(run))
    request = github.comment("@ci-bot run ci lint")
    deliver(request)
    deliver(github.ended(run.finish("lint")))
    deliver(request)
    assert (github.reruns, len(github.replies)) == ([["lint"]], 1)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("write", range(4))
def test_a_failure_at_any_write_leads_to_one_reply_and_one_rerun(github, deliver, moment, write):
    run = github.open_pull().finish("lint")
    writes = iter(range(100))

    def fail(method, _):
        if method != "GET" and next(writes) == write:
            raise Refusal(502, "Bad Gateway")

    setattr(github, moment, fail)
    request = github.comment("@ci-bot run ci lint")
    with pytest.raises(TryLaterError):
        deliver(request)
    deliver(request)
    deliver(github.ended(run.finish("lint")))
    assert (github.reruns, len(github.replies)) == ([["lint"]], 1)
    assert "I will run" not in github.replies[0]
    assert "1 failed" in github.summary
