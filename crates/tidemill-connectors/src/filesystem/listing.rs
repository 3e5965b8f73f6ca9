//! Which files a path stands for.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tidemill_formats::suggest::did_you_mean;
use tidemill_runtime::{Error, Result};
use walkdir::WalkDir;

/// A file as it was when it was listed. What is appended later is not part of it.
pub(super) struct Listed {
    pub(super) path: PathBuf,
    pub(super) length: u64,
    inode: u64,
}

impl Listed {
    fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self { path, length: metadata.len(), inode: metadata.ino() }
    }

    /// Opens it, unless it is no longer the same file. No file is held open between reads, as a
    /// job may be part-way through more files than it is allowed handles.
    pub(super) fn open(&self) -> io::Result<File> {
        let file = File::open(&self.path)?;
        let now = file.metadata()?;
        if now.ino() != self.inode || now.len() < self.length {
            return Err(io::Error::other("it was replaced or truncated while the job was reading it"));
        }
        Ok(file)
    }
}

pub(super) fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}

fn has_wildcard(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// A path that exists means itself, whatever characters it has.
pub(super) fn is_glob(path: &Path) -> bool {
    path.strip_prefix(existing_ancestor(path)).is_ok_and(|rest| has_wildcard(rest.as_os_str()))
}

/// `path` if it exists, else the nearest folder above it that does; empty for the working one.
pub(super) fn existing_ancestor(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new(""))
}

/// The visible files at or under `path`, or under whatever it matches, in order of name.
pub(super) fn list(path: &Path) -> Result<Vec<Listed>> {
    let roots = if is_glob(path) { matches(path)? } else { vec![path.to_owned()] };
    let mut files = Vec::new();
    for root in roots {
        if !root.try_exists().map_err(|cause| Error::io(format_args!("list {}", root.display()), cause))? {
            return Err(Error::io(
                format_args!("read {}", root.display()),
                format_args!("it does not exist{}", similar(&root)),
            ));
        }
        let walk = WalkDir::new(&root).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
            let found = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path())));
            let (metadata, path) =
                found.map_err(|cause| Error::io(format_args!("list {}", root.display()), cause))?;
            files.extend(metadata.is_file().then(|| Listed::new(path, &metadata)));
        }
    }
    // `**` matches a folder and also the files in it.
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup_by(|a, b| a.path == b.path);
    Ok(files)
}

fn matches(pattern: &Path) -> Result<Vec<PathBuf>> {
    let failed = |cause: &dyn std::fmt::Display| Error::io(format_args!("list {}", pattern.display()), cause);
    let base = existing_ancestor(pattern);
    let rest = pattern.strip_prefix(base).unwrap_or(pattern);
    let escaped = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(rest);
    // A hidden name counts only if the pattern spells it out.
    let is_spelled_out = |name: &OsStr| pattern.iter().any(|part| part == name);
    let mut found = Vec::new();
    for path in glob::glob(&escaped.to_string_lossy()).map_err(|cause| failed(&cause))? {
        let path = path.map_err(|cause| failed(&cause))?;
        if path.iter().all(|name| !is_hidden(name) || is_spelled_out(name)) {
            found.push(path);
        }
    }
    if found.is_empty() { Err(failed(&"no visible file or folder matches")) } else { Ok(found) }
}

fn similar(missing: &Path) -> String {
    let siblings =
        Path::new(".").join(missing.parent().unwrap_or(missing)).read_dir().into_iter().flatten().flatten();
    let names: Vec<_> = siblings.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    did_you_mean(&missing.file_name().unwrap_or_default().to_string_lossy(), names.iter().map(String::as_str))
}
