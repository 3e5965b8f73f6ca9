use std::any::{Any, type_name};

use crate::{Error, Result};

/// What a [`Batch`] can hold.
pub trait Rows: Clone + Send + 'static {
    /// How many rows there are.
    fn rows(&self) -> usize;
    /// Roughly how much memory they keep alive; queues are limited by this.
    fn bytes(&self) -> usize;
}

trait ErasedRows: Any + Send {
    fn duplicate(&self) -> Box<dyn ErasedRows>;
}

impl<R: Rows> ErasedRows for R {
    fn duplicate(&self) -> Box<dyn ErasedRows> {
        Box::new(self.clone())
    }
}

/// Rows in transit, of a type that only their producer and consumer know.
pub struct Batch {
    content: Box<dyn ErasedRows>,
    rows: usize,
    bytes: usize,
}

impl Batch {
    /// Wraps `content`.
    pub fn new(content: impl Rows) -> Self {
        Self { rows: content.rows(), bytes: content.bytes(), content: Box::new(content) }
    }

    /// How many rows it holds.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Roughly how much memory it keeps alive.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes the content back out. Fails if the graph joined two nodes that disagree on its type.
    pub fn open<R: Rows>(self) -> Result<R> {
        let content: Box<dyn Any> = self.content;
        match content.downcast() {
            Ok(content) => Ok(*content),
            Err(_) => Err(Error::internal(format_args!("a batch is not {}", type_name::<R>()))),
        }
    }
}

impl Clone for Batch {
    fn clone(&self) -> Self {
        Self { content: self.content.duplicate(), rows: self.rows, bytes: self.bytes }
    }
}
