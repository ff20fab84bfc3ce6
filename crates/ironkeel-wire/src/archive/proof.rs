//! Tries a keyring's keys, so that no backup passes for good with a key that opens nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use crypto_secretbox::aead::{Aead, KeyInit};
use crypto_secretbox::{Nonce, XSalsa20Poly1305};
use ironkeel_core::state::backup::{self, SecretSample};
use ironkeel_core::state::keyring::{EncryptionKey, Keyring};
use ironkeel_pki::Key;

fn cipher(key: &EncryptionKey) -> Option<XSalsa20Poly1305> {
    XSalsa20Poly1305::new_from_slice(&BASE64_STANDARD.decode(key.secret.expose()).ok()?).ok()
}

/// Fails unless each private key belongs to its certificate or public key.
pub fn check_pairs(keyring: &Keyring) -> Result<()> {
    ironkeel_pki::describe(keyring)?;
    for (ca, signer) in &keyring.authorities {
        let fits = Key::from_pem(signer.key.expose()).is_ok_and(|key| key.matches(&signer.cert));
        ensure!(
            fits && signer.trust.contains(&signer.cert),
            "the key and the certificate of {} do not belong together",
            ca.name()
        );
    }
    ensure!(
        Key::from_pem(keyring.service_account_key.expose())
            .is_ok_and(|key| keyring.service_account_public.contains(&key.public_pem())),
        "the private and the public key for service accounts do not belong together"
    );
    for key in &keyring.encryption_keys {
        cipher(key).with_context(|| format!("the encryption key {} is malformed", key.name))?;
    }
    Ok(())
}

/// Decrypts each sample as the API server would, and says which ones stay closed, and why.
///
/// It fails if a key opens none of its own, or nothing opens at all: that is the keyring's fault,
/// where one closed Secret among open ones is the Secret's.
pub fn try_keys(keyring: &Keyring, samples: &[SecretSample]) -> Result<Vec<String>> {
    let (mut closed, mut works) = (Vec::new(), BTreeMap::new());
    for SecretSample { secret, value } in samples {
        let value = BASE64_STANDARD.decode(value)?;
        let is_own =
            |(name, _): (&str, _)| keyring.encryption_keys.iter().any(|key| key.name == name);
        // Until an adoption has written them all again, some are as kubeadm had them.
        if keyring.adoption.is_some() && !backup::encrypted_by(&value).is_some_and(is_own) {
            continue;
        }
        let Some((name, sealed)) = backup::encrypted_by(&value) else {
            closed.push(format!("the Secret {secret} is not encrypted as the cluster's are"));
            continue;
        };
        let Some(key) = keyring.encryption_keys.iter().find(|key| key.name == name) else {
            closed.push(format!("the Secret {secret} needs the key {name}, which is missing"));
            continue;
        };
        let opens = sealed.split_first_chunk::<24>().zip(cipher(key)).is_some_and(
            |((nonce, sealed), cipher)| cipher.decrypt(&Nonce::from(*nonce), sealed).is_ok(),
        );
        *works.entry(&key.name).or_insert(false) |= opens;
        if !opens {
            closed.push(format!("the key {name} does not decrypt the Secret {secret}"));
        }
    }
    if works.values().any(|works| !works) || (works.is_empty() && !closed.is_empty()) {
        bail!("{}", closed.join("; "));
    }
    Ok(closed)
}
