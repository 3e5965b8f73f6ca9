//! A planned statement, and its run.

use std::time::Instant;

use tidemill_runtime::{Boundedness, Control, Ending, Execution, Result, Settings};

use crate::plan::Lowered;
use crate::{Mode, Report};

/// One `SELECT`, `INSERT` or statement set, checked and ready to run.
#[must_use]
pub struct Job {
    name: String,
    lowered: Lowered,
    settings: Settings,
}

impl Job {
    pub(crate) fn new(name: String, lowered: Lowered, settings: Settings) -> Self {
        Self { name, lowered, settings }
    }

    /// Its `pipeline.name`, or else its script's name and its line.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it runs: never [`Mode::Auto`].
    pub fn mode(&self) -> Mode {
        self.lowered.mode
    }

    /// Its steps, the state that they keep, and what its sinks promise. The text is for people,
    /// and may change.
    pub fn explain(&self) -> String {
        let input = match self.lowered.boundedness {
            Boundedness::Bounded => "bounded input",
            Boundedness::UntilClosed => "input that ends when its pipe closes",
            Boundedness::Unbounded => "unbounded input",
        };
        let workers = self.settings.workers;
        format!(
            "{}: {} mode, {input}, {workers} worker{}\n{}",
            self.name,
            self.mode(),
            if workers == 1 { "" } else { "s" },
            self.lowered.steps
        )
    }

    /// Lists the input and checks the destinations. Use this rather than [`run`](Self::run) to
    /// watch or stop the job.
    ///
    /// # Errors
    ///
    /// An input is missing, or a destination cannot be written.
    pub fn open(self) -> Result<OpenJob> {
        let execution = Execution::open(self.lowered.graph, self.settings)?;
        let handle = JobHandle {
            control: execution.control(),
            opened: Instant::now(),
            warnings: execution.warnings().to_vec(),
        };
        Ok(OpenJob { execution, handle })
    }

    /// Runs it to its end, on threads of its own.
    ///
    /// # Errors
    ///
    /// The first cause of its failure. `Ok` means that all output is committed.
    pub fn run(self) -> Result<Report> {
        self.open()?.run()
    }
}

/// A [`Job`] that is about to run.
#[must_use]
pub struct OpenJob {
    execution: Execution,
    handle: JobHandle,
}

impl OpenJob {
    /// A way to watch and stop it from another thread.
    pub fn handle(&self) -> JobHandle {
        self.handle.clone()
    }

    /// Runs it to its end, or until it is stopped.
    ///
    /// # Errors
    ///
    /// The first cause of its failure. `Ok` means that all output is committed.
    pub fn run(self) -> Result<Report> {
        let stopped = self.execution.run()? == Ending::Stopped;
        Ok(Report { stopped, ..self.handle.report() })
    }
}

/// Watches and stops a job.
#[derive(Clone)]
pub struct JobHandle {
    control: Control,
    opened: Instant,
    warnings: Vec<String>,
}

impl JobHandle {
    /// Stops reading, and lets what was read flow through. Open windows do not fire.
    ///
    /// A streaming job then commits what it has emitted. A batch job or an `INSERT OVERWRITE`
    /// fails instead, as half of its output would pass for the whole.
    pub fn stop(&self) {
        self.control.stop();
    }

    /// Makes the job fail at once. It publishes nothing.
    pub fn abort(&self) {
        self.control.abort();
    }

    /// The counts so far.
    pub fn report(&self) -> Report {
        Report::new(self.control.report(), self.opened.elapsed(), self.warnings.clone())
    }
}
