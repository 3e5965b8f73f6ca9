//! Rows as a table for a terminal.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use crate::Result;
use crate::text::{Style, printable, value_writer};

/// A table that is drawn as its rows come. Nothing is cut off: when a column has to grow, the
/// heading is drawn again.
pub struct Table {
    names: Vec<String>,
    right_aligned: Vec<bool>,
    /// The widths under the last heading; empty before the first.
    widths: Vec<usize>,
    undrawn: Vec<Vec<String>>,
}

impl Table {
    /// An empty table with these columns.
    pub fn new(schema: &Schema) -> Self {
        let names = schema.fields().iter().map(|field| printable(field.name()).into_owned()).collect();
        let right_aligned = schema.fields().iter().map(|field| field.data_type().is_numeric()).collect();
        Self { names, right_aligned, widths: Vec::new(), undrawn: Vec::new() }
    }

    /// Adds rows, and returns how many wait to be drawn.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<usize> {
        let first = self.undrawn.len();
        self.undrawn.resize(first + batch.num_rows(), Vec::new());
        for column in batch.columns() {
            let (write, nulls) = (value_writer(column, Style::PRINTED)?, column.logical_nulls());
            for (row, cells) in self.undrawn[first..].iter_mut().enumerate() {
                let mut text = Vec::new();
                match &nulls {
                    Some(nulls) if nulls.is_null(row) => text.extend_from_slice(b"NULL"),
                    _ => write(row, &mut text),
                }
                cells.push(printable(&String::from_utf8_lossy(&text)).into_owned());
            }
        }
        Ok(self.undrawn.len())
    }

    /// Draws the rows that wait and, if `last`, the bottom of the table.
    pub fn draw(&mut self, last: bool) -> String {
        let rows = std::mem::take(&mut self.undrawn);
        let widest = |column: usize| {
            let cells = rows.iter().chain([&self.names]).map(|cells| cells[column].width());
            cells.chain(self.widths.get(column).copied()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.names.len()).map(widest).collect();
        let mut out = String::new();
        if widths != self.widths && (last || !rows.is_empty()) {
            self.rule(['└', '┴', '┘'], &mut out);
            self.widths = widths;
            self.rule(['┌', '┬', '┐'], &mut out);
            self.line(&self.names, &mut out);
            self.rule(['├', '┼', '┤'], &mut out);
        }
        rows.iter().for_each(|cells| self.line(cells, &mut out));
        if last {
            self.rule(['└', '┴', '┘'], &mut out);
        }
        out
    }

    fn rule(&self, [left, middle, right]: [char; 3], out: &mut String) {
        if !self.widths.is_empty() {
            let spans: Vec<_> = self.widths.iter().map(|width| "─".repeat(width + 2)).collect();
            out.push_str(&format!("{left}{}{right}\n", spans.join(&middle.to_string())));
        }
    }

    fn line(&self, cells: &[String], out: &mut String) {
        for ((cell, width), &right_aligned) in cells.iter().zip(&self.widths).zip(&self.right_aligned) {
            let padding = " ".repeat(width - cell.width());
            out.extend(if right_aligned {
                ["│ ", &padding, cell, " "]
            } else {
                ["│ ", cell, &padding, " "]
            });
        }
        out.push_str("│\n");
    }
}
