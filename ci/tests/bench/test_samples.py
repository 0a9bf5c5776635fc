"""From one pair's turns to its sample."""

import math

import pytest

from wainwright.bench.pairing.rounds import Attempt
from wainwright.bench.pairing.samples import by_mean

TENTH = [1] * 9 + [20]


def ratio(base, head):
    return pytest.approx(math.exp(by_mean(Attempt(**base), Attempt(**head))))


@pytest.mark.parametrize(
    "head",
    [
        {"times": [3 * each for each in TENTH], "on_core": TENTH},
        {"times": TENTH},
        {"times": [1, 5, 1, 9, 1, 1, 1, 1, 1, 60], "waits": [0, 4, 0, 8, 0, 0, 0, 0, 0, 40]},
        {"times": TENTH, "waits": [0] * 9 + [2], "threaded": True},
    ],
    ids=["computing", "sleeping", "sleeping on a busy machine", "threaded"],
)
def test_a_cost_on_one_call_in_ten_counts_in_full(head):
    assert ratio({"times": [1] * 10, "on_core": [1] * 10}, head) == 2.9


def test_waits_beside_the_timed_calls_do_not_make_them_faster():
    assert ratio({"times": [1, 1]}, {"times": [1.1, 1.1], "waits": [0, 30]}) == 1.1


def test_drift_cancels_within_a_pair():
    drift = [1 + turn / 10 for turn in range(20)]
    assert ratio({"times": drift}, {"times": [1.1 * speed for speed in drift]}) == 1.1


@pytest.mark.parametrize(
    ("times", "on_core", "expected"),
    [
        ([3.0, 1.1, 4.0, 2.5], [1.1, 1.1, 1.1, 1.1], 1.1),
        ([2.0, 2.0, 2.0, 2.0], [0.5, 1.0, 1.5, 0.7], 2.0),
        ([3.0, 1.0, 3.0, 3.0], [1.0, 1.0, 1.0], 2.5),
    ],
    ids=["interrupted", "spinning until a deadline", "asleep in one turn"],
)
def test_a_pair_is_judged_by_its_steadier_clock(times, on_core, expected):
    base = {"times": [1] * 4, "on_core": [1] * 4}
    assert ratio(base, {"times": times, "on_core": on_core}) == expected
