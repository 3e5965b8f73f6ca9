//! `ORDER BY` and `LIMIT`. All rows must come to one worker.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, SortOptions, concat_batches, lexsort_to_indices};
use tidemill_runtime::{Batch, Context, Operator, PIECE_BYTES, Result, Rows, time};

use crate::{ColumnBatch, broken};

/// With a limit, the rows beyond it are thrown away whenever this many more have come.
const SLACK_ROWS: usize = 64 * 1024;

/// A column to sort by.
#[derive(Clone, Copy)]
pub struct SortKey {
    /// The column.
    pub column: usize,
    /// Its direction, and where its nulls go.
    pub options: SortOptions,
}

/// Sorts its whole input in memory, and emits the first rows of it at the end.
#[derive(Clone)]
pub struct TopRows {
    keys: Vec<SortKey>,
    limit: Option<usize>,
    held: Vec<RecordBatch>,
    held_rows: usize,
    /// At the end: all rows, and the order of those that have not been emitted.
    sorted: Option<(ColumnBatch, UInt32Array)>,
}

impl TopRows {
    /// Keeps the first `limit` rows, or all.
    pub fn new(keys: Vec<SortKey>, limit: Option<usize>) -> Self {
        Self { keys, limit, held: Vec::new(), held_rows: 0, sorted: None }
    }

    fn sort(&mut self) -> Result<Option<(ColumnBatch, UInt32Array)>> {
        let held = std::mem::take(&mut self.held);
        let Some(first) = held.first() else { return Ok(None) };
        let rows = concat_batches(first.schema_ref(), &held).map_err(broken)?;
        let keys = self
            .keys
            .iter()
            .map(|key| SortColumn { values: rows.column(key.column).clone(), options: Some(key.options) });
        let order = lexsort_to_indices(&keys.collect::<Vec<_>>(), self.limit).map_err(broken)?;
        Ok(Some((rows.into(), order)))
    }
}

impl Operator for TopRows {
    fn push(&mut self, _input: usize, batch: Batch, _context: &mut Context<'_>) -> Result<()> {
        self.held_rows += batch.rows();
        self.held.push(batch.open::<ColumnBatch>()?.data);
        if self.limit.is_some_and(|limit| self.held_rows / 2 > limit.max(SLACK_ROWS))
            && let Some((rows, order)) = self.sort()?
        {
            (self.held, self.held_rows) = (vec![rows.take(&order)?.data], order.len());
        }
        Ok(())
    }

    fn end_tick(&mut self, watermark: i64, _context: &mut Context<'_>) -> Result<i64> {
        if watermark != time::END {
            return Ok(time::START);
        }
        self.sorted = self.sort()?;
        Ok(watermark)
    }

    fn pull(&mut self, _context: &mut Context<'_>) -> Result<Option<Batch>> {
        let Some((rows, order)) = self.sorted.take().filter(|(_, order)| !order.is_empty()) else {
            return Ok(None);
        };
        let length = (PIECE_BYTES / (rows.bytes() / rows.rows())).clamp(1, order.len());
        let piece = rows.take(&order.slice(0, length))?;
        self.sorted = Some((rows, order.slice(length, order.len() - length)));
        Ok(Some(Batch::new(piece)))
    }
}

/// Skips some rows and passes on some more, in the order in which they come.
#[derive(Clone)]
pub struct Limit {
    skip: usize,
    fetch: usize,
    ends_input: bool,
    output: Option<Batch>,
}

impl Limit {
    /// With `ends_input`, nothing else in the job needs input once these rows have passed.
    pub fn new(skip: usize, fetch: Option<usize>, ends_input: bool) -> Self {
        Self { skip, fetch: fetch.unwrap_or(usize::MAX), ends_input, output: None }
    }
}

impl Operator for Limit {
    fn push(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let skipped = self.skip.min(batch.rows());
        let fetched = self.fetch.min(batch.rows() - skipped);
        (self.skip, self.fetch) = (self.skip - skipped, self.fetch - fetched);
        let rows = UInt32Array::from_iter_values(skipped as u32..(skipped + fetched) as u32);
        self.output = Some(Batch::new(batch.open::<ColumnBatch>()?.take(&rows)?));
        if self.fetch == 0 && self.ends_input {
            context.end_input();
        }
        Ok(())
    }

    fn pull(&mut self, _context: &mut Context<'_>) -> Result<Option<Batch>> {
        Ok(self.output.take())
    }
}
