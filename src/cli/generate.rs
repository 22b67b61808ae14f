//! `inferlab generate`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use inferlab::engine::{Engine, FinishReason, KernelTime, Logprob, Request};
use serde::Serialize;

use super::{
    engine_flags::EngineFlags,
    exit::{CommandResult, Exit},
    output::{harmless, note, print},
    progress::Stderr,
};

/// Generate text with the embedded engine. It is greedy unless a temperature is given.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true))]
pub struct GenerateArgs {
    /// Text to continue.
    #[arg(long, group = "input", value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A user's message, put through the model's chat template.
    #[arg(long, group = "input", value_name = "TEXT", allow_hyphen_values = true)]
    chat: Option<String>,
    /// Token ids to continue.
    #[arg(long, group = "input", value_name = "1,2,3", value_delimiter = ',')]
    prompt_ids: Vec<u32>,
    /// A system message for --chat.
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["prompt", "prompt_ids"])]
    system: Option<String>,
    /// Most tokens to generate.
    #[arg(long, value_name = "N", default_value_t = 128)]
    max_tokens: usize,
    /// Go on past the end token.
    #[arg(long)]
    ignore_eos: bool,
    /// Text that ends the output. May be repeated.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// The sampling temperature.
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temperature: f32,
    /// Sample from this many of the likeliest tokens.
    #[arg(long, value_name = "K", requires = "temperature")]
    top_k: Option<usize>,
    /// Sample from the fewest likeliest tokens that hold this share of the probability.
    #[arg(long, value_name = "P", requires = "temperature")]
    top_p: Option<f32>,
    /// Sample from the fewest tokens that hold this share, taking the most typical first.
    #[arg(long, value_name = "P", requires = "temperature")]
    typical_p: Option<f32>,
    /// Divide the positive logits of tokens in the prompt or the output, and multiply the negative ones.
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f32>,
    /// Take this from the logit of each token that the output has.
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    presence_penalty: f32,
    /// Take this from a token's logit for each time that the output has it.
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    frequency_penalty: f32,
    /// Add to the logit of a token. May be repeated.
    #[arg(long, value_name = "ID=X", value_parser = bias, value_delimiter = ',')]
    logit_bias: Vec<(u32, f32)>,
    /// A grammar in the kbnf dialect, which the output must match.
    #[arg(long, value_name = "FILE")]
    grammar: Option<PathBuf>,
    /// The name or id of the state to start from, or `none` [default: the default state].
    #[arg(long, value_name = "NAME")]
    use_state: Option<String>,
    /// The sampling seed.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// List this many of the likeliest tokens at each position.
    #[arg(long, value_name = "K", requires = "json")]
    top_logprobs: Option<usize>,
    /// Give the log-probability of each token of the prompt too.
    #[arg(long, requires = "json")]
    prompt_logprobs: bool,
    /// Time every kernel, and show its bytes moved and its GB/s on stderr, or in the JSON.
    #[arg(long)]
    profile: bool,
    /// Print ids and log-probabilities as JSON, instead of streaming the text.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

fn bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parsed = text.split_once('=').and_then(|(id, bias)| id.parse().ok().zip(bias.parse().ok()));
    parsed.ok_or("write a token's id and a number, such as 13=-5")
}

#[derive(Default, Serialize)]
struct Generated<'a> {
    device: &'a str,
    prompt_ids: Vec<u32>,
    ids: Vec<u32>,
    logprobs: Vec<f32>,
    top: Vec<Vec<Logprob>>,
    text: String,
    finish_reason: Option<FinishReason>,
    /// The first is null, as nothing comes before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    prompt_logprobs: Vec<Option<f32>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    profile: Vec<KernelTime>,
}

pub fn execute(args: GenerateArgs) -> CommandResult {
    let engine = Engine::load(&args.engine.load()?, &Stderr)?;
    let prompt_ids = match (&args.prompt, &args.chat) {
        (Some(text), _) => engine.encode(text)?,
        (_, Some(text)) => {
            let turns: Vec<_> =
                args.system.iter().map(|system| ("system", &**system)).chain([("user", &**text)]).collect();
            engine.encode_chat(&turns)?
        }
        (None, None) => args.prompt_ids,
    };
    let mut request = Request::new(prompt_ids.clone(), args.max_tokens);
    (request.ignore_eos, request.stop, request.state) = (args.ignore_eos, args.stop, args.use_state);
    request.stop.extend(engine.end_of_turn().filter(|_| args.chat.is_some() && !args.ignore_eos).map(String::from));
    request.grammar = args.grammar.map(|path| engine.grammar_file(&path)).transpose()?;
    request.prompt_logprobs = args.prompt_logprobs;
    request.logprobs = args.json.then(|| args.top_logprobs.unwrap_or(0));
    let sampling = &mut request.sampling;
    (sampling.temperature, sampling.top_k, sampling.top_p, sampling.seed) =
        (args.temperature, args.top_k, args.top_p, args.seed);
    (sampling.typical_p, sampling.repetition_penalty, sampling.logit_bias) =
        (args.typical_p, args.repetition_penalty, args.logit_bias);
    (sampling.presence_penalty, sampling.frequency_penalty) = (args.presence_penalty, args.frequency_penalty);
    if args.profile {
        engine.start_profile();
    }

    let mut generated = Generated { device: engine.device(), prompt_ids, ..Generated::default() };
    generated.prompt_logprobs.extend(args.prompt_logprobs.then_some(None));
    for token in engine.submit(request)? {
        let token = token?;
        if !args.json {
            print(&if io::stdout().is_terminal() { harmless(&token.text) } else { token.text.clone() })?;
        }
        generated.ids.push(token.id);
        generated.logprobs.extend(token.logprob);
        generated.prompt_logprobs.extend(token.prompt.iter().map(|scored| Some(scored.logprob)));
        generated.top.push(token.top);
        generated.text += &token.text;
        generated.finish_reason = token.finish;
    }
    generated.profile = engine.finish_profile();
    let last_line =
        if args.json { serde_json::to_string(&generated).expect("the output is plain data") } else { String::new() };
    print(&(last_line + "\n"))?;
    if args.profile && !args.json {
        note(&profile_table(generated.profile));
    }
    Ok(Exit::Passed)
}

fn profile_table(mut rows: Vec<KernelTime>) -> String {
    rows.sort_by(|a, b| b.phase.cmp(a.phase).then(b.seconds.total_cmp(&a.seconds)));
    let mut table = format!(
        "\n{:8} {:17} {:>7} {:>10} {:>6} {:>11} {:>8}",
        "phase", "kernel", "calls", "ms", "share", "MB moved", "GB/s"
    );
    for KernelTime { phase, kernel, calls, seconds, bytes, gb_per_s, .. } in &rows {
        let share = 100.0 * seconds / rows.iter().filter(|row| row.phase == *phase).map(|row| row.seconds).sum::<f64>();
        let (ms, megabytes) = (1e3 * seconds, *bytes as f64 / 1e6);
        table += &format!("\n{phase:8} {kernel:17} {calls:7} {ms:10.3} {share:5.1}% {megabytes:11.2} {gb_per_s:8.2}");
    }
    table
}
