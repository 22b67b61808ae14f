"""Renders `report.md` with cmark-gfm, which is GitHub's parser, and checks the elements that it makes."""

from xml.etree import ElementTree

import cmarkgfm
from cmarkgfm.cmark import Options

from support import EXIT_FAILED, MARKUP_PAYLOAD, run_benchmark

MAX_COMMENT_CHARACTERS = 65_536
TABLE_TAGS = {"table", "thead", "tbody", "tr", "th", "td"}
OWN_TAGS = {"body", "h2", "h3", "p", "strong", "ul", "li", "details", "summary", *TABLE_TAGS}


def render(folder):
    """Returns the report's elements. Raw HTML is let through, so a tag that is not closed fails to parse."""
    markdown = (folder / "report.md").read_text()
    html = cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE)
    # A server may send this character, which XML cannot hold.
    body = ElementTree.fromstring(f"<body>{html}</body>".replace("\uffff", ""))
    assert {element.tag for element in body.iter()} <= OWN_TAGS
    # A table that is not well formed is left as a paragraph.
    assert not any(text_of(paragraph).startswith("|") for paragraph in body.iter("p"))
    return body


def text_of(element):
    return "".join(element.itertext()).replace("\u2060", "")


def test_the_verdict_and_one_table_are_above_the_fold_and_the_other_tables_are_in_it(start_referee, tmp_path):
    keys = {
        "variants": {"current": {}, "candidate": {"target.url": start_referee(first_token_ms=60, gap_ms=1)}},
        "load": {"requests": 3, "repeats": 2},
        "gates": [{"metric": "output_tokens.max", "at_most": 1}],
    }
    run_benchmark(tmp_path / "out", start_referee(first_token_ms=1, gap_ms=1), exit_code=EXIT_FAILED, **keys)
    body = render(tmp_path / "out")
    assert text_of(body[0]) == "❌ out: fail"
    assert "compared with the variant current" in text_of(body[2])
    (table,) = body.findall("table")
    assert text_of(table.find("tbody/tr/td")) == "❌\u00a0fail"
    assert body[-1].tag == "details"
    headings = [text_of(heading) for heading in body.findall("details/h3")]
    assert {"Gates", "Changes against current"} <= set(headings)


def test_text_from_a_server_or_a_spec_forms_no_element(failing_server, tmp_path):
    name = "</details> # [a](http://b.invalid) www.c.invalid *d* `e` @all #12"
    run_benchmark(tmp_path / "out", failing_server, exit_code=EXIT_FAILED, name=name, load={"requests": 3})
    body = render(tmp_path / "out")
    assert text_of(body[0]) == f"❌ {name}: fail"
    assert "@all" not in body[0].text
    assert "#12" not in body[0].text
    assert any(MARKUP_PAYLOAD in text_of(item) for item in body.findall("ul/li"))
    assert any(MARKUP_PAYLOAD in text_of(cell) for cell in body.findall("details//td"))


def test_200_cases_have_a_short_top_and_fit_in_a_comment(start_referee, tmp_path):
    keys = {
        "sweep": {"source.input_tokens": [16, 32, 48, 64, 80], "cost.devices": list(range(1, 11))},
        "load": {"concurrency": [1, 2, 3, 4], "requests": 4},
        "cost": {"per_hour": 2},
        "gates": [{"metric": "input_tokens.max", "at_most": 70}, {"metric": "output_tokens.p99", "at_most": 12}],
    }
    run_benchmark(tmp_path / "out", start_referee(first_token_ms=1, gap_ms=0.2), exit_code=EXIT_FAILED, **keys)
    assert len((tmp_path / "out/report.md").read_bytes()) < MAX_COMMENT_CHARACTERS
    *overview, fold, notice = render(tmp_path / "out")
    assert fold.tag == "details"
    assert "left out" in text_of(notice)
    lines = [line for block in overview for line in block.iter() if line.tag in {"h2", "p", "li", "tr"}]
    assert len(lines) <= 40
    first_table = next(block for block in overview if block.tag == "table")
    assert all("input_tokens=80" in text_of(row) for row in first_table.findall("tbody/tr"))
