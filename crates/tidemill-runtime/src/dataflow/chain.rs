//! The fused operators of one stage on one worker, and the edges that leave it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use timely::dataflow::operators::Capability;

use super::Tick;
use super::edge::Outlet;
use crate::error::guarded;
use crate::execution::Shared;
use crate::graph::Kind;
use crate::sink::SinkOperator;
use crate::time::SplitClock;
use crate::{Batch, Context, Operator, Result};

struct Link {
    node: usize,
    operator: Box<dyn Operator>,
}

/// A tick's end on its way down the chain: each link hears of it once those before it are drained.
struct TickEnd {
    next_link: usize,
    watermark: i64,
}

pub(super) struct Chain {
    shared: Arc<Shared>,
    worker: usize,
    links: Vec<Link>,
    outlets: Vec<Outlet>,
    /// The batch that waits to enter, and its input number.
    entering: Option<(usize, Batch)>,
    /// The links that may have output, in order. The last is pulled first, so that little is held.
    undrained: Vec<usize>,
    tick_end: Option<TickEnd>,
}

impl Chain {
    pub(super) fn new(
        shared: &Arc<Shared>,
        worker: usize,
        nodes: &[usize],
        outlets: Vec<Outlet>,
    ) -> Result<Self> {
        let mut links = Vec::new();
        for &node in nodes {
            let operator: Box<dyn Operator> = match &shared.graph.nodes[node].kind {
                Kind::Source(_) => continue,
                Kind::Operator(build) => build()?,
                Kind::Sink(sink) => Box::new(SinkOperator {
                    writer: sink.writer(worker, shared.settings.workers)?,
                    prepared: Arc::clone(&shared.prepared[node]),
                }),
            };
            links.push(Link { node, operator });
        }
        let shared = Arc::clone(shared);
        Ok(Self { shared, worker, links, outlets, entering: None, undrained: Vec::new(), tick_end: None })
    }

    /// Hands in a batch. The last [`drive`](Self::drive) must have returned `true`.
    pub(super) fn push(&mut self, input: usize, batch: Batch) {
        self.entering = Some((input, batch));
    }

    /// Ends the tick. The last [`drive`](Self::drive) must have returned `true`.
    pub(super) fn end_tick(&mut self, watermark: i64) {
        self.tick_end = Some(TickEnd { next_link: 0, watermark });
    }

    /// Works until nothing is left (`true`) or an edge is out of credit (`false`).
    pub(super) fn drive(
        &mut self,
        tick: &[Capability<Tick>],
        mut clock: Option<&mut SplitClock>,
    ) -> Result<bool> {
        loop {
            if self.shared.failed() || !self.outlets.iter_mut().all(Outlet::has_credit) {
                return Ok(false);
            }
            let clock = clock.as_deref_mut();
            if let Some((input, batch)) = self.entering.take() {
                self.pass(0, input, batch, tick, clock)?;
            } else if let Some(&link) = self.undrained.last() {
                match self.call(link, None, |operator, context| operator.pull(context))? {
                    Some(batch) => {
                        let counters = self.shared.metrics.counters(self.links[link].node, self.worker);
                        counters.rows_out.fetch_add(batch.rows() as u64, Relaxed);
                        self.pass(link + 1, 0, batch, tick, clock)?;
                    }
                    None => drop(self.undrained.pop()),
                }
            } else if let Some(TickEnd { next_link, watermark }) = self.tick_end.take() {
                if next_link == self.links.len() {
                    self.outlets
                        .iter_mut()
                        .for_each(|outlet| outlet.send_watermark(&tick[outlet.port()], watermark));
                } else {
                    let watermark = self
                        .call(next_link, None, |operator, context| operator.end_tick(watermark, context))?;
                    self.undrained.push(next_link);
                    self.tick_end = Some(TickEnd { next_link: next_link + 1, watermark });
                }
            } else {
                return Ok(true);
            }
        }
    }

    pub(super) fn close(&mut self) -> Result<()> {
        (0..self.links.len())
            .try_for_each(|link| self.call(link, None, |operator, context| operator.close(context)))
    }

    /// Gives `batch` to a link or, past the last one, to every outlet.
    fn pass(
        &mut self,
        link: usize,
        input: usize,
        batch: Batch,
        tick: &[Capability<Tick>],
        clock: Option<&mut SplitClock>,
    ) -> Result<()> {
        if batch.rows() == 0 {
            return Ok(());
        }
        if let Some(Link { node, .. }) = self.links.get(link) {
            self.shared.metrics.counters(*node, self.worker).rows_in.fetch_add(batch.rows() as u64, Relaxed);
            self.undrained.push(link);
            return self.call(link, clock, |operator, context| operator.push(input, batch, context));
        }
        let copies = std::iter::repeat_n(batch, self.outlets.len());
        self.outlets
            .iter_mut()
            .zip(copies)
            .try_for_each(|(outlet, copy)| outlet.send(&tick[outlet.port()], copy))
    }

    fn call<T>(
        &mut self,
        link: usize,
        clock: Option<&mut SplitClock>,
        work: impl FnOnce(&mut dyn Operator, &mut Context<'_>) -> Result<T>,
    ) -> Result<T> {
        let Link { node, operator } = &mut self.links[link];
        let counters = self.shared.metrics.counters(*node, self.worker);
        let mut context = Context { counters, clock, job: &self.shared };
        guarded(&self.shared.graph.nodes[*node].name, || work(&mut **operator, &mut context))
    }
}
