//! The `tidemill` command: it reads its arguments, calls the library and reports.

mod args;
mod interrupt;
mod progress;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::args::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(&args),
        Command::Check(args) => check(&args),
        Command::Explain(args) => explain(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to standard error. If that is closed, there is nobody left to tell.
fn tell(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn check(args: &args::JobArgs) -> Outcome {
    for job in args.plan(args.script()?)? {
        tell(format_args!("{}: ok, in {} mode", job.name(), job.mode()));
    }
    Ok(())
}

fn explain(args: &args::JobArgs) -> Outcome {
    let explanations: Vec<_> = args.plan(args.script()?)?.iter().map(tidemill::Job::explain).collect();
    match io::stdout().write_all(explanations.join("\n").as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print the plan: {cause}").into())
        }
        _ => Ok(()),
    }
}
