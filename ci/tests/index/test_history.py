"""Benchmark history: how it is stored, and what is drawn from it."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from index_support import add_comparison, dead_links, make_comparison

from wainwright.index import trends
from wainwright.index.changes import prune, publish, yank
from wainwright.index.charts import round_ticks
from wainwright.index.published import published_files
from wainwright.util.errors import WainwrightError

HISTORY, PAGE = "benchmarks/demo/history.json", "benchmarks/demo/index.html"


def stored(site):
    return json.loads(site.contents()[HISTORY])["comparisons"]


def test_each_comparison_is_kept_once_and_outlives_its_wheel(site, wheel):
    first, second = wheel("1.0.dev1"), wheel("1.0.dev2")
    publish([add_comparison(None, first, {"a": "new"})], site.to, channel=None)
    publish([add_comparison(first, second, {"a": 1.2}, accepted="safer")], site.to, channel=None)
    before = site.history()
    publish([add_comparison(first, second, {"a": 1.3})], site.to, channel=None)
    assert site.history() == before

    prune(site.to, keep=1)
    assert [(each["head"]["version"], each["accepted"]) for each in stored(site)] == [
        ("1.0.dev1", None),
        ("1.0.dev2", "safer"),
    ]
    assert b"1.0.dev2: 20% slower (18% to 22%) than the one before" in site.contents()[PAGE]
    assert dead_links(site.contents()) == []


def test_the_page_has_the_paired_import_and_says_what_grew(folder, wheel):
    first, known = wheel("1.0"), {"threshold": 0.05, "ratio": 1.5, "low": 1.4, "high": 1.6}
    grown = {**known, "name": "a", "verdict": "larger", "note": "its peak memory is 30% higher"}
    imports = {**known, "name": "import", "verdict": "slower"}
    second = add_comparison(first, wheel("1.1"), {}, benchmarks=[grown], imports=imports)
    publish([first, second], folder.to, channel=None)
    page = folder.contents()[PAGE].decode()
    assert 'aria-label="import: from 1\N{MULTIPLICATION SIGN} to 1.5' in page
    assert "its peak memory is 30% higher" in page


def test_a_published_wheel_can_be_given_its_comparison_later(folder, wheel):
    publish([wheel()], folder.to, channel=None)
    assert b"No release of it was published with benchmark results" in folder.contents()[PAGE]
    done = publish([add_comparison(None, wheel(), {"late": "new"})], folder.to, channel=None)
    assert done.added == ()
    assert b">late</code>" in folder.contents()[PAGE]


def test_the_comparison_of_an_earlier_build_is_not_published(folder, wheel):
    add_comparison(None, wheel(), {"a": "new"})
    publish([wheel(payload=b"rebuilt")], folder.to, channel=None)
    assert HISTORY not in folder.contents()


def test_a_history_from_a_later_wainwright_is_left_alone_and_does_not_stop_a_yank(folder, wheel):
    publish([add_comparison(None, wheel(), {"a": "new"})], folder.to, channel=None)
    Path(folder.to, HISTORY).write_text('{"version": 2}')
    with pytest.raises(WainwrightError, match=r"history\.json has version 2"):
        publish([add_comparison(wheel(), wheel("1.1"), {"a": 1.0})], folder.to, channel=None)

    yank(folder.to, "demo", "1.0", reason="wrong")
    assert [file.yanked for file in published_files(folder.to, "demo")] == ["wrong"]
    assert folder.contents()[HISTORY] == b'{"version": 2}'


@pytest.fixture
def lines(folder, wheel):
    """Takes (base, head, ratio, CPU) steps. Gives each CPU's (version, value, follows) points."""
    wheels = [wheel(str(number)) for number in range(6)]
    publish(wheels[:5], folder.to, channel=None)

    def lines(*steps):
        history = [
            make_comparison(wheels[base], wheels[head], {"a": ratio}, cpu=cpu)
            for base, head, ratio, cpu in steps
        ]
        return {
            series.hardware.cpu: [
                (series.builds[point.place].version, point.value, bool(point.follows))
                for point in series.benchmarks()["a"]
            ]
            for series in trends.series_of(history, published_files(folder.to, "demo"))
        }

    return lines


def test_a_line_multiplies_the_ratios_from_each_releases_own_base(lines):
    assert lines((0, 1, 2.0, "x"), (1, 2, 2.0, "x"), (1, 3, 0.25, "x")) == {
        "x": [("0", 1, False), ("1", 2, True), ("2", 4, True), ("3", 0.5, True)]
    }


def test_nothing_is_carried_across_hardware(lines):
    assert lines((0, 1, 2.0, "x"), (1, 2, 3.0, "y"), (2, 3, 0.5, "x")) == {
        "x": [("0", 1, False), ("1", 2, True), ("2", 1, False), ("3", 0.5, True)],
        "y": [("1", 1, False), ("2", 3, True)],
    }


def test_what_an_interrupted_publish_left_is_not_drawn(lines):
    assert lines((0, 1, 2.0, "x"), (1, 5, 2.0, "x")) == {"x": [("0", 1, False), ("1", 2, True)]}


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.floats(1e-9, 1e9), st.floats(1.1, 1e6))
def test_an_axis_has_a_few_ticks_that_enclose_its_values(low, factor):
    ticks = round_ticks(low, low * factor)
    slack = 1e-8 * low * factor
    assert 2 <= len(ticks) <= 5
    assert ticks[0] - slack <= low < low * factor <= ticks[-1] + slack
