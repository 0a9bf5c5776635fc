"""Programs that were written against a release keep working."""

import importlib.util

import pytest
import surface


@pytest.fixture(scope="module", params=surface.SURFACES)
def listings(request):
    if request.param == "ferrule" and not importlib.util.find_spec("ferrule"):
        pytest.skip("needs ferrule")
    return surface.read(request.param), surface.SURFACES[request.param]()


def test_all_that_was_released_still_works(listings):
    assert surface.breaks(*listings) == []


def test_every_public_name_is_listed(listings):
    released, current = listings
    own = {name for name, text in current.items() if not isinstance(text, surface.Inherited)}
    assert sorted(own - released.keys()) == [], "make them private, or run ci/tests/surface.py"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(a)", "(a, b=1)"),
        ("(a)", "(a=1)"),
        ("(a, /)", "(b)"),
        ("(*, a, b)", "(b, a)"),
        ("(*sizes)", "(*shape, out=None)"),
        ("value required", "value default=1"),
        ("value choice=a", "value choice=a choice=b"),
        ("", "settable"),
    ],
)
def test_a_name_may_come_to_take_more(old, new):
    assert surface.breaks({"name": old}, {"name": new}) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(a)", "(b)"),
        ("(a)", "(a, b)"),
        ("(a)", "(*, a)"),
        ("(a)", "(a, /)"),
        ("(a)", ""),
        ("(a, b)", "(b, a)"),
        ("(a, b=1)", "(a)"),
        ("(a=1)", "(a=2)"),
        ("(a=1)", "(a)"),
        ("(*a)", "(b=1, *a)"),
        ("(**a)", "()"),
        ("switch", "value"),
        ("value", "value required"),
        ("value choice=a choice=b", "value choice=a"),
        ("settable", ""),
    ],
)
def test_a_change_that_could_fail_a_caller_is_a_break(old, new):
    assert surface.breaks({"name": old}, {"name": new}) == [f"name was `{old}` and is now `{new}`"]


def test_a_lost_name_and_a_new_required_flag_are_breaks():
    released = {"tool": "", "tool --old": "switch"}
    current = {
        "tool": "",
        "tool --new": "value required",
        "tool run": "",
        "tool run #1": "required",
    }
    assert surface.breaks(released, current) == [
        "tool --old is gone",
        "tool --new is new, and required",
    ]
