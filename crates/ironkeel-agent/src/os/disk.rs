//! Files that are whole or absent, also after a power loss.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ironkeel_core::base::digest;
use ironkeel_core::observed::FileState;
use ironkeel_core::render::spec::link_text;

use super::{accounts, selinux};

/// Writes beside, syncs and renames. The file is never readable by more than `mode` allows.
pub fn write(path: impl AsRef<Path>, bytes: &[u8], owner: &str, mode: u32) -> Result<()> {
    write_together(&[(path.as_ref(), bytes, owner, mode)])
}

/// Renames only when all are on the disk, so that a reader all but never finds half of a pair.
pub fn write_together(files: &[(&Path, &[u8], &str, u32)]) -> Result<()> {
    let failed = |path: &Path| format!("cannot write {}", path.display());
    let mut staged = Vec::new();
    for &(path, bytes, owner, mode) in files {
        let owner = accounts::ensure(owner)?;
        let stage = || -> io::Result<_> {
            let mut file =
                tempfile::Builder::new().prefix(".ironkeel-").tempfile_in(prepare(path)?)?;
            file.write_all(bytes)?;
            std::os::unix::fs::fchown(&file, Some(owner.uid), Some(owner.gid))?;
            file.as_file().set_permissions(Permissions::from_mode(mode))?;
            file.as_file().sync_all()?;
            Ok(file)
        };
        staged.push((stage().with_context(|| failed(path))?, path));
    }
    for (file, path) in staged {
        file.persist(path).map_err(io::Error::from).with_context(|| failed(path))?;
    }
    files.iter().try_for_each(|(path, ..)| {
        prepare(path).and_then(sync).with_context(|| failed(path))?;
        selinux::relabel(path)
    })
}

pub fn link(path: impl AsRef<Path>, target: &str) -> Result<()> {
    let path = path.as_ref();
    let link = || -> io::Result<()> {
        let folder = prepare(path)?;
        let beside = tempfile::Builder::new()
            .prefix(".ironkeel-")
            .make_in(folder, |at| std::os::unix::fs::symlink(target, at))?;
        beside.persist(path)?;
        sync(folder)
    };
    link().with_context(|| format!("cannot link {}", path.display()))?;
    selinux::relabel(path)
}

fn prepare(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    make_folder(folder).map(|()| folder)
}

/// With the folders above it.
pub fn make_folder(folder: &Path) -> io::Result<()> {
    let Some(first_new) = folder.ancestors().take_while(|it| !it.exists()).last() else {
        return Ok(());
    };
    fs::create_dir_all(folder)?;
    selinux::relabel(first_new).map_err(io::Error::other)
}

pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Turns "not found" into `None`, and keeps every other error: unknown is not absent.
pub fn optional<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| path.display().to_string()),
    }
}

pub fn read(path: impl AsRef<Path>) -> Result<Option<String>> {
    let path = path.as_ref();
    Ok(optional(fs::read(path), path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

pub fn remove(path: impl AsRef<Path>) -> Result<()> {
    optional(fs::remove_file(&path), path.as_ref()).map(drop)
}

/// In name order. A folder that is not there has none.
pub fn children(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let entries = optional(fs::read_dir(&folder), folder.as_ref())?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// No file that Ironkeel renders is this large, so a larger one is not worth reading.
const LARGEST_TEXT: u64 = 512 * 1024;

pub fn state(path: &str, secret: bool) -> Result<Option<FileState>> {
    let Some(meta) = optional(fs::symlink_metadata(path), Path::new(path))? else {
        return Ok(None);
    };
    let text = match meta.file_type() {
        kind if kind.is_symlink() => Some(link_text(&fs::read_link(path)?.to_string_lossy())),
        kind if kind.is_file() && meta.len() <= LARGEST_TEXT => read(path)?,
        _ => None,
    };
    let owner = accounts::name_of(meta.uid())?;
    let digest = text.as_ref().map(digest::of).unwrap_or_default();
    // A key that somebody pasted into a public file must not reach a plan either.
    let shown = text.filter(|text| {
        !secret && !text.contains("PRIVATE KEY") && !text.contains("client-key-data")
    });
    Ok(Some(FileState { digest, owner, mode: meta.mode() & 0o7777, text: shown }))
}
