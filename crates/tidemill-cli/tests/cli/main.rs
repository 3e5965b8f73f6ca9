//! The `tidemill` binary, driven as a user would.
#![allow(clippy::unwrap_used)]

mod commands;
mod docs;
mod foreign_files;
mod streams;
mod support;
