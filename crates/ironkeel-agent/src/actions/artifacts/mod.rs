//! Puts an artifact's folder in place, and only once it is verified.

mod checksums;
mod download;
pub mod sharing;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, ensure};
use flate2::CrcReader;
use ironkeel_core::model::artifact::{Artifact, LARGEST_PROGRAM};
use ironkeel_core::model::layout;
use ironkeel_core::services::network::cni::IPAM_PLUGIN;
use ironkeel_wire::parcel::{self, Manifest};
use ironkeel_wire::system::CHUNK;
use ironkeel_wire::unpack::unpack;

use crate::os::disk;
use crate::os::incoming::Incoming;
pub use download::download;

/// Lists each file of an artifact's folder with its size, so that a damaged folder counts as absent.
pub const CONTENTS: &str = ".contents";

/// As it was downloaded.
pub fn receive(artifact: &Artifact, digest: &str, chunks: Receiver<Vec<u8>>) -> Result<()> {
    install(artifact, |folder| {
        let mut incoming = Incoming::new(chunks);
        // Until its end, nothing vouches for a download.
        let most =
            if matches!(artifact, Artifact::Release(_)) { LARGEST_PROGRAM } else { u64::MAX };
        let unpacked = unpack(&mut incoming, artifact.packing(), |name, content| {
            save(&mut content.take(most), &folder.join(name))
        });
        // A wrong checksum explains a broken archive, so it is reported first.
        let actual = incoming.digest();
        ensure!(actual == digest, "wrong checksum: expected {digest}, received {actual}");
        unpacked
    })
}

pub fn receive_parcel(artifact: &Artifact, manifest: &Manifest, packed: impl Read) -> Result<()> {
    install(artifact, |folder| {
        parcel::take(parcel::open(packed)?, manifest, |name, it| save(it, &folder.join(name)))
    })
}

/// `fill` writes the files into the folder that it is given, and verifies them.
pub fn install(artifact: &Artifact, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let target = PathBuf::from(artifact.dir());
    let partial = target.with_added_extension("partial");
    disk::optional(fs::remove_dir_all(&partial), &partial)?;
    if matches!(artifact, Artifact::Release(_)) {
        super::retention::make_room(&target)?;
    }
    fs::create_dir_all(&partial).with_context(|| format!("cannot make {}", partial.display()))?;
    let result = fill(&partial).and_then(|()| put_in_place(&partial, &target));
    if result.is_err() {
        // It may be what filled the disk.
        let _ = fs::remove_dir_all(&partial);
    }
    result
}

fn put_in_place(partial: &Path, target: &Path) -> Result<()> {
    fs::write(partial.join(CONTENTS), contents(partial)?)?;
    disk::children(partial)?.iter().try_for_each(|file| disk::sync(file))?;
    disk::sync(partial)?;
    disk::optional(fs::remove_dir_all(target), target)?;
    fs::rename(partial, target)?;
    // With the program's own folder, which may be new.
    crate::os::selinux::relabel(target.parent().unwrap_or(target))?;
    Ok(target.parent().map_or(Ok(()), disk::sync)?)
}

pub fn save(from: &mut dyn Read, path: &Path) -> Result<()> {
    let mut from = CrcReader::new(from);
    let mut copy = || {
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o755).open(path)?;
        let mut file = BufWriter::with_capacity(CHUNK, file);
        io::copy(&mut from, &mut file)?;
        io::Write::flush(&mut file)?;
        checksums::note(path, from.crc().sum())
    };
    copy().with_context(|| format!("cannot write {}", path.display()))
}

fn contents(folder: &Path) -> Result<String> {
    let line = |path: &PathBuf| {
        Ok(format!("{} {}\n", path.metadata()?.len(), path.strip_prefix(folder)?.display()))
    };
    // The node service links its own plugin in among the others.
    let others = [CONTENTS, checksums::LIST, checksums::VERDICT, IPAM_PLUGIN];
    let is_delivered = |path: &&PathBuf| !others.iter().any(|name| path.ends_with(name));
    disk::children(folder)?.iter().filter(is_delivered).map(line).collect()
}

/// Those of `folders` that were delivered, and turn out to be damaged once their programs are read.
pub fn find_damaged(folders: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    delivered(|folder| {
        let is_asked = folders.contains(&*folder.to_string_lossy());
        Ok(is_asked && !is_intact(folder, checksums::verify)?)
    })
}

/// The folders that are complete, and not known to be damaged.
pub fn installed() -> Result<BTreeSet<String>> {
    delivered(|folder| is_intact(folder, checksums::seems_sound))
}

fn delivered(is_chosen: impl Fn(&Path) -> Result<bool>) -> Result<BTreeSet<String>> {
    let mut folders = BTreeSet::new();
    for program in disk::children(layout::OPT)?.into_iter().filter(|path| path.is_dir()) {
        for folder in disk::children(program)? {
            let is_partial = folder.extension().is_some_and(|it| it == "partial");
            if !is_partial && folder.join(CONTENTS).is_file() && is_chosen(&folder)? {
                folders.insert(folder.to_string_lossy().into_owned());
            }
        }
    }
    Ok(folders)
}

fn is_intact(folder: &Path, is_sound: fn(&Path) -> Result<bool>) -> Result<bool> {
    let is_whole = || Ok(disk::read(folder.join(CONTENTS))? == Some(contents(folder)?));
    // An archive of images can take minutes to read, and containerd checks what it loads.
    Ok(checksums::unless_damaged(is_whole())? == Some(true)
        && (folder.starts_with(layout::IMAGE_ARCHIVES) || is_sound(folder)?))
}
