//! Opens an archive, and reads all of it before any of it is used.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use age::DecryptError;
use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::read::GzDecoder;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::state::backup::{self, ArchiveManifest};
use ironkeel_core::state::keyring::{self, Keyring};
use ironkeel_core::state::record;
use ironkeel_core::state::stored::read_versioned;
use serde::de::DeserializeOwned;

use super::{
    CONFIG, Contents, HISTORY, KEYRING, MANIFEST, RECORD, SNAPSHOT, SnapshotCheck, check_pairs,
};
use crate::system::CHUNK;

const LARGEST_TEXT: u64 = 32_000_000;
/// It takes 4 GB of memory. The stock program stops here too.
const MOST_SCRYPT_WORK: u8 = 22;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// In the first page of etcd's database, after that page's header of 16 bytes.
const BBOLT_MAGIC: [u8; 4] = 0xED0C_DAED_u32.to_le_bytes();

pub trait Stream: Read + Seek {}
impl<T: Read + Seek> Stream for T {}

/// What may open an archive.
#[derive(Default)]
pub struct Keys {
    pub passphrase: Option<Secret>,
    identities: Vec<Box<dyn age::Identity + Send + Sync>>,
}

impl Keys {
    /// Adds those of a file that `age-keygen` wrote.
    pub fn add_identities(&mut self, text: &Secret) -> Result<()> {
        let lines = Vec::from_iter(text.expose().lines().map(str::trim)).join("\n");
        let found = age::IdentityFile::from_buffer(lines.as_bytes())?.into_identities()?;
        ensure!(!found.is_empty(), "it holds no private key of age");
        self.identities.extend(found);
        Ok(())
    }

    fn unlock(&self, file: Box<dyn Stream>) -> Result<Box<dyn Stream>> {
        let decryptor =
            age::Decryptor::new_buffered(BufReader::new(file)).map_err(|error| match error {
                DecryptError::UnknownFormat => {
                    anyhow!("it is in a format of age that this Ironkeel does not know")
                }
                _ => anyhow!(
                    "it does not begin as a file of age does: it is cut, altered or no backup"
                ),
            })?;
        let (opened, wrong) = match (decryptor.is_scrypt(), &self.passphrase) {
            (true, None) => bail!(
                "it is encrypted with a passphrase, and IRONKEEL_BACKUP_PASSPHRASE is not set"
            ),
            (true, Some(passphrase)) => {
                let mut identity =
                    age::scrypt::Identity::new(passphrase.expose().to_owned().into());
                identity.set_max_work_factor(MOST_SCRYPT_WORK);
                (
                    decryptor.decrypt([&identity as &dyn age::Identity].into_iter()),
                    "the passphrase is wrong",
                )
            }
            (false, _) if self.identities.is_empty() => {
                bail!("it is encrypted to a key of age, and no `--identity` is given")
            }
            (false, _) => {
                let identities = self.identities.iter().map(|it| &**it as &dyn age::Identity);
                (decryptor.decrypt(identities), "it is encrypted to another key")
            }
        };
        let opened = opened.map_err(|error| match error {
            DecryptError::NoMatchingKeys | DecryptError::DecryptionFailed => {
                anyhow!("{wrong}, or its header was altered")
            }
            _ => anyhow!("its header is damaged"),
        })?;
        Ok(Box::new(opened))
    }
}

pub struct Archive {
    pub contents: Contents,
    stream: Box<dyn Stream>,
    is_compressed: bool,
    snapshot_at: u64,
}

/// Texts by name, and where the snapshot is with its size.
type Listing = (BTreeMap<String, String>, Option<(u64, u64)>);

/// The first bytes, or all if there are fewer.
fn head(stream: &mut impl Stream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.by_ref().take(20).read_to_end(&mut head)?;
    stream.rewind().map(|()| head)
}

fn plain_file(path: &Path) -> Result<File> {
    ensure!(path.metadata()?.is_file(), "it is not a plain file");
    Ok(File::open(path)?)
}

/// Whether it is what `etcdctl snapshot save` writes, with nothing around it.
pub fn is_bare_snapshot(path: &Path) -> bool {
    let head = plain_file(path).and_then(|mut file| Ok(head(&mut file)?));
    head.is_ok_and(|head| head.get(16..) == Some(&BBOLT_MAGIC))
}

/// The keys of a local backup, for which only its start is read.
pub fn local_keyring(path: &Path) -> Result<Keyring> {
    let mut tar = tar::Archive::new(GzDecoder::new(File::open(path)?));
    for entry in tar.entries()? {
        let entry = entry?;
        if entry.path()? == Path::new(KEYRING) {
            let text = io::read_to_string(entry.take(LARGEST_TEXT))?;
            return read_versioned(&text, keyring::FORMAT).map_err(anyhow::Error::msg);
        }
    }
    bail!("it has no {KEYRING}")
}

fn tar_in<'a>(stream: &'a mut Box<dyn Stream>, is_compressed: bool) -> Box<dyn Read + 'a> {
    if is_compressed { Box::new(GzDecoder::new(stream)) } else { Box::new(stream) }
}

impl Archive {
    pub fn open(path: &Path, keys: &Keys) -> Result<Self> {
        Self::read(Box::new(plain_file(path)?), keys)
    }

    /// A bare snapshot, with `contents` that come from elsewhere.
    pub fn around(path: &Path, contents: Contents) -> Result<Self> {
        let mut file = plain_file(path)?;
        check_snapshot(&mut file, contents.manifest.snapshot.bytes)?;
        Ok(Self { contents, stream: Box::new(file), is_compressed: false, snapshot_at: 0 })
    }

    /// An encrypted archive, or a local backup.
    pub fn read(mut stream: Box<dyn Stream>, keys: &Keys) -> Result<Self> {
        let is_compressed = head(&mut stream)?.starts_with(&GZIP_MAGIC);
        if !is_compressed {
            stream = keys.unlock(stream)?;
        }
        let mut tar = tar_in(&mut stream, is_compressed);
        let listing = list(&mut tar);
        // age and gzip vouch for the end of a file only once that is reached.
        let whole = io::copy(&mut tar, &mut io::sink());
        drop(tar);
        let (mut texts, snapshot) = match listing {
            _ if whole.is_err() => bail!("it is cut short or altered"),
            Err(error) if error.is::<io::Error>() => bail!("it is cut short, altered or no backup"),
            listing => listing?,
        };
        let manifest: ArchiveManifest = parse(&texts, MANIFEST, backup::FORMAT)?;
        let (snapshot_at, bytes) = snapshot.with_context(|| format!("it has no {SNAPSHOT}"))?;
        let contents = Contents {
            record: parse(&texts, RECORD, record::FORMAT)?,
            keyring: parse(&texts, KEYRING, keyring::FORMAT)?,
            config: texts.remove(CONFIG).unwrap_or_default(),
            // No restore hangs on it.
            history: texts
                .get(HISTORY)
                .and_then(|it| serde_json::from_str(it).ok())
                .unwrap_or_default(),
            manifest,
        };
        let Contents { manifest, record, keyring, .. } = &contents;
        let ids = [&record.cluster_id, &keyring.cluster_id];
        ensure!(
            ids == [&manifest.cluster_id; 2] && bytes == manifest.snapshot.bytes,
            "its parts are not of one backup"
        );
        check_pairs(keyring).context("its keys are damaged")?;
        Ok(Self { contents, stream, is_compressed, snapshot_at })
    }

    pub fn snapshot(&mut self) -> Result<impl Read> {
        let sought = if self.is_compressed { 0 } else { self.snapshot_at };
        self.stream.seek(SeekFrom::Start(sought))?;
        let mut tar = tar_in(&mut self.stream, self.is_compressed);
        io::copy(&mut tar.by_ref().take(self.snapshot_at - sought), &mut io::sink())?;
        Ok(tar.take(self.contents.manifest.snapshot.bytes))
    }
}

fn check_snapshot(mut snapshot: impl Read, bytes: u64) -> Result<()> {
    let (mut check, mut buffer) = (SnapshotCheck::new(bytes), vec![0; CHUNK]);
    while let length @ 1.. = snapshot.read(&mut buffer)? {
        check.update(&buffer[..length]);
    }
    check.finish()
}

fn parse<T: DeserializeOwned>(
    texts: &BTreeMap<String, String>,
    name: &str,
    format: u32,
) -> Result<T> {
    let text = texts.get(name).with_context(|| format!("it has no {name}, so it is no backup"))?;
    read_versioned(text, format).map_err(|why| anyhow!("{name}: {why}"))
}

fn list(stream: impl Read) -> Result<Listing> {
    let (mut texts, mut snapshot) = (BTreeMap::new(), None);
    for entry in tar::Archive::new(stream).entries()? {
        let entry = entry?;
        let name = entry.path()?.to_string_lossy().trim_start_matches("./").to_owned();
        if name == SNAPSHOT {
            let bytes = entry.size();
            snapshot = Some((entry.raw_file_position(), bytes));
            check_snapshot(entry, bytes)?;
        } else if [MANIFEST, CONFIG, RECORD, KEYRING, HISTORY].contains(&name.as_str()) {
            texts.insert(name, io::read_to_string(entry.take(LARGEST_TEXT))?);
        }
    }
    Ok((texts, snapshot))
}
