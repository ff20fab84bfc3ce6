//! The files that an artifact becomes on a node.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use ironkeel_core::model::artifact::Packing;

use crate::hash::Hasher;
use crate::system::CHUNK;

/// Each file's size and digest, by name.
pub type Manifest = BTreeMap<String, (u64, String)>;

/// Hands each file to `take`.
pub fn unpack(
    mut download: impl Read,
    packing: Packing,
    mut take: impl FnMut(&str, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let mut missing = match packing {
        Packing::Single(name) => return take(name, &mut download),
        Packing::Archive(required) => required.to_vec(),
    };
    for entry in tar::Archive::new(MultiGzDecoder::new(download)).entries()? {
        let mut entry = entry.context("it is not a .tar.gz archive")?;
        let is_program =
            entry.header().entry_type().is_file() && entry.header().mode()? & 0o100 != 0;
        // Only the last part of a name is used, so an archive cannot write outside its folder.
        let name = entry.path()?.file_name().map(|name| name.to_string_lossy().into_owned());
        if let Some(name) = name.filter(|_| is_program) {
            take(&name, &mut entry)?;
            missing.retain(|required| *required != name);
        }
    }
    match missing.first() {
        Some(name) => bail!("the archive has no program `{name}`"),
        None => Ok(()),
    }
}

/// What a node must end up with, whichever node it fetches from, for the download at `path`.
pub fn manifest(path: &Path, digest: &str, packing: Packing) -> Result<Manifest> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    if let Packing::Single(name) = packing {
        return Ok([(name.to_owned(), (file.metadata()?.len(), digest.to_owned()))].into());
    }
    let (mut download, mut manifest) = (Hashed::new(file), Manifest::new());
    unpack(&mut download, packing, |name, content| {
        let mut content = Hashed::new(content);
        let size = drain(&mut content)?;
        manifest.insert(name.to_owned(), (size, content.digest()));
        Ok(())
    })?;
    drain(&mut download)?;
    let actual = download.digest();
    ensure!(actual == digest, "wrong checksum: expected {digest}, and it has {actual}");
    Ok(manifest)
}

fn drain(from: &mut impl Read) -> io::Result<u64> {
    io::copy(from, &mut BufWriter::with_capacity(CHUNK, io::sink()))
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

#[cfg(test)]
mod tests {
    use ironkeel_core::base::digest;

    use super::*;

    #[test]
    fn programs_are_taken_from_any_depth_and_a_missing_one_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let packed = flate2::write::GzEncoder::new(file.as_file(), flate2::Compression::fast());
        let mut tar = tar::Builder::new(packed);
        for (name, mode) in [("etcd-v1/etcd", 0o755), ("etcd-v1/README.md", 0o644)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(1);
            header.set_mode(mode);
            tar.append_data(&mut header, name, &b"x"[..]).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap();
        let sound = Hasher::of_file(file.path()).unwrap();
        let of = |digest: &str, required| {
            manifest(file.path(), digest, Packing::Archive(required)).map_err(|it| it.to_string())
        };
        assert_eq!(of(&sound, &["etcd"]), Ok([("etcd".into(), (1, digest::of("x")))].into()));
        assert_eq!(
            of(&sound, &["etcd", "etcdutl"]).unwrap_err(),
            "the archive has no program `etcdutl`"
        );
        assert!(of("0", &["etcd"]).unwrap_err().starts_with("wrong checksum"));
    }
}
