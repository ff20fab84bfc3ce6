//! Reads and writes the state files, each with its spare copy. `stored`, in the core, has the rules.
//!
//! A write renames the file before its spare, and a read takes the spare first. So a reader needs no
//! lock, and never finds a spare that is ahead of its file unless the file was put back.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::{ROOT, Unit};
use ironkeel_core::state::keyring::Keyring;
use ironkeel_core::state::record::{Membership, Record};
use ironkeel_core::state::stored::{
    self, CHECKED_FORMAT, CopyCondition, Fields, Read, ValidCopy, read_versioned,
};
use ironkeel_pki::Key;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::os::disk;

/// The copy that counts, and what is wrong with the pair.
type Chosen = (Option<ValidCopy<Content>>, Option<CopyCondition>);

#[derive(PartialEq)]
pub enum Content {
    Json(Fields),
    /// The identity key. Its own public half is its check.
    Pem(String),
}

pub fn all() -> impl Iterator<Item = String> {
    let fixed = [
        layout::MEMBERSHIP,
        layout::IDENTITY_KEY,
        layout::RECORD,
        layout::KEYRING,
        layout::EXTRAS,
        layout::ADOPTION,
        layout::BACKUP_REPORT,
        layout::BACKUP_COPY,
    ];
    fixed.into_iter().map(str::to_owned).chain(Unit::ALL.map(Unit::trial_path))
}

fn spare(path: &str) -> PathBuf {
    Path::new(layout::SPARES).join(Path::new(path).file_name().unwrap_or_default())
}

/// All that can be checked of a file of format 1 is that it makes sense.
fn makes_sense(path: &str, fields: &Fields) -> bool {
    let value = Value::from(fields.clone());
    match path {
        layout::MEMBERSHIP => Membership::deserialize(value).is_ok(),
        layout::RECORD => Record::deserialize(value).is_ok(),
        layout::KEYRING => Keyring::deserialize(value).is_ok_and(|keys| {
            let mut signers = keys.authorities.values();
            ironkeel_pki::describe(&keys).is_ok()
                && signers
                    .all(|it| Key::from_pem(it.key.expose()).is_ok_and(|key| key.matches(&it.cert)))
        }),
        _ => true,
    }
}

/// Reads the copy of `path` that lies at `place`.
fn read_copy(path: &str, place: &Path) -> Read<Content> {
    let bytes = match std::fs::read(place) {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => return Some(Err(format!("it cannot be read: {error}"))),
        Ok(bytes) => bytes,
    };
    if path == layout::IDENTITY_KEY {
        let pem = String::from_utf8(bytes).ok().filter(|pem| Key::from_pem(pem).is_ok());
        let copy = pem.map(|pem| ValidCopy { content: Content::Pem(pem), serial: Some(0) });
        return Some(copy.ok_or_else(|| "it holds no valid key".to_owned()));
    }
    Some(stored::open(&bytes).and_then(|ValidCopy { content, serial }| {
        let is_sound = serial.is_some() || makes_sense(path, &content);
        let copy = is_sound.then_some(ValidCopy { content: Content::Json(content), serial });
        copy.ok_or_else(|| "a field is missing or invalid".to_owned())
    }))
}

pub fn read(path: &str) -> Chosen {
    let spare = read_copy(path, &spare(path));
    stored::choose(read_copy(path, Path::new(path)), spare)
}

/// Nothing if the node has no sound copy. It fails if a newer Ironkeel wrote the file.
pub fn sound<T: DeserializeOwned>(path: &str, format: u32) -> Result<Option<T>> {
    let Some(ValidCopy { content: Content::Json(mut fields), .. }) = read(path).0 else {
        return Ok(None);
    };
    // The first two formats differ only in the checksum, and in fields that have defaults.
    if fields.get("format").and_then(Value::as_u64) <= Some(CHECKED_FORMAT.into()) {
        fields.insert("format".to_owned(), format.min(CHECKED_FORMAT).into());
    }
    let read = read_versioned(&Value::from(fields).to_string(), format.max(CHECKED_FORMAT));
    read.map(Some).map_err(|why| anyhow!("cannot use {path}: {why}"))
}

/// Like [`sound`], and it also fails if the file is lost: that is not the same as absent.
pub fn load<T: DeserializeOwned>(path: &str, format: u32) -> Result<Option<T>> {
    match sound(path, format)? {
        None if let (_, Some(CopyCondition::Lost(why))) = read(path) => match path {
            layout::MEMBERSHIP | layout::RECORD | layout::KEYRING => {
                bail!("cannot use {path}: {why}; see `ironkeel doctor`")
            }
            _ => bail!(
                "cannot use {path}: {why}; remove it and any copy in {}, then run `ironkeel apply`",
                layout::SPARES
            ),
        },
        found => Ok(found),
    }
}

pub fn make_folder(folder: &str) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {folder}"))
}

/// A link, so that even a file which cannot be read is kept.
fn keep_aside(place: &Path) -> Result<()> {
    make_folder(layout::REPLACED)?;
    let (time, name) =
        (ironkeel_core::state::backup::stamp(ironkeel_wire::system::now()), place.file_name());
    let name = name.unwrap_or_default().display();
    let aside = format!("{}/{time}-{}-{name}", layout::REPLACED, place.symlink_metadata()?.ino());
    match std::fs::hard_link(place, &aside) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot keep {} as {aside}", place.display()))
        }
        _ => Ok(disk::sync(Path::new(layout::REPLACED))?),
    }
}

/// Writes both copies. What it replaces is kept aside if it is damaged, or holds other keys.
pub fn write(path: &str, content: &Content) -> Result<()> {
    make_folder(layout::SPARES)?;
    let (places, mut serial, mut kept) = ([PathBuf::from(path), spare(path)], 0, None);
    let holds_keys = [layout::KEYRING, layout::IDENTITY_KEY].contains(&path);
    for place in &places {
        match read_copy(path, place) {
            None => {}
            Some(Err(_)) => keep_aside(place)?,
            Some(Ok(old)) => {
                serial = serial.max(old.serial.unwrap_or(0));
                if holds_keys && old.content != *content && kept.as_ref() != Some(&old.content) {
                    keep_aside(place)?;
                }
                kept = Some(old.content);
            }
        }
    }
    let text = match content {
        Content::Json(fields) => stored::seal(fields.clone(), serial + 1),
        Content::Pem(pem) => pem.clone(),
    };
    disk::write_together(
        &places.each_ref().map(|it| (it.as_path(), text.as_bytes(), ROOT, 0o600)),
    )?;
    match content {
        Content::Json(fields) if path == layout::KEYRING => note_keyring(fields),
        _ => Ok(()),
    }
}

/// The cluster id and the generation of the newest keyring that this node has stored.
pub fn highest_keyring() -> Option<(String, u64)> {
    serde_json::from_str(&disk::read(layout::KEYRING_GENERATION).ok()??).ok()
}

/// Called after the keyring is written, so that the note is never ahead of it.
fn note_keyring(fields: &Fields) -> Result<()> {
    let Keyring { cluster_id, generation, .. } = Keyring::deserialize(Value::from(fields.clone()))?;
    if highest_keyring().is_some_and(|(id, noted)| id == cluster_id && noted >= generation) {
        return Ok(());
    }
    let note = serde_json::to_vec(&(cluster_id, generation))?;
    disk::write(layout::KEYRING_GENERATION, &note, ROOT, 0o644)
}

/// Writes both copies again from the one that counts.
pub fn mend(path: &str) -> Result<()> {
    read(path).0.map_or(Ok(()), |copy| write(path, &copy.content))
}

/// The spare goes first, or it would bring the file back.
pub fn remove(path: &str) -> Result<()> {
    disk::remove(spare(path)).and_then(|()| disk::remove(path))
}
