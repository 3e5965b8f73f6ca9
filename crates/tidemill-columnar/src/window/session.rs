//! The open sessions of one worker's keys.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use tidemill_runtime::time::{self, Session};
use tidemill_runtime::{Batch, Context, Error, Operator, Result};

use super::WindowAggregate;
use super::keyed::KeyedRows;
use super::output::{Closed, Piece, STEP_ROWS};
use crate::aggregate::{EMPTY, Move, Slot, States};
use crate::key::Key;

struct Open {
    session: Session,
    slot: Slot,
    /// When its timer is set for. The session may have grown since; then the timer is set again.
    timer: i64,
}

pub(super) struct Sessions {
    plan: Arc<WindowAggregate>,
    gap: i64,
    states: States,
    /// Each key's sessions, in order.
    open: HashMap<Key, VecDeque<Open>, RandomState>,
    /// One for each session, by `(watermark, slot)`.
    timers: BTreeMap<(i64, Slot), Key>,
    watermark: i64,
}

impl Sessions {
    pub(super) fn new(plan: &Arc<WindowAggregate>, gap: i64) -> Result<Self> {
        let states = States::new(&plan.aggregates)?;
        Ok(Self {
            plan: Arc::clone(plan),
            gap,
            states,
            open: HashMap::default(),
            timers: BTreeMap::new(),
            watermark: time::START,
        })
    }

    fn add(&mut self, rows: &KeyedRows) -> Result<()> {
        if rows.times.values().iter().any(|&time| time < self.watermark) {
            return Err(Error::internal("a row that was on time is behind the sessions' watermark"));
        }
        let mut bridged = Vec::new();
        let slots: Vec<_> = rows
            .iter()
            .map(|(time, key)| self.slot(Session::of(time, self.gap), key, &mut bridged))
            .collect();
        rows.values.add_to(&mut self.states, &slots)?;
        // Only now, as earlier rows of this batch went to the slots that are given up.
        for (into, from) in bridged {
            self.states.queue(Move::Merge { into, from });
            self.states.release(from);
        }
        Ok(())
    }

    /// The slot of the session that `row` joins or starts. If it joins two, notes their slots.
    fn slot(&mut self, row: Session, key: &[u8], bridged: &mut Vec<(Slot, Slot)>) -> Slot {
        let sessions = self.open.entry(key.into()).or_insert_with(|| VecDeque::with_capacity(1));
        let place = sessions.partition_point(|open| open.session.is_apart_from(row));
        let touches = |open: &Open| !row.is_apart_from(open.session);
        if !sessions.get(place).is_some_and(touches) {
            let (slot, timer) = (self.states.allocate(), row.closing_watermark());
            sessions.insert(place, Open { session: row, slot, timer });
            self.timers.insert((timer, slot), key.into());
            return slot;
        }
        let next = sessions.get(place + 1).is_some_and(touches).then(|| sessions.remove(place + 1)).flatten();
        let joined = &mut sessions[place];
        joined.session = joined.session.merged(row);
        if let Some(next) = next {
            joined.session = joined.session.merged(next.session);
            bridged.push((joined.slot, next.slot));
            self.timers.remove(&(next.timer, next.slot));
        }
        joined.slot
    }

    /// Takes out a session that the watermark has closed.
    fn close_next(&mut self) -> Option<Closed> {
        loop {
            let ((_, slot), key) =
                self.timers.first_entry().filter(|timer| timer.key().0 <= self.watermark)?.remove_entry();
            let sessions = self.open.get_mut(&key)?;
            let place = sessions.iter().position(|open| open.slot == slot)?;
            let Open { session, timer, .. } = &mut sessions[place];
            let session = *session;
            if session.closing_watermark() > self.watermark {
                *timer = session.closing_watermark();
                self.timers.insert((*timer, slot), key);
                continue;
            }
            sessions.remove(place);
            if sessions.is_empty() {
                self.open.remove(&key);
            }
            let zone = self.plan.zone;
            let bounds = [zone.local(session.start), zone.local(session.end - 1) + 1, session.end - 1];
            return Some(Closed { key, bounds, slots: (slot, EMPTY) });
        }
    }

    fn next_piece(&mut self) -> Result<Option<Batch>> {
        let mut piece = Piece::new(&self.plan);
        while !piece.is_full() {
            let rows: Vec<_> = std::iter::from_fn(|| self.close_next()).take(STEP_ROWS).collect();
            if rows.is_empty() {
                break;
            }
            let spent: Vec<_> = rows.iter().map(|row| row.slots.0).collect();
            piece.add(rows, &mut self.states)?;
            spent.into_iter().for_each(|slot| self.states.release(slot));
        }
        self.states.settle();
        piece.finish()
    }
}

impl Operator for Sessions {
    fn push(&mut self, _input: usize, batch: Batch, _context: &mut Context<'_>) -> Result<()> {
        self.add(&batch.open()?)
    }

    fn end_tick(&mut self, watermark: i64, _context: &mut Context<'_>) -> Result<i64> {
        self.watermark = watermark;
        Ok(Session::result_watermark(watermark))
    }

    fn pull(&mut self, _context: &mut Context<'_>) -> Result<Option<Batch>> {
        self.next_piece()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Windowing;
    use super::super::keyed::tests::{counting, rows};
    use super::*;

    #[test]
    fn a_bridged_session_closes_once_and_leaves_nothing_behind() {
        let mut operator = Sessions::new(&counting(Windowing::Session(10)), 10).unwrap();
        operator.add(&rows(&[(0, 1), (20, 1), (10, 1)])).unwrap();
        operator.watermark = 30;
        assert!(operator.next_piece().unwrap().is_none());
        operator.watermark = 31;
        assert_eq!(operator.next_piece().unwrap().unwrap().rows(), 1);
        assert_eq!((operator.states.live(), operator.open.len(), operator.timers.len()), (0, 0, 0));
    }
}
