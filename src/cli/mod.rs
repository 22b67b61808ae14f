//! The command line: the only user of clap, indicatif and exit codes.

mod adapters;
mod datasets;
mod engine_flags;
mod exit;
mod freeze;
mod generate;
mod output;
mod progress;
mod run;
mod schema;
mod serve;
mod signals;
mod validate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Benchmarks LLM inference, against a remote endpoint or its own engine.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Validate(validate::Args),
    Schema(schema::Args),
    Freeze(freeze::Args),
    Datasets(datasets::Args),
    Generate(Box<generate::Args>),
    Serve(Box<serve::Args>),
    Adapters(adapters::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::execute(args),
        Command::Validate(args) => validate::execute(&args),
        Command::Schema(args) => schema::execute(&args),
        Command::Freeze(args) => freeze::execute(&args),
        Command::Datasets(args) => datasets::execute(args),
        Command::Generate(args) => generate::execute(*args),
        Command::Serve(args) => serve::execute(*args),
        Command::Adapters(args) => adapters::execute(&args),
    };
    outcome.unwrap_or_else(exit::Failure::report).into()
}
