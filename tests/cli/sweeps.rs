//! Tests sweeps, which run a grid of points into one results folder.

use std::{collections::HashSet, sync::Mutex, thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains, assert_matches_schema, assert_not_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, FAILED, INCONCLUSIVE, SUCCESS},
        pluck, sandbox_targeting, sha256, sorted_paths,
    },
};

/// Creates a sandbox like `sandbox_targeting`, whose spec also has the lines in `more`.
pub fn sandbox_with(url: &str, more: &str) -> Sandbox {
    let sandbox = sandbox_targeting(url);
    sandbox.write("spec.yaml", sandbox.read("spec.yaml") + more);
    sandbox
}

#[test]
fn each_point_runs_every_case_into_one_folder_that_reports_and_repeats_it() {
    let server = MockServer::openai(completion_response);
    let sweep = "sweep: {source.input_tokens: [8, 20], request.temperature: [0, 0.5]}\n\
                 variants: {a: {}, b: {request.top_p: 0.5}}";
    let sandbox = sandbox_with(&server.url, sweep);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS).assert_stderr_contains("point 4 of 4");

    let summary = sandbox.summary("out");
    assert_matches_schema("summary", &summary);
    assert_matches_schema("run", &sandbox.read_json("out/run.json"));
    assert_eq!(pluck(&summary["cases"], "/point/source.input_tokens"), json!([8, 8, 8, 8, 20, 20, 20, 20]));
    assert_eq!(pluck(&summary["cases"], "/requests/ok"), json!(vec![4; 8]));
    assert_eq!(pluck(&summary["points"], "/variants/1/target/request/temperature"), json!([0.0, 0.5, 0.0, 0.5]));
    for record in sandbox.records("out") {
        assert_eq!(record["input_tokens"], record["point"]["source.input_tokens"]);
    }
    // The server has no reset, so no two of the 32 requests may have the same prompt.
    let prompts: HashSet<String> = server.posts().iter().map(|post| post.json()["prompt"].to_string()).collect();
    assert_eq!(prompts.len(), 32);

    let files = pluck(&summary["points"], "/population_file");
    assert_eq!([&files[0], &files[1], &files[3]], [&json!("population.jsonl"), &files[0], &files[2]]);
    for point in summary["points"].as_array().unwrap() {
        let population = sandbox.read(&format!("out/{}", point["population_file"].as_str().unwrap()));
        assert_eq!(point["population"]["sha256"], sha256(population));
    }
    assert_eq!(sandbox.run(&["report", "out", "--json"]).assert_exit_code(SUCCESS).json(), summary);
    let again = sandbox.run(&["run", "out/spec.yaml", "--out", "again", "--json"]).assert_exit_code(SUCCESS).json();
    for field in ["/point", "/population"] {
        assert_eq!(pluck(&again["points"], field), pluck(&summary["points"], field));
    }
}

#[test]
fn a_failed_point_loses_no_other_and_resume_runs_only_it() {
    let server = MockServer::openai(completion_response);
    let sandbox = Sandbox::new();
    let spec = format!(
        "tokenizer: bytes\ntarget: {{kind: openai, url: '{}'}}\nsource: {{kind: replay}}\nallow_inconclusive: true\n\
         sweep: {{source.path: [bad.jsonl, good.jsonl]}}",
        server.url
    );
    let row = "{\"text_input\": \"one two\", \"output_length\": 2}\n";
    sandbox.write("specs/spec.yaml", spec);
    sandbox.write("specs/bad.jsonl", "{oops");
    sandbox.write("specs/good.jsonl", row);
    sandbox.run(&["run", "specs/spec.yaml", "--out", "out"]).assert_exit_code(CANNOT_RUN);
    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["points"], "/verdict"), json!(["fail", "pass"]));
    assert_contains(summary["points"][0]["error"].as_str().unwrap(), "bad.jsonl");
    assert_eq!(summary["verdict"], "fail");
    assert_eq!(summary["fit_for_baseline"], false);
    sandbox.run(&["report", "out"]).assert_exit_code(CANNOT_RUN);

    sandbox.write("specs/bad.jsonl", row.repeat(2));
    sandbox.write("specs/good.jsonl", row.repeat(3));
    sandbox.run(&["run", "--resume", "out"]).assert_error(BAD_INPUT, &["good.jsonl has changed"]);
    sandbox.write("specs/good.jsonl", row);
    let finished_records = sandbox.read("out/records.jsonl");
    let summary = sandbox.run(&["run", "--resume", "out", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(pluck(&summary["cases"], "/point/source.path"), json!(["bad.jsonl", "good.jsonl"]));
    assert_eq!(pluck(&summary["cases"], "/requests/ok"), json!([2, 1]));
    assert!(sandbox.read("out/records.jsonl").starts_with(&finished_records));
    assert_eq!(server.posts().len(), 3);
}

#[test]
fn a_sweep_of_which_no_point_runs_is_an_error_that_keeps_each_cause() {
    let server = MockServer::start(|_| Response::text(401, "no"));
    let sandbox = sandbox_with(&server.url, "sweep: {seed: [1, 2]}");
    sandbox.run_spec("out", &[]).assert_error(CANNOT_RUN, &["no point of the sweep in out", "point seed=1"]);
    assert_contains(sandbox.read_json("out/run.json")["points"][1]["error"].as_str().unwrap(), "401");
    sandbox.run(&["report", "out"]).assert_error(CANNOT_RUN, &["--resume out"]);
}

#[test]
fn where_selects_points_and_the_worst_point_gives_the_verdict() {
    let server = MockServer::openai(completion_response);
    let more = "sweep: {source.output_tokens: [2, 5, 7]}\n\
                gates: [{metric: output_tokens.mean, at_most: 3, where: {source.output_tokens: 5}}]";
    let sandbox = sandbox_with(&server.url, more);
    sandbox.run_spec("out", &[]).assert_exit_code(FAILED);
    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["gates"], "/point"), json!([{"source.output_tokens": 5}]));
    assert_eq!(pluck(&summary["points"], "/verdict"), json!(["pass", "fail", "pass"]));
    assert_matches_schema("spec", &serde_yaml::from_str(&sandbox.read("out/spec.yaml")).unwrap());
}

#[test]
fn each_point_has_its_own_search() {
    let server = MockServer::openai(completion_response);
    let more = "sweep: {source.output_tokens: [2, 5]}\ngates: [{metric: output_tokens.mean, at_most: 3}]";
    let sandbox = sandbox_with(&server.url, more);
    sandbox.run_spec("out", &["load.search={initial_rates: 50, max_steps: 2}"]).assert_exit_code(FAILED);
    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["search"], "/point/source.output_tokens"), json!([2, 5]));
    assert_eq!(summary["search"][1]["verdict"], "fail");
    assert_ne!(summary["search"][0]["verdict"], "fail");
}

#[test]
fn a_baseline_is_matched_by_point_and_a_point_that_it_lacks_never_passes() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_with(&server.url, "sweep: {source.output_tokens: [2, 5]}\n");
    sandbox.run_spec("base", &["load.repeats=3"]).assert_exit_code(SUCCESS);

    let overrides = [
        "load.repeats=3",
        "sweep.source.output_tokens=[5, 9, 2]",
        "gates=[{metric: output_tokens.mean, max_regression: 1%, where: {model: m}}]",
        "target.model=m",
        "allow_inconclusive=true",
    ];
    let output = sandbox.run_spec_with_flags(&["--out", "new", "--baseline", "base"], &overrides);
    output.assert_exit_code(INCONCLUSIVE).assert_stderr_contains("the baseline did not measure this point");
    let summary = sandbox.summary("new");
    assert_eq!(pluck(&summary["gates"], "/verdict"), json!(["pass", "inconclusive", "pass"]));
    assert_eq!(summary["gates"][1]["reference"], Value::Null);
    assert_eq!(summary["gates"][2]["change"], 0.0);
    assert_eq!(sandbox.run(&["report", "new", "--json"]).assert_exit_code(INCONCLUSIVE).json(), summary);
    let compared = sandbox.run(&["compare", "base", "new", "--json"]).assert_exit_code(INCONCLUSIVE).json();
    assert_eq!(compared["gates"], summary["gates"]);
    sandbox.run(&["compare", "new", "base", "--max-regression", "output_tokens.mean=1%"]).assert_exit_code(SUCCESS);

    sandbox.run_spec("plain", &["sweep=null"]).assert_exit_code(SUCCESS);
    sandbox.run(&["compare", "base", "plain"]).assert_exit_code(INCONCLUSIVE).assert_stderr_contains("is a sweep");
    sandbox.run(&["compare", "plain", "base"]).assert_exit_code(INCONCLUSIVE);
}

#[test]
fn a_point_that_another_warmed_the_cache_for_is_doubted() {
    let seen_prompts = Mutex::new(HashSet::new());
    let server = MockServer::openai(move |request| {
        let is_new = seen_prompts.lock().unwrap().insert(request.json()["prompt"].to_string());
        if is_new {
            thread::sleep(Duration::from_millis(300));
        }
        completion_response(request)
    });
    let more =
        "sweep: {request.temperature: [0, 1]}\ncache: uncontrolled\ngates: [{metric: ttft_ms.p50, at_most: 9000}]";
    let sandbox = sandbox_with(&server.url, more);
    sandbox.run_spec("out", &[]).assert_exit_code(INCONCLUSIVE);
    let cases = &sandbox.summary("out")["cases"];
    assert_not_contains(&cases[0]["doubts"].to_string(), "looks cached");
    assert_contains(&cases[1]["doubts"].to_string(), "c1 [temperature=0] may have sent the same prompts");
}

#[test]
fn swept_secrets_are_in_no_file_and_no_output() {
    let server = MockServer::openai(completion_response);
    let sweep = "sweep:\n  target.headers.X-Key: [literal-secret, 'Bearer ${TOKEN}']\n  \
                 request.extra_body.user: ['${USER_KEY}']\n  target.url: ['${SERVER}']\n";
    let mut sandbox = sandbox_with("http://127.0.0.1", sweep);
    sandbox.set_env("TOKEN", "token-secret");
    sandbox.set_env("USER_KEY", "user-secret");
    sandbox.set_env("SERVER", &server.url);
    let output = sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    let plan = sandbox.run(&["run", "spec.yaml", "--dry-run", "--json"]).assert_exit_code(SUCCESS);

    let files = sorted_paths(&sandbox.path("out")).into_iter().filter(|path| path.is_file());
    let texts = files.map(|path| std::fs::read_to_string(path).unwrap());
    for text in texts.chain([output.stdout, output.stderr, plan.stdout]) {
        for secret in ["literal-secret", "token-secret", "user-secret", &server.url] {
            assert_not_contains(&text, secret);
        }
    }
    let keys = pluck(&sandbox.summary("out")["points"], "/point/target.headers.X-Key");
    assert_eq!(keys, json!(["${INFERLAB_HEADER_X_KEY}", "Bearer ${TOKEN}"]));

    sandbox.set_env("INFERLAB_HEADER_X_KEY", "literal-secret");
    sandbox.run(&["run", "out/spec.yaml", "--out", "again"]).assert_exit_code(SUCCESS);
    assert_eq!(
        pluck(&sandbox.summary("again")["points"], "/point"),
        pluck(&sandbox.summary("out")["points"], "/point")
    );
    assert_eq!(server.posts().last().unwrap().json()["user"], "user-secret");
}

#[test]
fn a_dry_run_lists_the_points_and_tells_known_time_from_the_servers() {
    let server = MockServer::openai(completion_response);
    let sweep = "sweep:\n  load:\n  - {rate: [2, 4], requests: 40, warmup: 4, repeats: 2}\n  \
                 - {concurrency: 2, duration: 30s, requests: 8}\n  - {concurrency: 2}\n";
    let sandbox = sandbox_with(&server.url, sweep);
    let plan = sandbox.run(&["run", "spec.yaml", "--dry-run", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(pluck(&plan["points"], "/time/known_s"), json!([66.0, 0.0, 0.0]));
    assert_eq!(pluck(&plan["points"], "/time/at_most_s"), json!([66.0, 30.0, null]));
    assert_eq!(plan["time"], json!({"known_s": 66.0, "at_most_s": null}));
    assert_eq!(plan["points"][2]["point"], json!({"load": {"concurrency": 2}}));

    let output = sandbox.run(&["run", "spec.yaml", "--dry-run"]).assert_exit_code(SUCCESS);
    output
        .assert_stdout_contains("up to 30s")
        .assert_stdout_contains("time: 1m 6s, and more that depends on the server");
    assert!(server.requests().is_empty());
}

#[test]
fn what_cannot_work_with_a_sweep_is_refused_before_anything_is_sent() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_with(&server.url, "sweep: {source.input_tokens: [8, 9]}");
    let run = |flags: &[&str]| sandbox.run(&[&["run", "spec.yaml", "--out", "out"], flags].concat());
    run(&["--input-tokens", "5"]).assert_error(BAD_INPUT, &["`--input-tokens` and the sweep both change"]);
    run(&["--shard", "0/2", "--start-at", "1"]).assert_error(BAD_INPUT, &["--shard", "one point at a time"]);
    run(&["--set", "gates=[{metric: ttft_ms.p50, max_regression: 5%}]"])
        .assert_error(BAD_INPUT, &["nothing to compare"]);
    sandbox.run(&["freeze", "spec.yaml", "-o", "frozen.jsonl"]).assert_error(BAD_INPUT, &["sweep=null"]);
    let validated = sandbox.run(&["validate", "spec.yaml", "--set", "sweep.load.warmup=[0, -1]"]);
    validated.assert_error(BAD_INPUT, &["at the point input_tokens=8 warmup=-1"]);
    assert!(server.requests().is_empty());
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_field_that_is_named_like_a_secret_stays_out_of_a_points_name() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_with(&server.url, "sweep:\n  request.extra_body: [{api_key: body-secret}]\n");
    let output = sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    for text in [output.stdout, output.stderr, sandbox.read("out/records.jsonl"), sandbox.read("out/junit.xml")] {
        assert_not_contains(&text, "body-secret");
    }
    assert_eq!(server.posts()[0].json()["api_key"], "body-secret");
}
