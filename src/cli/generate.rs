//! `inferlab generate`.

use std::io::{self, IsTerminal};

use inferlab::engine::{Engine, FinishReason, Logprob, Request};
use serde::Serialize;

use super::{
    engine_flags::EngineFlags,
    exit::{Exit, Outcome},
    output::{harmless, print},
    progress::Stderr,
};

/// Generate text with the embedded engine. It is greedy unless a temperature is given.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true))]
pub struct Args {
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
    /// The sampling seed.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// List this many of the likeliest tokens at each position.
    #[arg(long, value_name = "K", requires = "json")]
    top_logprobs: Option<usize>,
    /// Print ids and log-probabilities as JSON, instead of streaming the text.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineFlags,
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
}

pub fn execute(args: Args) -> Outcome {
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
    (request.ignore_eos, request.stop) = (args.ignore_eos, args.stop);
    request.logprobs = args.json.then(|| args.top_logprobs.unwrap_or(0));
    let sampling = &mut request.sampling;
    (sampling.temperature, sampling.top_k, sampling.top_p, sampling.seed) =
        (args.temperature, args.top_k, args.top_p, args.seed);

    let mut generated = Generated { device: engine.device(), prompt_ids, ..Generated::default() };
    for token in engine.submit(request)? {
        let token = token?;
        if !args.json {
            print(&if io::stdout().is_terminal() { harmless(&token.text) } else { token.text.clone() })?;
        }
        generated.ids.push(token.id);
        generated.logprobs.extend(token.logprob);
        generated.top.push(token.top);
        generated.text += &token.text;
        generated.finish_reason = token.finish;
    }
    let last_line =
        if args.json { serde_json::to_string(&generated).expect("the output is plain data") } else { String::new() };
    print(&(last_line + "\n"))?;
    Ok(Exit::Passed)
}
