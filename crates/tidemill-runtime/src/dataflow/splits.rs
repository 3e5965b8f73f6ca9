//! One worker's splits, of all sources, and which of them to read next.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::decode_pool::{DecodePool, Task};
use super::ticks::Standing;
use crate::error::guarded;
use crate::time::{self, SplitClock};
use crate::{Decoded, Read, ReadRequest, Result, Split};

/// The most chunks that one worker keeps read ahead for others to decode.
const MAX_READ_AHEAD: usize = 32;

struct Entry {
    source: usize,
    /// `None` once its end has been read.
    split: Option<Box<dyn Split>>,
    name: String,
    clock: SplitClock,
    started: bool,
    read_ahead: VecDeque<Arc<Task>>,
}

/// A split's place in the reading order: `(watermark, started, split)`.
type Rank = (i64, bool, usize);

pub(super) enum Next {
    /// Rows of this split, which is out of the order until [`Splits::put_back`].
    Rows { split: usize, decoded: Decoded, progress: u64 },
    /// Another worker is decoding the chunk that is due, and will wake this one.
    Decoding,
    /// No split has anything now.
    Dry,
}

pub(super) struct Splits {
    entries: Vec<Entry>,
    /// The splits that may have input, the one furthest behind first.
    readable: BTreeSet<Rank>,
    waiting: Vec<usize>,
    /// Endless splits without event time, which are for ever behind, and so have to take turns.
    had_turn: Vec<usize>,
    /// By source: the watermark and number of each split that has not ended.
    live: Vec<BTreeSet<(i64, usize)>>,
    /// When the first waiting split wants to be asked again.
    pub(super) retry_at: Option<Instant>,
    read_ahead: usize,
    draining: bool,
    waker: Waker,
}

impl Splits {
    pub(super) fn new(sources: Vec<Vec<Box<dyn Split>>>, waker: Waker) -> Self {
        let mut live = vec![BTreeSet::new(); sources.len()];
        let mut entries = Vec::new();
        for (source, splits) in sources.into_iter().enumerate() {
            for split in splits {
                live[source].insert((time::START, entries.len()));
                let (name, clock) = (split.name().to_owned(), SplitClock::default());
                entries.push(Entry {
                    source,
                    split: Some(split),
                    name,
                    clock,
                    started: false,
                    read_ahead: VecDeque::new(),
                });
            }
        }
        let readable = (0..entries.len()).map(|split| (time::START, false, split)).collect();
        Self {
            entries,
            readable,
            waiting: Vec::new(),
            had_turn: Vec::new(),
            live,
            retry_at: None,
            read_ahead: 0,
            draining: false,
            waker,
        }
    }

    pub(super) fn all_ended(&self) -> bool {
        self.live.iter().all(BTreeSet::is_empty)
    }

    /// From now on, gives only what has been taken from the sources already.
    pub(super) fn drain(&mut self) {
        if !std::mem::replace(&mut self.draining, true) {
            self.entries.iter_mut().for_each(|entry| drop(entry.split.take_if(|split| !split.drain())));
        }
    }

    /// Whether no more rows will come: every split has ended, or been drained.
    pub(super) fn exhausted(&self) -> bool {
        self.readable.is_empty() && self.waiting.is_empty() && self.had_turn.is_empty()
    }

    pub(super) fn source_of(&self, split: usize) -> usize {
        self.entries[split].source
    }

    pub(super) fn clock(&mut self, split: usize) -> &mut SplitClock {
        &mut self.entries[split].clock
    }

    /// The least watermark among the splits of `source` that have not ended, and whose it is.
    pub(super) fn slowest(&self, source: usize) -> Option<(i64, &str)> {
        self.live[source].first().map(|&(watermark, split)| (watermark, &*self.entries[split].name))
    }

    pub(super) fn standing(&self) -> Standing {
        let next =
            self.readable.first().filter(|&&(watermark, started, _)| watermark != time::START || !started);
        Standing {
            reading_at: next.map(|rank| rank.0),
            live_splits: self.live.iter().map(BTreeSet::len).sum(),
        }
    }

    /// Gives the splits that had nothing another chance.
    pub(super) fn retry_waiting(&mut self) {
        self.retry_at = None;
        for split in self.waiting.drain(..) {
            let entry = &self.entries[split];
            self.readable.insert((entry.clock.watermark(), entry.started, split));
        }
    }

    /// The next rows of the split that is furthest behind.
    pub(super) fn next(&mut self, max_rows: usize, pool: &DecodePool, worker: usize) -> Result<Next> {
        while let Some((watermark, _, split)) = self.first_in_order() {
            self.read(split, max_rows, pool, worker)?;
            let entry = &mut self.entries[split];
            if let Some(task) = entry.read_ahead.front() {
                let Some(decoded) = task.finish().transpose()? else { return Ok(Next::Decoding) };
                let progress = task.progress;
                entry.read_ahead.pop_front();
                self.read_ahead -= 1;
                self.readable.pop_first();
                return Ok(Next::Rows { split, decoded, progress });
            }
            self.readable.pop_first();
            match entry.split {
                Some(_) => self.waiting.push(split),
                None if self.draining => {}
                None => drop(self.live[entry.source].remove(&(watermark, split))),
            }
        }
        Ok(Next::Dry)
    }

    /// Ranks `split` anew, now that its rows have moved its clock on from `before`.
    pub(super) fn put_back(&mut self, split: usize, before: i64) {
        let entry = &self.entries[split];
        self.live[entry.source].remove(&(before, split));
        self.live[entry.source].insert((entry.clock.watermark(), split));
        if entry.clock.watermark() == time::START
            && entry.split.as_ref().is_some_and(|split| split.size().is_none())
        {
            self.had_turn.push(split);
        } else {
            self.readable.insert((entry.clock.watermark(), true, split));
            self.next_round();
        }
    }

    fn next_round(&mut self) {
        self.readable.extend(self.had_turn.drain(..).map(|split| (time::START, true, split)));
    }

    fn first_in_order(&mut self) -> Option<Rank> {
        if self.readable.is_empty() {
            self.next_round();
        }
        self.readable.first().copied()
    }

    /// Reads the chunk that is due, and two more for each worker that is free to decode them.
    fn read(&mut self, split: usize, max_rows: usize, pool: &DecodePool, worker: usize) -> Result<()> {
        let entry = &mut self.entries[split];
        let spare = if entry.started { 2 * pool.helpers_for(worker) } else { 0 };
        while let Some(source) = &mut entry.split
            && (entry.read_ahead.is_empty()
                || (entry.read_ahead.len() <= spare && self.read_ahead < MAX_READ_AHEAD))
        {
            let request = ReadRequest { first: !entry.started, max_rows, waker: &self.waker };
            match guarded(&entry.name, || source.read(&request))? {
                Read::End => entry.split = None,
                Read::Waiting(until) => {
                    self.retry_at = self.retry_at.into_iter().chain(until).min();
                    break;
                }
                Read::Chunk(chunk) => {
                    let task = Task::new(chunk, self.waker.clone());
                    if !entry.read_ahead.is_empty() {
                        pool.offer(Arc::clone(&task));
                    }
                    entry.read_ahead.push_back(task);
                    entry.started = true;
                    self.read_ahead += 1;
                }
            }
        }
        Ok(())
    }
}
