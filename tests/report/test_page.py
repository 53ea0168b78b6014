"""``report.html`` in a real browser."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import dspsim
from dspsim.report import interactive

NAME = "</script><b>$x$ 卷积"
NETWORK = {
    "input": [1, 16, 64, 64],
    "layers": [
        {"op": "conv", "name": "small", "channels": 16, "kernel": 1},
        {"op": "conv", "name": NAME, "channels": 64, "kernel": 3, "pad": 1},
        {"op": "conv", "name": "middle", "channels": 32, "kernel": 1},
    ],
}
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
LANE_PIXELS, FILLED_PIXELS, BAND_PIXELS = 22, 19, 24
COMPUTE_COLOUR = [0x00, 0x72, 0xB2]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture(scope="module")
def result():
    """The tiles are so small that a pixel of the whole timeline holds several commands."""
    constraint = {"tile": {"rows": 2, "columns": 4, "channels": 16}, "buffers": 1}
    scenario = {
        "name": NAME,
        "network": NETWORK,
        "platform.cores": 2,
        "mapping": {"fusion": "none", "layers": {NAME: constraint}},
        "compare": {"one core": {"platform.cores": 1}},
    }
    return dspsim.run(scenario, timing_only=True)


@pytest.fixture(scope="module")
def directory(result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    result.save(directory, trace=True)
    return directory


@pytest.fixture(scope="module")
def tracks(directory):
    """The complete events of ``trace.json``, by track name."""
    events = json.loads((directory / "trace.json").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = {name: [] for name in names.values()}
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)
    return tracks


@pytest.fixture(scope="module")
def page(browser, directory):
    with open_page(browser, directory) as page:
        yield page


@contextmanager
def open_page(browser, directory, **options):
    page, url = browser.new_page(**options), (directory / "report.html").as_uri()
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request.url == url or errors.append(request.url))
    page.goto(url)
    page.wait_for_selector("body[data-ready]")
    yield page
    assert not errors
    page.close()


def get_range(page, name):
    return page.evaluate(f"document.querySelector('#{name} .plot').layout.xaxis.range")


def zoom_timeline(page, result, start_us, end_us):
    page.click("#timeline .reset")
    units_per_us = get_range(page, "timeline")[1] / (result.runs[0].seconds * 1e6)
    update = {"xaxis.range": [start_us * units_per_us, end_us * units_per_us]}
    page.evaluate("u => Plotly.relayout(document.querySelector('#timeline .plot'), u)", update)


def read_pixels(page, name, top, height):
    script = """([name, top, height]) => {
        const canvas = document.querySelector(`#${name} canvas`);
        return canvas.getContext('2d').getImageData(0, top, canvas.width, height).data.join(' ');
    }"""
    values = page.evaluate(script, [name, top, height]).split()
    return np.array(values, int).reshape(height, -1, 4)


def read_tooltip(page, name, x_fraction, y_pixels):
    canvas = page.locator(f"#{name} canvas")
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + x_fraction * box["width"], box["y"] + y_pixels)
    return page.locator("#tooltip").text_content()


def compute_fractions(events, start_us, end_us, column_count):
    """The fraction of each column's time that ``events`` cover."""
    edges = np.linspace(start_us, end_us, column_count + 1)
    start, duration = np.array([(event["ts"], event["dur"]) for event in events]).T
    covered = (edges[:, None] - start).clip(0, duration).sum(axis=1)
    return np.diff(covered) / np.diff(edges)


@pytest.mark.parametrize("window", [(0, 1), (0.05, 0.32), (0.5, 0.51), (0.7, 0.7008)])
def test_the_timeline_agrees_with_the_trace(page, result, tracks, window):
    start_us, end_us = np.multiply(window, result.runs[0].seconds * 1e6)
    zoom_timeline(page, result, start_us, end_us)
    core = read_pixels(page, "timeline", BAND_PIXELS, FILLED_PIXELS)
    calls = [event for event in tracks["core 0"] if event["cat"] == "compute"]
    expected = compute_fractions(calls, start_us, end_us, core.shape[1]) * FILLED_PIXELS
    actual = (abs(core[..., :3] - COMPUTE_COLOUR).max(axis=2) <= 1).sum(axis=0)
    # Each of up to four waits may be widened to a pixel, and a separator replaces a column.
    assert np.mean(abs(actual - expected) <= 4) > 0.98
    assert actual.mean() == pytest.approx(expected.mean(), abs=2)

    engine = read_pixels(page, "timeline", BAND_PIXELS + 2 * LANE_PIXELS, FILLED_PIXELS)
    expected = compute_fractions(tracks["DMA 0"], start_us, end_us, engine.shape[1])
    actual = engine[..., 3].sum(axis=0) / 255
    assert (actual[expected > 0.02] > 0.99).all()
    np.testing.assert_array_less(abs(actual - expected * FILLED_PIXELS), 3.1)
    is_idle = np.convolve(expected, np.ones(3), "same") == 0
    assert not actual[is_idle].any()


def test_a_single_transfer_has_its_layer_and_size(page, result, tracks):
    transfer = tracks["DMA 0"][len(tracks["DMA 0"]) // 2]
    zoom_timeline(
        page, result, transfer["ts"] - transfer["dur"], transfer["ts"] + 2 * transfer["dur"]
    )
    text = read_tooltip(page, "timeline", 0.5, BAND_PIXELS + 2.5 * LANE_PIXELS)
    size_bytes = transfer["args"]["bytes"]
    assert text.startswith(f"DMA 0: {transfer['name']}\nlayer {NAME}\n")
    assert (f"{size_bytes} B" if size_bytes < 1024 else f"{size_bytes / 1024:.4g} KiB") in text
    # The layer's label is in view: the band is not of one colour.
    assert np.ptp(read_pixels(page, "timeline", 4, 12)[..., 0]) > 100


def test_a_stacked_series_gives_its_own_value_and_stays_hidden(page, result, tracks):
    # Nothing is written before the first input tile has arrived.
    first = next(event for event in tracks["DMA 0"] if event["name"] == "inputs")
    zoom_timeline(page, result, first["ts"], first["ts"] + first["dur"])
    lines = read_tooltip(page, "ddr", 0.5, 100).splitlines()
    assert lines[1].startswith("read: ") and not lines[1].startswith("read: 0 ")
    assert lines[2] == "written: 0 GB/s"
    page.click("#ddr .legendtext:text-is('read')")
    page.click("#ddr [title='zoom in']")
    assert not read_pixels(page, "ddr", 0, 150).any()
    assert "read" not in read_tooltip(page, "ddr", 0.5, 100)
    page.click("#ddr .legendtext:text-is('read')")


def test_time_series_zoom_together(page):
    page.click("#timeline .reset")
    whole, area = get_range(page, "timeline"), page.locator("#timeline .nsewdrag")
    area.hover(position={"x": 400, "y": 60})
    page.mouse.down()
    page.mouse.move(area.bounding_box()["x"] + 420, area.bounding_box()["y"] + 60, steps=3)
    page.mouse.up()
    page.wait_for_function("document.querySelector('#ddr .plot').layout.xaxis.range[0] > 0")
    assert np.ptp(get_range(page, "timeline")) < whole[1] / 20
    assert get_range(page, "memory") == get_range(page, "ddr") == get_range(page, "timeline")
    page.wait_for_timeout(400)
    area.dblclick(position={"x": 100, "y": 60})
    page.wait_for_function("document.querySelector('#ddr .plot').layout.xaxis.range[0] == 0")
    assert get_range(page, "timeline") == whole


def test_names_are_text_and_tables_sort(page):
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("#layers .ytick text")).to_have_text(["small", NAME, "middle"])
    table = page.locator("#layers ~ .scroll")
    table.locator("th:text-is('MACs')").click()
    expect(table.locator("td:first-child")).to_have_text([NAME, "middle", "small"])
    table.locator("th:text-is('MACs')").click()
    expect(table.locator("td:first-child")).to_have_text(["small", "middle", NAME])
    caption = page.locator("#regions figcaption").text_content()
    page.locator("#regions select").select_option(index=1)
    expect(page.locator("#regions figcaption")).not_to_have_text(caption)


def test_a_run_selector_switches_every_section(page):
    page.locator(".run-selector select").last.select_option("one core")
    expect(page.locator("#timeline")).to_be_hidden()
    expect(page.locator("#timeline-1 .ytick text").nth(2)).to_have_text("DMA 0")
    expect(page.locator(".summary:visible")).to_contain_text("platform.cores=1")
    page.locator(".run-selector select").first.select_option(index=0)
    expect(page.locator("#timeline .ytick text").nth(2)).to_have_text("core 1")


def test_a_phone_scrolls_and_has_a_dark_theme(browser, directory):
    with open_page(browser, directory, color_scheme="dark", **PHONE) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        expect(page.locator("section").first).to_have_css("background-color", "rgb(27, 33, 40)")
        expect(page.locator("#ddr .xtick text").first).to_have_css("fill", "rgb(228, 231, 235)")
        page.evaluate(
            "document.querySelector('#timeline canvas').scrollIntoView({block: 'center'})"
        )
        whole, scroll_y = get_range(page, "timeline"), page.evaluate("scrollY")
        page.touchscreen.tap(200, 400)
        expect(page.locator("#tooltip")).to_be_visible()
        session = page.context.new_cdp_session(page)
        for kind, y in (("Start", 400), ("Move", 350), ("Move", 300), ("Move", 200), ("End", 0)):
            points = [{"x": 200, "y": y}] if y else []
            session.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
            )
        page.wait_for_function(f"scrollY > {scroll_y} + 100")
        assert get_range(page, "timeline") == whole
        table = page.locator("#layers ~ .scroll")
        table.evaluate("element => element.scrollLeft = 300")
        assert table.locator("td").first.bounding_box()["x"] >= 0


def test_a_long_timeline_is_stored_in_bins(browser, result, tracks, tmp_path, monkeypatch):
    monkeypatch.setattr(interactive, "MAX_SPAN_COUNT", 100)
    monkeypatch.setattr(interactive, "_MAX_BINNED_COUNT", 60_000)
    result.save(tmp_path)
    with open_page(browser, tmp_path) as page:
        expect(page.locator("#timeline figcaption")).to_contain_text("--trace is finer")
        engine = read_pixels(page, "timeline", BAND_PIXELS + 2 * LANE_PIXELS, FILLED_PIXELS)
        busy = sum(event["dur"] for event in tracks["DMA 0"]) / (result.runs[0].seconds * 1e6)
        assert engine[..., 3].mean() / 255 == pytest.approx(busy, abs=2 / FILLED_PIXELS)


def test_a_sweeps_page(browser, tmp_path):
    axes = {"platform.cores": [1, 2, 4], "platform.shared.size": ["64 KiB", "1 MiB"]}
    dspsim.sweep("any", {"network": NETWORK, "sweep": axes}, deadline="1 s", jobs=1).save(tmp_path)
    with open_page(browser, tmp_path, **PHONE) as page:
        expect(page.locator("#heatmap .bars .point")).to_have_count(6)
        expect(page.locator("#heatmap .annotation")).to_have_count(6)
        expect(page.locator("#speedup .legendtext").first).to_have_text("ideal")
        expect(page.locator("#pareto .legendtext").last).to_have_text("deadline: 1 s")
        expect(page.locator(".long").first).to_contain_text("--set platform.cores=1")
        update = {"yaxis.range": np.log10([0.00209, 0.00241]).tolist()}
        page.evaluate("u => Plotly.relayout(document.querySelector('#pareto .plot'), u)", update)
        ticks = [f"{value / 100:g} ms" for value in range(210, 241, 5)]
        expect(page.locator("#pareto .ytick text")).to_have_text(ticks)
    assert {"heatmap", "speedup", "pareto"} <= {path.stem for path in tmp_path.glob("*.png")}
