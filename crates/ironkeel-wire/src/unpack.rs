//! The files that an artifact becomes on a node.

use std::io::{self, Read};

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use ironkeel_core::model::artifact::Packing;

use crate::hash::Hasher;

/// Hands each file to `take`.
pub fn unpack(
    mut download: impl Read,
    packing: Packing,
    mut take: impl FnMut(&str, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let needed = match packing {
        Packing::Single(name) => return take(name, &mut download),
        Packing::Archive { needed, .. } => needed,
    };
    let mut missing = packing.names();
    for entry in tar::Archive::new(MultiGzDecoder::new(download)).entries()? {
        let mut entry = entry.context("it is not a .tar.gz archive")?;
        let is_program =
            entry.header().entry_type().is_file() && entry.header().mode()? & 0o100 != 0;
        // Only the last part of a name is used, so an archive cannot write outside its folder.
        let name = entry.path()?.file_name().map(|name| name.to_string_lossy().into_owned());
        if let Some(name) = name.filter(|name| is_program && missing.contains(&name.as_str())) {
            take(&name, &mut entry)?;
            missing.retain(|wanted| *wanted != name);
        }
    }
    match needed.iter().find(|name| missing.contains(name)) {
        Some(name) => bail!("the archive has no program `{name}`"),
        None => Ok(()),
    }
}

/// A reader that knows the digest of what it gave.
pub struct Hashed<R> {
    inner: R,
    hasher: Hasher,
}

impl<R: Read> Hashed<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, hasher: Hasher::default() }
    }

    pub fn digest(self) -> String {
        self.hasher.finish()
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}
