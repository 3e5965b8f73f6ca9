//! One JSON or CSV file.

use std::io::{self, Read as _};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tidemill_formats::TextFormat;
use tidemill_runtime::{Chunk, Read, ReadRequest, Result, Split};

use super::compression::Compression;
use super::framer::Framer;
use super::listing::Listed;
use super::source::Assembly;

/// Small enough to stay in a core's cache from the read to the end of decoding.
const CHUNK_BYTES: usize = 384 << 10;
const FIRST_CHUNK_BYTES: usize = 16 << 10;

/// A file's bytes, from `position` on.
struct Bytes {
    file: Arc<Listed>,
    position: Arc<AtomicU64>,
}

impl io::Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let position = self.position.load(Relaxed);
        let length = (self.file.length - position).min(buffer.len() as u64) as usize;
        self.file.with_open(|file| file.read_exact_at(&mut buffer[..length], position))??;
        self.position.store(position + length as u64, Relaxed);
        Ok(length)
    }
}

pub(super) struct TextSplit {
    file: Arc<Listed>,
    framer: Framer,
    text: Option<Box<dyn io::Read + Send>>,
    at_end: bool,
    /// How far the file has been read, and how much of that has been reported as progress.
    position: Arc<AtomicU64>,
    reported: u64,
}

impl TextSplit {
    pub(super) fn new(file: Listed, format: &Arc<dyn TextFormat>, assembly: Arc<Assembly>) -> Self {
        let (at_end, framer) = (file.length == 0, Framer::new(format, assembly));
        Self { file: Arc::new(file), framer, text: None, at_end, position: Arc::default(), reported: 0 }
    }

    /// The text from the next chunk's start on.
    fn open(&self) -> io::Result<Box<dyn io::Read + Send>> {
        self.position.store(0, Relaxed);
        let bytes = Bytes { file: Arc::clone(&self.file), position: Arc::clone(&self.position) };
        let mut text = Compression::of(&self.file.path).text_of(bytes)?;
        io::copy(&mut text.by_ref().take(self.framer.offset()), &mut io::sink())?;
        Ok(text)
    }

    fn read_more(&mut self, bytes: usize) -> io::Result<()> {
        let mut text = self.text.take().map_or_else(|| self.open(), Ok)?;
        let buffer = self.framer.uncut();
        let mut filled = buffer.len();
        buffer.resize(filled + bytes, 0);
        while filled < buffer.len() && !self.at_end {
            let length = text.read(&mut buffer[filled..])?;
            (filled, self.at_end) = (filled + length, length == 0);
        }
        buffer.truncate(filled);
        self.text = (!self.at_end).then_some(text);
        Ok(())
    }
}

impl Split for TextSplit {
    fn name(&self) -> &str {
        &self.framer.assembly.name
    }

    fn size(&self) -> Option<u64> {
        Some(self.file.length)
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<Read> {
        let chunk = loop {
            match self.framer.cut(request.max_rows, self.at_end)? {
                Some(chunk) => break chunk,
                None if self.at_end => return Ok(Read::End),
                None => {
                    let bytes = self.framer.uncut_len().max(if request.first {
                        FIRST_CHUNK_BYTES
                    } else {
                        CHUNK_BYTES
                    });
                    self.read_more(bytes).map_err(|cause| self.framer.assembly.cannot_read(cause))?;
                }
            }
        };
        if request.first && !self.at_end {
            // A decompressor can take megabytes, and this file's turn may be far off.
            (self.text, *self.framer.uncut()) = (None, Vec::new());
        }
        let progress = self.position.load(Relaxed).saturating_sub(self.reported);
        self.reported += progress;
        Ok(Read::Chunk(Chunk { progress, ..chunk }))
    }
}
