//! `inferlab generate`, which runs one prompt through the embedded engine and prints the output.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::builder::NonEmptyStringValueParser;
use inferlab::engine::{Engine, FinishReason, KernelTime, Logprob, Request, Token};
use serde::Serialize;

use super::{
    engine_flags::EngineFlags,
    exit::{CommandResult, Exit},
    output::{print_stderr, print_stdout, sanitize},
    progress::StderrProgress,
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
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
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
    /// Sample from the tokens that have at least this share of the likeliest token's probability.
    #[arg(long, value_name = "P", requires = "temperature")]
    min_p: Option<f32>,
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
    #[arg(long, value_name = "ID=X", value_parser = parse_logit_bias, value_delimiter = ',')]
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

/// Parses `ID=X` into a token id and its bias.
fn parse_logit_bias(text: &str) -> Result<(u32, f32), &'static str> {
    if let Some((id, bias)) = text.split_once('=')
        && let Ok(id) = id.parse()
        && let Ok(bias) = bias.parse()
    {
        return Ok((id, bias));
    }
    Err("write a token's id and a number, such as 13=-5")
}

/// The object that `--json` prints.
#[derive(Default, Serialize)]
struct GenerateOutput<'a> {
    device: &'a str,
    prompt_ids: Vec<u32>,
    ids: Vec<u32>,
    logprobs: Vec<f32>,
    /// The likeliest tokens at each position.
    top: Vec<Vec<Logprob>>,
    text: String,
    finish_reason: Option<FinishReason>,
    /// The first entry is null, because nothing predicts the first token.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    prompt_logprobs: Vec<Option<f32>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    profile: Vec<KernelTime>,
}

impl GenerateOutput<'_> {
    fn add_token(&mut self, token: Token) {
        self.ids.push(token.id);
        self.logprobs.extend(token.logprob);
        self.prompt_logprobs.extend(token.prompt.iter().map(|scored| Some(scored.logprob)));
        self.top.push(token.top);
        self.text += &token.text;
        self.finish_reason = token.finish;
    }
}

pub fn execute(args: &GenerateArgs) -> CommandResult {
    let engine = Engine::load(&args.engine.load_config()?, &StderrProgress)?;
    let prompt_ids = encode_prompt(args, &engine)?;
    let request = build_request(args, &engine, prompt_ids.clone())?;
    if args.profile {
        engine.start_profile();
    }

    let mut output = GenerateOutput { device: engine.device(), prompt_ids, ..GenerateOutput::default() };
    if args.prompt_logprobs {
        output.prompt_logprobs.push(None);
    }
    for token in engine.submit(request)? {
        let token = token?;
        if !args.json {
            print_generated_text(&token.text)?;
        }
        output.add_token(token);
    }
    output.profile = engine.finish_profile();

    if args.json {
        let json = serde_json::to_string(&output).expect("the output is plain data");
        print_stdout(&(json + "\n"))?;
    } else {
        print_stdout("\n")?;
        if args.profile {
            print_stderr(&format_profile(output.profile));
        }
    }
    Ok(Exit::Passed)
}

/// Returns the token ids of `--prompt`, `--chat` or `--prompt-ids`, whichever was given.
fn encode_prompt(args: &GenerateArgs, engine: &Engine) -> inferlab::Result<Vec<u32>> {
    if let Some(text) = &args.prompt {
        return engine.encode(text);
    }
    if let Some(text) = &args.chat {
        let mut messages = Vec::new();
        if let Some(system) = &args.system {
            messages.push(("system", system.as_str()));
        }
        messages.push(("user", text.as_str()));
        return engine.encode_chat(&messages);
    }
    Ok(args.prompt_ids.clone())
}

fn build_request(args: &GenerateArgs, engine: &Engine, prompt_ids: Vec<u32>) -> inferlab::Result<Request> {
    let mut request = Request::new(prompt_ids, args.max_tokens);
    request.ignore_eos = args.ignore_eos;
    request.state = args.use_state.clone();
    request.prompt_logprobs = args.prompt_logprobs;
    request.logprobs = args.json.then(|| args.top_logprobs.unwrap_or(0));
    if let Some(path) = &args.grammar {
        request.grammar = Some(engine.grammar_file(path)?);
    }

    request.stop = args.stop.clone();
    // Some chat formats end the assistant's turn with text instead of with a token.
    if args.chat.is_some()
        && !args.ignore_eos
        && let Some(end_of_turn) = engine.end_of_turn()
    {
        request.stop.push(end_of_turn.into());
    }

    let sampling = &mut request.sampling;
    sampling.temperature = args.temperature;
    sampling.top_k = args.top_k;
    sampling.top_p = args.top_p;
    sampling.min_p = args.min_p.unwrap_or(0.0);
    sampling.typical_p = args.typical_p;
    sampling.repetition_penalty = args.repetition_penalty;
    sampling.presence_penalty = args.presence_penalty;
    sampling.frequency_penalty = args.frequency_penalty;
    sampling.logit_bias = args.logit_bias.clone();
    sampling.seed = args.seed;
    Ok(request)
}

/// Prints a model's text. A pipe gets it unchanged, and a terminal gets it sanitized.
fn print_generated_text(text: &str) -> CommandResult<()> {
    if io::stdout().is_terminal() { print_stdout(&sanitize(text)) } else { print_stdout(text) }
}

/// Formats a table of the kernels' times, grouped by phase, with the slowest kernel of each phase first.
fn format_profile(mut rows: Vec<KernelTime>) -> String {
    rows.sort_by(|a, b| b.phase.cmp(a.phase).then(b.seconds.total_cmp(&a.seconds)));
    let mut table = format!(
        "\n{:8} {:17} {:>7} {:>10} {:>6} {:>11} {:>8} {:>6}",
        "phase", "kernel", "calls", "ms", "share", "MB moved", "GB/s", "tasks"
    );
    for KernelTime { phase, kernel, calls, seconds, bytes, gb_per_s, tasks, .. } in &rows {
        let phase_seconds: f64 = rows.iter().filter(|row| row.phase == *phase).map(|row| row.seconds).sum();
        let percent = 100.0 * seconds / phase_seconds;
        let ms = 1e3 * seconds;
        let megabytes = *bytes as f64 / 1e6;
        table += &format!("\n{phase:8} {kernel:17} {calls:7} {ms:10.3} {percent:5.1}% {megabytes:11.2} {gb_per_s:8.2}");
        table += &format!(" {:>6}", tasks.map_or("-".into(), |tasks| tasks.to_string()));
    }
    table
}
