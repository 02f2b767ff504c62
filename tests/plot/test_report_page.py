"""The report as a reader meets it, in a browser with no network."""

import io
import itertools
import re
import shutil

import numpy as np
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright
from sklearn.metrics import silhouette_score

import gpuclust
from gpuclust.cli.main import main
from gpuclust.plot.report.api import report

# Playwright adds --headless, --no-sandbox and a new profile by itself.
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"
TOPICS = {
    "fruit": ["apple", "banana", "cherry"],
    "vehicle": ["boat", "train", "lorry"],
    "music": ["cello", "flute", "drum"],
}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET.split())


@pytest.fixture
def visit(browser):
    """Opens a folder's report, which must then raise no error and ask for nothing but itself."""
    page, faults = browser.new_page(offline=True, viewport={"width": 1300, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("/report.html") or faults.append(request.url))

    def open_report(folder, width=1300):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def themes(tmp_path_factory):
    """Three themes of three topics each. Topic t has 20 + 5 t rows, and the first 10 rows of the file are noise."""
    topics = np.concatenate([np.full(10, -1), np.repeat(np.arange(9), 20 + 5 * np.arange(9))])
    corners = np.array([[0, 0], [10, 0], [5, 9]])
    X = 4 * corners[topics // 3] + corners[topics % 3] + np.random.default_rng(0).normal(0, 0.8, (len(topics), 2))
    X[:10] = np.column_stack([np.linspace(15, 35, 10), np.full(10, 22)])
    words = [f"{theme} {topic}" for theme, inside in TOPICS.items() for topic in inside] + ["stray"]
    texts = [words[topic] for topic in topics]
    texts[10], texts[11], texts[30], texts[-1] = "my pin", "PIN, please", "a pin", "hoping"
    folder, ids = tmp_path_factory.mktemp("themes"), [f"r{row}" for row in range(len(X))]
    report(X, [topics // 3, topics], folder / "report.html", texts, ids=ids, embedding=X)
    return folder


def settle(page):
    page.wait_for_selector("#map[aria-busy=false]")


def listed(page, what="name"):
    return page.locator(f"#panel .card .{what}").all_text_contents()


def names(page):
    """Those on the map, which must not overlap."""
    settle(page)
    boxes = page.eval_on_selector_all("#names span", "all => all.map(name => name.getBoundingClientRect().toJSON())")
    for a, b in itertools.combinations(boxes, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    return sorted(page.locator("#names span:not(.faint)").all_text_contents())


def marks(page):
    """The centre of each point that Plotly drew inside the map, and that no name covers."""
    settle(page)
    return page.evaluate("""() => {
        const box = (node) => node.getBoundingClientRect();
        const covers = (b, x, y) => b.left - 2 < x && x < b.right + 2 && b.top - 2 < y && y < b.bottom + 2;
        const above = [...document.querySelectorAll("#names span, #zoom")].map(box);
        return [...document.querySelectorAll("#plot .point")]
            .map((node) => [box(node).x + box(node).width / 2, box(node).y + box(node).height / 2])
            .filter(([x, y]) => covers(box(document.getElementById("map")), x, y))
            .filter(([x, y]) => !above.some((b) => covers(b, x, y)));
    }""")


def test_reading_and_sorting_with_texts_full_of_markup(out, table, markup, visit):
    assert main(["report", out, "--text", "note", "--title", markup]) == 0
    page = visit(out)
    classes = table["note"].str[:4]
    assert f"{silhouette_score(table.iloc[:, 1:3], classes):.3f}" in page.inner_text("#figures")
    assert listed(page, "size") == ["150", "100", "50"] and listed(page)[:2] == ["apple", "boat"]
    page.select_option("#order", "smallest")
    assert listed(page, "size") == ["50", "100", "150"]
    row = classes.tolist().index(markup[:4])
    page.fill("#search", str(table["key"][row]))
    page.click(".card")
    assert page.locator("#matching .text").all_text_contents() == [f"{markup} {row}"]
    page.fill("#search", "")
    page.click("#sizes .point", force=True)
    expect(page.locator("#title")).to_have_text("apple")
    assert page.locator("#plot .xtitle").text_content() == "<i>x</i>"
    assert (page.title(), page.locator("body img, body b, body i").count()) == (markup, 0)


def test_names_full_of_markup_stay_text(markup, tmp_path, visit):
    X = np.random.default_rng(0).normal(size=(40, 2)) + np.repeat([[0, 0], [9, 9]], 20, axis=0)
    report(X, np.repeat([markup, "<b>%{y}</b>"], 20), tmp_path / "report.html", ids=[markup] * 40)
    page = visit(tmp_path)
    assert names(page) == sorted(listed(page)) == [markup, "<b>%{y}</b>"]
    page.mouse.move(*marks(page)[0])
    expect(page.locator("#tip .example")).to_have_text(f"id {markup}")
    for bar, name in enumerate([markup, "<b>%{y}</b>"]):
        page.locator("#sizes .point").nth(bar).hover(force=True)
        expect(page.locator("#sizes .hovertext")).to_contain_text(name)
    page.click(".card")
    assert (page.title(), page.locator("body img, body b").count()) == ("Clusters", 0)


def test_names_turn_finer_on_zooming_and_follow_a_pan(themes, visit):
    page = visit(themes)
    assert names(page) == sorted(TOPICS)
    box = page.locator("#names span", has_text="fruit").bounding_box()
    page.mouse.move(600, 400)
    page.mouse.down()
    page.mouse.move(700, 350, steps=4)
    assert page.locator("#names span", has_text="fruit").bounding_box()["x"] == pytest.approx(box["x"] + 100, abs=2)
    page.mouse.up()
    expect(page.locator("#title")).to_have_text("3 clusters")
    page.mouse.move(box["x"] + 100, box["y"] - 50)
    for _ in range(10):
        page.mouse.wheel(0, -100)
        page.wait_for_timeout(100)
        if len(found := names(page)) and "fruit" not in found:
            break
    assert all(topic in " ".join(found) for topic in TOPICS["fruit"])


def test_from_a_theme_to_its_topics_and_back_by_keyboard(themes, visit):
    page = visit(themes)
    focused = page.locator(":focus")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Tab", "Tab", "+", "+", "ArrowLeft", "ArrowUp")  # the search, then the map
    assert names(page) != sorted(TOPICS)
    press("0")
    assert names(page) == sorted(TOPICS)
    press(*["Tab"] * 6)  # three buttons, two menus, and then the list
    expect(focused).to_contain_text("Noise")
    press("Tab", "ArrowDown", "ArrowDown", "Enter")
    expect(focused).to_have_text("fruit")
    assert listed(page, "size") == ["30", "25", "20"] and names(page) == sorted(listed(page))
    page.focus("#finer .card")
    press("Space")
    expect(focused).to_contain_text("cherry")
    assert page.locator("nav button").all_text_contents() == ["All clusters", "fruit"]
    press("Escape")
    expect(page.locator("#title")).to_have_text("fruit")
    expect(focused).to_contain_text("cherry")
    press("Escape", "/", *"flute", "Enter")
    expect(page.locator("#title")).to_have_text("music")


def test_a_click_takes_what_is_under_the_pointer_and_a_double_click_keeps_it(themes, visit):
    page = visit(themes)
    whole = marks(page)
    page.mouse.click(*min(whole))  # the leftmost row, which is an apple
    expect(page.locator("#title")).to_have_text("fruit")
    page.mouse.click(*min(whole))  # again, now that it has a ring
    expect(page.locator("#title")).to_contain_text("apple")
    assert "apple" in page.inner_text("#clicked")
    page.click("#zoom-in")
    page.mouse.dblclick(*marks(page)[0])
    page.wait_for_timeout(500)
    settle(page)
    page.mouse.move(0, 0)
    ring = page.locator("#ring").bounding_box()
    assert [ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2] == pytest.approx(min(whole), abs=1)
    assert "apple" in page.inner_text("#title")
    box = page.locator("#names span", has_text="music flute").bounding_box()
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    expect(page.locator("#title")).to_have_text("music flute")


def test_search_takes_whole_words_ranks_by_count_and_lights_the_map(themes, visit):
    page = visit(themes)
    page.select_option("#level", "1")
    for query, sizes in (
        ("pin", ["2 of 20", "1 of 25"]),
        ("hop*", ["1 of 60"]),
        ('"my pin"', ["1 of 20"]),
        ("r30", ["1 of 25"]),
        ("#3", ["0 of 35"]),
        ("noise", ["0 of 10"]),
        ("(.*", []),
        ("DRUM music", ["59 of 60"]),
    ):
        page.fill("#search", query)
        assert listed(page, "size") == sizes
    assert page.inner_text("#found") == "59 rows match. The search covers all 370 rows."
    settle(page)
    colours = page.eval_on_selector_all("#plot .point", "all => all.map(point => point.style.fill)")
    assert colours.count(page.eval_on_selector(".card .swatch", "swatch => swatch.style.background")) == 59
    assert len(set(colours)) == 2
    page.click(".card")
    assert "10 of 59 shown" in page.inner_text("#matching .more")
    page.click("#matching .more")
    assert page.locator("#matching .row").count() == 59


def test_a_narrow_window_is_readable(themes, visit):
    page = visit(themes, width=390)
    assert names(page) == sorted(TOPICS)
    assert page.locator(".card .example").last.bounding_box()["width"] > 280
    page.click(".card")
    assert page.locator("#panel h3").all_text_contents() == ["Rowsin random order"]
    assert page.locator("#others .text").first.bounding_box()["width"] > 250
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_sample_of_many_clusters_on_the_earth(tmp_path, visit):
    X = np.radians(
        np.repeat(np.argwhere(np.ones((100, 100))) / 10, 3, axis=0) + [[0, -0.01], [0, 0], [0, 0.01]] * 10_000
    )
    report(X, np.arange(30_000) // 3, tmp_path / "report.html", metric="haversine", map_rows=500, examples=1)
    page = visit(tmp_path)
    assert names(page) and (page.locator("#plot image").count(), page.locator("#plot .point").count()) == (1, 0)
    assert "A random sample of 500 of the 30,000 rows" in page.inner_text("#caption")
    assert "of the 30,000 rows" in page.inner_text("#found") and "100 of 10,000" in page.inner_text(".more")
    page.fill("#search", "#203")
    page.click(".card")
    assert "Within 1.11 km of 0.2000° N, 0.3000° E" in page.inner_text("#panel")
    assert "3 rows" in page.inner_text(".facts") and "Spread 741 m" in page.inner_text("#panel")


def test_a_picture_of_many_rows_lies_where_the_pointer_finds_them(tmp_path, visit):
    X = np.random.default_rng(0).random((3000, 2)) + np.repeat([[0, 0], [3, 0], [0, 3]], 1000, axis=0)
    report(X, np.arange(3000) // 1000, tmp_path / "report.html")
    page = visit(tmp_path)
    page.mouse.move(500, 300)
    page.mouse.down()
    page.mouse.move(470, 320, steps=3)
    page.mouse.up()
    settle(page)
    pixels = imread(io.BytesIO(page.screenshot(clip={"x": 0, "y": 0, "width": 880, "height": 800})))[..., :3] * 255
    for label in range(3):
        colour = page.locator(".card .swatch").nth(label).evaluate("swatch => swatch.style.background")
        y, x = np.nonzero(np.abs(pixels - np.array(re.findall(r"\d+", colour), int)).max(axis=2) < 12)
        page.mouse.move(np.quantile(x, 0.2), np.quantile(y, 0.2))
        expect(page.locator("#tip strong")).to_have_text(f"Cluster {label}")


def test_judging_a_threshold(markup, tmp_path, visit):
    angles = np.array([0, np.arccos(0.951), 2, 2 + np.arccos(0.991)])
    X, texts = np.column_stack([np.cos(angles), np.sin(angles)]), ["red apple", "green apple", markup, markup]
    report(X, gpuclust.deduplicate(X, 0.95), tmp_path / "report.html", texts)
    page = visit(tmp_path, width=390)
    assert page.locator(".similarity").all_text_contents() == ["0.9510", "0.9910"]
    assert page.locator(".pair mark").all_text_contents() == ["green", "red"]
    page.focus("#threshold")
    page.keyboard.press("PageUp")
    assert page.locator(".pair .text").all_text_contents() == [markup, markup]
    assert "1 of the 2 dropped rows" in page.inner_text("#above")
    assert (page.locator("body img, body b").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 390)
    report(X, gpuclust.deduplicate(X, 1), tmp_path / "report.html", texts)
    assert visit(tmp_path).inner_text("#above") == "No row was dropped."
