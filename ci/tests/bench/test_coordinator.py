"""From what the sides did to each benchmark's finding."""

import itertools
import random
from types import SimpleNamespace

import pytest

from wainwright.bench.pairing import coordinator, verdicts
from wainwright.bench.pairing.hardware import name_cpu
from wainwright.bench.pairing.rounds import Attempt, Pace
from wainwright.bench.pairing.tally import Tally


def test_each_way_of_not_running_gets_its_verdict_and_its_cause(suite, judge):
    tests = """
        def test_crash(benchmark):
            benchmark(os.abort if HEAD else int)

        def test_exit(benchmark):
            benchmark(os._exit if HEAD else int, 0)

        def test_new_api(benchmark):
            benchmark(int if HEAD else time.absent)

        def test_wrong_result(benchmark):
            assert benchmark(lambda: HEAD) is False, "it changed"

        def test_broken_on_both(benchmark):
            benchmark(divmod, 1, 0)

        @pytest.mark.skipif(HEAD, reason="dropped")
        def test_skipped_on_head(benchmark):
            benchmark(int)

        @pytest.mark.skip
        def test_skipped_on_both(benchmark):
            benchmark(int)

        @pytest.mark.parametrize("size", [2] if HEAD else [1])
        def test_sizes(benchmark, size):
            benchmark(int)
    """
    only_on = "if {}HEAD: import absent\ndef test_{}(benchmark): benchmark(int)"
    found = judge(
        suite(
            test_a=tests,
            test_b=only_on.format("", "old_import"),
            test_c=only_on.format("not ", "new_import"),
            test_d="def (",
        )
    )
    absent = "ModuleNotFoundError: No module named 'absent'"
    assert {name: (each["verdict"], each["note"]) for name, each in found.items()} == {
        "test_crash": ("error", "the process was killed: Aborted"),
        "test_exit": ("error", "the process exited before its work was done"),
        "test_new_api": (
            "new",
            "failed on base: AttributeError: module 'time' has no attribute 'absent'",
        ),
        "test_wrong_result": ("error", "AssertionError: it changed"),
        "test_broken_on_both": ("error", "ZeroDivisionError: integer division or modulo by zero"),
        "test_skipped_on_head": ("missing", "skipped on head: dropped"),
        "test_skipped_on_both": ("skipped", ""),
        "test_sizes[1]": ("missing", "head does not have it"),
        "test_sizes[2]": ("new", "base does not have it"),
        "test_old_import": ("error", absent),
        "test_new_import": ("new", f"failed on base: {absent}"),
        "test_d.py": ("error", "SyntaxError: invalid syntax"),
    }


@pytest.mark.parametrize(("side", "verdict"), [("HEAD", "error"), ("not HEAD", "new")])
def test_a_side_on_which_pytest_cannot_start(suite, judge, side, verdict):
    tests = "def test_it(benchmark): benchmark(int)"
    found = judge(suite(conftest=f"if {side}: import absent", test_it=tests))
    assert [(name, each["verdict"]) for name, each in found.items()] == [("test_it", verdict)]
    assert "No module named 'absent'" in found["test_it"]["note"]


@pytest.mark.slow
def test_a_hang_is_an_error(suite, judge):
    tests = "def test_it(benchmark): benchmark(time.sleep, 999 * HEAD)"
    assert judge(suite(patience=10, test_it=tests))["test_it"]["note"] == "no answer within 10 s"


@pytest.mark.slow
def test_only_unclear_benchmarks_get_more_pairs(suite, judge):
    tests = """
        import itertools, pathlib

        def clock(step):
            return itertools.count(0, step).__next__

        @pytest.mark.benchmark(timer=clock(2 if HEAD else 1))
        def test_clear(benchmark):
            benchmark.pedantic(int)

        LOG = pathlib.Path(f"{__file__}.{HEAD}")
        with LOG.open("a") as file:
            file.write(".")

        @pytest.mark.benchmark(timer=clock([0.97, 1.03][len(LOG.read_text()) % 2] if HEAD else 1))
        def test_unclear(benchmark):
            benchmark.pedantic(int)
    """
    found = judge(suite(test_it=tests), budget=600)
    assert [each["verdict"] for each in found.values()] == ["slower", "same"]
    assert found["test_clear"]["pairs"] == verdicts.MIN_PAIRS < found["test_unclear"]["pairs"]
    assert found["test_clear"]["ratio"] == pytest.approx(2)


@pytest.fixture
def replay(monkeypatch):
    """Runs the coordinator on given ratios, by a clock on which each pair takes a second."""

    def replay(ratios, one_core=None, **rules):
        """With ratios for `one_core`, the others are those of threads that wait for cores."""
        clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

        def run_round(sides, suite, pace, only):
            clock.now += 1
            given = one_core if pace.one_core else ratios
            for name in filter(only.__contains__, given):
                base, head = (Attempt("passed", times=[each]) for each in (1, next(given[name])))
                if one_core and not pace.one_core:
                    for each in (base, head):
                        each.times.append(random.uniform(100, 900))
                        each.threaded, each.waits = True, each.times
                yield name, {"base": base, "head": head}

        monkeypatch.setattr(coordinator, "time", clock)
        monkeypatch.setattr(coordinator, "run_round", run_round)
        findings = coordinator.compare([], None, coordinator.Rules(0.05, {}, **rules), Pace())
        return {each["name"]: (each["verdict"], each["pairs"]) for each in findings}

    return replay


def around(ratio, factor):
    return itertools.cycle([ratio * factor, ratio / factor])


def test_overtime_goes_to_what_may_be_slower_and_ends_with_a_verdict_that_stops(replay):
    ratios = {
        "harmless": around(1, 1.07),
        "cleared": around(1, 1.25),
        "caught": around(1.1, 1.07),
        "hopeless": around(1, 3),
    }
    found = replay(ratios, budget=8, overtime=32)
    assert found["harmless"] == ("inconclusive", 8)
    assert found["hopeless"] == ("noisy", 40)
    for name, verdict in [("cleared", "inconclusive"), ("caught", "slower")]:
        assert found[name][0] == verdict
        assert 8 < found[name][1] < 40


def test_one_core_is_a_second_witness_for_threads_that_wait(replay):
    cases = {
        "clear by the fastest turns": (around(1, 1), around(1, 1), "same"),
        "held up": (around(1, 3), around(1, 1), "inconclusive"),
        "held up, with more work": (around(1, 3), around(1.1, 1), "slower"),
        "with more work in some calls": (around(1, 1), around(2.9, 1), "slower"),
        "with its work shared out worse": (around(2, 1.1), around(1, 1), "slower"),
        "with more work, shared out better": (around(0.5, 1), around(1.1, 1), "faster"),
        "held up on one core too": (around(1, 3), around(1, 3), "noisy"),
        "held up, and absent on one core": (around(1, 3), None, "noisy"),
    }
    threaded, alone = ({name: c[n] for name, c in cases.items() if c[n]} for n in (0, 1))
    found = replay(threaded, alone, budget=8, overtime=40)
    assert {name: found[name][0] for name in cases} == {n: c[2] for n, c in cases.items()}


def test_threads_that_wait_get_their_overtime_after_the_second_witness(replay):
    found = replay({"it": around(1, 3)}, {"it": around(1, 1)}, budget=0, overtime=7)
    assert found == {"it": ("inconclusive", verdicts.MIN_PAIRS)}


def test_one_core_does_not_clear_threads_that_look_slower():
    fine = verdicts.Estimate(1, 0.99, 1.01, "same", settled=True)
    assert not verdicts.overruling(verdicts.Estimate(2, 1.1, 4, "noisy", settled=False), fine)


@pytest.mark.slow
def test_a_cost_on_every_tenth_call_is_found(suite, sides):
    tests = """
        import hashlib, itertools
        from concurrent.futures import ThreadPoolExecutor

        def every_tenth(work):
            calls = itertools.count(1)
            return lambda: [work() for _ in range(20 if HEAD and next(calls) % 10 == 0 else 1)]

        def test_computing(benchmark):
            benchmark(every_tenth(lambda: sum(range(200_000))))

        def test_long_calls(benchmark):
            benchmark(every_tenth(lambda: time.sleep(0.02)))

        def test_declared(benchmark):
            benchmark.pedantic(every_tenth(lambda: sum(range(200_000))), rounds=20)

        def test_more_threads_than_cores(benchmark):
            pool, blocks = ThreadPoolExecutor(256), [bytes(500_000)] * 4 * os.cpu_count()
            benchmark(every_tenth(lambda: list(pool.map(hashlib.md5, blocks))))
    """
    rules = coordinator.Rules(0.05, {}, budget=0, overtime=200)
    found = coordinator.compare(sides, suite(test_it=tests), rules, Pace())
    assert [(each["verdict"], each["ratio"] > 2) for each in found] == [("slower", True)] * 4


def test_a_pattern_chooses_the_benchmarks(replay):
    ratios = {f"a.py::{name}": around(1, 1) for name in ("test_conv[1]", "test_conv_backward")}
    assert list(replay(ratios, budget=0, only="test_conv")) == ["a.py::test_conv[1]"]


def test_a_late_failure_is_an_error_on_head_and_a_lost_sample_on_base():
    good, bad = Attempt("passed", times=[1.0]), Attempt("failed", "boom")
    tally = Tally("test_it", None, 0.05)
    tally.add(good, good)
    tally.add(bad, good)
    assert (tally.finding(1)["verdict"], tally.finding(1)["pairs"]) == ("noisy", 1)
    tally.add(good, bad)
    assert tally.finding(1)["verdict"] == "error"


def test_processors_with_one_name_or_none_are_told_apart():
    cloud = "processor\t: 0\ncpu family\t: 25\nmodel\t\t: {}\nmodel name\t: AMD EPYC\n"
    assert name_cpu(cloud.format(1)) == "AMD EPYC (family 25, model 1)"
    assert name_cpu(cloud.format(17)) != name_cpu(cloud.format(1))
    arm = "CPU implementer\t: 0x41\nCPU part\t: 0xd0c\n"
    assert name_cpu(arm) == "CPU (implementer 0x41, part 0xd0c)"
