//! A job's life: open, run the workers, then commit or abort.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use parking_lot::Mutex;

use crate::dataflow::{self, DecodePool};
use crate::error::guarded;
use crate::graph::Kind;
use crate::key_group::KEY_GROUPS;
use crate::metrics::Metrics;
use crate::{Error, ErrorKind, Graph, OperatorReport, Pending, Result, Sink, Split};

/// Expressions are evaluated by recursion. Pages that are never touched cost nothing.
const WORKER_STACK_BYTES: usize = 64 << 20;

/// How to run a graph.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of worker threads.
    pub workers: usize,
    /// The most rows that a worker reads in one tick, and so in one batch.
    pub max_tick_rows: usize,
    /// Whether watermarks move before the end of input. If not, a stopped job publishes nothing.
    pub streaming: bool,
}

/// How a successful run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every source reached its end.
    Complete,
    /// It was stopped first. What had been emitted is committed.
    Stopped,
}

/// What the workers of one run have in common.
pub(crate) struct Shared {
    pub(crate) graph: Graph,
    pub(crate) settings: Settings,
    pub(crate) metrics: Metrics,
    pub(crate) decode_pool: DecodePool,
    /// By node: what its sink's writers have prepared.
    pub(crate) prepared: Vec<Arc<Mutex<Vec<Pending>>>>,
    /// Set by a worker that stopped with input left.
    pub(crate) input_left: AtomicBool,
    stop_requested: AtomicBool,
    /// The rest of the input is not needed.
    satisfied: AtomicBool,
    failed: AtomicBool,
    first_failure: Mutex<Option<Error>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Shared {
    /// Stops every worker without waiting for a tick. Only the first cause is kept.
    pub(crate) fn fail(&self, cause: Error) {
        self.first_failure.lock().get_or_insert(cause);
        self.failed.store(true, SeqCst);
        self.wake_all();
    }

    pub(crate) fn failed(&self) -> bool {
        self.failed.load(SeqCst)
    }

    pub(crate) fn end_input(&self) {
        self.satisfied.store(true, SeqCst);
        self.stop();
    }

    fn stop(&self) {
        self.stop_requested.store(true, SeqCst);
        self.wake_all();
    }

    pub(crate) fn stop_requested(&self) -> bool {
        self.stop_requested.load(SeqCst)
    }

    /// Has `waker` woken on a stop or a failure. The caller checks for both afterwards.
    pub(crate) fn register(&self, waker: Waker) {
        self.wakers.lock().push(waker);
    }

    fn wake_all(&self) {
        self.wakers.lock().iter().for_each(Waker::wake_by_ref);
    }

    fn sinks(&self) -> impl Iterator<Item = (usize, &dyn Sink)> {
        self.graph.nodes.iter().enumerate().filter_map(|(index, node)| match &node.kind {
            Kind::Sink(sink) => Some((index, &**sink)),
            _ => None,
        })
    }
}

/// Watches and stops a run from any thread.
#[derive(Clone)]
pub struct Control(Arc<Shared>);

impl Control {
    /// Stops reading, lets what was read flow through, and fires nothing early.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Ends the run at once, with an error. Nothing is published.
    pub fn abort(&self) {
        self.0.fail(Error::new(ErrorKind::Interrupted, "aborted; no output was published"));
    }

    /// Every node's counts so far.
    pub fn report(&self) -> Vec<OperatorReport> {
        self.0.metrics.report()
    }
}

/// The splits that one worker owns, by source node.
pub(crate) type Assignment = Vec<Vec<Box<dyn Split>>>;

/// A graph whose sources are listed and whose sinks are checked.
pub struct Execution {
    shared: Arc<Shared>,
    assignments: Vec<Assignment>,
    warnings: Vec<String>,
}

impl Execution {
    /// Does all that can fail before data moves.
    pub fn open(graph: Graph, settings: Settings) -> Result<Self> {
        let workers = settings.workers;
        if !(1..=KEY_GROUPS).contains(&workers) {
            return Err(Error::refused(format_args!("a job takes 1 to {KEY_GROUPS} workers, not {workers}")));
        }
        let shared = Arc::new(Shared {
            metrics: Metrics::new(&graph, workers),
            decode_pool: DecodePool::new(workers),
            prepared: graph.nodes.iter().map(|_| Arc::default()).collect(),
            graph,
            settings,
            input_left: AtomicBool::new(false),
            stop_requested: AtomicBool::new(false),
            satisfied: AtomicBool::new(false),
            failed: AtomicBool::new(false),
            first_failure: Mutex::new(None),
            wakers: Mutex::new(Vec::new()),
        });
        let assignments = assign_splits(&shared)?;
        let warnings =
            shared.sinks().filter_map(|(_, sink)| sink.open().transpose()).collect::<Result<_>>()?;
        Ok(Self { shared, assignments, warnings })
    }

    /// What the sinks want the user to know before the run.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A handle on the run.
    pub fn control(&self) -> Control {
        Control(Arc::clone(&self.shared))
    }

    /// Runs to the end. `Ok` means that all output is committed.
    pub fn run(self) -> Result<Ending> {
        let shared = &self.shared;
        let outcome = guarded("the job", || {
            run_workers(shared, self.assignments)?;
            commit(shared)
        });
        outcome.map_err(|error| {
            shared.sinks().for_each(|(_, sink)| sink.abort());
            match error.kind() {
                // It passes for success, which it is not if another sink has lost its output.
                ErrorKind::OutputClosed if shared.sinks().count() > 1 => Error::new(ErrorKind::Io, error),
                _ => error,
            }
        })
    }
}

/// Deals all sources' splits out in turn, so that two one-file sources use two workers.
fn assign_splits(shared: &Shared) -> Result<Vec<Assignment>> {
    let workers = shared.settings.workers;
    let no_splits = |_| shared.graph.nodes.iter().map(|_| Vec::new()).collect();
    let mut assignments: Vec<Assignment> = (0..workers).map(no_splits).collect();
    let mut turn = (0..workers).cycle();
    for (index, node) in shared.graph.nodes.iter().enumerate() {
        let Kind::Source(source) = &node.kind else { continue };
        for (split, worker) in guarded(&node.name, || source.splits())?.into_iter().zip(&mut turn) {
            let counters = shared.metrics.counters(index, worker);
            match split.size() {
                Some(size) => counters.size.fetch_add(size, Relaxed),
                None => counters.unsized_splits.fetch_add(1, Relaxed),
            };
            assignments[worker][index].push(split);
        }
    }
    Ok(assignments)
}

fn run_workers(shared: &Arc<Shared>, assignments: Vec<Assignment>) -> Result<()> {
    let (job, config) = (Arc::clone(shared), timely::Config::process(assignments.len()));
    let assignments = Mutex::new(assignments);
    let workers = timely::execute(config, move |worker| {
        let splits = std::mem::take(&mut assignments.lock()[worker.index()]);
        let work = || stacker::grow(WORKER_STACK_BYTES, || dataflow::run_worker(worker, splits, &job));
        guarded("a worker", work).unwrap_or_else(|cause| job.fail(cause));
        // Timely would otherwise wait for a failed job's dataflow to finish.
        worker.installed_dataflows().into_iter().for_each(|dataflow| worker.drop_dataflow(dataflow));
    });
    let endings = workers.map_err(|cause| Error::io("start the worker threads", cause))?.join();
    shared.first_failure.lock().take().map_or(Ok(()), Err)?;
    endings.into_iter().try_for_each(|ending| ending.map_err(Error::internal))
}

fn commit(shared: &Shared) -> Result<Ending> {
    let stopped = shared.input_left.load(SeqCst) && !shared.satisfied.load(SeqCst);
    if stopped && (!shared.settings.streaming || shared.sinks().any(|(_, sink)| sink.needs_all_input())) {
        let message = "stopped before the end of input; no output was published, as it would be incomplete";
        return Err(Error::new(ErrorKind::Interrupted, message));
    }
    for (node, sink) in shared.sinks() {
        sink.commit(std::mem::take(&mut *shared.prepared[node].lock()))?;
    }
    Ok(if stopped { Ending::Stopped } else { Ending::Complete })
}
