//! JUnit XML: a test case for each gate on each case.

use std::io;

use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};

use super::grids;
use crate::{
    analysis::{CaseSummary, Summary, Verdict},
    text::{name_of, printable},
};

struct Test {
    class: String,
    name: String,
    /// The element that says how it did not pass.
    outcome: Option<&'static str>,
    message: String,
}

fn tests(summary: &Summary) -> Vec<Test> {
    let test = |class: &str, name: String, verdict, message| Test {
        class: format!("{}.{class}", summary.name),
        name,
        outcome: match verdict {
            Verdict::Pass => None,
            Verdict::Fail => Some("failure"),
            Verdict::Inconclusive if summary.allow_inconclusive => Some("skipped"),
            Verdict::Inconclusive | Verdict::Interrupted => Some("error"),
        },
        message,
    };
    let mut tests = Vec::new();
    if summary.verdict == Verdict::Interrupted {
        tests.push(test("run", "comes to its end".into(), summary.verdict, grids::headline(summary)));
    }
    // A search is meant to try rates that fail.
    for found in &summary.search {
        let rate = found.highest_passing_rate.map_or("none".into(), |rate| rate.to_string());
        let message = format!("highest passing rate: {rate}; {}", found.reason);
        tests.push(test(
            found.variant.as_deref().unwrap_or("search"),
            "some rate passes".into(),
            found.verdict,
            message,
        ));
    }
    for case in summary.cases.iter().filter(|_| summary.search.is_empty()) {
        let (label, count) = (case.label(), tests.len());
        for gate in
            summary.gates.iter().filter(|gate| gate.measured.case == case.name && gate.measured.variant == case.variant)
        {
            let [value, bound, interval] = grids::gate_cells(gate);
            let (metric, verdict) = (&gate.measured.metric, name_of(gate.verdict));
            let message =
                format!("{verdict}: {metric} is {value} (95% interval: {interval}); {}{}", gate.reason, errors(case));
            tests.push(test(&label, format!("{label}: {metric} {bound}"), gate.verdict, message));
        }
        if tests.len() == count && case.pooled.requests.attempted > 0 {
            let message =
                format!("{} of {} requests succeeded", case.pooled.requests.ok, case.pooled.requests.attempted);
            tests.push(test(&label, format!("{label}: requests succeed"), Verdict::Pass, message));
        }
    }
    if summary.has_no_gates() {
        let skipped = test("run", "no gates".into(), Verdict::Pass, grids::headline(summary));
        tests.push(Test { outcome: Some("skipped"), ..skipped });
    }
    tests
}

fn errors(case: &CaseSummary) -> String {
    case.errors
        .iter()
        .map(|group| format!("; {} failed ({}): {}", group.count, name_of(group.kind), group.message))
        .collect()
}

/// XML has no way to write control characters, or these two.
fn legal(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub(super) fn render(summary: &Summary) -> String {
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    write(&mut writer, summary).expect("memory takes any write");
    String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n"
}

fn write(writer: &mut Writer<Vec<u8>>, summary: &Summary) -> io::Result<()> {
    let tests = tests(summary);
    let count = |outcome| tests.iter().filter(|test| test.outcome == Some(outcome)).count().to_string();
    let seconds: f64 = summary.cases.iter().filter_map(|case| case.pooled.duration_s).sum();
    let totals = [
        ("name", legal(&summary.name)),
        ("tests", tests.len().to_string()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
        ("time", format!("{:.3}", seconds + 0.0)),
    ];
    let source = grids::source_facts(&summary.population);
    let write_properties = |writer: &mut Writer<Vec<u8>>| {
        source.iter().try_for_each(|(name, value)| {
            let property = writer.create_element("property");
            property.with_attributes([("name", name.as_str()), ("value", &legal(value))]).write_empty().map(drop)
        })
    };
    let totals = || totals.iter().map(|(key, value)| (*key, value.as_str()));
    let write_test = |writer: &mut Writer<Vec<u8>>, test: &Test| {
        let [class, name, message] = [&test.class, &test.name, &test.message].map(|text| legal(text));
        let element = writer.create_element("testcase").with_attributes([("classname", &*class), ("name", &*name)]);
        element.write_inner_content(|writer| {
            let element = writer.create_element(test.outcome.unwrap_or("system-out"));
            let element = element.with_attributes(test.outcome.map(|_| ("message", &*message)));
            element.write_text_content(BytesText::new(&message)).map(drop)
        })?;
        Ok(())
    };
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    writer.create_element("testsuites").with_attributes(totals()).write_inner_content(|writer| {
        let suite = writer.create_element("testsuite").with_attributes(totals());
        suite.write_inner_content(|writer| {
            if !source.is_empty() {
                writer.create_element("properties").write_inner_content(write_properties)?;
            }
            tests.iter().try_for_each(|test| write_test(writer, test))
        })?;
        Ok(())
    })?;
    Ok(())
}
