"""The statistics, on simulated samples."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wainwright.bench.pairing import verdicts
from wainwright.bench.pairing.verdicts import estimate, mean_interval, median_interval

NOISES = {
    "normal": lambda rng: rng.gauss(0, 0.04),
    "heavy tails": lambda rng: rng.gauss(0, 0.02) / math.sqrt(rng.gammavariate(1.5, 1 / 1.5)),
    "lucky processes": lambda rng: rng.choice([-0.08, 0, 0, 0.08]) + rng.gauss(0, 0.005),
}
few = settings(max_examples=60, derandomize=True, deadline=None)
log_ratios = st.lists(st.floats(-0.5, 0.5), min_size=1, max_size=30)


def decide(draw, *, compared=8, threshold=0.05, most=50):
    samples = []
    while len(samples) < most:
        samples.append(draw())
        if (found := estimate(samples, threshold, compared)).settled:
            break
    return found, len(samples)


@pytest.mark.parametrize("noise", NOISES)
def test_a_suite_of_eight_unchanged_benchmarks_rarely_raises_an_alarm(noise):
    rng = random.Random(0)
    suites = [[decide(lambda: NOISES[noise](rng))[0] for _ in range(8)] for _ in range(100)]
    assert sum(any(each.verdict == "slower" for each in suite) for suite in suites) <= 1
    assert not any(each.verdict == "noisy" for suite in suites for each in suite)


@pytest.mark.parametrize("noise", NOISES)
def test_a_slowdown_of_ten_percent_is_found(noise):
    rng = random.Random(1)
    found = [decide(lambda: math.log(1.1) + NOISES[noise](rng))[0] for _ in range(100)]
    assert sum(each.verdict == "slower" for each in found) >= 95


@pytest.mark.parametrize("interval", [mean_interval, median_interval])
def test_looking_after_every_sample_stays_within_the_risk(interval):
    rng, missed = random.Random(2), 0
    for _ in range(400):
        samples = [rng.gauss(0, 1) for _ in range(40)]
        looks = (interval(samples[:count], 0.2) for count in range(2, 41))
        missed += any(not seen.low <= 0 <= seen.high for seen in looks)
    # An ordinary interval, read as often, misses in most runs. One far too wide never does.
    assert 0.05 * 400 < missed <= 0.2 * 400


def test_one_wild_process_neither_hides_a_regression_nor_uses_up_the_budget():
    for shift, wild, verdict in [(0, 0.5, "same"), (math.log(1.1), -3, "slower")]:
        rng = random.Random(4)
        samples = iter([wild, *(rng.gauss(shift, 0.015) for _ in range(19))])
        found, _ = decide(samples.__next__, most=20)
        assert (found.verdict, found.settled) == (verdict, True)


def test_the_intervals_end_is_where_the_likelihood_ratio_reaches_the_inverse_of_the_risk():
    samples, prior = [0.3, -0.1, 0.25, 0.4, 0.0, 0.15, 0.2], verdicts._PRECISION
    end = mean_interval(samples, 0.01).high
    total, squares = sum(x - end for x in samples), sum((x - end) ** 2 for x in samples)
    spread = (7 + prior) * squares
    assert math.sqrt(prior / (7 + prior)) * (spread / (spread - total**2)) ** 3.5 == pytest.approx(
        100
    )


def test_clear_cases_stop_early_and_unclear_ones_go_on():
    rng = random.Random(3)
    assert decide(lambda: rng.gauss(0, 0.005))[1] == verdicts.MIN_PAIRS
    assert decide(lambda: rng.gauss(0.5, 0.02))[1] == verdicts.MIN_PAIRS
    found, pairs = decide(lambda: rng.gauss(0, 0.2))
    assert (found.verdict, pairs) == ("inconclusive", 50)


@pytest.mark.parametrize("spread", [0.02, 0.1, 0.3, 1.5])
@pytest.mark.parametrize("pairs", [6, 20])
def test_a_large_slowdown_stops_a_release_however_noisy_the_machine(spread, pairs):
    rng = random.Random(5)
    found = [decide(lambda: rng.gauss(math.log(1.25), spread), most=pairs)[0] for _ in range(200)]
    assert sum(each.verdict not in ("slower", "noisy") for each in found) <= 200 * verdicts.RISK / 2


@pytest.mark.parametrize(
    ("ratio", "spread", "verdict", "settled"),
    [
        (1.20, 0.001, "slower", True),
        (1.06, 0.010, "slower", False),
        (1.06, 0.050, "inconclusive", False),
        (1.04, 0.010, "inconclusive", False),
        (1.00, 0.200, "noisy", False),
        (1.03, 0.001, "same", True),
        (1.00, 0.000, "same", True),
        (0.80, 0.001, "faster", True),
    ],
)
def test_a_change_must_be_both_certain_and_beyond_the_threshold(ratio, spread, verdict, settled):
    found = estimate([math.log(ratio) + sign * spread for sign in [1, -1] * 4], 0.05, 8)
    assert (found.verdict, found.settled) == (verdict, settled)
    assert found.ratio == pytest.approx(ratio)


def test_too_few_pairs_give_no_verdict_however_well_they_agree():
    found = estimate([0.7] * (verdicts.MIN_PAIRS - 1), 0.05, 1)
    assert (found.verdict, found.low, found.high) == ("noisy", None, None)


@few
@given(log_ratios)
def test_swapping_the_wheels_mirrors_the_verdict(samples):
    found, mirrored = estimate(samples, 0.05, 3), estimate([-x for x in samples], 0.05, 3)
    opposite = {"slower": "faster", "faster": "slower"}
    if {found.verdict, mirrored.verdict} != {"noisy", "inconclusive"}:
        assert mirrored.verdict == opposite.get(found.verdict, found.verdict)
    assert mirrored.ratio == pytest.approx(1 / found.ratio)


@pytest.mark.parametrize("compared", [1, 8, 40, 200, 5000])
def test_ten_pairs_show_a_gross_regression_in_a_suite_of_any_size(compared):
    samples = [0.4 + 0.03 * (-1) ** pair for pair in range(10)]
    assert estimate(samples, 0.05, compared).verdict == "slower"
    assert estimate(samples[:6], 0.05, compared).verdict in ("slower", "noisy")


def test_a_larger_suite_needs_more_evidence_for_an_alarm_but_not_for_a_pass():
    slower, same = [0.09, 0.05] * 4, [0.02, -0.02] * 4
    assert [estimate(slower, 0.05, size).verdict for size in (1, 400)] == ["slower", "inconclusive"]
    assert [estimate(same, 0.05, size).verdict for size in (1, 400)] == ["same", "same"]
