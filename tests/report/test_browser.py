"""The pages as a reader uses them: with a real pointer, keyboard and history."""

import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from ridgefuse.report.analysis.compare import ComparedPlan, Comparison
from ridgefuse.report.export.files import write_comparison_html, write_html
from ridgefuse.report.model import Report
from tests.report.samples import AWKWARD_NAMES, awkward, blocks, convolutions, kernel, measurement, prediction

pytestmark = pytest.mark.browser
WIDTHS = [1200, 390]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def browse(browser, tmp_path):
    context, errors = browser.new_context(offline=True), []

    def opened(subject, width=1200):
        (write_html if isinstance(subject, Report) else write_comparison_html)(
            subject, tmp_path / "page.html"
        )
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield opened
    context.close()
    assert not errors


def crowd():
    """Seventy layers on one spot, or within a few pixels of it."""
    return Report(prediction([kernel(n, [f"n{n}"], 1 + n % 7 / 100, n) for n in range(70)]))


def variants():
    names = "fusion=auto layout=plain precision=fp16", "fusion=none layout=plain precision=fp32"
    return Comparison([ComparedPlan(name, blocks(n), name) for n, name in enumerate(names, 1)], 10)


def shown_kernels(page):
    return page.locator("#kernel-table tbody:visible").evaluate_all("bodies => bodies.map(body => body.id)")


def test_a_page_of_two_thousand_nodes_sorts_searches_and_opens(browse):
    predicted = blocks(500)
    page = browse(Report(predicted, measurement(predicted), glsl=("// narrow", "// wide\nvoid main() {}")))
    page.click("#kernel-table th.n button")
    assert page.locator("#kernel-table tbody").first.get_attribute("id") == "kernel-1"
    page.fill("[data-filters=kernel-table]", "block/499/wide")
    assert shown_kernels(page) == ["kernel-999"]
    page.click("#kernel-999 .opens")
    assert page.text_content("#kernel-999 pre") == "// wide\nvoid main() {}\n"
    expect(page.locator("#kernel-999 h3")).to_have_text(
        ["Cost terms", "Figures", "ONNX nodes", "Fusion decisions", "GLSL"]
    )
    page.click("#station-4 a")
    expect(page.locator("#kernel-4 .opened")).to_be_in_viewport()
    page.fill("[data-finds]", "block/250/narrow")
    expect(page.locator("#station-500.found")).to_be_in_viewport()
    before = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.click("#theme")
    expect(page.locator("body")).not_to_have_css("background-color", before)


def test_names_stay_text_in_the_browser(browse):
    page = browse(awkward(" ".join(AWKWARD_NAMES)))
    page.click(".opens")
    assert (page.locator("#loose").count(), page.locator("script").count()) == (0, 1)
    assert page.text_content(".opened div.names").startswith(
        r"</script><b id=loose> [/red] */ =1+1 a\x1b[31mb two\nlines"
    )


def test_an_opened_kernel_names_groups_and_the_parts_of_a_split_node(browse):
    predicted = convolutions()
    page = browse(Report(predicted))
    for number in range(len(predicted.kernels)):
        page.click(f"#kernel-{number} .opens")
        pairs = page.locator(f"#kernel-{number} .decision .names").all_inner_texts()
        assert len(set(pairs)) == len(pairs) > 0
        assert all(
            first != second.removeprefix("→ ") for first, second in (pair.split("\n") for pair in pairs)
        )
    assert "first (Winograd F(2×2, 3×3), products)" in page.inner_text("#kernel-0")
    assert "output transform" not in page.inner_text("#kernel-0")


@pytest.mark.parametrize("width", WIDTHS)
def test_the_centre_of_every_point_is_that_point(browse, width):
    page = browse(crowd(), width)
    page.locator(".chart").scroll_into_view_if_needed()
    hits = page.locator(".point:visible").evaluate_all("""points => points.map(point => {
      const box = point.querySelector("circle").getBoundingClientRect();
      const [x, y] = [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
      return document.elementFromPoint(x, y).closest("a") === point;
    })""")
    assert hits == [True] * 70


@pytest.mark.parametrize("width", WIDTHS)
def test_a_point_opens_its_row_and_both_back_and_a_link_return_to_it(browse, width):
    page = browse(crowd(), width)
    point = page.locator("[data-point=point-60]:visible")
    for go_back in (page.go_back, lambda: page.click("#kernel-60 >> text=Show on the roofline")):
        point.locator("circle").first.click()
        expect(page.locator("#kernel-60 .opens")).to_be_in_viewport()
        expect(page.locator("#kernel-60 .opened")).to_be_visible()
        expect(point).not_to_be_in_viewport()
        go_back()
        expect(point).to_be_in_viewport()
        expect(page.locator(".marked:visible")).to_have_attribute("data-point", "point-60")
        expect(point.locator(".ring")).not_to_have_css("stroke", "none")


def test_a_link_to_repeats_shows_them_all_with_their_share(browse):
    page = browse(Report(blocks(4)))
    assert "75%" in page.inner_text(".layer")
    page.click("text=k1_conv ×4")
    expect(page.locator(".status").first).to_contain_text("k1_conv ×4: 12 ms together, 75% of the time")
    assert shown_kernels(page) == ["kernel-1", "kernel-3", "kernel-5", "kernel-7"]
    page.click("text=Show all")
    assert len(shown_kernels(page)) == 8


def test_the_page_says_whether_the_prediction_held_and_why_a_kernel_beats_its_roof(browse):
    page = browse(Report(blocks(), measurement(blocks(), slower=0.45, drift=0.8)))
    assert "missed" in page.inner_text(".facts") and "drift explains that" in page.inner_text(".facts")
    assert "Drift is how much slower" in page.inner_text("main")
    page.click(".opens")
    assert all(words in page.inner_text(".opened") for words in ("111% of the roof", "now runs 25% faster"))


def test_searches_find_kernels_and_say_when_they_find_nothing(browse):
    page = browse(Report(blocks()))
    page.fill("[data-filters=decision-table]", "k3_conv")
    assert page.locator("#decision-table tbody:visible").count() == 2
    for search in page.locator("input[type=search]").all():
        search.fill("zebra")
    expect(page.get_by_role("status")).to_contain_text(["Nothing matches “zebra”"] * 3)


def presses_to(page, selector, most):
    for presses in range(1, most + 1):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return presses
    return None


def test_the_keyboard_reaches_points_and_kernels_quickly(browse):
    page = browse(crowd())
    assert presses_to(page, ".point", 14)
    page.keyboard.press("ArrowRight")
    assert page.inner_text("figcaption").startswith("k13_conv")
    assert presses_to(page, "[data-filters=kernel-table]", 1)
    assert presses_to(page, ".opens", 10)
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#kernel-1 .opened")).to_be_visible()


def test_the_keyboard_singles_out_a_variant_and_reaches_its_points(browse):
    page = browse(variants())
    assert page.locator(".point:visible").count() == 2
    assert presses_to(page, "[type=radio]", 3)
    page.keyboard.press("ArrowRight")
    assert page.locator(".point:visible").evaluate_all("all => all.map(p => p.dataset.series)") == [
        "1",
        "1",
        None,
        None,
    ]
    assert presses_to(page, ".point", 1)
    assert page.inner_text("figcaption").startswith("k1_conv: 3.0 ms, 75%")


def smallest_chart_text_px(page):
    sizes = """texts => texts.map(
      text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a)"""
    return min(page.locator(".chart text:visible").evaluate_all(sizes))


def test_a_report_can_be_read_on_a_phone(browse):
    predicted = replace(convolutions(), model="a_model_with_a_rather_long_name_of_its_own.onnx")
    page = browse(Report(predicted, measurement(predicted), glsl=["// " + "long " * 50] * 9), 390)
    assert smallest_chart_text_px(page) >= 11
    page.click(".opens")
    rights = page.locator(".opened *:visible").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().right)"
    )
    assert max(rights) <= 390 == page.evaluate("document.documentElement.scrollWidth")
    for link in page.locator("nav a").all():
        link.click()
        bar, heading = (page.locator(each).bounding_box() for each in ("nav", link.get_attribute("href")))
        assert heading["y"] >= bar["y"] + bar["height"]


def test_a_comparison_can_be_read_on_a_phone(browse):
    page = browse(variants(), 390)
    assert smallest_chart_text_px(page) >= 11
    assert page.locator("#variant-1 td").first.bounding_box()["height"] < 50
    assert page.evaluate("document.documentElement.scrollWidth") == 390
