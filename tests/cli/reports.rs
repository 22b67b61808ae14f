//! The forms of a report.

use serde_json::{Value, json};

use crate::{
    gates::retime,
    remote::against,
    server::{Response, Server, complete},
};

const FILES: [(&str, &str); 8] = [
    ("json", "summary.json"),
    ("markdown", "report.md"),
    ("junit", "junit.xml"),
    ("csv", "summary.csv"),
    ("benchmark-smaller", "benchmark-smaller.json"),
    ("benchmark-bigger", "benchmark-bigger.json"),
    ("vllm", "vllm.jsonl"),
    ("html", "report.html"),
];

#[test]
fn report_rebuilds_every_file_as_it_was_and_leaves_the_records_alone() {
    let server = Server::openai(complete);
    let mut sandbox = against(&server.url);
    sandbox.variables.push(("GITHUB_STEP_SUMMARY", "step.md".into()));
    sandbox.write("step.md", "before\n");
    sandbox
        .run_spec("out", &["load={rate: [200, 400], requests: 6, repeats: 2, warmup: 1}", "slo.ttft_ms=1e6"])
        .exits(0);
    assert_eq!(sandbox.read("step.md"), format!("before\n{}", sandbox.read("out/report.md")));
    let kept = || ["records.jsonl", "run.json", "histograms.hlog"].map(|file| sandbox.read(&format!("out/{file}")));
    let before = kept();
    for (format, file) in FILES.map(|(format, file)| (format, format!("out/{file}"))) {
        let written = sandbox.read(&file);
        std::fs::remove_file(sandbox.path(&file)).unwrap();
        let printed = sandbox.run(&["report", "out", "--format", format]).exits(0).stdout;
        assert!(printed == written && sandbox.read(&file) == written, "{format}");
    }
    assert_eq!(kept(), before);
}

#[test]
fn the_exports_hold_the_summarys_figures() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    sandbox.run_spec("out", &[]).exits(0);
    retime(&sandbox, "out", &[980]);
    sandbox.run(&["report", "out"]).exits(0);
    let vllm = sandbox.json("out/vllm.jsonl");
    let keys = [
        "completed",
        "total_output_tokens",
        "duration",
        "output_throughput",
        "mean_ttft_ms",
        "median_e2el_ms",
        "request_rate",
    ];
    assert_eq!(
        keys.iter().map(|key| vllm[key].clone()).collect::<Value>(),
        json!([4, 12, 4.0, 3.0, 980.0, 1000.0, "inf"])
    );
    assert_eq!(
        sandbox.json("out/benchmark-smaller.json")[0],
        json!({"name": "c1 ttft_ms.p50", "unit": "ms", "value": 980.0})
    );
    assert_eq!(
        sandbox.json("out/benchmark-bigger.json")[0],
        json!({"name": "c1 requests_per_s", "unit": "requests/s", "value": 1.0})
    );
    let csv = sandbox.read("out/summary.csv");
    let cells: std::collections::HashMap<_, _> =
        csv.lines().next().unwrap().split(',').zip(csv.lines().nth(1).unwrap().split(',')).collect();
    assert_eq!([cells["case"], cells["tpot_ms.mean"], cells["good_ratio"]], ["c1", "10", ""]);
}

#[test]
fn text_from_a_server_or_a_spec_stays_text_in_every_form() {
    const HOSTILE: &str =
        "=cmd|</script><img src=x onerror=alert(1)>[a](http://b) ]]> & \u{1b}[2J\u{202e}\u{ffff}@all `x`";
    let server = Server::start(|request| match &*request.method {
        "POST" => Response::json(500, &json!({"error": {"message": HOSTILE}})),
        _ => Response::json(200, &json!({"data": [{"id": HOSTILE}]})),
    });
    let sandbox = against(&server.url);
    let ran = sandbox.run_spec("out", &["name==1+1 <b>"]).exits(1);
    let [html, markdown, junit, csv] =
        ["report.html", "report.md", "junit.xml", "summary.csv"].map(|file| sandbox.read(&format!("out/{file}")));
    for text in [&html, &markdown, &junit, &csv, &ran.stdout] {
        assert!(text.contains("onerror") && !text.contains(['\u{1b}', '\u{202e}']), "{text}");
    }
    for text in [&html, &markdown, &junit] {
        assert!(!text.contains("<img src=x") && !text.contains("1+1 <b>"), "{text}");
    }
    assert!(
        markdown.contains(r"cmd\|&lt;/script&gt;")
            && markdown.contains(r"\[a\](http\://b)")
            && !markdown.contains("@all")
    );
    assert!(!junit.contains('\u{ffff}') && junit.contains("<failure"));
    assert!(csv.contains("\n'=1+1 <b>,c1,,'=cmd"), "{csv}");
}

#[test]
fn a_report_does_not_grow_with_the_requests() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    sandbox.run_spec("out", &[]).exits(0);
    let (mut manifest, record) = (sandbox.json("out/run.json"), sandbox.lines("out/records.jsonl").remove(0));
    let [few, many] = [2_000u64, 20_000].map(|count| {
        let line = |entry: u64| record.to_string().replace("\"entry\":0", &format!("\"entry\":{entry}")) + "\n";
        sandbox.write("out/records.jsonl", (0..count).map(line).collect::<String>());
        manifest["records"] = count.into();
        sandbox.write("out/run.json", manifest.to_string());
        sandbox.run(&["report", "out", "--format", "html"]).exits(0).stdout.len()
    });
    assert!(many < few + few / 10 && many < 300_000, "{few} and {many}");
}
