//! Hive-style partitions: columns that are kept in folder names, such as `day=2026-01-05`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::datatypes::FieldRef;
use percent_encoding::percent_decode_str;
use tidemill_formats::options::Value;
use tidemill_formats::parse_value;
use tidemill_formats::text::{Style, value_writer};
use tidemill_runtime::{Error, Result};

use crate::TableShape;

/// Besides control characters, these are written as `%XX`.
const RESERVED: &[u8] = b"\"#%'*/:=?\\[]^{}";

pub(super) struct Partitioning {
    /// Each partition column's place in the table, outermost folder first.
    pub(super) columns: Vec<(usize, FieldRef)>,
    null_name: String,
}

/// Appends `text`, with its first byte escaped if `disguise`.
fn escape(text: &[u8], disguise: bool, out: &mut Vec<u8>) {
    for (index, &byte) in text.iter().enumerate() {
        match byte.is_ascii_control() || RESERVED.contains(&byte) || (disguise && index == 0) {
            true => out.extend_from_slice(format!("%{byte:02X}").as_bytes()),
            false => out.push(byte),
        }
    }
}

impl Partitioning {
    pub(super) fn new(shape: &TableShape, null_name: &Value<'_>) -> tidemill_formats::Result<Self> {
        let name = null_name.text()?;
        if name.bytes().any(|byte| byte.is_ascii_control() || RESERVED.contains(&byte)) || !name.is_ascii() {
            return Err(null_name.expected("plain ASCII that can stand in a folder's name"));
        }
        let columns =
            shape.partitioned_by.iter().map(|&column| (column, shape.schema.fields()[column].clone()));
        Ok(Self { columns: columns.collect(), null_name: name.to_owned() })
    }

    /// The value of a partition column for the file at `path`, as an array of one row.
    pub(super) fn value_for(&self, column: &FieldRef, path: &Path) -> Result<ArrayRef> {
        let name = column.name();
        let folders = path.iter().rev().skip(1).filter_map(|folder| folder.to_str()?.split_once('='));
        let found = folders.into_iter().find(|(key, _)| percent_decode_str(key).eq(name.bytes()));
        let value = match found {
            None => {
                Err(format!("it is in no `{name}=…` folder, though the table is partitioned by `{name}`"))
            }
            Some((_, text)) if text != self.null_name => {
                let text = percent_decode_str(text).decode_utf8().map_err(|cause| cause.to_string());
                text.and_then(|text| parse_value(column, &text).map_err(|cause| cause.to_string()))
            }
            Some(_) if column.is_nullable() => Ok(new_null_array(column.data_type(), 1)),
            Some(_) => Err(format!("its partition is null, but column `{name}` is NOT NULL")),
        };
        value.map_err(|problem| Error::data(problem).at(path.display()))
    }

    /// The folder that this sink would have put the file at `path` in, if it is in a partition.
    pub(super) fn proper_folder(&self, path: &Path) -> Option<PathBuf> {
        let values = self
            .columns
            .iter()
            .map(|(_, column)| self.value_for(column, path).ok())
            .collect::<Option<Vec<_>>>()?;
        self.folder_of(&values)
    }

    /// The folder for one value of each partition column; `None` if there are no values.
    pub(super) fn folder_of(&self, values: &[ArrayRef]) -> Option<PathBuf> {
        self.folders(values).ok()?.into_keys().next().map(PathBuf::from)
    }

    /// The rows that go into each folder, given the partition columns' values.
    pub(super) fn folders(&self, values: &[ArrayRef]) -> Result<BTreeMap<String, Vec<u32>>> {
        let style = Style { scientific_decimals: false, ..Style::FILE };
        let writers = values
            .iter()
            .map(|array| value_writer(array, style).map_err(Error::internal))
            .collect::<Result<Vec<_>>>()?;
        let (mut folders, mut folder, mut text) =
            (BTreeMap::<String, Vec<u32>>::new(), Vec::new(), Vec::new());
        for row in 0..values.first().map_or(0, Array::len) {
            folder.clear();
            for (((_, column), array), write) in self.columns.iter().zip(values).zip(&writers) {
                // A name that starts like a hidden one would hide the whole partition.
                escape(column.name().as_bytes(), column.name().starts_with(['.', '_']), &mut folder);
                folder.push(b'=');
                if array.is_null(row) {
                    folder.extend_from_slice(self.null_name.as_bytes());
                } else {
                    text.clear();
                    write(row, &mut text);
                    escape(&text, text == self.null_name.as_bytes(), &mut folder);
                }
                folder.push(b'/');
            }
            let folder = String::from_utf8_lossy(&folder);
            match folders.get_mut(&*folder) {
                Some(rows) => rows.push(row as u32),
                None => drop(folders.insert(folder.into_owned(), vec![row as u32])),
            }
        }
        Ok(folders)
    }
}
