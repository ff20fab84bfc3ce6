//! Makes a cluster's secrets, and describes them without giving them away.

use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::digest;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::cert::Authority;
use ironkeel_core::model::layout;
use ironkeel_core::state::keyring::{EncryptionKey, FORMAT, Keyring, KeyringInfo, SignerInfo};
use rcgen::{KeyPair, RsaKeySize};

use crate::sign::new_authority;
use crate::{Result, inspect, random};

pub fn new_keyring(now: i64) -> Result<Keyring> {
    let cluster_id = hex::encode(random::<8>()?);
    let authority = |kind: Authority| {
        Ok((kind, new_authority(&format!("ironkeel {} {cluster_id}", kind.name()), now)?))
    };
    // RSA, since some services that accept a cluster's tokens know only RS256.
    let service_account = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_2048)?;
    let secret = || Ok::<_, crate::Error>(Secret::new(BASE64_STANDARD.encode(random::<32>()?)));
    Ok(Keyring {
        format: FORMAT,
        generation: 1,
        authorities: Authority::ALL.into_iter().map(authority).collect::<Result<_>>()?,
        service_account_key: Secret::new(service_account.serialize_pem()),
        service_account_public: service_account.public_key_pem(),
        encryption_keys: vec![EncryptionKey { name: "key1".to_owned(), secret: secret()? }],
        vip_key: secret()?,
        supplied: Default::default(),
        rotation: None,
        adoption: None,
        other_encryption: None,
        cluster_id,
    })
}

pub fn describe(keyring: &Keyring) -> Result<KeyringInfo> {
    let signers = keyring.authorities.iter().map(|(authority, signer)| {
        Ok((
            *authority,
            SignerInfo {
                cert: signer.cert.clone(),
                trust: signer.trust.clone(),
                info: inspect(&signer.cert)?,
            },
        ))
    });
    let digest = |path: &&str| Some(((*path).to_owned(), digest::of(keyring.file(path)?.expose())));
    Ok(KeyringInfo {
        cluster_id: keyring.cluster_id.clone(),
        generation: keyring.generation,
        digest: keyring.digest(),
        authorities: signers.collect::<Result<_>>()?,
        service_account_public: keyring.service_account_public.clone(),
        digests: layout::SECRET_FILES.iter().filter_map(digest).collect(),
        supplied: keyring.supplied.keys().cloned().collect(),
        api_certificate: keyring
            .file(layout::API_CERTIFICATE)
            .and_then(|pem| inspect(pem.expose()).ok()),
        adoption: keyring.adoption.as_ref().map(|it| it.stage),
        rotation: keyring.rotation.as_ref().map(|rotation| rotation.progress.clone()),
    })
}
