//! How workers agree on ticks: each tells the others when it has closed one.

use std::collections::VecDeque;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use timely::Bincode;
use timely::communication::{Pull, Push};
use timely::dataflow::Scope;

use super::Tick;

/// How many ticks' worth of input a worker may read beyond the event time of the slowest one.
const LEAD_TICKS: usize = 3;

/// Where a worker's reading stands.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Standing {
    /// The watermark of the split that it will read next, if that has input and event time.
    pub(super) reading_at: Option<i64>,
    pub(super) live_splits: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Note {
    worker: usize,
    /// The number of ticks that the worker has closed.
    closed: Tick,
    standing: Standing,
    /// It will read no more.
    finished: bool,
}

pub(super) struct Notes {
    worker: usize,
    send: Box<dyn Push<Bincode<Note>>>,
    receive: Box<dyn Pull<Bincode<Note>>>,
    latest: Vec<Note>,
    /// Where this worker was at the end of its last few ticks with input.
    trail: VecDeque<i64>,
}

impl Notes {
    /// Notes activate the operator at `address`.
    pub(super) fn new(scope: Scope<'_, Tick>, address: Rc<[usize]>) -> Self {
        let (send, receive) = scope.worker().broadcast(scope.worker().new_identifier(), address);
        Self {
            worker: scope.index(),
            send,
            receive,
            latest: vec![Note::default(); scope.peers()],
            trail: VecDeque::new(),
        }
    }

    pub(super) fn receive(&mut self) {
        while let Some(Bincode { payload: note }) = self.receive.recv() {
            let worker = note.worker;
            if worker != self.worker {
                self.latest[worker] = note;
            }
        }
    }

    pub(super) fn announce(&mut self, tick: Tick, had_input: bool, standing: Standing, finished: bool) {
        match standing.reading_at {
            None => self.trail.clear(),
            Some(watermark) if had_input => self.trail.push_back(watermark),
            Some(_) => {}
        }
        if self.trail.len() > LEAD_TICKS {
            self.trail.pop_front();
        }
        let note = Note { worker: self.worker, closed: tick + 1, standing, finished };
        self.latest[self.worker] = note.clone();
        self.send.send(note.into());
        self.send.done();
    }

    /// Whether another worker has closed `tick`, and waits for this one to do the same.
    pub(super) fn awaited(&self, tick: Tick) -> bool {
        self.latest.iter().any(|note| note.closed > tick)
    }

    /// Whether it is worth a tick without input to tell the others: this worker has finished, a
    /// split has ended and holds time back no more, or they may be waiting for input that ran dry.
    pub(super) fn is_news(&self, standing: Standing, finished: bool) -> bool {
        let told = &self.latest[self.worker];
        finished != told.finished
            || standing.live_splits != told.standing.live_splits
            || (standing.reading_at.is_none() && told.standing.reading_at.is_some())
    }

    pub(super) fn all_finished(&self) -> bool {
        self.latest.iter().all(|note| note.finished)
    }

    /// Whether this worker has been ahead of another for several ticks.
    /// What it read on could only sit in state. The worker furthest behind is never ahead.
    pub(super) fn is_ahead(&self, standing: Standing) -> bool {
        let (Some(&earlier), Some(now)) = (self.trail.iter().min(), standing.reading_at) else {
            return false;
        };
        let mut others =
            self.latest.iter().filter(|note| !note.finished).filter_map(|note| note.standing.reading_at);
        self.trail.len() == LEAD_TICKS && others.any(|other| other < earlier.min(now))
    }
}
