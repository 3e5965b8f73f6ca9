//! A script, from its text to its jobs.

use std::collections::BTreeMap;
use std::io::Write;

use sqlparser::tokenizer::Span;
use tidemill_connectors::{Console, PrintFormat};
use tidemill_formats::options::Options;
use tidemill_runtime::{Result, Settings as RunSettings};

use crate::bind::{Binder, blame_option};
use crate::catalog::{Catalog, Entry};
use crate::diagnostic::{SqlResult, mistake};
use crate::plan::{self, Destination, Output};
use crate::settings::Settings;
use crate::syntax::{self, Statement};
use crate::{Job, Mode};

/// Parsing and planning recurse, to depths that their limits bound.
const PLANNING_STACK_BYTES: usize = 256 << 20;

/// A Flink SQL script, and how to run it.
#[must_use]
pub struct Script {
    text: String,
    name: String,
    variables: BTreeMap<String, String>,
    mode: Mode,
    workers: Option<usize>,
    max_tick_rows: usize,
    console: Console,
}

impl Script {
    /// A script of statements with `;` between them.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            name: "script".to_owned(),
            variables: BTreeMap::new(),
            mode: Mode::Auto,
            workers: None,
            max_tick_rows: usize::MAX,
            console: Console::default(),
        }
    }

    /// What messages call the script, such as its file's name.
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Fills `${name}`. The environment fills the variables that are not set here.
    pub fn with_variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Streaming or batch, whatever the script sets.
    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// The number of worker threads, whatever the script sets. The default is one for each core.
    pub fn with_workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Where and how the rows of a `SELECT` or a `print` table go. The default is JSON Lines on
    /// standard output. While `out` blocks, the job waits.
    pub fn with_output(self, format: PrintFormat, out: impl Write + Send + 'static) -> Self {
        Self { console: Console::new(format, out), ..self }
    }

    /// For tests: makes each worker end its tick after this many rows.
    #[doc(hidden)]
    pub fn with_max_tick_rows(self, rows: usize) -> Self {
        Self { max_tick_rows: rows.max(1), ..self }
    }

    /// Checks the whole script, and gives a job for each `SELECT`, `INSERT` or statement set, to
    /// be run in order. Nothing is read or written.
    ///
    /// # Errors
    ///
    /// The first mistake, with its line and column.
    pub fn plan(&self) -> Result<Vec<Job>> {
        let text = self.text.strip_prefix('\u{feff}').unwrap_or(&self.text);
        stacker::grow(PLANNING_STACK_BYTES, || self.jobs(text))
            .map_err(|error| error.render(&self.name, text))
    }

    fn jobs(&self, text: &str) -> SqlResult<Vec<Job>> {
        let (mut catalog, mut set, mut jobs) = (Catalog::default(), Options::default(), Vec::new());
        for (span, statement) in syntax::parse(text, &self.variables)? {
            let job = self.apply(statement, span, &mut catalog, &mut set);
            jobs.extend(job.map_err(|error| error.or_at(span))?);
        }
        Ok(jobs)
    }

    fn apply(
        &self,
        statement: Statement,
        span: Span,
        catalog: &mut Catalog,
        set: &mut Options,
    ) -> SqlResult<Option<Job>> {
        let settings = Settings::new(set).map_err(|error| mistake(span, error))?;
        let mut binder = Binder::new(catalog, settings.zone);
        match statement {
            Statement::Select(query) => {
                let output = Output { plan: binder.query(&query)?, destination: Destination::Console, span };
                return self.job(&[output], settings, span).map(Some);
            }
            Statement::Inserts(inserts) => {
                let outputs =
                    inserts.iter().map(|insert| binder.insert(insert)).collect::<SqlResult<Vec<_>>>()?;
                check_overwrites(&outputs)?;
                return self.job(&outputs, settings, span).map(Some);
            }
            Statement::CreateTable(declared) => {
                let table = Entry::Table(binder.table(&declared)?.into());
                catalog.create(&declared.name, declared.if_not_exists, table)?;
            }
            Statement::CreateView { name, if_not_exists, columns, query } => {
                let view = Entry::View(binder.view(&name, &columns, &query)?.into());
                catalog.create(&name, if_not_exists, view)?;
            }
            Statement::Drop { name, is_view, if_exists } => catalog.drop(&name, is_view, if_exists)?,
            Statement::Set(setting) => {
                set.0.insert(setting.key.value.clone(), setting.value.value.clone());
                Settings::new(set).map_err(|error| blame_option(error, &[setting], span))?;
            }
            Statement::Reset(None) => set.0.clear(),
            Statement::Reset(Some(key)) => {
                Options([(key.value.clone(), String::new())].into())
                    .check("RESET", &[crate::settings::KEYS])
                    .map_err(|error| mistake(key.span, error))?;
                set.0.remove(&key.value);
            }
        }
        Ok(None)
    }

    fn job(&self, outputs: &[Output], settings: Settings, span: Span) -> SqlResult<Job> {
        let lowered = plan::lower(
            outputs,
            if self.mode == Mode::Auto { settings.mode } else { self.mode },
            &self.console,
        )?;
        let cores = || {
            std::thread::available_parallelism()
                .map_or(1, usize::from)
                .min(tidemill_runtime::key_group::KEY_GROUPS)
        };
        let workers = self.workers.or(settings.workers).unwrap_or_else(cores);
        let run = RunSettings {
            workers,
            max_tick_rows: self.max_tick_rows,
            streaming: lowered.mode == Mode::Streaming,
        };
        Ok(Job::new(
            settings.name.unwrap_or_else(|| format!("{}:{}", self.name, span.start.line)),
            lowered,
            run,
        ))
    }
}

/// An overwrite would remove what another statement of the same job has just published.
fn check_overwrites(outputs: &[Output]) -> SqlResult<()> {
    let targets = outputs.iter().enumerate().filter_map(|(index, output)| match &output.destination {
        Destination::Table { table, overwrite, partition } => {
            Some((index, table.connector.folder(partition.as_deref())?, *overwrite))
        }
        Destination::Console => None,
    });
    let targets: Vec<_> = targets.collect();
    for (index, emptied, _) in targets.iter().filter(|target| target.2) {
        if let Some((other, ..)) = targets.iter().find(|(other, folder, _)| {
            other != index && (folder.starts_with(emptied) || emptied.starts_with(folder))
        }) {
            let problem = format!(
                "this may write into {}, which the same statement set overwrites; use UNION ALL or another folder",
                emptied.display()
            );
            return Err(mistake(outputs[*other].span, problem));
        }
    }
    Ok(())
}
