"""How two pytest processes take turns."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from wainwright.bench.pairing.rounds import Pace, run_round


def passed(found):
    for name, attempts in found.items():
        assert [a.outcome for a in attempts.values()] == ["passed", "passed"], (name, attempts)
    return found


def test_an_unmodified_suite_sees_what_pytest_benchmark_promises(suite, one_round, tmp_path):
    tests = """
        import gc
        SETUPS = []

        @pytest.fixture(scope="module")
        def shared():
            SETUPS.append(1)
            return [3, 1, 2]

        @pytest.mark.benchmark(group="sorts", disable_gc=True)
        @pytest.mark.parametrize("reverse", [False, True])
        def test_plain(benchmark, shared, reverse):
            collecting = []
            def work(call, *, fixture):
                collecting.append(gc.isenabled())
                return sorted(call, reverse=fixture)
            assert benchmark(work, shared, fixture=reverse)[0] == (3 if reverse else 1)
            assert SETUPS == [1] and not collecting[0] and gc.isenabled()
            assert benchmark.stats["median"] > 0
            benchmark.extra_info["calls"] = len(collecting)

        class TestPedantic:
            def test_rounds(self, benchmark):
                benchmark.group, log = "declared", []
                def setup():
                    log.append("setup")
                    time.sleep(0.02)
                    return ("run",), {}
                benchmark.pedantic(
                    log.append, setup=setup, teardown=lambda _: log.append("teardown"),
                    rounds=3, warmup_rounds=2,
                )
                assert log == ["setup", "run", "teardown"] * 5

            def test_iterations(self, benchmark):
                log = []
                benchmark.pedantic(log.append, args=(1,), rounds=3000, iterations=4)
                assert len(log) == 3000 * 4 + 1

        def test_not_a_benchmark():
            raise AssertionError
    """
    hooks = "def pytest_sessionfinish(): open(f'{__file__}.{HEAD}.end', 'w').close()"
    found = passed(one_round(suite(test_it=tests, conftest=hooks)))

    assert len(list(tmp_path.glob("*.end"))) == 2
    assert [(name, each["head"].group) for name, each in found.items()] == [
        ("test_plain[False]", "sorts"),
        ("test_plain[True]", "sorts"),
        ("TestPedantic::test_rounds", "declared"),
        ("TestPedantic::test_iterations", None),
    ]
    assert found["test_plain[True]"]["base"].info == found["test_plain[True]"]["head"].info
    rounds = found["TestPedantic::test_rounds"]["head"].times
    assert len(rounds) == 3
    assert min(rounds) < 0.02, "setup was timed"
    assert 1 < len(found["TestPedantic::test_iterations"]["head"].times) < 3000


def test_the_waiting_side_and_its_children_are_stopped_and_nobody_is_pinned(
    suite, one_round, tmp_path
):
    tests = """
        import pathlib, subprocess
        HERE = pathlib.Path(__file__).parent

        def states(pid):
            tasks = pathlib.Path(f"/proc/{pid}/task").iterdir()
            return {(task / "stat").read_text().rpartition(") ")[2][0] for task in tasks}

        def test_it(benchmark):
            import threading
            threading.Thread(target=time.sleep, args=(99,), daemon=True).start()
            child = subprocess.Popen(["sleep", "99"])
            (HERE / str(HEAD)).write_text(f"{os.getpid()} {child.pid}")
            own, others, cores = set(), set(), set()
            def look():
                pid, its_child = (HERE / str(not HEAD)).read_text().split()
                own.update(states(pid))
                others.update(states(its_child))
                cores.add(len(os.sched_getaffinity(0)))
                time.sleep(0.01)
            benchmark.pedantic(look, rounds=10)
            benchmark.extra_info.update(own=[*own], others=[*others], cores=[*cores])
    """
    for attempt in passed(one_round(suite(test_it=tests)))["test_it"].values():
        assert attempt.info["own"] == ["T"]
        assert "T" in attempt.info["others"]
        assert attempt.info["cores"] == [len(os.sched_getaffinity(0))]
    wait_for_end(f"{(tmp_path / 'True').read_text()} {(tmp_path / 'False').read_text()}")


def wait_for_end(pids):
    def lives(pid):
        try:
            return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return False

    deadline = time.monotonic() + 20
    while any(map(lives, pids.split())):
        assert time.monotonic() < deadline, f"one of {pids} is still there"
        time.sleep(0.02)


def test_no_side_outlives_a_coordinator_that_is_killed(suite, sides, tmp_path):
    tests = """
        def test_it(benchmark):
            with open(f"{__file__}.pids", "a") as file:
                file.write(f"{os.getpid()} ")
            benchmark(os.kill, os.getppid(), 9)
    """
    script = (
        "from wainwright.bench.pairing.rounds import *\n"
        f"list(run_round({sides}, {suite(test_it=tests)}, Pace()))"
    )
    assert subprocess.call([sys.executable, "-c", script]) == -signal.SIGKILL
    pids = (tmp_path / "test_it.py.pids").read_text()
    assert len(pids.split()) == 2
    wait_for_end(pids)


def test_only_the_first_attempt_of_a_retried_test_is_timed(suite, one_round):
    pytest.importorskip("pytest_rerunfailures")
    tests = """
        ATTEMPTS = []

        @pytest.mark.flaky(reruns=1)
        def test_it(benchmark):
            ATTEMPTS.append(benchmark(int))
            assert len(ATTEMPTS) > HEAD
    """
    first = suite(test_it=tests)
    retrying = replace(first, arguments=[*first.arguments, "-p", "pytest_rerunfailures"])
    base, head = passed(one_round(retrying))["test_it"].values()
    assert len(base.times) == len(head.times)


def test_ids_that_hold_an_address_are_still_paired(suite, one_round):
    tests = """
        @pytest.mark.parametrize("thing", [object(), object()], ids=repr)
        def test_it(benchmark, thing):
            benchmark(id, thing)
    """
    found = passed(one_round(suite(test_it=tests)))
    assert list(found) == ["test_it[<object object>]", "test_it[<object object>]#2"]


def test_a_suite_may_stop_the_clocks(suite, one_round):
    tests = """
        def test_it(benchmark, monkeypatch):
            for clock in ("perf_counter", "thread_time", "process_time", "monotonic"):
                monkeypatch.setattr(f"time.{clock}", lambda: 0)
            benchmark(int)
    """
    for attempt in passed(one_round(suite(test_it=tests)))["test_it"].values():
        assert min(attempt.times) > 1e-9


def test_the_cpu_clock_is_offered_only_for_a_lone_thread_that_never_sleeps(suite, one_round):
    tests = """
        from concurrent.futures import ThreadPoolExecutor

        def test_busy(benchmark):
            benchmark(sum, range(1000))

        def test_sleepy(benchmark):
            benchmark(time.sleep, 0.001)

        def test_threaded(benchmark):
            benchmark(lambda pool: pool.submit(sum, range(10**5)).result(), ThreadPoolExecutor())
    """
    found = passed(one_round(suite(test_it=tests)))
    assert [bool(each["head"].on_core) for each in found.values()] == [True, False, False]


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs schedstat")
def test_threads_that_wait_for_a_core_are_noticed(suite, one_round):
    tests = """
        import hashlib
        from concurrent.futures import ThreadPoolExecutor

        def test_alone(benchmark):
            benchmark(sum, range(1000))

        def test_four_threads_on_one_core(benchmark):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            pool, blocks = ThreadPoolExecutor(4), [bytes(20_000_000)] * 4
            benchmark(lambda: list(pool.map(hashlib.md5, blocks)))
    """
    found = passed(one_round(suite(test_it=tests)))
    assert [each["head"].crowded for each in found.values()] == [False, True]


def test_on_one_core_both_sides_see_the_same_one(suite, sides):
    tests = """
        CORES = [*os.sched_getaffinity(0)]

        def test_it(benchmark):
            benchmark(int)
            benchmark.extra_info.update(cores=CORES)
    """
    ((_, attempts),) = run_round(sides, suite(test_it=tests), Pace(seconds=0, one_core=True))
    assert len({*attempts["base"].info["cores"], *attempts["head"].info["cores"]}) == 1
    assert len(attempts["head"].times) >= 10


def test_queued_gpu_work_is_waited_for_inside_the_timed_region(suite, one_round, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    driver = tmp_path / "libcuda.so.1"
    source = Path(__file__).with_name("driver.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", driver, source], check=True
    )
    tests = f"""
        import ctypes

        def launch(microseconds):
            ctypes.CDLL({str(driver)!r}).launch(microseconds)

        def test_first_use(benchmark):
            benchmark.pedantic(launch, args=(5000,))

        def test_plain(benchmark):
            benchmark(launch, 5000)

        def test_setup(benchmark):
            benchmark.pedantic(int, setup=lambda: launch(50000), rounds=3)

        def test_fault(benchmark):
            benchmark(launch, -1)
    """
    found = {name: each["head"] for name, each in one_round(suite(test_it=tests)).items()}
    assert min(found["test_first_use"].times + found["test_plain"].times) >= 0.005
    assert statistics.median(found["test_setup"].times) < 0.05
    assert found["test_fault"].reason == "RuntimeError: cuCtxSynchronize failed with CUDA error 700"
