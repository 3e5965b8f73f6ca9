//! The open tumbling, hopping or cumulating windows of one worker's keys.
//!
//! Rows go into slices. When a window closes, its newest slices join each key's running total and
//! its oldest leave, so neither a row nor a result costs more when windows overlap more.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use tidemill_runtime::time::{self, Aligned, Closing};
use tidemill_runtime::{Batch, Context, Error, Operator, Result};

use super::groups::Groups;
use super::keyed::KeyedRows;
use super::output::{Closed, Piece, STEP_ROWS};
use super::{WindowAggregate, Windowing};
use crate::aggregate::{EMPTY, Move, Slot, States};
use crate::key::Key;

/// One key's slices that have been in a closed window and will be in another.
struct Run {
    total: Slot,
    /// Oldest first. Only hopping windows need them.
    slices: VecDeque<(i64, Slot)>,
    /// How many of the oldest are on the front stack; see [`Move`].
    folded: usize,
}

impl Run {
    fn slots(&self) -> (Slot, Slot) {
        (self.total, self.slices.front().filter(|_| self.folded > 0).map_or(EMPTY, |slice| slice.1))
    }

    /// Drops the slices that end by `start`.
    fn drop_until(&mut self, start: i64, states: &mut States) {
        while let Some((_, slice)) = self.slices.pop_front_if(|(end, _)| *end <= start) {
            if self.folded > 0 {
                self.folded -= 1;
            } else {
                for newer in (1..self.slices.len()).rev() {
                    states.queue(Move::Fold { into: self.slices[newer - 1].1, from: self.slices[newer].1 });
                }
                states.queue(Move::Restart(self.total));
                self.folded = self.slices.len();
            }
            states.queue(Move::Retire { total: self.total, slice });
            states.release(slice);
        }
    }
}

pub(super) struct AlignedWindows {
    plan: Arc<WindowAggregate>,
    windows: Aligned,
    closing: Closing,
    states: States,
    groups: Groups,
    /// The slots of each slice that no closed window has held.
    slices: BTreeMap<i64, Vec<Slot>>,
    runs: HashMap<Key, Run, RandomState>,
    watermark: i64,
    /// The end of the window that closed last.
    last_end: i64,
    /// Its results that have not been emitted.
    due: Vec<Closed>,
}

impl AlignedWindows {
    pub(super) fn new(plan: &Arc<WindowAggregate>) -> Result<Self> {
        // Rows that come with their window's end are grouped by exactly that millisecond.
        let windows = if let Windowing::Aligned(windows) = plan.windowing {
            windows
        } else {
            Aligned::Tumble { size: 1, offset: 0 }
        };
        Ok(Self {
            plan: Arc::clone(plan),
            windows,
            closing: Closing(plan.zone),
            states: States::new(&plan.aggregates)?,
            groups: Groups::default(),
            slices: BTreeMap::new(),
            runs: HashMap::default(),
            watermark: time::START,
            last_end: time::START,
            due: Vec::new(),
        })
    }

    fn is_tumbling(&self) -> bool {
        matches!(self.windows, Aligned::Tumble { .. })
    }

    fn add(&mut self, rows: &KeyedRows) -> Result<()> {
        let earliest = rows.times.values().iter().min().map(|slice| self.windows.next_end(slice - 1));
        if earliest.is_some_and(|end| self.closing.watermark(end) <= self.watermark) {
            return Err(Error::internal("a row that was on time reached a closed window"));
        }
        let slots = rows.iter().map(|(slice, key)| {
            let (slot, is_new) = self.groups.slot(slice, key, &mut self.states);
            if is_new {
                self.slices.entry(slice).or_default().push(slot);
            }
            slot
        });
        let slots: Vec<_> = slots.collect();
        rows.values.add_to(&mut self.states, &slots)
    }

    /// Closes the next window that has rows, if the watermark has reached it.
    fn close_next(&mut self) -> bool {
        let after = if self.runs.is_empty() {
            self.slices.keys().next().map(|slice| slice - 1)
        } else {
            Some(self.last_end)
        };
        let end = after.map(|time| self.windows.next_end(time));
        let Some(end) = end.filter(|&end| self.closing.watermark(end) <= self.watermark) else {
            return false;
        };
        let bounds = [self.windows.start_of(end), end, self.closing.result_time(end)];
        while let Some(slice) = self.slices.first_entry().filter(|slice| *slice.key() <= end) {
            for slot in slice.remove() {
                let (slice, key) = self.groups.remove(slot);
                if self.is_tumbling() {
                    self.due.push(Closed { key, bounds, slots: (slot, EMPTY) });
                } else {
                    self.join_run(key, slice, slot);
                }
            }
        }
        self.due.extend(self.runs.iter().map(|(key, run)| Closed {
            key: key.clone(),
            bounds,
            slots: run.slots(),
        }));
        self.last_end = end;
        true
    }

    fn join_run(&mut self, key: Key, slice: i64, slot: Slot) {
        let run = self.runs.entry(key).or_insert_with(|| Run {
            total: self.states.allocate(),
            slices: VecDeque::new(),
            folded: 0,
        });
        self.states.queue(Move::Merge { into: run.total, from: slot });
        match self.windows {
            Aligned::Hop { .. } => run.slices.push_back((slice, slot)),
            _ => self.states.release(slot),
        }
    }

    /// Drops what the window after the last one does not hold.
    fn slide(&mut self) {
        let start = self.windows.start_of(self.windows.next_end(self.last_end));
        let keeps_growing = matches!(self.windows, Aligned::Cumulate { .. }) && start < self.last_end;
        self.runs.retain(|_, run| {
            run.drop_until(start, &mut self.states);
            let lives = keeps_growing || !run.slices.is_empty();
            if !lives {
                self.states.release(run.total);
            }
            lives
        });
        // Every window walks the whole table, so a burst of keys must not leave it large.
        self.runs.shrink_to(4 * self.runs.len() + 64);
    }

    fn next_piece(&mut self) -> Result<Option<Batch>> {
        let mut piece = Piece::new(&self.plan);
        while !piece.is_full() && (!self.due.is_empty() || self.close_next()) {
            let rows = self.due.split_off(self.due.len().saturating_sub(STEP_ROWS));
            let spent: Vec<_> = rows.iter().filter(|_| self.is_tumbling()).map(|row| row.slots.0).collect();
            piece.add(rows, &mut self.states)?;
            spent.into_iter().for_each(|slot| self.states.release(slot));
            if self.due.is_empty() {
                self.slide();
            }
        }
        self.states.settle();
        piece.finish()
    }
}

impl Operator for AlignedWindows {
    fn push(&mut self, _input: usize, batch: Batch, _context: &mut Context<'_>) -> Result<()> {
        self.add(&batch.open()?)
    }

    fn end_tick(&mut self, watermark: i64, _context: &mut Context<'_>) -> Result<i64> {
        self.watermark = watermark;
        Ok(watermark)
    }

    fn pull(&mut self, _context: &mut Context<'_>) -> Result<Option<Batch>> {
        self.next_piece()
    }
}

#[cfg(test)]
mod tests {
    use super::super::keyed::tests::{counting, rows};
    use super::*;

    #[test]
    fn closed_windows_leave_nothing_behind() {
        for windows in [
            Aligned::Tumble { size: 10, offset: 0 },
            Aligned::Hop { slide: 10, size: 50, offset: 0 },
            Aligned::Cumulate { step: 10, size: 50, offset: 0 },
        ] {
            let mut operator = AlignedWindows::new(&counting(Windowing::Aligned(windows))).unwrap();
            operator.add(&rows(&[(10, 1), (20, 1), (20, 2), (90, 3)])).unwrap();
            operator.watermark = 200;
            assert!(operator.next_piece().unwrap().is_some());
            assert_eq!(
                (operator.states.live(), operator.runs.len(), operator.slices.len()),
                (0, 0, 0),
                "{windows:?}"
            );
        }
    }

    #[test]
    fn a_large_window_leaves_in_pieces() {
        let mut operator =
            AlignedWindows::new(&counting(Windowing::Aligned(Aligned::Tumble { size: 10, offset: 0 })))
                .unwrap();
        operator.add(&rows(&(0..20_000).map(|key| (10, key)).collect::<Vec<_>>())).unwrap();
        operator.watermark = 10;
        let pieces: Vec<_> =
            std::iter::from_fn(|| operator.next_piece().unwrap()).map(|piece| piece.rows()).collect();
        assert_eq!(pieces, [8192, 8192, 3616]);
    }
}
