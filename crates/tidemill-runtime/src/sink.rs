use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Batch, Context, Operator, Result};

/// A sink's own record of output that is written but not yet visible.
pub type Pending = Vec<u8>;

/// Where rows go. A sink that can commit hides its output until [`commit`](Self::commit).
pub trait Sink: Send + Sync + 'static {
    /// Checks the destination before any data moves. Returns a warning for the user, if any.
    fn open(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// The writer for one of `workers` workers.
    fn writer(&self, worker: usize, workers: usize) -> Result<Box<dyn SinkWriter>>;

    /// Publishes what the writers prepared, once every writer of every sink has done so.
    fn commit(&self, _pending: Vec<Pending>) -> Result<()> {
        Ok(())
    }

    /// Discards whatever is unpublished, because the job failed.
    fn abort(&self) {}

    /// Whether it would do harm to commit the output of a job that was stopped half-way.
    fn needs_all_input(&self) -> bool {
        false
    }
}

/// One worker's share of a [`Sink`]. While it blocks, the sources slow down.
pub trait SinkWriter {
    /// Takes rows.
    fn write(&mut self, batch: Batch) -> Result<()>;

    /// A tick is complete: a sink that shows rows as they come should show them now.
    fn end_tick(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes everything written so far durable, and says what is left to publish.
    fn prepare(&mut self) -> Result<Vec<Pending>>;
}

/// A [`SinkWriter`] as the last operator of a stage.
pub(crate) struct SinkOperator {
    pub(crate) writer: Box<dyn SinkWriter>,
    pub(crate) prepared: Arc<Mutex<Vec<Pending>>>,
}

impl Operator for SinkOperator {
    fn push(&mut self, _input: usize, batch: Batch, _context: &mut Context<'_>) -> Result<()> {
        self.writer.write(batch)
    }

    fn end_tick(&mut self, watermark: i64, _context: &mut Context<'_>) -> Result<i64> {
        self.writer.end_tick().map(|()| watermark)
    }

    fn pull(&mut self, _context: &mut Context<'_>) -> Result<Option<Batch>> {
        Ok(None)
    }

    fn close(&mut self, _context: &mut Context<'_>) -> Result<()> {
        let pending = self.writer.prepare()?;
        self.prepared.lock().extend(pending);
        Ok(())
    }
}
