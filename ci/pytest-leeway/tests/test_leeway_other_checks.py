"""approx, allclose, isclose and the almost-equal assertions."""

import pytest
from leeway_harness import require

# Each has the ratio r.
CHECKS = [
    "assert 1 + r * 1e-6 == pytest.approx(1)",
    "assert approx(10, abs=0.1) == 10 + r / 10",
    "assert [1, 10 + r] == approx([1, 10], rel=0.1, abs=0.5)",
    "assert {'a': 10 + r} == approx({'a': 10}, rel=0.1)",
    "assert np.array([10 + r]) == approx(np.array([10]), rel=0.1), 'mine'",
    "assert {'a': [0, r], 'b': 'x'} == {'a': [approx(0), approx(0, abs=1)], 'b': 'x'}",
    "assert np.allclose(10 + 2 * r, [10, 10], 0.1, 1)",
    "assert True and allclose(r, 0, atol=1) and True",
    "assert np.isclose([r, 0], 0, atol=1).all()",
    "assert np.all(np.isclose([r, 0], 0, atol=1))",
    "assert all(math.isclose(x, 0, abs_tol=1) for x in (0, r))",
    "assert math.isclose(10, 10 - r, rel_tol=0.1)",
    "assert cmath.isclose(r * 1j, 0, abs_tol=1)",
    "self.assertTrue(np.allclose(r, 0, atol=1))",
    "self.assertAlmostEqual(r * 0.005, 0, places=2)",
    "self.assertAlmostEqual(r, 0, delta=1)",
    "np.testing.assert_(np.allclose(r, 0, atol=1))",
    "np.testing.assert_array_almost_equal([r * 0.015], [0], decimal=2)",
    "np.testing.assert_almost_equal(r * 0.015, 0, 2)",
    "np.testing.assert_almost_equal([r * 0.015], [0], 2)",
]
IMPORTS = "import cmath, math\nfrom numpy import allclose\nfrom pytest import approx\n"


def cases(checks, ratio, after="pass"):
    """A module with a test for each check, on the ratios of `script(ratio)`."""
    tests = (
        f"    def test_{n:02}(self, ratio=script({ratio})):\n"
        f"        r = ratio()\n        {check}\n        {after}\n"
        for n, check in enumerate(checks)
    )
    return f"{IMPORTS}class Case(unittest.TestCase):\n{''.join(tests)}"


def first_ratios(run):
    return [test["attempts"][0]["ratio"] for test in run.report["tests"]]


def test_each_check_is_measured_and_retried(suite):
    run = suite.write(cases(CHECKS, 2)).run("--leeway-budget=999", "--leeway-retry-time=0")
    assert list(run.by_name("verdict").values()) == ["flaky"] * len(CHECKS)
    assert first_ratios(run) == pytest.approx([2] * len(CHECKS))


def test_a_fault_behind_each_check_is_seen(suite):
    run = suite.write(cases(CHECKS, 2, "assert not r")).run("--leeway-budget=999", "--tb=native")
    outcomes = [[each["outcome"] for each in test["attempts"]] for test in run.report["tests"]]
    assert outcomes == [["missed", "error"]] * len(CHECKS)


def test_each_check_that_passes_is_recorded(suite):
    closest = suite.write(cases(CHECKS, 0.75)).run().report["closest"]
    assert [check["ratio"] for check in closest] == pytest.approx([0.75] * len(CHECKS))


def test_a_failure_keeps_pytests_message_and_gains_the_ratio(suite):
    suite.write("""
        def test_approx():
            assert 1.5 == pytest.approx(1, abs=0.01)

        def test_allclose():
            assert np.allclose([1, 1.5], 1, rtol=0, atol=0.01)
    """)
    ours, plain = suite.run(), suite.run_plain()
    assert ours.output.count("Not close: ratio 50 with rtol=0, atol=0.01") == 2
    messages = [
        [line for line in run.result.outlines if line.startswith(("E ", ">"))]
        for run in (ours, plain)
    ]
    assert messages[0] == messages[1] != []


def test_a_result_that_is_used_for_anything_else_is_left_alone(suite):
    run = suite.write("""
        ratio = script(2)

        def test_it():
            assert np.allclose(ratio(), 0, atol=1)
            log([np.allclose(2, 0, atol=1), 2 == pytest.approx(0, abs=1)])
            assert not np.allclose(2, 0, atol=1)
            assert 2 != pytest.approx(0, abs=1)
            assert np.allclose(2, 0, atol=1) or True
            assert np.isclose([2, 0], 0, atol=1).sum() == 1
            assert (kept := np.isclose([0.9, 0], 0, atol=1)).all() and kept.dtype == bool
    """).run()
    assert (run.test["verdict"], len(run.test["checks"])) == ("flaky", 1)
    assert run.log == [[False, False]] * 24


def test_a_failure_with_another_cause_is_not_retried(suite):
    checks = [
        "assert [r, 0] == approx([0], abs=1)",
        "assert {'a': r, 'b': 'x'} == approx({'a': 0, 'b': 'y'}, abs=1)",
        "assert np.array([r]) == approx(np.zeros(2), abs=1)",
        "assert (r, 'x') == (approx(0, abs=1), 'y')",
        "assert (r, np.zeros(2)) == (approx(0, abs=1), np.zeros(2))",
        "assert [r] == (approx(0, abs=1),)",
        "assert np.allclose(0, 0) and not r",
        "assert not r and np.allclose(r, 0, atol=1)",
        "allclose = lambda *_, **__: not r; assert allclose(r, 0, atol=1)",
        "np.testing.assert_array_almost_equal([r * 0.015], [0, 0], decimal=2)",
    ]
    run = suite.write(cases(checks, 2)).run("--tb=native")
    outcomes = [[each["outcome"] for each in test["attempts"]] for test in run.report["tests"]]
    assert outcomes == [["error"]] * len(checks)


def test_the_ratio_is_above_one_exactly_where_the_original_fails(suite):
    run = suite.write("""
        import math
        from pytest_leeway import _approx, _foreign

        def passes(function, *arguments):
            try:
                return function(*arguments) is None
            except AssertionError:
                return False

        def test_it(rng):
            case = unittest.TestCase()
            for _ in range(200):
                b = rng.normal() * 10.0 ** rng.integers(-3, 3)
                a = b + rng.normal() * 10.0 ** rng.integers(-5, 1)
                rtol, atol = 10.0 ** rng.uniform(-5, 0, 2)
                digits = int(rng.integers(5))
                approx = pytest.approx(b, *rng.choice([[rtol, atol], [rtol, None], [None, atol]]))
                for found, result in [
                    (_approx.equality(a, approx, True), a == approx),
                    (_foreign.allclose(a, b, rtol, atol), np.allclose(a, b, rtol, atol)),
                    (
                        _foreign.math_isclose(a, b, rel_tol=rtol, abs_tol=atol),
                        math.isclose(a, b, rel_tol=rtol, abs_tol=atol),
                    ),
                    (
                        _foreign.unittest_almost_equal(case, a, b, digits),
                        passes(case.assertAlmostEqual, a, b, digits),
                    ),
                    (
                        _foreign.assert_almost_equal(a, b, digits),
                        passes(np.testing.assert_almost_equal, a, b, digits),
                    ),
                ]:
                    assert (found.comparison.measure.ratio <= 1) == result
    """).run()
    run.result.assert_outcomes(passed=1)


@pytest.mark.slow
def test_bytecode_is_not_shared_with_a_run_without_leeway(suite, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    suite.write(cases(CHECKS[:1], 2))
    suite.run_plain(isolated=True).result.assert_outcomes(failed=1)
    assert suite.run(isolated=True).test["verdict"] == "flaky"


def test_an_assert_in_a_conftest_file_is_measured(suite):
    suite.write("def close(ratio): assert np.allclose(ratio, 0, atol=1)", "conftest.py")
    suite.write("from conftest import close\nratio = script(2)\ndef test_it(): close(ratio())")
    assert suite.run().test["verdict"] == "flaky"


@pytest.mark.parametrize("name", [pytest.param("torch", marks=pytest.mark.slow), "ferrule"])
def test_a_frameworks_allclose_is_measured_and_retried(suite, name):
    require(name)
    checks = [
        "assert library.allclose(zero + r, zero, atol=1)",
        "assert library.allclose(zero + r, other=zero, atol=1)",
        "assert library.isclose(zero + r, zero, atol=1).all()",
        "assert (zero + r).allclose(zero, atol=1)",
    ]
    start = f"import {name} as library\nzero = library.zeros(2)\n"
    run = suite.write(start + cases(checks, 2)).run()
    assert (run.report["summary"]["flaky"], first_ratios(run)) == (4, [2] * 4)


def test_a_passing_check_converts_a_lazy_array_no_more_often_than_without_leeway(suite):
    run = suite.write("""
        class Lazy:
            def __init__(self, value):
                self.value = value

            def __array__(self, dtype=None, copy=None):
                log(self.value)
                return np.array([self.value])

        def test_passes():
            np.testing.assert_allclose(Lazy(1.0), [1])
            np.testing.assert_array_almost_equal([Lazy(2.0)], [[2]])
            assert np.allclose(3, b=Lazy(3.0))
            assert Lazy(4.0) == pytest.approx(np.array([4.0]))

        def test_misses():
            np.testing.assert_allclose(Lazy(8.0), [0], atol=1)

        def test_misses_in_an_assert():
            assert np.isclose(Lazy(8.0), [0], atol=1).all()
    """).run()
    assert [each for each in run.log if each != 8] == suite.run_plain("-k", "passes").log
    assert [test["attempts"][0]["ratio"] for test in run.report["tests"][1:]] == [8, 8]
