//! The files of an artifact that a node needs, one after the other, and the list that vouches for them.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ironkeel_core::model::artifact::Packing;
use serde::{Deserialize, Serialize};

use crate::system::CHUNK;
use crate::unpack::{Hashed, unpack};

/// It packs faster than a gigabit link sends, and to less than gzip does.
const LEVEL: i32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub size: u64,
    pub digest: String,
}

/// What a node must end up with, wherever it comes from, in the order in which it is sent.
pub type Manifest = Vec<Entry>;

/// Compresses the files of the download at `path` into `out`, which counts only if this succeeds.
pub fn pack(path: &Path, digest: &str, packing: Packing, out: impl Write) -> Result<Manifest> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (mut download, mut manifest) = (Hashed::new(file), Manifest::new());
    let mut out = BufWriter::with_capacity(CHUNK, zstd::Encoder::new(out, LEVEL)?);
    let unpacked = unpack(&mut download, packing, |name, content| {
        let (size, digest) = if matches!(packing, Packing::Single(_)) {
            (io::copy(content, &mut out)?, digest.to_owned())
        } else {
            let mut content = Hashed::new(content);
            (io::copy(&mut content, &mut out)?, content.digest())
        };
        manifest.push(Entry { name: name.to_owned(), size, digest });
        Ok(())
    });
    io::copy(&mut download, &mut io::sink())?;
    // A wrong checksum explains a broken archive, so it is reported first.
    let actual = download.digest();
    ensure!(actual == digest, "wrong checksum: expected {digest}, and it has {actual}");
    unpacked?;
    out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
    Ok(manifest)
}

/// The files of what [`pack`] has made, for [`take`].
pub fn open(packed: impl Read) -> io::Result<impl Read> {
    zstd::Decoder::with_buffer(BufReader::with_capacity(CHUNK, packed))
}

/// Hands each file to `save`, and fails at the first that is not what the manifest says.
pub fn take(
    mut files: impl Read,
    manifest: &Manifest,
    mut save: impl FnMut(&str, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    for Entry { name, size, digest } in manifest {
        let mut content = Hashed::new((&mut files).take(*size));
        save(name, &mut content)?;
        ensure!(content.digest() == *digest, "its {name} has a wrong checksum");
    }
    Ok(())
}

#[test]
fn only_the_named_programs_are_packed_and_only_they_are_taken() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let archive = flate2::write::GzEncoder::new(file.as_file(), flate2::Compression::fast());
    let mut tar = tar::Builder::new(archive);
    for (name, mode) in
        [("v1/etcd", 0o755), ("v1/stress", 0o755), ("v1/etcdutl", 0o644), ("ctl", 0o755)]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        header.set_mode(mode);
        tar.append_data(&mut header, name, name.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap();
    let sound = crate::hash::Hasher::of_file(file.path()).unwrap();
    let of = |digest: &str, needed| {
        let (packing, mut out) =
            (Packing::Archive { needed, optional: &["ctl", "gone"] }, Vec::new());
        pack(file.path(), digest, packing, &mut out)
            .map(|it| (it, out))
            .map_err(|it| it.to_string())
    };
    assert_eq!(of(&sound, &["etcdutl"]).unwrap_err(), "the archive has no program `etcdutl`");
    assert!(of("0", &["etcdutl"]).unwrap_err().starts_with("wrong checksum"));

    let (mut manifest, packed) = of(&sound, &["etcd"]).unwrap();
    let taken = |manifest: &Manifest, packed: &[u8]| {
        let mut files = Vec::new();
        let save = |name: &str, content: &mut dyn Read| {
            files.push(format!("{name}: {}", io::read_to_string(content)?));
            Ok(())
        };
        take(open(packed).unwrap(), manifest, save).map(|()| files)
    };
    assert_eq!(taken(&manifest, &packed).unwrap(), ["etcd: v1/etcd", "ctl: ctl"]);
    assert!(taken(&manifest, &packed[..packed.len() - 2]).is_err());
    manifest[1].digest = sound;
    assert_eq!(taken(&manifest, &packed).unwrap_err().to_string(), "its ctl has a wrong checksum");
}
