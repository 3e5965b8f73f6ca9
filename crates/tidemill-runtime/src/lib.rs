//! Runs a [`Graph`] of sources, operators and sinks on worker threads.
//!
//! Work moves in *ticks*. An operator takes the current tick's batches as they arrive; once the
//! tick is complete on all its inputs it takes the watermark and emits what is due. The runtime
//! does not look inside a [`Batch`], so typed and columnar operators share it.
//!
//! This crate is internal to Tidemill and promises no stable API.

mod batch;
mod dataflow;
mod error;
mod execution;
mod graph;
pub mod key_group;
mod metrics;
mod operator;
mod sink;
mod source;
pub mod time;

pub use batch::{Batch, Rows};
pub use error::{Error, ErrorKind, Result};
pub use execution::{Control, Ending, Execution, Settings};
pub use graph::{Graph, Input, NodeId, Partitioner};
pub use metrics::{OperatorReport, Role, SourceProgress};
pub use operator::{Context, Operator, PIECE_BYTES, Stateless, Step};
pub use sink::{Pending, Sink, SinkWriter};
pub use source::{Boundedness, Chunk, Decoded, Read, ReadRequest, Source, Split};
