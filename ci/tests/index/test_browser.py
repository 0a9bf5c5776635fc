"""The pages in a real browser."""

import shutil
from pathlib import Path

import pytest
from index_support import PURE, User, add_comparison, add_record, command, make_wheel, static_host

from wainwright.index.changes import publish, yank

sync_api = pytest.importorskip("playwright.sync_api", reason="needs playwright")

MARKUP = '<img src=x onerror="alert(1)"></td></code><script>alert(2)</script> &amp; {{ 7*7 }}'
DEV = "2.0.dev20260101120000000"
PAGES = ["index.html", "projects/demo/", "projects/demo/0.9/", f"projects/demo/{DEV}/"]
PAGES += ["tests/", "benchmarks/", "benchmarks/demo/", "wheel-cuda.html"]
_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
_QUIET += ["--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A site in a folder whose name a shell would misread."""
    root = tmp_path_factory.mktemp("pages")
    findings = {
        "summary": {"passed": 2, "flaky": 1},
        "tests": [{"id": MARKUP, "verdict": "flaky", "reason": MARKUP}],
        "closest": [{"location": MARKUP, "ratio": 0.9}],
    }
    wheels = [
        add_record(
            make_wheel(root, version, headers=f"Summary: {MARKUP}\n"), cell=MARKUP, **findings
        )
        for version in ("0.9", "1.0", "1.0+cuda12.9", "1.0+cuda13.0", DEV, f"{DEV}+cuda12.9")
    ]
    add_comparison(None, wheels[0], {MARKUP: "new"}, cpu=MARKUP)
    add_comparison(*wheels[:2], {MARKUP: 1.5, "gone": "missing"}, cpu=MARKUP, accepted=MARKUP)
    add_comparison(wheels[1], wheels[4], {MARKUP: 0.5}, cpu=MARKUP)
    site = root / "it's (ours)"
    publish([*wheels, make_wheel(root, name="tool", tag=PURE)], str(site), channel=None)
    yank(str(site), "demo", "0.9", reason=MARKUP)
    return site


@pytest.fixture(scope="module")
def url(home):
    with static_host(home.parent) as address:
        yield f"{address}/it's%20(ours)"


@pytest.fixture
def visit(browser, url):
    """Opens a page, and fails the test on a script error or a request that leaves the site."""
    contexts, faults = [], []

    def visit(path, base=url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "favicon" in said.location["url"] or faults.append(said))
        page.on("request", lambda sent: sent.url.startswith(base) or faults.append(sent.url))
        page.goto(f"{base}/{path}")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def shown(page):
    return page.locator(".command code:visible").all_inner_texts()


def test_the_picker_gives_a_command_that_installs_what_was_picked(
    visit, home, url, elsewhere, tmp_path
):
    page = visit("index.html", permissions=["clipboard-read", "clipboard-write"])
    assert shown(page) == [command(str(home), url)]
    for tool in ("requirements.txt", "uv project"):
        page.get_by_label(tool).check()
        assert shown(page) == [command(str(home), url, tool)]

    page.get_by_label("CUDA 13.0").check()
    page.get_by_label("uv", exact=True).check()
    page.reload()
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()

    copied = page.evaluate("navigator.clipboard.readText()")
    assert [copied] == shown(page)
    assert " uv pip " in copied
    user = User(tmp_path / "user", elsewhere)
    user.run(copied)
    assert user.has() == ("1.0+cuda13.0", "ours")


def test_the_picker_offers_only_what_exists_and_works_from_the_keyboard(visit):
    page = visit("index.html?variant=cuda13.0")

    page.get_by_label("stable").press("ArrowRight")
    assert page.get_by_label("CUDA 13.0").is_disabled()
    assert shown(page)[0].endswith("/dev/cpu/demo.txt")

    page.get_by_label("dev").press("ArrowLeft")
    assert shown(page)[0].endswith("/stable/cuda13.0/demo.txt")

    page.get_by_label("tool").check()
    assert page.get_by_label("CPU").is_hidden()
    assert shown(page)[0].endswith("/tool.txt")


def test_a_page_opened_from_disk_gives_a_command_that_works(visit, home, tmp_path):
    (line,) = shown(
        visit("projects/demo/1.0/index.html", base=home.parent.as_uri() + "/it's%20(ours)")
    )
    user = User(tmp_path / "user")
    user.run(line)
    assert user.has() == ("1.0", "ours")


def test_the_script_and_the_command_line_agree_and_plain_http_selects_the_command(browser, home):
    page, base = browser.new_page(), "http://wheels.test:8000"
    page.route(
        "**/*", lambda route: route.fulfill(path=Path(home, route.request.url[len(base) + 1 :]))
    )
    page.goto(f"{base}/index.html")
    assert shown(page) == [command(str(home), base)]

    page.get_by_role("button", name="Copy").click()
    assert [page.evaluate("getSelection().toString()")] == shown(page)
    page.close()


def test_without_javascript_every_command_and_file_is_there(visit):
    page = visit("index.html", java_script_enabled=False)

    assert len(shown(page)) == 4 * 6
    assert page.locator("form").is_hidden()
    assert "replace https://this-site.invalid" in page.inner_text("main")
    page.get_by_role("link", name="whl/stable/cuda12.9/").click()
    page.get_by_role("link", name="demo").click()
    assert "demo-1.0+cuda12.9" in page.inner_text("a")


@pytest.mark.parametrize("width", [340, 1200])
def test_a_chart_rises_with_a_regression_and_falls_with_a_gain(visit, width):
    page = visit("index.html", viewport={"width": width, "height": 700}, java_script_enabled=False)
    page.get_by_role("link", name="Benchmarks").click()
    page.get_by_role("link", name="demo", exact=True).click()
    chart = page.get_by_role("img").first
    frame, start, slower, faster = (
        each.bounding_box()
        for each in (chart, *map(chart.locator, [".start", ".slower", ".faster"]))
    )
    assert frame["x"] < start["x"] < slower["x"] < faster["x"] < frame["x"] + frame["width"]
    assert frame["y"] < slower["y"] < start["y"] < faster["y"] < frame["y"] + frame["height"]
    assert chart.locator(".interval").count() == 2
    assert page.get_by_role("img", name="Import").count() == 0, "those were not timed in pairs"
    assert "50% slower (47% to 53%)" in page.inner_text("main")
    assert page.get_by_role("img", name="Size").is_visible()
    assert f"Accepted: {MARKUP}" in page.inner_text("main")


_WORST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const colour of layers) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((v) => v / 255).map((v) => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const ratios = [...document.querySelectorAll("body *")]
    .filter((e) => [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim()))
    .map((e) => luminance([getComputedStyle(e).color]) / luminance(behind(e)));
  return [Math.min(...ratios.map((r) => Math.max(r, 1 / r))), luminance(behind(document.body))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_is_readable_on_a_phone_and_keeps_text_as_text(visit, url, scheme):
    page = visit(PAGES[0], viewport={"width": 340, "height": 700}, color_scheme=scheme)
    for path in PAGES:
        page.goto(f"{url}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, path
        contrast, background = page.evaluate(_WORST_CONTRAST)
        assert contrast >= 4.5, path
        assert (background < 0.5) == (scheme == "dark")
        assert page.locator("main img, main script").count() == 0, path
        assert path == "wheel-cuda.html" or MARKUP in page.inner_text("main"), path


def test_the_picker_asks_for_torch_where_a_package_is_built_for_it(visit, tmp_path):
    labels = ("cpu.torch2.9", "cpu.torch2.14", "cuda13.0.torch2.14")
    wheels = [make_wheel(tmp_path, f"1.0+{label}") for label in labels]
    publish([*wheels, make_wheel(tmp_path, name="tool")], str(tmp_path / "site"), channel=None)
    with static_host(tmp_path / "site") as address:
        page = visit("index.html", base=address)
        shown, row = (
            page.locator(".offer:visible code"),
            page.get_by_role("group", name="Your torch"),
        )
        assert shown.text_content().endswith("cpu/demo.torch2.14.txt")
        row.get_by_label("2.9").check()
        assert 'v.startswith("2.9.")' in shown.text_content()
        assert shown.text_content().endswith("cpu/demo.torch2.9.txt")
        page.get_by_label("CUDA 13.0").check()
        assert shown.text_content().endswith("cuda13.0/demo.torch2.14.txt")
        page.get_by_label("tool").check()
        assert (row.is_visible(), shown.text_content().endswith("/tool.txt")) == (False, True)


def test_the_pickers_choice_holds_on_the_next_page(visit, url):
    page = visit("index.html")
    page.get_by_label("CUDA 12.9").check()
    page.goto(f"{url}/projects/demo/1.0/")
    assert page.locator(".offer:visible code").text_content().endswith("cuda12.9/1.0/demo.txt")
    assert "50% slower" in page.inner_text("main")


def test_the_drivers_version_picks_the_newest_build_that_it_runs(visit):
    page = visit("index.html")
    for typed, build in {"580.65.06": "CUDA 13.0", "535": "CUDA 12.9", "13.1": "CUDA 13.0"}.items():
        page.get_by_label("driver").fill(typed)
        assert page.get_by_label(build).is_checked()
    page.get_by_label("driver").fill("470.82")
    assert page.get_by_label("CPU").is_checked()
    assert "No CUDA build" in page.inner_text("output")


def test_a_wrong_address_leads_back_to_the_front_page_under_any_prefix(browser, home, url):
    page = browser.new_page()
    page.route("**/gone/", lambda route: route.fulfill(status=404, path=home / "404.html"))
    page.goto(f"{url}/projects/demo/gone/")
    page.wait_for_function("document.links[0].pathname !== '/'")
    page.get_by_role("link").click()
    assert page.title() == "Install demo, tool"
    page.close()
