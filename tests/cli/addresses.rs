//! Tests addresses as providers give them, and the defaults that a provider would refuse.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use crate::{
    mock_server::{MockServer, Request, Response, completion_response},
    support::{
        CommandOutput, Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, SUCCESS},
        sandbox_targeting,
    },
};

/// Starts a server that answers on any path, and lists one model.
fn server_with_model(model: &'static str) -> MockServer {
    MockServer::start(move |request| match &*request.method {
        "POST" => completion_response(request),
        _ if request.path.contains("/models") => Response::json(200, &json!({"data": [{"id": model}]})),
        _ => Response::text(404, "not found"),
    })
}

fn last_post(server: &MockServer) -> Request {
    server.posts().pop().unwrap()
}

/// Returns the text of all files in a results folder.
fn all_files(sandbox: &Sandbox, results: &str) -> String {
    let files = fs::read_dir(sandbox.path(results)).unwrap();
    files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

#[test]
fn each_form_of_address_reaches_its_route_with_the_same_population() {
    let mut digests = Vec::new();
    for (given, models_path, post_path) in [
        ("", "/v1/models", "/v1/completions"),
        ("/api/paas/v4", "/api/paas/v4/models", "/api/paas/v4/completions"),
        ("/v1beta/openai/", "/v1beta/openai/models", "/v1beta/openai/completions"),
        ("/llm/chat/completions", "/llm/models", "/llm/chat/completions"),
        ("/v1/completions?region=eu", "/v1/models?region=eu", "/v1/completions?region=eu"),
    ] {
        let server = server_with_model("m");
        let sandbox = sandbox_targeting(&format!("{}{given}", server.url));
        sandbox.run_spec("a", &[]).assert_exit_code(SUCCESS);
        assert_eq!(server.requests()[0].path, models_path);
        let post = last_post(&server);
        assert_eq!(post.path, post_path);
        assert_eq!(post.json()["messages"][0]["role"] == "user", post_path.contains("chat"), "{}", post.body);
        digests.push(sandbox.summary("a")["population"]["sha256"].clone());
    }
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
}

#[test]
fn a_route_that_contradicts_the_spec_is_refused() {
    let sandbox = sandbox_targeting("http://127.0.0.1:9/v1/chat/completions");
    let validate = |assignment| sandbox.run(&["validate", "spec.yaml", "--set", assignment]);
    validate("target.api=embeddings").assert_exit_code(BAD_INPUT).assert_stderr_contains("not in the route of");
    validate("target.kind=anthropic").assert_error(BAD_INPUT, &["a route of `kind: openai`"]);
    validate("prompt=rendered_chat").assert_error(BAD_INPUT, &["takes messages"]);
    validate("target.url=http://127.0.0.1:9/#part").assert_error(BAD_INPUT, &["fragment"]);
}

#[test]
fn an_azure_deployment_gets_its_version_and_its_own_key_header() {
    let server = server_with_model("unused");
    let mut sandbox = sandbox_targeting(&format!("{}/openai/deployments/mine?api-version=2024-10-21", server.url));
    sandbox.set_env("KEY", "a-made-up-azure-key");
    let overrides = ["target.api_key_env=KEY", "request.ignore_eos=false"];
    sandbox.run_spec("a", &overrides).assert_exit_code(SUCCESS);

    let post = last_post(&server);
    assert_eq!(post.path, "/openai/deployments/mine/chat/completions?api-version=2024-10-21");
    assert_eq!(post.headers["api-key"], "a-made-up-azure-key");
    assert!(!post.headers.contains_key("authorization"));
    assert_eq!(post.json()["model"], "mine");
    assert!(post.json().get("temperature").is_none(), "{}", post.body);

    // The version is no secret, so the saved spec repeats the run with nothing more to set.
    sandbox.run(&["run", "a/spec.yaml", "--out", "b"]).assert_exit_code(SUCCESS);
    assert_eq!(last_post(&server).path, post.path);
    assert_eq!(sandbox.summary("b")["population"], sandbox.summary("a")["population"]);

    sandbox.set_env("KEY", "eyJ.a-made-up-token");
    sandbox.run_spec("c", &overrides).assert_exit_code(SUCCESS);
    assert_eq!(last_post(&server).headers["authorization"], "Bearer eyJ.a-made-up-token");
}

#[test]
fn a_query_is_sent_and_never_stored_even_if_the_server_quotes_it() {
    let quoting_server = || {
        MockServer::start(|request| match &*request.method {
            "POST" => Response::text(403, "the key made-up-query-key has no access"),
            _ => Response::model_list("someone"),
        })
    };
    let servers = [quoting_server(), quoting_server()];
    let [first, second] =
        servers.each_ref().map(|server| format!("{}?key=made-up-query-key&api-version=7", server.url));
    for urls in [json!(first), json!([first, second])] {
        let sandbox = sandbox_targeting(&servers[0].url);
        let output = sandbox.run_spec("a", &[&format!("target.url={urls}")]);
        assert_eq!(last_post(&servers[0]).path, "/v1/completions?key=made-up-query-key&api-version=7");
        for text in [output.stdout, output.stderr, all_files(&sandbox, "a")] {
            assert_not_contains(&text, "made-up-query-key");
        }
        assert_contains(&sandbox.read("a/spec.yaml"), "?${INFERLAB_URL_KEY_");
        assert_contains(&sandbox.read("a/spec.yaml"), "}&api-version=7");
    }
}

#[test]
fn a_provider_is_sent_no_default_that_it_refuses() {
    for (model, route, temperature) in [
        ("gpt-5-mini", "/v1/chat/completions", json!(null)),
        ("gpt-4o", "/v1/chat/completions", json!(0.0)),
        ("gpt-3.5-turbo-instruct", "/v1/completions", json!(0.0)),
    ] {
        let server = server_with_model(model);
        let sandbox = sandbox_targeting(&server.url);
        sandbox.run_spec("a", &["target.server=openai"]).assert_exit_code(SUCCESS);
        sandbox.run(&["run", "a/spec.yaml", "--out", "b"]).assert_exit_code(SUCCESS);
        for post in server.posts() {
            assert_eq!(post.path, route);
            assert_eq!(post.json()["temperature"], temperature, "{model}");
        }

        // What the spec itself sets is always sent.
        let overrides = ["target.server=openai", "request.temperature=0", "target.api=completions"];
        sandbox.run_spec("c", &overrides).assert_exit_code(SUCCESS);
        assert_eq!(last_post(&server).path, "/v1/completions");
        assert_eq!(last_post(&server).json()["temperature"], 0.0);
    }
}

#[test]
fn replicas_that_differ_only_in_their_query_are_saved_with_a_variable_each() {
    let server = server_with_model("m");
    let sandbox = sandbox_targeting(&server.url);
    let queries = ["key=first-made-up", "key=second-made-up"];
    let urls = queries.map(|query| format!("{}?{query}", server.url));
    sandbox.run_spec("a", &[&format!("target.url={}", json!(urls))]).assert_exit_code(SUCCESS);

    let saved = sandbox.read("a/spec.yaml");
    let variables = saved.split("${").skip(1).map(|rest| rest.split('}').next().unwrap());
    let mut rerun = sandbox.command(&["run", "a/spec.yaml", "--out", "b"]);
    CommandOutput::capture(rerun.envs(variables.zip(queries))).assert_exit_code(SUCCESS);
    for query in queries {
        assert_eq!(server.posts().iter().filter(|post| post.path.ends_with(query)).count(), 4);
    }
}

#[test]
fn only_the_models_of_a_mix_that_refuse_a_temperature_get_none() {
    let server = server_with_model("m");
    let overrides = ["target.model=[{name: m}, {name: gpt-5}]", "load.requests=12"];
    sandbox_targeting(&server.url).run_spec("a", &overrides).assert_exit_code(SUCCESS);
    let sent: BTreeSet<String> =
        server.posts().iter().map(|post| format!("{} {}", post.json()["model"], post.json()["temperature"])).collect();
    assert_eq!(Vec::from_iter(sent), [r#""gpt-5" null"#, r#""m" 0.0"#]);
}

#[test]
fn a_providers_address_replaces_the_dialect_of_a_saved_spec() {
    let server = server_with_model("m");
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("a", &[]).assert_exit_code(SUCCESS);
    let deployment = format!("{}/openai/deployments/m", server.url);
    sandbox.run(&["run", "a/spec.yaml", "--url", &deployment, "--out", "b"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("b")["target"]["server"], "azure_openai");
}
