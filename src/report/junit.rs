//! Renders `junit.xml`, with a test case for each gate on each case.

use std::io;

use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};

use super::{
    configuration::Configuration,
    properties::{RunProperty, source_properties, tag_properties},
    session_tables::{describe_reuse, describe_session_load},
    tables::GateCells,
    verdict::{describe_abandoned, explain_verdict},
};
use crate::{
    analysis::{
        CaseSummary, GateResult, PointSummary, SearchResult, SessionFigures, Summary, Verdict, rate_limit_warning,
    },
    text::{escape_for_terminal, serialized_name},
};

type XmlWriter = Writer<Vec<u8>>;

/// One `<testcase>` element.
struct JunitTest {
    /// The part of the `classname` attribute that follows the run's name.
    class: String,
    name: String,
    status: JunitStatus,
    message: String,
}

/// The outcome of a test case, in JUnit's terms.
#[derive(Clone, Copy, PartialEq)]
enum JunitStatus {
    Passed,
    Failure,
    Error,
    Skipped,
}

impl JunitStatus {
    fn of_verdict(verdict: Verdict, summary: &Summary) -> Self {
        match verdict {
            Verdict::Pass => Self::Passed,
            Verdict::Fail => Self::Failure,
            Verdict::Inconclusive if summary.allow_inconclusive => Self::Skipped,
            Verdict::Inconclusive | Verdict::Interrupted => Self::Error,
        }
    }

    /// Returns the name of the element that holds the test case's message.
    fn element_name(self) -> &'static str {
        match self {
            Self::Passed => "system-out",
            Self::Failure => "failure",
            Self::Error => "error",
            Self::Skipped => "skipped",
        }
    }
}

pub(super) fn render(summary: &Summary) -> String {
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    write_document(&mut writer, summary).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n"
}

fn collect_tests(summary: &Summary) -> Vec<JunitTest> {
    let mut tests = Vec::new();
    if summary.verdict == Verdict::Interrupted {
        tests.push(whole_run_test(summary, "comes to its end", JunitStatus::Error));
    }
    tests.extend(summary.points.iter().filter_map(failed_point_test));
    // A search is meant to try loads that fail, so only its result is a test, and its cases are not.
    tests.extend(summary.search.iter().map(|search| search_test(summary, search)));
    let is_in_search = |case: &CaseSummary| summary.search.iter().any(|search| search.point == case.point);
    tests.extend(summary.cases.iter().filter(|case| !is_in_search(case)).flat_map(|case| case_tests(summary, case)));
    if summary.has_no_gates() {
        tests.push(whole_run_test(summary, "no gates", JunitStatus::Skipped));
    }
    tests
}

fn whole_run_test(summary: &Summary, name: &str, status: JunitStatus) -> JunitTest {
    JunitTest { class: "run".into(), name: name.into(), status, message: explain_verdict(summary) }
}

fn failed_point_test(point: &PointSummary) -> Option<JunitTest> {
    Some(JunitTest {
        class: point.point.to_string(),
        name: format!("{}: is measured", point.point),
        status: JunitStatus::Error,
        message: Vec::from_iter(point.error.as_ref()?.split_whitespace()).join(" "),
    })
}

fn search_test(summary: &Summary, search: &SearchResult) -> JunitTest {
    let level = search.highest_passing.map_or("none".into(), |level| level.to_string());
    let noun = serialized_name(search.by);
    JunitTest {
        class: Configuration::new(&search.variant, &search.point).label().unwrap_or_else(|| "search".into()),
        name: format!("some {noun} passes"),
        status: JunitStatus::of_verdict(search.verdict, summary),
        message: format!("highest passing {noun}: {level}; {}", search.reason),
    }
}

/// Returns a test for each gate on a case. A case that sent requests and has no gate gets one passing test instead.
fn case_tests(summary: &Summary, case: &CaseSummary) -> Vec<JunitTest> {
    let gates = summary.gates.iter().filter(|gate| gate.measured.case_key() == case.key());
    let mut tests: Vec<JunitTest> = gates.map(|gate| gate_test(summary, case, gate)).collect();

    let requests = case.pooled.requests;
    if tests.is_empty() && requests.attempted > 0 {
        tests.push(JunitTest {
            class: case.key().to_string(),
            name: format!("{}: requests succeed", case.key()),
            status: JunitStatus::Passed,
            message: format!("{} of {} requests succeeded", requests.ok, requests.attempted),
        });
    }
    tests
}

fn gate_test(summary: &Summary, case: &CaseSummary, gate: &GateResult) -> JunitTest {
    let GateCells { value, bound, interval } = GateCells::new(gate);
    let metric = &gate.measured.metric;
    let verdict = serialized_name(gate.verdict);

    let confidence = gate.measured.confidence_percent();
    let mut message = format!("{verdict}: {metric} is {value} ({confidence}% interval: {interval}); {}", gate.reason);
    for group in &case.errors {
        message += &format!("; {} failed ({}): {}", group.count, serialized_name(group.kind), group.message);
    }
    let selection = gate.selector.as_ref().map(|selector| format!(" where {selector}")).unwrap_or_default();
    JunitTest {
        class: case.key().to_string(),
        name: format!("{}{selection}: {metric} {bound}", case.key()),
        status: JunitStatus::of_verdict(gate.verdict, summary),
        message,
    }
}

fn write_document(writer: &mut XmlWriter, summary: &Summary) -> io::Result<()> {
    let tests = collect_tests(summary);
    let attributes = suite_attributes(summary, &tests);
    let attributes = attributes.iter().map(|(name, value)| (*name, value.as_str()));

    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    writer.create_element("testsuites").with_attributes(attributes.clone()).write_inner_content(|writer| {
        writer.create_element("testsuite").with_attributes(attributes).write_inner_content(|writer| {
            write_properties(writer, &suite_properties(summary))?;
            for test in &tests {
                write_test(writer, &summary.name, test)?;
            }
            Ok(())
        })?;
        Ok(())
    })?;
    Ok(())
}

/// Returns the name and the totals, which both `<testsuites>` and its only `<testsuite>` carry.
fn suite_attributes(summary: &Summary, tests: &[JunitTest]) -> [(&'static str, String); 6] {
    let count = |status| tests.iter().filter(|test| test.status == status).count().to_string();
    let seconds: f64 = summary.cases.iter().filter_map(|case| case.pooled.duration_s).sum();
    [
        ("name", sanitize(&summary.name)),
        ("tests", tests.len().to_string()),
        ("failures", count(JunitStatus::Failure)),
        ("errors", count(JunitStatus::Error)),
        ("skipped", count(JunitStatus::Skipped)),
        // An empty sum is -0.0, and adding zero removes the sign.
        ("time", format!("{:.3}", seconds + 0.0)),
    ]
}

/// Returns the tags, what the source left out, and each case's sessions, cache reuse, and rate-limited and abandoned requests.
fn suite_properties(summary: &Summary) -> Vec<RunProperty> {
    let mut properties = tag_properties(summary);
    properties.extend(source_properties(&summary.population));
    for case in &summary.cases {
        let key = case.key();
        properties.extend(rate_limit_warning(case).map(|text| (format!("rate limited in {key}"), text)));
        properties.extend(describe_abandoned(case.pooled.requests).map(|text| (format!("abandoned in {key}"), text)));
        properties.extend(describe_sessions(case).map(|text| (format!("sessions in {key}"), text)));
        properties.extend(describe_reuse(&case.pooled.metrics).map(|text| (format!("prefix cache in {key}"), text)));
    }
    properties
}

fn describe_sessions(case: &CaseSummary) -> Option<String> {
    let SessionFigures { started, completed, failed, cut_off, .. } = case.pooled.sessions?;
    Some(format!(
        "at {}, {completed} of {started} completed, {failed} failed and {cut_off} were cut off; {} turns were skipped",
        describe_session_load(case.load.pace),
        case.pooled.requests.skipped
    ))
}

fn write_properties(writer: &mut XmlWriter, properties: &[RunProperty]) -> io::Result<()> {
    if properties.is_empty() {
        return Ok(());
    }
    writer.create_element("properties").write_inner_content(|writer| {
        for (name, value) in properties {
            let name = sanitize(name);
            let value = sanitize(value);
            let attributes = [("name", name.as_str()), ("value", value.as_str())];
            writer.create_element("property").with_attributes(attributes).write_empty()?;
        }
        Ok(())
    })?;
    Ok(())
}

fn write_test(writer: &mut XmlWriter, run_name: &str, test: &JunitTest) -> io::Result<()> {
    let class = sanitize(&format!("{run_name}.{}", test.class));
    let name = sanitize(&test.name);
    let message = sanitize(&test.message);

    let attributes = [("classname", class.as_str()), ("name", name.as_str())];
    writer.create_element("testcase").with_attributes(attributes).write_inner_content(|writer| {
        let mut element = writer.create_element(test.status.element_name());
        if test.status != JunitStatus::Passed {
            element = element.with_attribute(("message", message.as_str()));
        }
        element.write_text_content(BytesText::new(&message))?;
        Ok(())
    })?;
    Ok(())
}

/// Replaces the characters that XML cannot hold even when escaped: control characters, U+FFFE and U+FFFF.
fn sanitize(text: &str) -> String {
    escape_for_terminal(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
