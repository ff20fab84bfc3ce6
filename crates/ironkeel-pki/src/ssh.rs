//! SSH host keys, made in memory so that no private key touches the operator's disk.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ironkeel_core::base::secret::Secret;
use pem::{EncodeConfig, LineEnding, Pem};

use crate::{Result, random};

const KIND: &str = "ssh-ed25519";

/// Each after its length.
fn fields(all: &[&[u8]]) -> Vec<u8> {
    all.iter().flat_map(|field| [&(field.len() as u32).to_be_bytes(), *field].concat()).collect()
}

/// The private key as sshd reads it, and the public one as a line of `known_hosts` has it.
pub fn new_host_key() -> Result<(Secret, String)> {
    let seed = random::<32>()?;
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| crate::Error::Crypto)?;
    let point = pair.public_key().as_ref();
    let public = fields(&[KIND.as_bytes(), point]);
    // Two equal check numbers, the key with no comment, and counted padding to eight bytes.
    let mut private = [&[0; 8][..], &public, &fields(&[&[&seed, point].concat(), b""])].concat();
    private.extend((1..=u8::MAX).take(private.len().next_multiple_of(8) - private.len()));
    let (no_cipher, one_key) = (fields(&[b"none", b"none", b""]), 1_u32.to_be_bytes());
    let file =
        [&b"openssh-key-v1\0"[..], &no_cipher, &one_key, &fields(&[&public, &private])].concat();
    let text = pem::encode_config(
        &Pem::new("OPENSSH PRIVATE KEY", file),
        EncodeConfig::new().set_line_ending(LineEnding::LF),
    );
    Ok((Secret::new(text), format!("{KIND} {}", BASE64_STANDARD.encode(public))))
}
