//! The cluster's own state on a node: membership, identity, record and keyring.

pub mod adoption;
pub mod certs;
pub mod history;
pub mod kubeadm;
pub mod lock;
pub mod stored;
pub mod trial;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::yaml;
use ironkeel_core::model::cert::Authority;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::ROOT;
use ironkeel_core::observed::Observation;
use ironkeel_core::observed::kubeadm::Keys;
use ironkeel_core::state::adoption::{Adoption, Encryption, Stage};
use ironkeel_core::state::keyring::{self, Keyring, Signer};
use ironkeel_core::state::record::{self, Membership, Record};
use ironkeel_core::state::rotation::{RotationProgress, Target};
use ironkeel_pki::Key;
use serde::Serialize;

use crate::os::disk;
use stored::{Content, load};

/// For a file that is not read again.
pub fn store_text(path: &str, text: &str) -> Result<()> {
    stored::make_folder(layout::STATE)?;
    disk::write(path, text.as_bytes(), ROOT, 0o600)
}

pub fn store(path: &str, value: &impl Serialize) -> Result<()> {
    stored::write(path, &Content::Json(serde_json::from_value(serde_json::to_value(value)?)?))
}

/// The node's state as far as it is sound, and what is wrong with the rest.
pub fn observe() -> Result<Observation> {
    let condition = |path: String| stored::read(&path).1.map(|condition| (path, condition));
    // Before the keyring, which is written before it.
    let highest_keyring = stored::highest_keyring();
    let keys = stored::sound(layout::KEYRING, keyring::FORMAT)?;
    Ok(Observation {
        membership: stored::sound(layout::MEMBERSHIP, record::FORMAT)?,
        identity: identity()?,
        highest_keyring,
        record: stored::sound(layout::RECORD, record::FORMAT)?,
        keyring: keys.as_ref().map(ironkeel_pki::describe).transpose()?,
        state: stored::all().filter_map(condition).collect(),
        ..Observation::default()
    })
}

/// The planner gives a `membership` only if the record lists this node's identity key under it.
pub fn mend(paths: &[String], membership: Option<&Membership>) -> Result<()> {
    membership.into_iter().try_for_each(|membership| store(layout::MEMBERSHIP, membership))?;
    stored::all().filter(|path| paths.contains(path)).try_for_each(|it| stored::mend(&it))
}

/// Whether Ironkeel has installed its units here, whatever has become of its state since.
pub fn has_units() -> bool {
    std::path::Path::new(&ironkeel_core::model::unit::Unit::IronkeelNode.path()).exists()
}

pub fn membership() -> Result<Option<Membership>> {
    load(layout::MEMBERSHIP, record::FORMAT)
}

pub fn record() -> Result<Option<Record>> {
    load(layout::RECORD, record::FORMAT)
}

pub fn keyring() -> Result<Option<Keyring>> {
    load(layout::KEYRING, keyring::FORMAT)
}

pub fn require_keyring() -> Result<Keyring> {
    keyring()?.context("this node does not hold the cluster's keys")
}

pub fn identity_key() -> Result<Option<Key>> {
    match stored::read(layout::IDENTITY_KEY).0.map(|copy| copy.content) {
        Some(Content::Pem(pem)) => Ok(Some(Key::from_pem(&pem)?)),
        _ => Ok(None),
    }
}

pub fn identity() -> Result<Option<String>> {
    Ok(identity_key()?.map(|key| key.public_pem()))
}

/// The planner has checked all this. It is checked again here since a mistake would lose a cluster.
/// Gives the state that the node holds.
fn ensure_cluster(id: Option<&str>) -> Result<Observation> {
    let state = observe()?;
    let held = state.cluster_id();
    ensure!(
        held.is_none() || held == id,
        "this host already belongs to cluster {}",
        held.unwrap_or_default()
    );
    Ok(state)
}

fn fresh_keys(own: BTreeMap<Authority, Signer>) -> Result<Keyring> {
    let mut keys = ironkeel_pki::new_keyring(ironkeel_wire::system::now())?;
    keys.authorities.extend(own);
    Ok(keys)
}

pub fn create_keys(own: BTreeMap<Authority, Signer>) -> Result<()> {
    ensure_cluster(None)?;
    store(layout::KEYRING, &fresh_keys(own)?)
}

pub fn adopt_keys(found: Keys) -> Result<()> {
    ensure_cluster(None)?;
    let mut keys = fresh_keys(found.authorities)?;
    (keys.service_account_key, keys.service_account_public) =
        found.service_account.context("no control plane node has the key for service accounts")?;
    let config = found.encryption_config.map(|it| yaml::documents(it.expose())).transpose();
    let config =
        config.map_err(anyhow::Error::msg)?.and_then(|mut it| it.pop()).unwrap_or_default();
    let Encryption { providers, others } = Encryption::of(&config);
    let secret =
        |list: Vec<serde_json::Value>| Secret::new(serde_json::Value::from(list).to_string());
    // A stored Secret names its key, and kubeadm's may be called key1 too.
    keys.encryption_keys
        .iter_mut()
        .for_each(|key| key.name = format!("ironkeel-{}", keys.cluster_id));
    keys.other_encryption = (!others.is_empty()).then(|| secret(others));
    keys.adoption = Some(Adoption { stage: Stage::TakingOver, providers: secret(providers) });
    store(layout::KEYRING, &keys)
}

pub fn advance_adoption(stage: Option<Stage>) -> Result<()> {
    let mut keys = require_keyring()?;
    let adoption = keys.adoption.take().context("the keyring holds no adoption")?;
    keys.adoption = stage.map(|stage| Adoption { stage, ..adoption });
    keys.generation += 1;
    store(layout::KEYRING, &keys)
}

pub fn supply_keys(secrets: BTreeMap<String, Option<Secret>>) -> Result<()> {
    let mut keys = require_keyring()?;
    let mut held = std::mem::take(&mut keys.supplied);
    for (path, secret) in secrets {
        keys.supplied.extend(secret.or(held.remove(&path)).map(|secret| (path, secret)));
    }
    keys.generation += 1;
    store(layout::KEYRING, &keys)
}

pub fn begin_rotation(targets: BTreeSet<Target>, own: BTreeMap<Authority, Signer>) -> Result<()> {
    let mut keys = require_keyring()?;
    ensure!(keys.rotation.is_none(), "a rotation is under way");
    let is_settled = keys.adoption.as_ref().is_none_or(|it| it.stage == Stage::Adopted);
    ensure!(is_settled, "the adoption is not finished");
    let mut expired = ironkeel_pki::describe(&keys)?.authorities;
    expired.retain(|_, signer| signer.info.not_after < ironkeel_wire::system::now());
    keys.begin_rotation(targets, &fresh_keys(own)?, &Vec::from_iter(expired.into_keys()));
    store(layout::KEYRING, &keys)
}

pub fn advance_rotation(from: &RotationProgress) -> Result<()> {
    let mut keys = require_keyring()?;
    let stands = keys.rotation.as_ref().is_some_and(|rotation| rotation.progress == *from);
    ensure!(stands, "the rotation is no longer where the plan found it");
    keys.advance_rotation(ironkeel_wire::system::now());
    store(layout::KEYRING, &keys)
}

/// This node's name in the cluster.
pub fn node_name() -> Result<String> {
    Ok(membership()?.context("this node has not joined")?.node)
}

pub fn require_record() -> Result<Record> {
    record()?.context("this node has no record")
}

pub fn write_keyring(new: &Keyring) -> Result<()> {
    ensure!(
        ensure_cluster(Some(&new.cluster_id))?.keyring.is_none_or(|held| held.generation
            <= new.generation
            || held.cluster_id != new.cluster_id),
        "this node holds newer keys"
    );
    store(layout::KEYRING, new)
}

pub fn write_record(new: &Record) -> Result<()> {
    ensure!(
        ensure_cluster(Some(&new.cluster_id))?.record.is_none_or(|held| held.generation
            <= new.generation
            || held.cluster_id != new.cluster_id),
        "this node holds a newer record"
    );
    store(layout::RECORD, new)
}

pub fn enrol(membership: &Membership) -> Result<()> {
    ensure_cluster(Some(&membership.cluster_id))?;
    store(layout::MEMBERSHIP, membership)?;
    if identity()?.is_none() {
        let pem = Key::generate()?.pem().expose().to_owned();
        stored::write(layout::IDENTITY_KEY, &Content::Pem(pem))?;
    }
    Ok(())
}
