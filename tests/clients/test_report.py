"""Tests `report.html` in headless Chromium."""

import csv
import struct
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

from support import (
    EXIT_FAILED,
    INFERLAB,
    MARKUP_PAYLOAD,
    background_process,
    find_tool,
    free_port,
    read_summary,
    run_benchmark,
)

COLOR_SCHEMES = ["light", "dark"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=find_tool("chromium"), args=flags)


@pytest.fixture(scope="module")
def reports(start_referee, failing_server, engine_flags, tmp_path_factory):
    """Returns a folder that has the results of each kind of run."""
    folder = tmp_path_factory.mktemp("reports")
    url = start_referee(first_token_ms=5, gap_ms=1)
    run_benchmark(folder / "one", url, load={"concurrency": 4})
    run_benchmark(
        folder / "sweep", url, load={"concurrency": [2, 4, 8], "requests": 16}, slo={"ttft_ms": 8, "latency_ms": 15}
    )
    keys = {
        "load": {"concurrency": [4, 8], "requests": 16, "repeats": 2},
        "variants": {"current": {}, "candidate": {"target.url": start_referee(first_token_ms=8, gap_ms=1)}},
    }
    run_benchmark(folder / "base", url, **keys)
    gates = [{"metric": "output_tokens.mean", "max_regression": "5%"}]
    run_benchmark(folder / "variants", url, "--baseline", folder / "base", gates=gates, **keys)
    run_benchmark(folder / "ramp", url, load={"ramp": {"from": 20, "to": 80}, "duration": "2s"}, slo={"ttft_ms": 500})
    run_benchmark(
        folder / "grid",
        start_referee(first_token_ms=5, gap_ms=15),
        sweep={"target.model": ["plain", f"=1+1{MARKUP_PAYLOAD}"], "cost.devices": [1, 2, 4]},
        load={"concurrency": [4, 1, 2], "requests": 8},
        slo={"ttft_ms": 10_000},
        cost={"per_hour": 2},
    )
    run_benchmark(
        folder / "large",
        url,
        sweep={"source.input_tokens": [16, 32, 48, 64, 80], "cost.devices": list(range(1, 11))},
        load={"concurrency": [2, 4, 6, 8], "requests": 8},
        cost={"per_hour": 2},
    )
    run_benchmark(folder / "failed", failing_server, exit_code=EXIT_FAILED, load={"requests": 4})
    port = free_port()
    with background_process([INFERLAB, "serve", *engine_flags, f"--port={port}"]):
        run_benchmark(
            folder / "served", f"http://127.0.0.1:{port}", load={"concurrency": 8, "duration": "2s", "requests": 9000}
        )
    return folder


@pytest.fixture
def open_report(browser, reports):
    """Yields a function that opens a report. The page must log no error, and request nothing but itself."""
    page = browser.new_page(offline=True)
    errors = []
    requested_urls = []
    opened_urls = []

    def on_console(message):
        if message.type in ("error", "warning"):
            errors.append(message.text)

    page.on("console", on_console)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requested_urls.append(request.url))

    def open_in_page(name, scheme):
        url = (reports / name / "report.html").as_uri()
        opened_urls.append(url)
        page.emulate_media(color_scheme=scheme)
        page.goto(url)
        red, green, blue = page.evaluate(
            "getComputedStyle(document.body).color.match(/[\\d.]+/g).slice(0, 3).map(Number)"
        )
        is_text_light = red + green + blue > 3 * 128
        assert is_text_light == (scheme == "dark"), "the text's colour must follow the scheme"
        return page

    yield open_in_page
    page.close()
    assert errors == []
    assert requested_urls == opened_urls


@pytest.mark.parametrize("scheme", COLOR_SCHEMES)
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("one", ["c4"]),
        ("sweep", ["c2", "c8"]),
        ("variants", ["candidate", "baseline"]),
        ("grid", ["best choice", "heat map"]),
        ("ramp", ["as the rate rises"]),
    ],
)
def test_a_report_draws_charts_whose_points_show_their_values(open_report, name, words, scheme):
    page = open_report(name, scheme)
    for word in words:
        expect(page.locator("body")).to_contain_text(word, ignore_case=True, use_inner_text=True)
    expect(page.locator("figure[data-chart] svg").first).to_be_visible()
    expect(page.locator("#tip")).to_be_hidden()
    page.locator("figure[data-chart] svg .point").first.hover(force=True)
    expect(page.locator("#tip")).to_be_visible()
    assert any(character.isdigit() for character in page.inner_text("#tip"))


@pytest.mark.parametrize("scheme", COLOR_SCHEMES)
def test_a_servers_markup_stays_text_when_everything_failed(open_report, scheme):
    page = open_report("failed", scheme)
    assert MARKUP_PAYLOAD in page.inner_text("body")
    assert page.evaluate("typeof injected") == "undefined"
    assert page.locator("img#injected").count() == 0


def chart(page, kind):
    return page.locator(f'figure[data-chart="{kind}"]').first


def save(page, figure, file_type, folder):
    """Presses one of a chart's buttons, and returns the path of the file that it saves."""
    with page.expect_download() as pending:
        figure.get_by_role("button", name=file_type, exact=True).click()
    path = folder / pending.value.suggested_filename
    pending.value.save_as(path)
    return path


def saved_rows(page, figure, folder):
    with save(page, figure, "CSV", folder).open(newline="") as file:
        return list(csv.DictReader(file))


def test_dragging_zooms_in_until_the_zoom_is_reset(open_report):
    page = open_report("grid", "light")
    figure = chart(page, "pareto")
    figure.scroll_into_view_if_needed()
    labels = figure.locator(".plot text").all_text_contents()
    box = figure.locator(".plot svg").bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 0.2 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 0.4 * box["height"])
    page.mouse.up()
    assert figure.locator(".plot text").all_text_contents() != labels
    assert figure.locator(".plot .point").count() < 18

    figure.get_by_role("button", name="Reset zoom").click()
    assert figure.locator(".plot text").all_text_contents() == labels
    expect(figure.locator(".plot .point")).to_have_count(18)


def test_a_legend_hides_and_shows_its_series(open_report):
    page = open_report("variants", "light")
    section = page.locator("section", has=page.locator('figure[data-chart="latency-throughput"]'))
    points = chart(page, "latency-throughput").locator(".plot .point")
    expect(points).to_have_count(8)
    for count in [6, 8]:
        section.get_by_role("button", name="candidate", exact=True).click()
        expect(points).to_have_count(count)


@pytest.mark.parametrize("scheme", COLOR_SCHEMES)
def test_a_chart_is_saved_as_a_picture_that_stands_alone(open_report, scheme, tmp_path):
    page = open_report("grid", scheme)
    path = save(page, chart(page, "pareto"), "SVG", tmp_path)
    assert path.name == "pareto-throughput-per-device-against-speed-user.svg"
    picture = ElementTree.parse(path).getroot()
    assert f"model==1+1{MARKUP_PAYLOAD} devices=2" in picture.itertext()
    assert "var(" not in path.read_text()

    png = save(page, chart(page, "pareto"), "PNG", tmp_path).read_bytes()
    assert png.startswith(b"\x89PNG")
    assert struct.unpack(">I", png[16:20]) == (2 * int(picture.get("width")),)


def test_the_pareto_front_has_just_the_cases_that_no_other_beats(open_report, tmp_path):
    page = open_report("grid", "light")
    rows = saved_rows(page, chart(page, "pareto"), tmp_path)
    rows = [row for row in rows if row["eligible"] == "true"]
    points = [
        (float(row["output_tokens_per_s_per_user.p50"]), float(row["output_tokens_per_s_per_device"])) for row in rows
    ]
    assert len(points) > 1
    for row, (x, y) in zip(rows, points, strict=True):
        is_beaten = any(other != (x, y) and other[0] >= x and other[1] >= y for other in points)
        assert (row["on the front"] == "true") == (not is_beaten), row


def test_the_heat_map_and_the_lines_have_the_figures_of_the_summary(open_report, reports, tmp_path):
    page = open_report("grid", "light")
    capacities = read_summary(reports / "grid")["capacity"]
    cells = saved_rows(page, chart(page, "heat-map"), tmp_path)
    assert [cell["model"] for cell in cells] == ["plain"] * 3 + [f"'=1+1{MARKUP_PAYLOAD}"] * 3
    expected = [capacity["output_tokens_per_s"] for capacity in capacities]
    assert [float(cell["output tokens/s"]) for cell in cells] == pytest.approx(expected, rel=1e-4)
    assert page.evaluate("typeof injected") == "undefined"

    points = saved_rows(page, chart(page, "latency-throughput"), tmp_path)
    assert [point["case"] for point in points] == ["c1", "c2", "c4"] * 6


@pytest.mark.parametrize("name", ["grid", "ramp", "served"])
def test_every_chart_saves_its_data(open_report, name, tmp_path):
    page = open_report(name, "light")
    kinds = page.locator("figure:has(.plot)").evaluate_all("figures => figures.map(figure => figure.dataset.chart)")
    for kind in set(kinds):
        rows = saved_rows(page, page.locator(f'figure[data-chart="{kind}"]:has(.plot)').first, tmp_path)
        assert rows, kind
        assert not any(cell in ("undefined", "NaN", None) for row in rows for cell in row.values()), kind


def test_the_servers_gauges_share_the_time_axis_of_the_requests(open_report):
    page = open_report("served", "dark")

    def x_ticks(kind):
        return chart(page, kind).locator('.plot text[text-anchor="middle"]').all_text_contents()

    assert x_ticks("server") == x_ticks("timeline")
    expect(page.locator("th", has_text="queued")).to_be_visible()


def test_a_sweep_of_200_cases_stays_small_and_readable(open_report, reports):
    assert (reports / "large/report.html").stat().st_size < 2_000_000
    page = open_report("large", "light")
    expect(chart(page, "heat-map").locator(".bar")).to_have_count(50)
    assert max(legend.locator("li").count() for legend in page.locator(".legend").all()) <= 12
    assert page.evaluate("document.documentElement.scrollHeight") < 8000

    page.get_by_role("combobox", name="Case").select_option(index=199)
    expect(page.locator("h2", has_text="Percentiles")).to_contain_text("c8 [input_tokens=80 devices=10]")
