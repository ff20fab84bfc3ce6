//! Writes an archive.

use std::io::Write;

use age::secrecy::ExposeSecret;
use age::stream::StreamWriter;
use anyhow::{Result, anyhow};
use ironkeel_core::base::secret::Secret;

use super::{CONFIG, Contents, HISTORY, KEYRING, MANIFEST, RECORD, SNAPSHOT, SnapshotCheck};

const BLOCK: u64 = 512;
/// That of the stock program. Left to itself, age would make it as weak as this machine is slow.
const SCRYPT_WORK: u8 = 18;

/// A new key: the text of its file as `age-keygen` writes it, and its public key.
#[allow(deprecated, reason = "every version of the stock program reads X25519")]
pub fn new_key() -> (Secret, String) {
    let key = age::x25519::Identity::generate();
    let public = key.to_public().to_string();
    (Secret::new(format!("# public key: {public}\n{}\n", key.to_string().expose_secret())), public)
}

/// What an archive is encrypted to.
pub struct Encryption(Vec<Box<dyn age::Recipient + Send + Sync>>);

impl Encryption {
    pub fn passphrase(passphrase: &Secret) -> Self {
        let mut recipient = age::scrypt::Recipient::new(passphrase.expose().to_owned().into());
        recipient.set_work_factor(SCRYPT_WORK);
        Self(vec![Box::new(recipient)])
    }

    /// The error never quotes a key, which may be a private one by mistake.
    #[allow(deprecated, reason = "X25519 is what `age-keygen` makes")]
    pub fn recipients(keys: &[String]) -> Result<Self> {
        let parse =
            |(index, key): (usize, &String)| -> Result<Box<dyn age::Recipient + Send + Sync>> {
                match (key.parse::<age::x25519::Recipient>(), key.parse::<age::pq::Recipient>()) {
                    (Ok(classic), _) => Ok(Box::new(classic)),
                    (_, Ok(post_quantum)) => Ok(Box::new(post_quantum)),
                    (Err(why), _) => {
                        Err(anyhow!("recipient {} is not a public key of age: {why}", index + 1))
                    }
                }
            };
        let lock = Self(keys.iter().enumerate().map(parse).collect::<Result<_>>()?);
        // Some kinds cannot be mixed.
        lock.encryptor()?;
        Ok(lock)
    }

    /// Encrypts what is written into `output`. It is whole only after its own `finish`.
    pub fn wrap<W: Write>(&self, output: W) -> Result<StreamWriter<W>> {
        Ok(self.encryptor()?.wrap_output(output)?)
    }

    fn encryptor(&self) -> Result<age::Encryptor> {
        Ok(age::Encryptor::with_recipients(self.0.iter().map(|it| &**it as &dyn age::Recipient))?)
    }
}

/// Writes the tar file.
pub struct Packer<W> {
    stream: W,
    check: SnapshotCheck,
    snapshot_bytes: u64,
}

fn padding(bytes: u64) -> Vec<u8> {
    vec![0; (bytes.next_multiple_of(BLOCK) - bytes) as usize]
}

impl<W: Write> Packer<W> {
    /// Writes all that comes before the snapshot.
    pub fn new(mut stream: W, contents: &Contents) -> Result<Self> {
        let Contents { manifest, config, record, keyring, history } = contents;
        let header = |name: &str, bytes: u64| -> Result<tar::Header> {
            let mut header = tar::Header::new_gnu();
            header.set_path(name)?;
            header.set_size(bytes);
            header.set_mode(0o600);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(manifest.taken.cast_unsigned());
            header.set_cksum();
            Ok(header)
        };
        for (name, text) in [
            (MANIFEST, serde_json::to_string_pretty(manifest)? + "\n"),
            (CONFIG, config.clone()),
            (RECORD, serde_json::to_string_pretty(record)? + "\n"),
            (KEYRING, serde_json::to_string_pretty(keyring)? + "\n"),
            (HISTORY, serde_json::to_string(history)? + "\n"),
        ] {
            let bytes = text.len() as u64;
            stream.write_all(
                &[header(name, bytes)?.as_bytes(), text.as_bytes(), &padding(bytes)].concat(),
            )?;
        }
        let snapshot_bytes = manifest.snapshot.bytes;
        stream.write_all(header(SNAPSHOT, snapshot_bytes)?.as_bytes())?;
        Ok(Self { stream, check: SnapshotCheck::new(snapshot_bytes), snapshot_bytes })
    }

    /// Takes the next piece of the snapshot.
    pub fn add(&mut self, piece: &[u8]) -> Result<()> {
        self.check.update(piece);
        Ok(self.stream.write_all(piece)?)
    }

    /// Fails unless the snapshot was whole. What was written is then no archive that opens.
    pub fn finish(mut self) -> Result<W> {
        self.check.finish()?;
        self.stream.write_all(&padding(self.snapshot_bytes))?;
        self.stream.write_all(&[0; 2 * BLOCK as usize])?;
        Ok(self.stream)
    }
}
