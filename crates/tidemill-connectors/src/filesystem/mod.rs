//! Local files, folders, globs and pipes.

mod compression;
mod framer;
mod listing;
mod parquet_split;
mod part_file;
mod partition;
mod pipe_split;
mod publish;
mod sink;
mod source;
mod text_split;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef};
use regex::Regex;
use tidemill_formats::options::{Options, Spec};
use tidemill_formats::types::sql_name;
use tidemill_formats::{Error as FormatError, Format};
use tidemill_runtime::{Boundedness, Error, Result, Sink, Source};

use self::compression::Compression;
use self::partition::Partitioning;
use crate::{CONNECTOR, Connector, SinkRequest, TableShape};

const PATH: Spec = Spec::optional(
    "path",
    "A file, a folder or a glob; `-` is standard input. A sink takes a folder. Required.",
);
const PATTERN: Spec = Spec::optional(
    "source.path.regex-pattern",
    "Read only the files whose whole absolute path matches this regular expression.",
);
const NULL_PARTITION: Spec = Spec::or(
    "partition.default-name",
    "__DEFAULT_PARTITION__",
    "What stands for null in a partition folder's name.",
);
const COMPRESSION: Spec =
    Spec::or("sink.compression", "none", "For written JSON and CSV: `none`, `gzip` or `zstd`.");
const FILE_SIZE: Spec = Spec::or(
    "sink.rolling-policy.file-size",
    "128MB",
    "Start another file once this much has gone into one, before `sink.compression`.",
);

pub(crate) const OPTIONS: &[Spec] =
    &[CONNECTOR, PATH, Format::NAME, PATTERN, NULL_PARTITION, COMPRESSION, FILE_SIZE];

/// A table of files.
struct Files {
    path: PathBuf,
    pattern: Option<Regex>,
    format: Format,
    format_name: &'static str,
    compression: Compression,
    file_size: u64,
    schema: SchemaRef,
    partitioning: Partitioning,
    /// The columns that are in the files rather than in their folders' names.
    stored: Vec<usize>,
}

pub(crate) fn connector(
    options: &Options,
    shape: &TableShape,
) -> tidemill_formats::Result<Arc<dyn Connector>> {
    let stored: Vec<_> =
        (0..shape.schema.fields().len()).filter(|column| !shape.partitioned_by.contains(column)).collect();
    let (format_name, format) = Format::new(options, &shape.schema.project(&stored)?, "filesystem", OPTIONS)?;
    if stored.is_empty() {
        return Err(FormatError::Unsupported(
            "at least one column must be left out of PARTITIONED BY".to_owned(),
        ));
    }
    let mut partition_columns = shape.partitioned_by.iter().map(|&column| shape.schema.field(column));
    if let Some(field) = partition_columns
        .find(|field| field.data_type().is_nested() || field.data_type() == &DataType::Binary)
    {
        let message = format!(
            "cannot partition by `{}`: {} makes no folder name",
            field.name(),
            sql_name(field.data_type())
        );
        return Err(FormatError::Unsupported(message));
    }
    let compression = options.get(&COMPRESSION);
    if compression.is_given() && matches!(format, Format::Parquet(_)) {
        return Err(compression.refuse("is for JSON and CSV; use 'parquet.compression'"));
    }
    let pattern = options.get(&PATTERN);
    let whole_path = |text| Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
    Ok(Arc::new(Arc::new(Files {
        path: local_path(options)?,
        pattern: pattern
            .optional()
            .map(whole_path)
            .transpose()
            .map_err(|cause| pattern.refuse(format_args!("is invalid: {cause}")))?,
        format,
        format_name,
        compression: compression.choice(&Compression::NAMES)?,
        file_size: options.get(&FILE_SIZE).bytes()?,
        schema: Arc::clone(&shape.schema),
        partitioning: Partitioning::new(shape, &options.get(&NULL_PARTITION))?,
        stored,
    })))
}

fn local_path(options: &Options) -> tidemill_formats::Result<PathBuf> {
    let path = options.get(&PATH);
    match path.text()?.split_once("://") {
        Some(("file", local)) if local.starts_with('/') => Ok(local.into()),
        // The rest of a URL may hold a password, so it is not repeated.
        Some((scheme, _)) => Err(path
            .refuse(format_args!("is a {scheme}:// URL, but only local paths and file:/// are supported"))),
        None if path.text()?.is_empty() => Err(path.refuse("is empty")),
        None => Ok(path
            .text()?
            .strip_prefix("file:")
            .filter(|local| local.starts_with('/'))
            .unwrap_or(path.text()?)
            .into()),
    }
}

impl Files {
    fn is_standard_input(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    fn is_pipe(&self) -> bool {
        self.is_standard_input()
            || self.path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    }
}

impl Connector for Arc<Files> {
    fn describe(&self) -> String {
        match self.is_standard_input() {
            true => format!("{} on standard input", self.format_name),
            false => format!("{} files at {}", self.format_name, self.path.display()),
        }
    }

    fn folder(&self, partition: Option<&[ArrayRef]>) -> Option<PathBuf> {
        Some(
            listing::resolved(&self.path)
                .join(self.partitioning.folder_of(partition.unwrap_or_default()).unwrap_or_default()),
        )
    }

    fn boundedness(&self) -> Option<Boundedness> {
        Some(if self.is_pipe() { Boundedness::UntilClosed } else { Boundedness::Bounded })
    }

    fn source(&self, columns: &[usize]) -> Result<Arc<dyn Source>> {
        if self.is_pipe() && matches!(self.format, Format::Parquet(_)) {
            return Err(Error::refused(
                "Parquet cannot be read from a pipe, as its index is at the end; save it to a file",
            ));
        }
        Ok(Arc::new(source::FileSource::new(self, columns)?))
    }

    fn sink(&self, request: &SinkRequest<'_>) -> Result<(Arc<dyn Sink>, &'static str)> {
        if self.is_standard_input() {
            return Err(Error::refused(
                "'-' can only be read; to write to standard output, use SELECT or the print connector",
            ));
        }
        if listing::is_glob(&self.path) {
            return Err(Error::refused(format_args!(
                "cannot write to the glob {}; name a folder",
                self.path.display()
            )));
        }
        Ok((Arc::new(sink::FileSink::new(self, request)?), "hidden until the job ends, then published"))
    }
}
