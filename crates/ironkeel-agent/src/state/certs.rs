//! A node's keys and certificates. Keys are made here and never leave.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use ironkeel_core::base::digest;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::cert::{
    self, Authority, CertInfo, CertSpec, HeldCert, Leaf, San, Subject, Usage,
};
use ironkeel_core::model::unit::ROOT;
use ironkeel_core::state::history::{Outcome, Run};
use ironkeel_core::state::keyring::Signer;
use ironkeel_pki::Key;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;

use crate::os::disk;
use crate::state::{self, history};

const KEY_MODE: u32 = 0o600;
const CERT_MODE: u32 = 0o644;

pub fn key(leaf: Leaf) -> Result<Option<Key>> {
    Ok(disk::read(leaf.key_path())?.and_then(|pem| Key::from_pem(&pem).ok()))
}

/// A certificate that an operator has signed gets a new key, so that a leaked one ends with it.
pub fn new_keys(leaves: &[Leaf], keys: &mut BTreeMap<Leaf, Key>) -> Result<BTreeMap<Leaf, String>> {
    *keys = leaves.iter().map(|leaf| Ok((*leaf, Key::generate()?))).collect::<Result<_>>()?;
    Ok(keys.iter().map(|(leaf, key)| (*leaf, key.public_pem())).collect())
}

pub fn sign_for_person(spec: &CertSpec, key: &str) -> Result<String> {
    let keyring = state::require_keyring()?;
    let signer = keyring.signer_for_people().context("the keyring lacks a CA")?;
    let cert = ironkeel_pki::sign_with(signer, spec, key, ironkeel_wire::system::now())?;
    let Subject { common_name, organization, more_groups, .. } = &spec.subject;
    let groups =
        Vec::from_iter(organization.iter().chain(more_groups).map(|it| format!(", in {it}")));
    let run = history::event(
        "kubeconfig",
        format!("{common_name}{}", groups.concat()),
        Outcome::Succeeded,
    );
    // A full disk must not stand between a person and the cluster.
    if let Err(error) =
        history::add(Run { expires: Some(ironkeel_pki::inspect(&cert)?.not_after), ..run })
    {
        tracing::warn!("the kubeconfig is not in the history: {error:#}");
    }
    Ok(cert)
}

/// A certificate and its key in one text, for a moment's use. It is never stored.
pub fn passing(signer: &Signer, spec: &CertSpec) -> Result<Secret> {
    let key = Key::generate()?;
    let cert =
        ironkeel_pki::sign_with(signer, spec, &key.public_pem(), ironkeel_wire::system::now())?;
    Ok(Secret::new(cert + key.pem().expose()))
}

/// As [`passing`], from the CA that signs at present.
pub fn passing_from_keyring(spec: &CertSpec) -> Result<Secret> {
    let keyring = state::require_keyring()?;
    passing(keyring.authorities.get(&spec.authority).context("the keyring lacks a CA")?, spec)
}

/// TLS for one connection to a controller's node service. Its certificate is made on the spot, so
/// it cannot be among those that have expired.
pub fn passing_server(
    name: &str,
    san: San,
    verifier: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig> {
    let subject =
        Subject { common_name: name.to_owned(), sans: [san].into(), ..Subject::default() };
    let spec = CertSpec {
        authority: Authority::ClusterCa,
        usage: Usage::Server,
        subject,
        lifetime_seconds: 3600,
    };
    let own = passing_from_keyring(&spec)?;
    let pem = own.expose().as_bytes();
    Ok(ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(pem)?],
            PrivateKeyDer::from_pem_slice(pem)?,
        )?)
}

/// The CAs in a trust file, if the node has it.
pub fn trusted(authority: Authority) -> Result<Vec<CertInfo>> {
    Ok(ironkeel_pki::inspect_all(&disk::read(authority.trust_path())?.unwrap_or_default()))
}

pub fn sign(requests: &[(CertSpec, String)]) -> Result<Vec<String>> {
    let keyring = state::require_keyring()?;
    requests
        .iter()
        .map(|(spec, key)| {
            Ok(ironkeel_pki::sign(&keyring, spec, key, ironkeel_wire::system::now())?)
        })
        .collect()
}

/// Each with its key, if that is among `keys`.
pub fn install(certs: &BTreeMap<Leaf, String>, keys: &BTreeMap<Leaf, Key>) -> Result<()> {
    certs.iter().try_for_each(|(leaf, pem)| {
        let (cert_path, key_path, key) =
            (leaf.cert_path(), leaf.key_path(), keys.get(leaf).map(Key::pem));
        let mut files = vec![(Path::new(&cert_path), pem.as_bytes(), ROOT, CERT_MODE)];
        files
            .extend(key.iter().map(|key| {
                (Path::new(&key_path), key.expose().as_bytes(), leaf.owner(), KEY_MODE)
            }));
        disk::write_together(&files)
    })
}

pub fn held(leaf: Leaf) -> Result<Option<HeldCert>> {
    let (pem, key_state) =
        match (disk::read(leaf.cert_path())?, disk::state(&leaf.key_path(), true)?) {
            (None, None) => return Ok(None),
            (pem, key_state) => (pem.unwrap_or_default(), key_state),
        };
    let info = ironkeel_pki::inspect(&pem);
    let fault = if info.is_err() {
        Some(cert::UNREADABLE)
    } else if !key(leaf)?.is_some_and(|key| key.matches(&pem)) {
        Some(cert::KEY_MISMATCH)
    } else if !key_state.is_some_and(|state| state.mode == KEY_MODE && state.owner == leaf.owner())
    {
        Some(cert::KEY_ACCESS)
    } else {
        None
    };
    Ok(Some(HeldCert {
        info: info.unwrap_or_else(|_| CertInfo::default()),
        digest: digest::of(&pem),
        fault: fault.map(str::to_owned),
    }))
}
