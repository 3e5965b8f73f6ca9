//! The commands and their flags.

use std::error::Error;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tidemill::{Job, Mode, PrintFormat, Script};

/// More than the library accepts, so that it can say what the limit is.
const MAX_SCRIPT_BYTES: u64 = 8 << 20;

const EXAMPLES: &str = "\
Examples:
  tidemill run examples/orders.sql
  tidemill run totals.sql --mode streaming --var INPUT=orders --var OUTPUT=totals
  tidemill explain totals.sql --var INPUT=orders --var OUTPUT=totals

Exit status: 0 for success, 1 for a failed or refused job, 2 for bad arguments.";

/// Runs Flink SQL over files and streams, with event time and exact results.
#[derive(Parser)]
#[command(name = "tidemill", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a script. Ctrl-C stops reading and drains; a second one aborts
    Run(RunArgs),
    /// Validate a script, without reading or writing any data
    Check(JobArgs),
    /// Show each job's steps, the state that they keep and what its sinks promise
    Explain(JobArgs),
}

#[derive(Args)]
pub struct JobArgs {
    /// A SQL script
    job: PathBuf,
    /// auto is what the script sets, or else batch when every input is bounded
    #[arg(long, value_enum, default_value = "auto")]
    mode: ModeArg,
    /// Worker threads [default: the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
    /// Fill ${NAME} in the script; the environment fills the rest
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = name_and_value)]
    variables: Vec<(String, String)>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub job: JobArgs,
    /// How results print [default: table on a terminal, else jsonl]
    #[arg(long, value_enum)]
    format: Option<FormatArg>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeArg {
    Auto,
    Streaming,
    Batch,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatArg {
    Table,
    Jsonl,
    Csv,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl JobArgs {
    pub fn script(&self) -> Result<Script, Box<dyn Error>> {
        let name = self.job.display().to_string();
        let text =
            std::fs::File::open(&self.job).and_then(|file| io::read_to_string(file.take(MAX_SCRIPT_BYTES)));
        let mode = match self.mode {
            ModeArg::Auto => Mode::Auto,
            ModeArg::Streaming => Mode::Streaming,
            ModeArg::Batch => Mode::Batch,
        };
        let script = Script::new(text.map_err(|cause| format!("cannot read {name}: {cause}"))?)
            .with_name(name)
            .with_mode(mode);
        let script =
            self.workers.into_iter().fold(script, |script, workers| script.with_workers(workers.into()));
        Ok(self.variables.iter().fold(script, |script, (name, value)| script.with_variable(name, value)))
    }

    pub fn plan(&self, script: Script) -> Result<Vec<Job>, Box<dyn Error>> {
        let jobs = script.plan()?;
        if jobs.is_empty() {
            return Err(
                format!("{} has nothing to run: add a SELECT or an INSERT", self.job.display()).into()
            );
        }
        Ok(jobs)
    }
}

impl RunArgs {
    pub fn print_format(&self) -> PrintFormat {
        match self.format {
            Some(FormatArg::Csv) => PrintFormat::Csv,
            Some(FormatArg::Table) => PrintFormat::Table,
            None if io::stdout().is_terminal() => PrintFormat::Table,
            Some(FormatArg::Jsonl) | None => PrintFormat::JsonLines,
        }
    }
}
