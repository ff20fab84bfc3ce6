//! Files on the operator's machine: text as people save it, and new files that overwrite nothing.

use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ironkeel_core::config::MAX_BYTES;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_wire::hash::Hasher;
use tempfile::NamedTempFile;

use crate::failure::{Failure, Outcome};

/// See [`decode`]. No more than the limit is ever read.
pub fn read_text(path: &Path) -> Result<String, String> {
    read_long_text(path, MAX_BYTES)
}

pub fn read_long_text(path: &Path, most: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? > most {
        return Err(format!("it is larger than {} MB", most / 1_000_000));
    }
    decode(&bytes)
}

/// Text in the encoding that its byte order mark names, or else in UTF-8. The error never quotes it.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER))
    else {
        return Ok(text.into_owned());
    };
    let line = 1 + text[..at].matches('\n').count();
    Err(format!("line {line} is not text in {}; save the file as UTF-8", encoding.name()))
}

/// Makes text from nodes safe to show: it must not move the cursor or retitle the window.
pub fn inert(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// The time, for a file's name.
pub fn stamp() -> String {
    let now = ironkeel_core::base::text::date(ironkeel_wire::system::now());
    now.replace(['-', ':'], "").replace(" UTC", "").replace(' ', "-")
}

/// Fails before any work is done for a file that could not be written.
pub fn require_absent(path: &Path, fix: &str) -> Outcome<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(Failure::usage(
            Finding::error(Id::FileExists, format!("{} exists already", path.display())).fix(fix),
        )),
        Err(_) => Ok(()),
    }
}

pub fn beside(path: &Path) -> Result<NamedTempFile> {
    let absolute = std::path::absolute(path)?;
    let file = tempfile::Builder::new()
        .prefix(".ironkeel-")
        .tempfile_in(absolute.parent().unwrap_or(&absolute));
    let cause = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound => anyhow::anyhow!("its directory does not exist"),
        kind => anyhow::anyhow!("{kind}"),
    };
    file.map_err(cause).with_context(|| format!("cannot write {}", path.display()))
}

pub fn keep_new(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_all()?;
    file.persist_noclobber(path)
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a file in one step. One that exists keeps its mode and its owner.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    // A link stays a link.
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let (mut new, old) = (beside(&path)?, path.metadata().ok());
    let mut write = || {
        new.write_all(text.as_bytes())?;
        let mode = old.as_ref().map_or(0o644, MetadataExt::mode);
        new.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
        // Only root may, and under sudo the file must stay its owner's.
        let _ = std::os::unix::fs::fchown(
            new.as_file(),
            old.as_ref().map(MetadataExt::uid),
            old.as_ref().map(MetadataExt::gid),
        );
        new.as_file().sync_all()
    };
    let failed = || format!("cannot write {}", path.display());
    write().with_context(failed)?;
    match old {
        Some(_) => drop(new.persist(&path).with_context(failed)?),
        None => keep_new(new, &path)?,
    }
    Ok(())
}

pub const SHA256_DIGITS: usize = 64;

/// A file on this machine, and the digest that it must have. The node checks that.
#[derive(Clone, Debug)]
pub struct LocalFile {
    pub path: PathBuf,
    pub digest: String,
    pub size: u64,
}

pub fn cache() -> Result<PathBuf> {
    own_folder("XDG_CACHE_HOME", ".cache")
        .context("there is no home directory for the download cache: set XDG_CACHE_HOME")
}

pub fn state() -> Result<PathBuf> {
    own_folder("XDG_STATE_HOME", ".local/state")
        .context("there is no home directory: set XDG_STATE_HOME")
}

/// As the XDG specification asks, a relative path counts as none.
fn own_folder(variable: &str, below_home: &str) -> Option<PathBuf> {
    let xdg = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(xdg.or_else(|| Some(std::env::home_dir()?.join(below_home)))?.join("ironkeel"))
}

impl LocalFile {
    pub fn new(path: PathBuf, digest: String) -> Result<Self> {
        let size =
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?.len();
        Ok(Self { path, digest, size })
    }

    pub fn hashed(path: PathBuf) -> Result<Self> {
        let digest =
            Hasher::of_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::new(path, digest)
    }

    /// Reads all of it, and fails unless it has the `expected` digest, of either kind.
    pub async fn verified(path: PathBuf, expected: Option<String>) -> Result<Self> {
        let work = move || {
            let local = Self::hashed(path)?;
            let Some(expected) = expected else { return Ok(local) };
            let actual = match expected.len() {
                SHA256_DIGITS => local.digest.clone(),
                _ => Hasher::like(&expected).file(&local.path)?,
            };
            anyhow::ensure!(
                actual == expected,
                "wrong checksum: {} has {actual}, and should have {expected}",
                local.path.display()
            );
            Ok(local)
        };
        tokio::task::spawn_blocking(work).await?
    }
}

#[test]
fn a_byte_order_mark_is_honoured_and_nothing_is_guessed_or_replaced() {
    let (text, marked) = ("a: 1\nname: é\r\n", "\u{feff}a: 1\nname: é\r\n");
    let wide =
        |text: &str, unit: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(unit));
    let (little, big) = (wide(marked, u16::to_le_bytes), wide(marked, u16::to_be_bytes));
    for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
        assert_eq!(decode(bytes).as_deref(), Ok(text));
    }
    for (bytes, error) in [
        (&b"a: 1\npassword: s\xe9same\n"[..], "line 2 is not text in UTF-8"),
        (&wide("a: 1", u16::to_le_bytes), "line 1 is not text in UTF-8"),
        (&little[..little.len() - 1], "line 2 is not text in UTF-16LE"),
    ] {
        assert!(decode(bytes).unwrap_err().starts_with(error), "{bytes:?}");
    }
}
