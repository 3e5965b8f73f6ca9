//! One Parquet file. Each chunk is a range of rows, which its decoder reads for itself.

use std::sync::Arc;

use tidemill_formats::parquet::ParquetFile;
use tidemill_runtime::{Chunk, Read, ReadRequest, Result, Split};

use super::listing::Listed;
use super::source::Assembly;

const FIRST_CHUNK_ROWS: usize = 1024;

pub(super) struct ParquetSplit {
    file: Arc<Listed>,
    assembly: Arc<Assembly>,
    footer: Option<Arc<ParquetFile>>,
    next_row: usize,
}

impl ParquetSplit {
    pub(super) fn new(file: Listed, assembly: Arc<Assembly>) -> Self {
        Self { file: Arc::new(file), assembly, footer: None, next_row: 0 }
    }

    fn read_footer(&self) -> Result<Arc<ParquetFile>> {
        let footer = self.file.with_open(|file| ParquetFile::open(file, &self.assembly.decoded));
        footer
            .map_err(|cause| self.assembly.cannot_read(cause))?
            .map(Arc::new)
            .map_err(|error| self.assembly.blame(error))
    }
}

impl Split for ParquetSplit {
    fn name(&self) -> &str {
        &self.assembly.name
    }

    fn size(&self) -> Option<u64> {
        Some(self.file.length)
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<Read> {
        let footer = self.footer.take().map_or_else(|| self.read_footer(), Ok)?;
        let max_rows = if request.first { request.max_rows.min(FIRST_CHUNK_ROWS) } else { request.max_rows };
        let Some(range) = footer.range(self.next_row, max_rows) else { return Ok(Read::End) };
        self.next_row += range.rows;
        self.footer = (!request.first).then(|| Arc::clone(&footer));
        let bytes_before =
            |row: usize| (u128::from(self.file.length) * row as u128 / footer.rows() as u128) as u64;
        let progress = bytes_before(self.next_row) - bytes_before(range.start);
        let (file, assembly) = (Arc::clone(&self.file), Arc::clone(&self.assembly));
        let decode = move || {
            let rows = file.with_open(|file| file.try_clone().map(|file| footer.read(file, range)));
            assembly.finish(rows.flatten().map_err(|cause| assembly.cannot_read(cause))?)
        };
        Ok(Read::Chunk(Chunk { decode: Box::new(decode), progress }))
    }
}
