import random
import re

import numpy as np
import pytest
from leeway_harness import require

from pytest_leeway import _seeds

DRAWS = """
    at_import = np.random.rand()

    @pytest.fixture(scope="session")
    def shared():
        return np.random.rand()

    @pytest.fixture
    def own():
        return random.random()

    @pytest.mark.xdist_group("group")
    @pytest.mark.parametrize("n", range(4))
    def test_it(n, shared, own, rng):
        log([n, at_import, shared, own, random.random(), np.random.rand(), rng.random()])
"""


def test_derived_seeds_never_change_between_releases():
    assert _seeds.derive(1, "test_it.py::test_it") == 969725794


def test_every_generator_differs_by_test_and_by_run_seed(suite):
    first, second = suite.write(DRAWS).run().log, suite.run(seed=2).log
    assert len({value for row in first for value in row[3:]}) == 16
    assert not {v for row in first for v in row[1:]} & {v for row in second for v in row[1:]}


def test_selection_does_not_change_a_tests_numbers(suite):
    assert suite.write(DRAWS).run().log[2:3] == suite.run("test_it.py::test_it[2]").log


@pytest.mark.parametrize(
    ("plugin", "flags"),
    [("xdist", ["-n2", "--dist=loadgroup"]), ("randomly", ["--randomly-seed=3"])],
)
@pytest.mark.slow
def test_workers_and_shuffling_do_not_change_a_tests_numbers(suite, plugin, flags):
    run = suite.write(DRAWS).run(*flags, seed=None, plugins=[plugin])
    assert sorted(run.log) == suite.run(seed=run.report["seed"]).log


def test_the_seed_is_random_printed_and_replayed_from_the_environment(suite, monkeypatch):
    first, second = suite.write(DRAWS).run(seed=None), suite.run(seed=None)
    assert first.log != second.log
    monkeypatch.setenv("LEEWAY_SEED", re.search(r"leeway: --leeway-seed=(\d+)", first.output)[1])
    assert suite.run(seed=None).log == first.log
    assert suite.run(seed=second.report["seed"]).log == second.log


def test_the_marker_pins_a_seed_and_its_miss_gets_no_other(suite):
    run = suite.write("""
        pytestmark = pytest.mark.leeway(seed=3, max_ratio=9)

        @pytest.mark.leeway(seed=7)
        def test_it(rng):
            log(rng.random())
            check(8)
    """).run()
    assert run.log == [np.random.default_rng(7).random()] * 2
    assert (run.test["seed"], run.test["verdict"]) == (7, "failed")


def test_a_fixtures_own_seeding_holds_in_the_body(suite):
    run = suite.write("""
        class TestIt:
            def setup_method(self):
                np.random.seed(0)

            def test_it(self):
                log(np.random.rand())
    """).run()
    assert run.log == [np.random.RandomState(0).rand()]


SEEDS = "np.random.seed(0); random.seed(0)"
PLACES = {
    "module": SEEDS,
    "setup_module": f"def setup_module(): {SEEDS}",
    "setup_class": f"class Base:\n    def setup_class(cls): {SEEDS}",
    "setUpClass": f"class Base(unittest.TestCase):\n  @classmethod\n  def setUpClass(_): {SEEDS}",
    "fixture": f"@pytest.fixture(scope='session', autouse=True)\ndef seeded(): {SEEDS}",
}
REGRESSIONS = """
class TestIt(Base):
    def test_first(self):
        log([np.random.randn(), random.random()])

    def test_second(self):
        log([np.random.randn(), random.random()])
"""


def seeded_numbers():
    numpy, python = np.random.RandomState(0), random.Random(0)
    return [[numpy.randn(), python.random()] for _ in range(2)]


@pytest.mark.parametrize("place", PLACES)
def test_a_seed_that_the_suite_sets_holds_for_each_test_in_turn(suite, place):
    run = suite.write(f"class Base: ...\n{PLACES[place]}{REGRESSIONS}").run()
    assert run.log == seeded_numbers()


@pytest.mark.parametrize("folder", ["", "deep/"])
@pytest.mark.parametrize("start", ["", "def pytest_configure(): "])
def test_a_seed_that_a_conftest_file_sets_holds(suite, folder, start):
    suite.write(start + SEEDS, f"{folder}conftest.py")
    suite.write(f"class Base: ...{REGRESSIONS}", f"{folder}test_it.py")
    assert suite.run().log == seeded_numbers()


DRAW = "log([np.random.randn(), random.random()])"
ELSEWHERE = {
    "helper": {"helper": SEEDS, "test_a": "import helper", "test_b": "import helper"},
    "later module": {"test_c": SEEDS},
    "draw in a later module": {"test_b": SEEDS, "test_c": "np.random.rand(); random.random()"},
    "hook": {"conftest": f"def pytest_collection_modifyitems(): {SEEDS}"},
    "previous test": {"test_a": f"def test_seeds(): {SEEDS}"},
    "previous teardown": {"test_a": f"def test_a(): ...\ndef teardown_module(): {SEEDS}"},
    "saved state": {
        "test_a": "def test_sets():\n"
        "    np.random.set_state(np.random.RandomState(0).get_state())\n"
        "    random.setstate(random.Random(0).getstate())"
    },
    "another bit generator": {
        "test_a": f"def test_sets(): {SEEDS}; np.random.set_bit_generator(np.random.PCG64(0))"
    },
    "function fixture, then a shared one": {
        "conftest": f"@pytest.fixture(scope='module')\ndef shared(): {DRAW}\n"
        f"@pytest.fixture(autouse=True)\ndef own(request): {SEEDS}; "
        "request.getfixturevalue('shared')"
    },
}


@pytest.mark.parametrize("place", ELSEWHERE)
def test_a_seed_set_anywhere_gives_what_it_does_without_leeway_and_is_reproduced(suite, place):
    files = {"test_b": ""} | ELSEWHERE[place]
    files["test_b"] += f"\ndef test_it(): {DRAW}; assert False"
    for name, source in files.items():
        suite.write(source, f"{name}.py")
    run = suite.run(seed=None)
    assert run.log == suite.run_plain().log == suite.run_plain(*run.printed_command).log


def test_a_test_that_has_no_use_for_an_earlier_seed_is_reproduced_alone(suite):
    run = suite.write("""
        def test_seeds(): np.random.seed(0)
        def test_draws(): np.random.rand(3_000_000); assert False
        def test_seeds_itself(): np.random.seed(1); assert False
        def test_other_generator(): random.random(); assert False
    """).run()
    named = [re.findall("::([a-z_]+)", test.get("reproduce", "")) for test in run.report["tests"]]
    assert named[1:] == [
        ["test_seeds", "test_draws"],
        ["test_seeds_itself"],
        ["test_other_generator"],
    ]


def test_drawing_much_or_borrowing_a_generator_is_not_seeding_it(suite):
    suite.write("""
        def test_before():
            np.random.rand(3_000_000), random.randbytes(1_000_000)

        def test_borrows():
            states = np.random.get_state(), random.getstate()
            np.random.seed(0), random.seed(0)
            np.random.set_state(states[0]), random.setstate(states[1])
            np.random.rand(), random.random()

        def test_it():
            log([np.random.rand(), random.random()])
    """)
    assert suite.run().log == suite.run("test_it.py::test_it").log


def test_the_suites_seed_spares_other_generators_and_marked_tests(suite):
    suite.write("""
        np.random.seed(0)

        def test_other_generator():
            log(random.random())

        @pytest.mark.leeway(seed=7)
        def test_marked():
            assert np.random.rand() == np.random.RandomState(7).rand()

        def test_later():
            assert np.random.rand() == np.random.RandomState(0).rand()
    """)
    first, second = suite.run(), suite.run(seed=2)
    first.result.assert_outcomes(passed=3)
    assert first.log != second.log


@pytest.mark.slow
def test_among_workers_a_tests_seed_holds_to_the_end_of_its_file(suite):
    suite.write("random.seed(0)", "conftest.py")
    suite.write("def test_a(): np.random.seed(0)\ndef test_b(): log(np.random.rand())", "test_a.py")
    suite.write("def test_it(): log(np.random.rand()); log(random.random())")
    run = suite.run("-n2", "--dist=each", plugins=["xdist"])
    own = np.random.RandomState(run.by_name("seed")["test_it"]).rand()
    assert set(run.log) == {np.random.RandomState(0).rand(), own, random.Random(0).random()}


@pytest.mark.slow
def test_pytest_randomly_ends_the_suites_seed_as_it_does_without_leeway(suite):
    suite.write(f"class Base: ...\n{SEEDS}{REGRESSIONS}")
    flags = "--randomly-seed=3", "--randomly-dont-reorganize"
    assert suite.run(*flags, plugins=["randomly"]).log != seeded_numbers()
    run = suite.run(*flags, "--randomly-dont-reset-seed", plugins=["randomly"])
    assert run.log == seeded_numbers()


def test_a_regression_test_is_retried_on_its_own_input_and_can_be_reproduced(suite):
    run = suite.write("""
        np.random.seed(0)

        def test_before():
            np.random.rand()

        def test_regression():
            log(x := np.random.rand())
            check(2 * (x == np.random.RandomState(0).rand(2)[1]))
    """).run()
    assert (run.by_name("verdict")["test_regression"], len(set(run.log))) == ("failed", 1)
    assert "The suite seeds numpy.random itself" in run.output
    suite.run_plain(*run.printed_command).result.assert_outcomes(passed=1, failed=1)


OWN = {
    "numpy": """
        np.random.seed(0)
        own = np.random.default_rng(0).random, np.random.RandomState(0).randn, np.random.randn
    """,
    "random": "\n        own = [random.Random(0).gauss]",
    "torch": """
        import torch
        kept = {"generator": torch.Generator().manual_seed(0)}
        own = [lambda: torch.rand(1, **kept).item()]
    """,
}


@pytest.mark.parametrize(
    ("library", "flags"),
    [
        ("numpy", []),
        ("random", ["--leeway-survey=3"]),
        pytest.param("torch", [], marks=pytest.mark.slow),
    ],
)
def test_retries_do_not_change_what_later_tests_draw(suite, library, flags):
    require(library)
    suite.write(f"""{OWN[library]}
        def test_flaky(rng, calls=[]):
            calls.append(rng.random())
            for draw in own * (1 + calls.index(calls[-1]) % 2):
                draw()
            check(2 * (calls[-1] == calls[0]))

        def test_later():
            log([draw() for draw in own])
    """)
    run = suite.run(*flags)
    assert len(run.report["tests"][0]["attempts"]) > 2
    assert run.log[:1] == suite.run_plain().log


def test_an_inherited_class_fixture_has_a_seed_for_each_class(suite):
    run = suite.write("""
        class TestA:
            @pytest.fixture(scope="class")
            @classmethod
            def shared(cls):
                return np.random.rand()

            def test_it(self, shared):
                log(shared)

        class TestB(TestA): ...
    """).run()
    assert run.log[0] != run.log[1] == suite.run("test_it.py::TestB").log[0]


def test_the_printed_command_fails_on_the_same_numbers_whatever_the_id(suite):
    suite.write(
        """
        @pytest.fixture(scope="module")
        def shared():
            return random.random()

        @pytest.mark.parametrize("text", ["it's $(a) `b` @c; é"])
        def test_it(text, rng, shared):
            log([rng.random(), shared])
            check(2)
        """,
        "my tests/test_it.py",
    )
    first = suite.run(seed=None)
    again = suite.run_plain(*first.printed_command)
    again.result.assert_outcomes(failed=1)
    assert again.log[0] == first.log[0]


CRASH = "def test_it(rng):\n    log(rng.random())\n    os._exit(70)"


@pytest.mark.slow
def test_a_crash_leaves_the_seed_on_the_terminal_and_in_the_report(suite):
    run = suite.write(CRASH).run("-qq", seed=None, isolated=True)
    assert (run.result.ret, run.report["finished"]) == (70, False)
    assert f"--leeway-seed={run.report['seed']}" in run.output
    assert suite.run(seed=run.report["seed"], isolated=True).log == run.log


@pytest.mark.slow
def test_a_crashed_worker_is_a_failed_test_with_its_seed(suite):
    run = suite.write(CRASH).run("-n1", "--max-worker-restart=0", plugins=["xdist"])
    assert run.test["verdict"] == "failed"
    assert run.log == [np.random.default_rng(run.test["seed"]).random()]
    assert run.printed_command == ["test_it.py::test_it", "--leeway-seed=1"]


FRAMEWORKS = [pytest.param("torch", marks=pytest.mark.slow), "ferrule"]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_is_seeded_even_in_the_test_that_imports_it(suite, name):
    require(name)
    run = suite.write(f"""
        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            import {name}
            log({name}.randn(3).numpy().tolist())
    """).run(seed="1:5", isolated=True)
    run.result.assert_outcomes(passed=2)
    assert run.log[0] == run.log[1]
    for dtype in (np.float32, np.float64):
        assert not np.allclose(run.log[0], np.random.default_rng(5).standard_normal(3, dtype))


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_keeps_the_seed_of_the_module_that_sets_one(suite, name):
    require(name)
    source = f"""
        import {name} as library
        {{}}
        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            log(library.randn(3).numpy().tolist())
    """
    suite.write(source.format("library.manual_seed(3)"))
    assert suite.run().log == suite.run_plain().log
    suite.write(source.format("library.randn(3)"), "test_unseeded.py")
    assert suite.run("test_unseeded.py").log != suite.run("test_unseeded.py", seed=2).log


@pytest.mark.slow
def test_cupy_is_seeded_where_it_has_a_gpu_and_left_alone_where_it_has_none(suite):
    require("cupy")
    run = suite.write("""
        import cupy

        def test_without_a_gpu(): ...

        def test_with_one():
            try:
                drawn = cupy.random.rand(3)
            except cupy.cuda.runtime.CUDARuntimeError:
                pytest.skip()
            assert_close(drawn, cupy.random.RandomState(5).rand(3))
    """).run(seed="1:5", isolated=True)
    assert (run.result.ret, run.by_name("verdict")["test_without_a_gpu"]) == (0, "passed")
