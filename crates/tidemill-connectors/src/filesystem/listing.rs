//! Which files a path stands for.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use tidemill_formats::suggest::did_you_mean;
use tidemill_runtime::{Error, Result};
use walkdir::WalkDir;

/// How much of a file's end is kept, to tell a file that has grown from one that was rewritten.
const TAIL_BYTES: u64 = 256;

/// A file as it was when it was listed. What is appended later is not part of it.
pub(super) struct Listed {
    pub(super) path: PathBuf,
    pub(super) length: u64,
    metadata: Metadata,
    tail: Vec<u8>,
}

fn tail_of(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES)).map(|()| tail)
}

impl Listed {
    pub(super) fn new(path: PathBuf) -> io::Result<Self> {
        let file = File::open(&path)?;
        let metadata = file.metadata()?;
        Ok(Self { path, length: metadata.len(), tail: tail_of(&file, metadata.len())?, metadata })
    }

    /// Lets `read` at the file, and fails if that was no longer the one listed. No file is held
    /// open between reads, as a job may be part-way through more files than it is allowed handles.
    pub(super) fn with_open<T>(&self, read: impl FnOnce(&File) -> T) -> io::Result<T> {
        let file = File::open(&self.path)?;
        let outcome = read(&file);
        let (then, now) = (&self.metadata, file.metadata()?);
        let is_same = match now.len().cmp(&self.length) {
            Ordering::Less => false,
            Ordering::Equal => now.modified()? == then.modified()?,
            Ordering::Greater => tail_of(&file, self.length)? == self.tail,
        };
        if is_same && now.ino() == then.ino() && now.created().ok() == then.created().ok() {
            return Ok(outcome);
        }
        Err(io::Error::other("it was replaced or truncated while the job was reading it"))
    }
}

/// `path` from the root, with no links, `.` or `..` in it. It need not exist.
pub(super) fn resolved(path: &Path) -> PathBuf {
    let base = existing_ancestor(path);
    let mut resolved = Path::new(".").join(base).canonicalize().unwrap_or_default();
    for part in path.strip_prefix(base).unwrap_or(path).components() {
        match part {
            Component::ParentDir => _ = resolved.pop(),
            part => resolved.push(part),
        }
    }
    resolved
}

/// Refuses files that links lead to twice, as their rows would count twice.
pub(super) fn check_distinct(files: &[Listed]) -> Result<()> {
    let mut by_inode = HashMap::new();
    for file in files {
        if let Some(twin) = by_inode.insert((file.metadata.dev(), file.metadata.ino()), &file.path)
            && resolved(twin) == resolved(&file.path)
        {
            let (twin, path) = (twin.display(), file.path.display());
            return Err(Error::refused(format_args!(
                "{twin} and {path} are one file; remove the link, or start its name with `_`"
            )));
        }
    }
    Ok(())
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
pub(super) fn list(path: &Path) -> Result<Vec<PathBuf>> {
    // To the glob crate, a last `**` means only the folders inside; a folder is read whole anyway.
    let path =
        path.parent().filter(|folder| path.ends_with("**") && folder != &Path::new("")).unwrap_or(path);
    let path = if path == Path::new("**") { Path::new(".") } else { path };
    let roots = if is_glob(path) { matches(path)? } else { vec![path.to_owned()] };
    let mut files = Vec::new();
    for root in roots {
        if !root.try_exists().map_err(|cause| Error::io(format_args!("list {}", root.display()), cause))? {
            return Err(Error::io(
                format_args!("read {}", root.display()),
                format_args!("it does not exist{}", similar(&root)),
            ));
        }
        let walk = WalkDir::new(&root).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
            let entry = entry.map_err(|cause| Error::io(format_args!("list {}", root.display()), cause))?;
            files.extend(entry.file_type().is_file().then(|| entry.into_path()));
        }
    }
    // `**` matches a folder and also the files in it.
    files.sort();
    files.dedup();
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
