//! Writes a table's files into a hidden folder, and has them published when the job commits.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use tidemill_columnar::ColumnBatch;
use tidemill_runtime::{Batch, Error, Pending, Result, Sink, SinkWriter};
use uuid::Uuid;

use super::part_file::PartFile;
use super::publish::Staging;
use super::{Files, listing};
use crate::SinkRequest;

/// A job's limits on open partition files, shared out among its workers.
const MAX_OPEN_FILES: usize = 400;
const MAX_BUFFERED_BYTES: usize = 256 << 20;

pub(super) struct FileSink {
    table: Arc<Files>,
    run: Uuid,
    staging: Staging,
    /// For an overwrite: the folders to empty even if no row goes into them.
    replaces: Option<BTreeSet<PathBuf>>,
}

impl FileSink {
    pub(super) fn new(table: &Arc<Files>, request: &SinkRequest<'_>) -> Result<Self> {
        let whole_table = table.partitioning.columns.is_empty().then(PathBuf::new);
        let named = request
            .partition
            .as_ref()
            .and_then(|values| table.partitioning.folder_of(values))
            .or(whole_table);
        let named = named.into_iter().collect();
        let run = Uuid::new_v4();
        Ok(Self {
            table: Arc::clone(table),
            run,
            staging: Staging::new(&table.path, run),
            replaces: request.overwrite.then_some(named),
        })
    }

    /// The partitions that are `named` or get new `files`, however their folders are spelled now:
    /// `month=1` replaces `month=01`.
    fn replaced_folders(&self, mut named: BTreeSet<PathBuf>, files: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
        let Files { path, partitioning, .. } = &*self.table;
        named.extend(files.iter().filter_map(|file| file.parent().map(Path::to_owned)));
        if partitioning.columns.is_empty() || !path.exists() {
            return Ok(named);
        }
        let existing = listing::list(path)?;
        let existing = existing.iter().filter_map(|file| file.strip_prefix(path).ok());
        let respelled = existing
            .filter(|file| partitioning.proper_folder(file).is_some_and(|folder| named.contains(&folder)));
        let respelled: Vec<_> =
            respelled.map(|file| file.iter().take(partitioning.columns.len()).collect()).collect();
        named.extend(respelled);
        Ok(named)
    }
}

impl Sink for FileSink {
    fn open(&self) -> Result<Option<String>> {
        let path = &self.table.path;
        if path.exists() && !path.is_dir() {
            return Err(self.table.cannot_write("it is a file, but a table is written as a folder of files"));
        }
        if self.replaces.is_some()
            && path
                .canonicalize()
                .is_ok_and(|path| std::env::current_dir().is_ok_and(|here| here.starts_with(path)))
        {
            return Err(Error::refused(format_args!(
                "INSERT OVERWRITE would empty {}, which holds the working directory",
                path.display()
            )));
        }
        let existing = if path.exists() && self.replaces.is_none() { listing::list(path)?.len() } else { 0 };
        self.staging.create().map_err(|cause| self.table.cannot_write(cause))?;
        Ok((existing > 0).then(|| {
            let files = if existing == 1 { "1 file".to_owned() } else { format!("{existing} files") };
            format!(
                "{} already holds {files}, and this run adds to them; INSERT OVERWRITE would replace them",
                path.display()
            )
        }))
    }

    fn writer(&self, worker: usize, workers: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(FileWriter {
            table: Arc::clone(&self.table),
            root: self.staging.folder(),
            prefix: format!("part-{}-{worker}", self.run),
            workers,
            open: HashMap::new(),
            files: Vec::new(),
            writes: 0,
            scratch: Vec::new(),
        }))
    }

    fn commit(&self, pending: Vec<Pending>) -> Result<()> {
        let files = pending
            .into_iter()
            .map(|name| String::from_utf8(name).map(PathBuf::from).map_err(Error::internal));
        let files = files.collect::<Result<Vec<_>>>()?;
        let replaced = self
            .replaces
            .clone()
            .map(|named| self.replaced_folders(named, &files))
            .transpose()?
            .unwrap_or_default();
        self.staging.publish(&files, &replaced).map_err(|cause| self.table.cannot_write(cause))
    }

    fn abort(&self) {
        self.staging.discard();
    }

    fn needs_all_input(&self) -> bool {
        self.replaces.is_some()
    }
}

struct FileWriter {
    table: Arc<Files>,
    root: PathBuf,
    prefix: String,
    workers: usize,
    /// By partition folder: the open file, and the number of the last write to it.
    open: HashMap<String, (PartFile, u64)>,
    /// Every file that was started, relative to the table's folder.
    files: Vec<String>,
    writes: u64,
    scratch: Vec<u8>,
}

impl FileWriter {
    fn append(&mut self, folder: String, rows: &RecordBatch) -> Result<()> {
        let mut file = match self.open.remove(&folder) {
            Some((file, _)) => file,
            None => {
                let (format, compression) = (self.table.format_name, self.table.compression.extension());
                let name = format!("{folder}{}-{:05}.{format}{compression}", self.prefix, self.files.len());
                let file = PartFile::create(&self.table, self.root.join(&name), rows.schema_ref())?;
                self.files.push(name);
                file
            }
        };
        file.write(rows, &mut self.scratch)?;
        if file.is_full() {
            return file.close();
        }
        self.writes += 1;
        self.open.insert(folder, (file, self.writes));
        if self.open.len() > (MAX_OPEN_FILES / self.workers).max(1) { self.close_idlest() } else { Ok(()) }
    }

    fn close_idlest(&mut self) -> Result<()> {
        let idlest =
            self.open.iter().min_by_key(|(_, (_, last_write))| last_write).map(|(folder, _)| folder.clone());
        idlest.and_then(|folder| self.open.remove(&folder)).map_or(Ok(()), |(file, _)| file.close())
    }
}

impl SinkWriter for FileWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let rows = batch.open::<ColumnBatch>()?.renamed(&self.table.schema)?.data;
        let stored = rows.project(&self.table.stored).map_err(Error::internal)?;
        let partition: Vec<_> = self
            .table
            .partitioning
            .columns
            .iter()
            .map(|(column, _)| Arc::clone(rows.column(*column)))
            .collect();
        if partition.is_empty() {
            return self.append(String::new(), &stored);
        }
        for (folder, indices) in self.table.partitioning.folders(&partition)? {
            self.append(
                folder,
                &take_record_batch(&stored, &UInt32Array::from(indices)).map_err(Error::internal)?,
            )?;
        }
        while self.open.len() > 1
            && self.open.values().map(|(file, _)| file.buffered()).sum::<usize>()
                > MAX_BUFFERED_BYTES / self.workers
        {
            self.close_idlest()?;
        }
        Ok(())
    }

    fn prepare(&mut self) -> Result<Vec<Pending>> {
        self.open.drain().try_for_each(|(_, (file, _))| file.close())?;
        Ok(std::mem::take(&mut self.files).into_iter().map(String::into_bytes).collect())
    }
}
