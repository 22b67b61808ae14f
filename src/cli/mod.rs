//! Parses the command line and dispatches to one module for each subcommand.
//!
//! This is the only code that uses clap, indicatif or exit codes. Doc comments on the clap types are the help text.

mod adapters;
mod datasets;
mod engine_flags;
mod exit;
mod freeze;
mod generate;
mod hints;
mod history;
mod init;
mod output;
mod peer_flags;
mod progress;
mod result_flags;
mod results;
mod run;
mod schema;
mod serve;
mod shard_flags;
mod signals;
mod spec_args;
mod tune;
mod validate;
mod wording;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::exit::{CommandResult, Exit};

const FIRST_STEPS_HELP: &str = "\
To begin:
  inferlab run --url http://127.0.0.1:8000    Measure a server
  inferlab run --embedded org/name            Measure a model in inferlab's own engine
  inferlab init                               Write a spec, for everything else";

/// Benchmarks LLM inference, against a remote endpoint or its own engine.
#[derive(Parser)]
#[command(version, after_help = format!("{FIRST_STEPS_HELP}\n\n{}", exit::EXIT_CODES_HELP))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::InitArgs),
    Run(Box<run::RunArgs>),
    Report(results::ReportArgs),
    Compare(results::CompareArgs),
    Merge(results::MergeArgs),
    History(history::HistoryArgs),
    Validate(Box<validate::ValidateArgs>),
    Schema(schema::SchemaArgs),
    Freeze(Box<freeze::FreezeArgs>),
    Datasets(datasets::DatasetsArgs),
    Generate(Box<generate::GenerateArgs>),
    Serve(Box<serve::ServeArgs>),
    Adapters(adapters::AdaptersArgs),
    Tune(tune::TuneArgs),
    /// Print a completion script for a shell.
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the subcommand that the process's arguments name, and prints its error if it fails.
pub fn main() -> ExitCode {
    let result = match Cli::try_parse() {
        Ok(cli) => execute(cli.command),
        Err(error) => Err(hints::explain_usage_error(&error).unwrap_or_else(|| error.exit())),
    };
    match result {
        Ok(exit) => exit.into(),
        Err(error) => {
            output::print_error(&error);
            error.exit.into()
        }
    }
}

fn execute(command: Command) -> CommandResult {
    match command {
        Command::Init(args) => init::execute(&args),
        Command::Run(args) => run::execute(*args),
        Command::Report(args) => results::report(&args),
        Command::Compare(args) => results::compare(args),
        Command::Merge(args) => results::merge(args),
        Command::History(args) => history::execute(args),
        Command::Validate(args) => validate::execute(&args),
        Command::Schema(args) => schema::execute(&args),
        Command::Freeze(args) => freeze::execute(&args),
        Command::Datasets(args) => datasets::execute(args),
        Command::Generate(args) => generate::execute(&args),
        Command::Serve(args) => serve::execute(*args),
        Command::Adapters(args) => adapters::execute(&args),
        Command::Tune(args) => tune::execute(&args),
        Command::Completions { shell } => print_completions(shell),
    }
}

fn print_completions(shell: clap_complete::Shell) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "inferlab", &mut script);
    output::print_stdout(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Passed)
}
