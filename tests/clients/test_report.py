"""Tests `report.html` in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support import EXIT_FAILED, MARKUP_PAYLOAD, find_tool, run_benchmark

COLOR_SCHEMES = ["light", "dark"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=find_tool("chromium"), args=flags)


@pytest.fixture(scope="module")
def reports(start_referee, failing_server, tmp_path_factory):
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
    run_benchmark(folder / "failed", failing_server, exit_code=EXIT_FAILED, load={"requests": 4})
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
    ("name", "words"), [("one", ["c4"]), ("sweep", ["c2", "c8"]), ("variants", ["candidate", "baseline"])]
)
def test_a_report_draws_charts_whose_points_show_their_values(open_report, name, words, scheme):
    page = open_report(name, scheme)
    for word in words:
        expect(page.locator("body")).to_contain_text(word, ignore_case=True, use_inner_text=True)
    expect(page.locator("figure[data-chart] svg").first).to_be_visible()
    expect(page.locator("#tip")).to_be_hidden()
    page.locator("figure[data-chart] svg circle").first.hover(force=True)
    expect(page.locator("#tip")).to_be_visible()
    assert any(character.isdigit() for character in page.inner_text("#tip"))


@pytest.mark.parametrize("scheme", COLOR_SCHEMES)
def test_a_servers_markup_stays_text_when_everything_failed(open_report, scheme):
    page = open_report("failed", scheme)
    assert MARKUP_PAYLOAD in page.inner_text("body")
    assert page.evaluate("typeof injected") == "undefined"
    assert page.locator("img#injected").count() == 0
