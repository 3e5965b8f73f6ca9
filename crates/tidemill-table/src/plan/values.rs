//! The rows of `VALUES`, as a source.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::ScalarValue;
use datafusion_expr::Expr;
use sqlparser::tokenizer::Span;
use tidemill_columnar::{ColumnBatch, record_batch};
use tidemill_runtime::{Batch, Chunk, Read, ReadRequest, Result, Source, Split};

use crate::diagnostic::{SqlResult, mistake};
use crate::functions::fold;

#[derive(Clone)]
pub(super) struct Constants(RecordBatch);

impl Constants {
    pub(super) fn new(rows: &[Vec<Expr>], schema: SchemaRef) -> SqlResult<Self> {
        let column = |index: usize| {
            let cells = rows.iter().map(|row| fold(&row[index])).collect::<Result<Vec<_>, _>>();
            Ok(ScalarValue::iter_to_array(
                cells.map_err(|problem| mistake(Span::empty(), format_args!("VALUES: {problem}")))?,
            )?)
        };
        let columns = (0..schema.fields().len()).map(column).collect::<SqlResult<_>>()?;
        Ok(Self(record_batch(&schema, columns, rows.len())?))
    }
}

impl Source for Constants {
    fn splits(&self) -> Result<Vec<Box<dyn Split>>> {
        Ok(vec![Box::new(self.clone())])
    }
}

impl Split for Constants {
    fn name(&self) -> &str {
        "VALUES"
    }

    fn size(&self) -> Option<u64> {
        Some(0)
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<Read> {
        let rows = self.0.num_rows().min(request.max_rows);
        if rows == 0 {
            return Ok(Read::End);
        }
        let taken = self.0.slice(0, rows);
        self.0 = self.0.slice(rows, self.0.num_rows() - rows);
        Ok(Read::Chunk(Chunk {
            decode: Box::new(|| Ok(Batch::new(ColumnBatch::from(taken)).into())),
            progress: 0,
        }))
    }
}
