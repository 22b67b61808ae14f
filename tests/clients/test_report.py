"""`report.html` in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support import HOSTILE, run, tool

SCHEMES = ["light", "dark"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=flags)


@pytest.fixture(scope="module")
def reports(referee, failing, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("reports"), referee(5, 1)
    run(folder / "one", url, load={"concurrency": 4})
    run(folder / "sweep", url, load={"concurrency": [2, 4, 8], "requests": 16}, slo={"ttft_ms": 8, "latency_ms": 15})
    keys = {
        "load": {"concurrency": [4, 8], "requests": 16, "repeats": 2},
        "variants": {"current": {}, "candidate": {"target.url": referee(8, 1)}},
    }
    run(folder / "base", url, **keys)
    gates = [{"metric": "output_tokens.mean", "max_regression": "5%"}]
    run(folder / "variants", url, "--baseline", folder / "base", gates=gates, **keys)
    run(folder / "failed", failing, code=1, load={"requests": 4})
    return folder


@pytest.fixture
def show(browser, reports):
    """Opens a report. When the test ends, the page must have logged no error and asked for nothing but itself."""
    page = browser.new_page(offline=True)
    errors, requests, opened = [], [], []
    page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(name, scheme):
        opened.append((reports / name / "report.html").as_uri())
        page.emulate_media(color_scheme=scheme)
        page.goto(opened[-1])
        red, green, blue = page.evaluate(
            "getComputedStyle(document.body).color.match(/[\\d.]+/g).slice(0, 3).map(Number)"
        )
        assert (red + green + blue > 3 * 128) == (scheme == "dark"), "the text's colour must follow the scheme"
        return page

    yield open_report
    page.close()
    assert (errors, requests) == ([], opened)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("name", "words"), [("one", ["c4"]), ("sweep", ["c2", "c8"]), ("variants", ["candidate", "baseline"])]
)
def test_a_report_draws_charts_whose_points_show_their_values(show, name, words, scheme):
    page = show(name, scheme)
    for word in words:
        expect(page.locator("body")).to_contain_text(word, ignore_case=True, use_inner_text=True)
    expect(page.locator("figure[data-chart] svg").first).to_be_visible()
    expect(page.locator("#tip")).to_be_hidden()
    page.locator("figure[data-chart] svg circle").first.hover(force=True)
    expect(page.locator("#tip")).to_be_visible()
    assert any(letter.isdigit() for letter in page.inner_text("#tip"))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_servers_markup_stays_text_when_everything_failed(show, scheme):
    page = show("failed", scheme)
    assert HOSTILE in page.inner_text("body")
    assert page.evaluate("typeof injected") == "undefined"
    assert page.locator("img#injected").count() == 0
