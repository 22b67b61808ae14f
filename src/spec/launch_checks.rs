//! Checks that `target.launch`, `target.url` and `vars` go together.

use super::{
    endpoint::Endpoint,
    launch::{Argument, Launch, LaunchCommand, PORT, Vars, is_name, names_in, only_name, register_secrets},
    target::TargetSpec,
    values::OneOrMany,
};
use crate::{
    document::{Document, Problem, is_variable_name},
    text::closest_match,
    wire::has_open_port,
};

/// Checks the launch of `target`. `variant` is the one whose edits the document has, if any.
pub(super) fn check_launch(document: &Document, target: &TargetSpec, variant: Option<&str>) -> Vec<Problem> {
    let Some(vars) = document.valid_section_or_default::<Vars>("vars") else { return Vec::new() };
    let mut problems = check_var_names(&vars);
    let Some(endpoint) = target.endpoint() else { return problems };
    let Some(launch) = &endpoint.launch else {
        problems.extend(check_url_without_launch(document, endpoint));
        return problems;
    };

    let command = LaunchCommand::new(launch, &vars, None);
    register_secrets(&command, &vars);
    problems.extend(check_address(target, endpoint, launch));
    problems.extend(check_env_names(launch));
    // Each variant may bring a var that the rest of the spec lacks, and is checked by itself.
    if variant.is_some() || !has_variants(document) {
        problems.extend(check_placeholders(launch, &vars));
        problems.extend(check_program(&command));
    }
    problems
}

fn has_variants(document: &Document) -> bool {
    document.value_at("variants").and_then(|variants| variants.as_object()).is_some_and(|variants| !variants.is_empty())
}

fn check_var_names(vars: &Vars) -> Vec<Problem> {
    let mut problems = Vec::new();
    for name in vars.keys() {
        let problem = |message: &str, fix: &str| Problem::new("vars", message, fix).under(name).at_key();
        if name == PORT {
            let fix = "remove it; for a fixed port, write the number in the command and in `target.url`";
            problems.push(problem("`{port}` is a free port that inferlab chooses, so no var has this name", fix));
        } else if !is_name(name) {
            problems.push(problem("this cannot name a var", "use letters, digits, `_` and `-`, with a letter first"));
        }
    }
    problems
}

fn check_url_without_launch(document: &Document, endpoint: &Endpoint) -> Option<Problem> {
    if document.value_at("target.url").is_none() {
        let fix = "add `url` with the server's address, or `launch` with the command that starts it";
        return Some(Problem::new("target", "`target` needs `url`", fix).at_key());
    }
    endpoint.urls().iter().any(|url| has_open_port(url)).then(|| {
        let message = "`{port}` is the port of a launched server, and this target has no `launch`";
        Problem::new("target.url", message, "write the port's number, or add `launch`")
    })
}

fn check_address(target: &TargetSpec, endpoint: &Endpoint, launch: &Launch) -> Option<Problem> {
    let problem = |path: &str, message: &str, fix: &str| Some(Problem::new(path, message, fix).at_key());
    if matches!(target, TargetSpec::TgiGrpc(_)) {
        let fix = "start the shard yourself, and remove `launch`";
        return problem("target.launch", "only a server that speaks HTTP can be launched", fix);
    }
    let OneOrMany::One(url) = &endpoint.url else {
        let fix = "give one address, or start the replicas yourself and remove `launch`";
        return problem("target.url", "`launch` starts one server, and `target.url` is a list", fix);
    };
    if names_in(url).iter().any(|name| *name != PORT) {
        return problem("target.url", "`target.url` takes no var", "write its value here; only `{port}` is filled in");
    }
    match (has_open_port(url), launch.uses(PORT)) {
        (true, false) => problem(
            "target.launch.command",
            "the server is not told its port, as neither the command nor `env` has `{port}`",
            "add its flag, such as `--port, \"{port}\"`, or give the address that it listens at in `target.url`",
        ),
        (false, true) => problem(
            "target.url",
            "the server is told to listen on `{port}`, and `target.url` has another port",
            "remove `url`, or write `{port}` as its port",
        ),
        _ => None,
    }
}

fn check_env_names(launch: &Launch) -> Vec<Problem> {
    let bad_names = launch.env.keys().filter(|name| !is_variable_name(name));
    let problem = |name: &String| {
        let message = "this is not the name of an environment variable";
        Problem::new("target.launch.env", message, "use letters, digits and `_`").under(name).at_key()
    };
    bad_names.map(problem).collect()
}

fn check_program(command: &LaunchCommand) -> Option<Problem> {
    let has_program = command.arguments.first().is_some_and(|program| !program.is_empty());
    let fix = "put the program first, and then each argument as an item of its own";
    (!has_program).then(|| Problem::new("target.launch.command", "the command names no program", fix))
}

fn check_placeholders(launch: &Launch, vars: &Vars) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, Argument(text)) in launch.command.iter().enumerate() {
        // An argument that is only a placeholder may stand for a list of arguments.
        if !only_name(text).is_some_and(|name| vars.contains_key(name)) {
            problems.extend(check_text(text, vars, &format!("target.launch.command.{index}")));
        }
    }
    for (name, Argument(text)) in &launch.env {
        problems.extend(check_text(text, vars, &format!("target.launch.env.{name}")));
    }
    problems
}

/// Refuses the first placeholder of a text that has no single value.
fn check_text(text: &str, vars: &Vars, path: &str) -> Option<Problem> {
    names_in(text).into_iter().filter(|name| *name != PORT).find_map(|name| match vars.get(name) {
        Some(OneOrMany::One(_)) => None,
        Some(OneOrMany::Many(_)) => {
            let message = format!("`{{{name}}}` is a list, which can only be a whole argument of the command");
            Some(Problem::new(path, message, "give the var one value; `sweep` tries several in turn"))
        }
        None => {
            let known_names = vars.keys().map(String::as_str).chain([PORT]);
            let fix = match closest_match(name, known_names) {
                Some(known) => format!("did you mean `{{{known}}}`?"),
                None => format!("set `vars.{name}`, or write `{{{{{name}}}}}` for the text `{{{name}}}`"),
            };
            Some(Problem::new(path, format!("`{{{name}}}` is not among the spec's `vars`"), fix))
        }
    })
}
