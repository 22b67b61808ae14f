//! The command line: the only user of clap, indicatif and exit codes.

mod adapters;
mod datasets;
mod engine_flags;
mod exit;
mod freeze;
mod generate;
mod init;
mod output;
mod progress;
mod results;
mod run;
mod schema;
mod serve;
mod shard_flags;
mod signals;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Benchmarks LLM inference, against a remote endpoint or its own engine.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::InitArgs),
    Run(run::RunArgs),
    Report(results::ReportArgs),
    Compare(results::CompareArgs),
    Merge(results::MergeArgs),
    Validate(validate::ValidateArgs),
    Schema(schema::SchemaArgs),
    Freeze(freeze::FreezeArgs),
    Datasets(datasets::DatasetsArgs),
    Generate(Box<generate::GenerateArgs>),
    Serve(Box<serve::ServeArgs>),
    Adapters(adapters::AdaptersArgs),
    /// Print a completion script for a shell.
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Init(args) => init::execute(&args),
        Command::Run(args) => run::execute(args),
        Command::Report(args) => results::report(&args),
        Command::Compare(args) => results::compare(args),
        Command::Merge(args) => results::merge(args),
        Command::Validate(args) => validate::execute(&args),
        Command::Schema(args) => schema::execute(&args),
        Command::Freeze(args) => freeze::execute(&args),
        Command::Datasets(args) => datasets::execute(args),
        Command::Generate(args) => generate::execute(*args),
        Command::Serve(args) => serve::execute(*args),
        Command::Adapters(args) => adapters::execute(&args),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(exit::CommandError::report).into()
}

fn completions(shell: clap_complete::Shell) -> exit::CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "inferlab", &mut script);
    output::print(&String::from_utf8_lossy(&script)).map(|()| exit::Exit::Passed)
}
