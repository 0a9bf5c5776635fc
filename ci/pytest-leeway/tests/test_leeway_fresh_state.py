import os
from textwrap import dedent, indent

import pytest

slow = pytest.mark.slow


def in_new_processes(test):
    return [each["outcome"] for each in test["attempts"] if each.get("step") == "new-process"]


ALWAYS_FAILING = {
    "parameter": """
        @pytest.mark.parametrize("x", [np.array([2.0])])
        def test_it(x):
            before, x[0] = x[0], 0
            check(before)
    """,
    "earlier test": """
        state = {}

        def test_before():
            state["error"] = 2

        def test_it():
            check(state.pop("error", 0))
    """,
    "array that settles": """
        error = np.array(8.0)
        def test_it():
            error[...] /= 2
            check(error)
    """,
    "shared fixture": """
        @pytest.fixture(scope="session")
        def errors():
            return [2]

        def test_it(errors):
            check(errors.pop() if errors else 0)
    """,
    "first two calls": """
        errors = [2, 2]
        def test_it():
            check(errors.pop() if errors else 0)
    """,
    "first call, with noise": """
        errors = [2 + np.random.default_rng().random()]
        def test_it():
            check(errors.pop() if errors else 0)
    """,
    "environment": """
        def test_it():
            cold = "WARM" not in os.environ
            os.environ["WARM"] = "1"
            check(2 * cold)
    """,
    "pinned": """
        errors = [2]
        @pytest.mark.leeway(seed=7)
        def test_it():
            check(errors.pop() if errors else 0)
    """,
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[slow] * (n > 0)) for n, name in enumerate(ALWAYS_FAILING)]
)
def test_a_test_that_always_fails_is_not_forgiven(suite, name, monkeypatch):
    monkeypatch.setenv("WARM", "")  # So that it is put back.
    monkeypatch.delenv("WARM")
    run = suite.write(ALWAYS_FAILING[name]).run()
    test = run.report["tests"][-1]
    assert (run.result.ret, in_new_processes(test)) == (1, ["missed", "missed"])
    assert "it misses again in a new process" in run.output


LEFTOVERS = {
    "marker": "cold = not os.path.exists('cache'); open('cache', 'w').close()",
    "read": "cold = not open('cache', 'a+').tell(); open('cache', 'a').write('.')",
    "by another program": "cold = not os.path.isfile('cache'); cold and os.system('touch cache')",
    "folder": "cold = not os.access('cache', os.F_OK); os.makedirs('cache', exist_ok=True)",
    "listed": "cold = 'cache' not in os.listdir(); open('cache', 'w').close()",
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[slow] * (n > 0)) for n, name in enumerate(LEFTOVERS)]
)
def test_a_test_that_passes_only_once_it_has_left_a_file_is_not_forgiven(suite, name):
    source = f"def test_it(): {LEFTOVERS[name]}; check(2 * cold)"
    run = suite.write(source).run("--leeway-retry-time=0")
    assert run.test["verdict"] == "failed"
    assert f"only before {suite.pytester.path / 'cache'} was written" in run.test["reason"]


LEFTOVERS_READ_BY_A_TOOL = {
    "error": "cold = request.config.cache.get('error', 1); request.config.cache.set('error', 0)",
    "marker": "path = request.fspath.dirpath('marker'); cold = not path.check(); path.write('')",
    "kernel.py": """
        try:
            import kernel
            cold = False
        except ImportError:
            cold = True
            open("kernel.py", "w").close()
            __import__("importlib").invalidate_caches()
    """,
}


@slow
@pytest.mark.parametrize("name", LEFTOVERS_READ_BY_A_TOOL)
def test_a_file_counts_when_pytest_or_an_import_reads_it_for_the_test(suite, name):
    body = indent(dedent(LEFTOVERS_READ_BY_A_TOOL[name]), "    ")
    source = f"def test_it(request):\n{body}\n    check(2 * cold)"
    run = suite.write(source).run("--leeway-retry-time=0", "-p", "cacheprovider")
    assert run.test["verdict"] == "failed"
    assert f"{name} was written" in run.test["reason"]


@slow
@pytest.mark.parametrize("deletion", ["os.remove('old/stale')", "shutil.rmtree('old')"])
def test_a_test_that_passes_only_once_it_has_deleted_a_file_is_not_forgiven(suite, deletion):
    (suite.pytester.mkdir("old") / "stale").touch()
    run = suite.write(f"""
        import os, shutil
        def test_it():
            if is_there := os.path.exists("old/stale"):
                {deletion}
            check(2 * is_there)
    """).run("--leeway-retry-time=0")
    assert run.test["verdict"] == "failed"
    assert "stale was written or deleted" in run.test["reason"]


@slow
def test_a_test_with_a_cache_file_is_forgiven_once_it_misses_with_that_too(suite):
    run = suite.write(f"""
        def test_it():
            {LEFTOVERS["marker"]}
            check(by_chance(2, *[0] * 60, 2))
    """).run()
    assert (run.test["verdict"], in_new_processes(run.test)) == ("flaky", ["passed"])


@slow
def test_files_that_a_test_writes_anew_or_found_there_are_no_leftovers(suite):
    run = suite.write("""
        def test_it(tmp_path):
            for path in ("output", tmp_path / "output"):
                open(path, "w").write(open(__file__).read())
                assert os.path.exists(path) and open(path).read()
            import colorsys
            assert os.path.isdir(".")
            check(by_chance(2))
    """).run()
    assert run.test["verdict"] == "flaky"


def test_a_miss_by_chance_is_forgiven_once_a_new_process_passes_on_its_input(suite):
    suite.pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--mine')")
    run = suite.write("""
        def test_it(rng, request, monkeypatch):
            monkeypatch.delattr("subprocess.run")
            monkeypatch.chdir(request.config.rootpath)
            ratio = by_chance(2)
            log([os.getpid(), rng.random(), request.config.getoption("mine")])
            check(ratio)
    """).run("--mine=yes", "--", "test_it.py")
    assert (run.test["verdict"], run.test["kind"]) == ("flaky", "nondeterministic")
    assert "nondeterministic (the same seed then passed): ratio 2" in run.output
    first, *others = run.log[1::2]
    assert [row[1:] for row in others if row[0] != os.getpid()] == [[first[1], "yes"]]


def test_an_unlucky_input_starts_no_process(suite):
    run = suite.write("ratio = script(2)\ndef test_it(): log(os.getpid()); check(ratio())").run()
    assert (run.test["verdict"], set(run.log)) == ("flaky", {os.getpid()})


@slow
def test_a_second_miss_by_chance_needs_two_more_processes(suite):
    run = suite.write("def test_it(): check(by_chance(2, *[0] * 23, 2))").run()
    assert (run.test["verdict"], in_new_processes(run.test)) == (
        "flaky",
        ["missed", "passed", "passed"],
    )


@slow
@pytest.mark.parametrize(
    ("there", "shown"),
    [
        ("check(np.nan)", "actual nan"),
        ("raise OSError('no such disk')", "no such disk"),
        ("os._exit(3)", "test session starts"),
        ("pytest.skip()", "in a new process, a retry was skipped"),
    ],
)
def test_a_new_process_that_does_not_pass_leaves_the_test_red(suite, there, shown):
    run = suite.write(f"""
        def test_it():
            if os.getpid() != {os.getpid()}:
                {there}
            check(by_chance(2))
    """).run()
    assert run.test["verdict"] == "failed"
    assert shown in run.output.partition("Failed: ")[2]


@slow
def test_a_test_whose_id_changes_is_told_so(suite):
    run = suite.write("""
        @pytest.mark.parametrize("n", [os.getpid()])
        def test_it(n):
            check(by_chance(2))
    """).run()
    assert run.test["verdict"] == "failed"
    assert "id must be the same in every run" in run.output


@slow
@pytest.mark.parametrize(("seconds", "runs"), [(30, 2), (0, 1)])
def test_earlier_files_are_repeated_as_far_as_the_time_allows(suite, seconds, runs):
    suite.write("def test_before(): os.mkdir(f'before-{os.getpid()}')", "test_before.py")
    run = suite.write("""
        def test_it():
            check(by_chance(2))

        def test_after():
            assert not os.path.exists("after")
            open("after", "w").close()
    """).run(f"--leeway-retry-time={seconds}")
    assert run.result.parseoutcomes() == {"passed": 2, "flaky": 1}
    assert len(list(suite.pytester.path.glob("before-*"))) == runs


@slow
def test_an_input_from_the_modules_own_generator_is_met_again_even_with_no_time_left(suite):
    run = suite.write("""
        own = np.random.default_rng(0)

        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            check(2 * (own.random() == np.random.default_rng(0).random(2)[1]))
    """).run("--leeway-retry-time=0")
    assert list(run.by_name("verdict").values()) == ["passed", "failed"]


@slow
def test_a_new_process_spares_the_runs_files_and_starts_no_workers(suite):
    run = suite.write("""
        @pytest.fixture(scope="session")
        def kept(tmp_path_factory):
            (file := tmp_path_factory.mktemp("kept") / "file").write_text(str(os.getpid()))
            return file

        def test_it(kept, worker_id):
            ratio = by_chance(2)
            log(worker_id)
            assert kept.read_text() == str(os.getpid())
            check(ratio)
    """).run(
        "-n1",
        "--reruns=1",
        "--benchmark-autosave",
        "--timeout=60",
        plugins=["xdist", "randomly", "rerunfailures", "benchmark", "timeout"],
    )
    assert (run.test["verdict"], run.log.count("master")) == ("flaky", 1)
