//! The flags with which `run`, `validate` and `freeze` change a spec, or do without one.

use std::path::Path;

use inferlab::{Spec, SpecFlags};

use super::{
    exit::{CommandError, CommandResult},
    hints,
    wording::{ShortFlag, Wording},
};

const TARGET_HEADING: &str = "Target";
const REQUESTS_HEADING: &str = "Requests";
const LOAD_HEADING: &str = "Load";

#[derive(clap::Args)]
pub struct SpecArgs {
    /// Change any value of the spec, such as request.temperature=0.7. `null` removes a key.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// A server, such as http://127.0.0.1:8000. A route at its end chooses the API. Repeat it for replicas.
    #[arg(long, help_heading = TARGET_HEADING)]
    url: Vec<String>,
    /// A model for inferlab's own engine: a hub id, a folder or a file.
    #[arg(long, value_name = "MODEL", help_heading = TARGET_HEADING)]
    embedded: Option<String>,
    /// The model to ask the server for [default: the first that it lists].
    #[arg(long, value_name = "NAME", help_heading = TARGET_HEADING)]
    model: Option<String>,
    /// The name of the environment variable that holds the API key.
    #[arg(long, value_name = "VARIABLE", help_heading = TARGET_HEADING)]
    api_key_env: Option<String>,

    /// What lengths are counted with: a hub id, a folder, a file, `server` or `approximate` [default: the model's].
    #[arg(long, help_heading = REQUESTS_HEADING)]
    tokenizer: Option<String>,
    /// Take the prompts from a file, or from a dataset that `inferlab datasets list` shows.
    #[arg(long, value_name = "FILE|NAME", help_heading = REQUESTS_HEADING)]
    dataset: Option<String>,
    /// The length of each made-up prompt [without a spec: 256].
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = REQUESTS_HEADING)]
    input_tokens: Option<u32>,
    /// The length of each output [without a spec: 128, or a dataset's own].
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = REQUESTS_HEADING)]
    output_tokens: Option<u32>,

    /// Keep this many requests in flight, with a case for each number [without a spec: 1,4,16].
    #[arg(long, value_name = "N,…", value_delimiter = ',', allow_negative_numbers = true, help_heading = LOAD_HEADING)]
    concurrency: Vec<u32>,
    /// Send this many requests a second, with a case for each number.
    #[arg(long, value_name = "N,…", value_delimiter = ',', allow_negative_numbers = true, help_heading = LOAD_HEADING)]
    rate: Vec<f64>,
    /// The measured requests of every case, or of each [without a spec: 4 a stream and at least 8, for up to 30s].
    #[arg(long, value_name = "N,…", value_delimiter = ',', allow_negative_numbers = true, help_heading = LOAD_HEADING)]
    requests: Vec<u32>,
    /// The measured sessions of every case, or of each, in place of --requests for a source that has sessions.
    #[arg(long, value_name = "N,…", value_delimiter = ',', allow_negative_numbers = true, help_heading = LOAD_HEADING)]
    sessions: Vec<u32>,
    /// How long each case sends requests for, such as 30s. With --requests, whichever ends first.
    #[arg(long, value_name = "TIME", help_heading = LOAD_HEADING)]
    duration: Option<String>,
}

impl SpecArgs {
    /// Returns the spec at `path` with the flags applied, or the one that the flags describe by themselves.
    pub fn load(&self, path: Option<&Path>) -> CommandResult<Spec> {
        if let Some(error) = path.and_then(hints::explain_misplaced_target) {
            return Err(error);
        }
        Spec::from_flags(path, &self.to_spec_flags()).map_err(|error| self.wording(path).error(error))
    }

    /// Refuses an `--api-key-env` whose variable has no key. The name is never shown, as it may be the key itself.
    pub fn check_api_key(&self) -> CommandResult<()> {
        let Some(variable) = &self.api_key_env else { return Ok(()) };
        if std::env::var(variable).is_ok_and(|key| !key.trim().is_empty()) {
            return Ok(());
        }
        Err(CommandError::bad_usage(
            "the environment variable that `--api-key-env` names is not set",
            "export the key in a variable, and give its name without a `$`, as in `--api-key-env OPENAI_API_KEY`",
        ))
    }

    /// Returns how messages should name the keys of the spec at `path`.
    pub fn wording(&self, path: Option<&Path>) -> Wording {
        let flags = [
            ShortFlag { name: "--url", key: "target.url", is_given: !self.url.is_empty() },
            ShortFlag { name: "--embedded", key: "model_path", is_given: self.embedded.is_some() },
            ShortFlag { name: "--model", key: "target.model", is_given: self.model.is_some() },
            ShortFlag { name: "--api-key-env", key: "target.api_key_env", is_given: self.api_key_env.is_some() },
            ShortFlag { name: "--tokenizer", key: "tokenizer", is_given: self.tokenizer.is_some() },
            ShortFlag { name: "--input-tokens", key: "source.input_tokens", is_given: self.input_tokens.is_some() },
            ShortFlag { name: "--output-tokens", key: "source.output_tokens", is_given: self.output_tokens.is_some() },
            ShortFlag { name: "--concurrency", key: "load.concurrency", is_given: !self.concurrency.is_empty() },
            ShortFlag { name: "--rate", key: "load.rate", is_given: !self.rate.is_empty() },
            ShortFlag { name: "--requests", key: "load.requests", is_given: !self.requests.is_empty() },
            ShortFlag { name: "--sessions", key: "load.sessions", is_given: !self.sessions.is_empty() },
            ShortFlag { name: "--duration", key: "load.duration", is_given: self.duration.is_some() },
        ];
        Wording::new(flags, &self.set, path)
    }

    fn to_spec_flags(&self) -> SpecFlags {
        let mut flags = SpecFlags::default();
        flags.urls = self.url.clone();
        flags.embedded = self.embedded.clone();
        flags.model = self.model.clone();
        flags.api_key_env = self.api_key_env.clone();
        flags.tokenizer = self.tokenizer.clone();
        flags.dataset = self.dataset.clone();
        flags.input_tokens = self.input_tokens;
        flags.output_tokens = self.output_tokens;
        flags.concurrency = self.concurrency.clone();
        flags.rate = self.rate.clone();
        flags.requests = self.requests.clone();
        flags.sessions = self.sessions.clone();
        flags.duration = self.duration.clone();
        flags.overrides = self.set.clone();
        flags
    }
}
