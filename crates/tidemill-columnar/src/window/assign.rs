//! Window functions without an aggregate: each row, with the bounds of each window that holds it.

use arrow::array::{AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;
use tidemill_runtime::time::{self, Aligned, Closing, LocalClock, Zone};
use tidemill_runtime::{Batch, Context, Operator, PIECE_BYTES, Result, Rows, Step};

use super::output::bounds_columns;
use crate::ColumnBatch;
use crate::event_time::with_event_times;

/// Copies each row into its tumbling, hopping or cumulating windows. It drops no row as late;
/// an aggregate after it does.
#[derive(Clone)]
pub struct AssignWindows {
    windows: Aligned,
    zone: Zone,
    time: usize,
    schema: SchemaRef,
    /// The batch being copied, its event times and its next row.
    input: Option<(ColumnBatch, ScalarBuffer<i64>, usize)>,
}

impl AssignWindows {
    /// `schema` has the input's columns, and then the window's start, end and time.
    pub fn new(windows: Aligned, zone: Zone, time: usize, schema: SchemaRef) -> Self {
        Self { windows, zone, time, schema, input: None }
    }
}

impl Operator for AssignWindows {
    fn push(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let (batch, times) = with_event_times(batch.open()?, self.time, context)?;
        self.input = Some((batch, times, 0));
        Ok(())
    }

    fn pull(&mut self, _context: &mut Context<'_>) -> Result<Option<Batch>> {
        let Some((batch, times, mut row)) = self.input.take().filter(|(_, times, row)| *row < times.len())
        else {
            return Ok(None);
        };
        let (closing, mut clock) = (Closing(self.zone), LocalClock::new(self.zone));
        let limit = PIECE_BYTES / (batch.bytes() / batch.rows() + size_of::<[i64; 3]>());
        let (mut copies, mut bounds, mut watermarks) = (Vec::new(), Vec::new(), Vec::new());
        while row < times.len() && copies.len() <= limit {
            let (local, watermark) =
                (clock.local(times[row]), batch.behind.as_ref().map(|behind| behind.watermarks.value(row)));
            let first_closes = closing.watermark(self.windows.next_end(local));
            for end in self.windows.ends_of(local) {
                let time = closing.result_time(end);
                copies.push(row as u32);
                bounds.push([self.windows.start_of(end), end, time]);
                // Moved on with the window, so that the row is late for all its windows or none.
                let moved = |watermark| {
                    if watermark == time::START { watermark } else { watermark + (time + 1 - first_closes) }
                };
                watermarks.extend(watermark.map(moved));
            }
            row += 1;
        }
        let copies = UInt32Array::from(copies);
        let mut piece = batch.take(&copies)?;
        if let Some(behind) = &mut piece.behind {
            behind.watermarks = watermarks.into();
            behind.originals = Some(copies.unary(i64::from));
        }
        let columns = [piece.data.columns(), &bounds_columns(&bounds, self.schema.fields())?].concat();
        self.input = Some((batch, times, row));
        Ok(Some(Batch::new(piece.with_columns(&self.schema, columns)?)))
    }
}

/// Turns sessions of gathered rows back into those rows. The input ends in the array of rows and
/// the session's three bounds; the output, of this schema, is the rows' fields and the bounds.
pub struct Unnest(pub SchemaRef);

impl Step for Unnest {
    fn apply(&self, batch: Batch, _context: &mut Context<'_>) -> Result<Batch> {
        let batch: ColumnBatch = batch.open()?;
        let gathered = batch.data.num_columns() - 4;
        let sessions = batch.data.column(gathered).as_list::<i32>();
        let repeats = sessions
            .offsets()
            .lengths()
            .enumerate()
            .flat_map(|(session, rows)| std::iter::repeat_n(session as u32, rows));
        let bounds =
            batch.data.project(&[gathered + 1, gathered + 2, gathered + 3]).map_err(crate::broken)?;
        let bounds = ColumnBatch::from(bounds).take(&UInt32Array::from_iter_values(repeats))?;
        let columns = [sessions.values().as_struct().columns(), bounds.data.columns()].concat();
        bounds.with_columns(&self.0, columns).map(Batch::new)
    }
}
