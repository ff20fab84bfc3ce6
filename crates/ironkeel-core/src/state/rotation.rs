//! Replacing the cluster's CAs and keys, in three phases. The keyring holds where it stands, so
//! any operator can go on. [`crate::plan`] decides when a phase is over.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::keyring::{EncryptionKey, Keyring, Signer};
use crate::base::secret::Secret;
use crate::model::cert::Authority;

/// A CA or key that can be rotated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    ClusterCa,
    EtcdCa,
    FrontProxyCa,
    ServiceAccount,
    EncryptionKey,
}

impl Target {
    pub const ALL: [Self; 5] = [
        Self::ClusterCa,
        Self::EtcdCa,
        Self::FrontProxyCa,
        Self::ServiceAccount,
        Self::EncryptionKey,
    ];

    pub fn authority(self) -> Option<Authority> {
        match self {
            Self::ClusterCa => Some(Authority::ClusterCa),
            Self::EtcdCa => Some(Authority::EtcdCa),
            Self::FrontProxyCa => Some(Authority::FrontProxyCa),
            Self::ServiceAccount | Self::EncryptionKey => None,
        }
    }

    /// The phase at whose end pods must start afresh, if they hold this.
    pub fn pods_restart_in(self) -> Option<Phase> {
        match self {
            // Before they meet a server of the new CA.
            Self::ClusterCa => Some(Phase::Trust),
            // Once there are new tokens to be had.
            Self::ServiceAccount => Some(Phase::Switch),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.authority() {
            Some(authority) => authority.name(),
            None if *self == Self::ServiceAccount => "service-account",
            None => "encryption-key",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// Old and new are accepted, and the old is used.
    Trust,
    /// Old and new are accepted, and the new is used.
    Switch,
    /// Only the new is accepted.
    Drop,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Trust => "trust",
            Self::Switch => "switch",
            Self::Drop => "drop",
        })
    }
}

/// The public side of a [`Rotation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RotationProgress {
    pub targets: BTreeSet<Target>,
    pub phase: Phase,
    /// When every node was shown to be in this phase. A pod that is older may not be.
    pub proved_at: Option<i64>,
}

impl RotationProgress {
    /// The command that goes on with it.
    pub fn command(&self) -> String {
        match self.targets.first().filter(|_| self.targets.len() == 1) {
            Some(target) => format!("ironkeel certs rotate {target}"),
            None => "ironkeel certs rotate all".to_owned(),
        }
    }
}

/// A rotation that is under way, with the old keys and the new.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rotation {
    pub progress: RotationProgress,
    /// Kept to the end, to prove that it is refused.
    pub old: KeyMaterial,
    pub new: KeyMaterial,
}

/// One set of what is being replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyMaterial {
    pub authorities: BTreeMap<Authority, Signer>,
    /// The private key and the public one.
    service_account: Option<(Secret, String)>,
    encryption: Vec<EncryptionKey>,
}

impl KeyMaterial {
    fn of(keys: &Keyring, targets: &BTreeSet<Target>) -> Self {
        let mut authorities = keys.authorities.clone();
        authorities.retain(|ca, _| targets.iter().any(|target| target.authority() == Some(*ca)));
        let mut encryption = keys.encryption_keys.clone();
        encryption.retain(|_| targets.contains(&Target::EncryptionKey));
        let service_account = targets
            .contains(&Target::ServiceAccount)
            .then(|| (keys.service_account_key.clone(), keys.service_account_public.clone()));
        Self { authorities, service_account, encryption }
    }
}

impl Rotation {
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        [&self.old, &self.new].into_iter().flat_map(|material| {
            let signers = material.authorities.values().map(|signer| &signer.key);
            signers
                .chain(material.service_account.iter().map(|(key, _)| key))
                .chain(material.encryption.iter().map(|key| &key.secret))
        })
    }
}

impl Keyring {
    /// Starts to replace `targets` with their likes in `fresh`. A CA that has `expired` is of use
    /// to nobody, and nothing runs that could learn the new one first, so it is replaced outright.
    pub fn begin_rotation(
        &mut self,
        targets: BTreeSet<Target>,
        fresh: &Self,
        expired: &[Authority],
    ) {
        let (mut old, mut new) =
            (KeyMaterial::of(self, &targets), KeyMaterial::of(fresh, &targets));
        let dead = new.authorities.iter().filter(|(ca, _)| expired.contains(ca));
        old.authorities.extend(dead.map(|(ca, signer)| (*ca, signer.clone())));
        // A stored Secret names its key, so a name is never used twice.
        for key in &mut new.encryption {
            key.name = format!("key{}", self.generation + 1);
        }
        // kubeadm's files hold the old keys.
        self.adoption = None;
        let progress = RotationProgress { targets, phase: Phase::Trust, proved_at: None };
        self.enter(Rotation { progress, old, new });
    }

    /// Notes that the phase is proved, or if that is noted, goes on to the next.
    pub fn advance_rotation(&mut self, now: i64) {
        let Some(mut rotation) = self.rotation.take() else { return };
        let progress = &mut rotation.progress;
        (progress.phase, progress.proved_at) = match (progress.phase, progress.proved_at) {
            (Phase::Drop, _) => return self.generation += 1,
            (phase, None) => (phase, Some(now)),
            (Phase::Trust, Some(_)) => (Phase::Switch, None),
            (Phase::Switch, Some(_)) => (Phase::Drop, None),
        };
        self.enter(*rotation);
    }

    fn enter(&mut self, rotation: Rotation) {
        let Rotation { progress, old, new } = &rotation;
        let (used, spare) = if progress.phase == Phase::Trust { (old, new) } else { (new, old) };
        // In one order throughout, so that a bundle changes only when its members do.
        let accepted = if progress.phase == Phase::Drop { vec![new] } else { vec![old, new] };
        for (ca, signer) in &used.authorities {
            let mut trust = Vec::from_iter(
                accepted.iter().filter_map(|it| Some(it.authorities.get(ca)?.cert.as_str())),
            );
            trust.dedup();
            self.authorities.insert(*ca, Signer { trust: trust.concat(), ..signer.clone() });
        }
        if let Some((key, _)) = &used.service_account {
            self.service_account_key = key.clone();
            self.service_account_public = accepted
                .iter()
                .filter_map(|it| Some(it.service_account.as_ref()?.1.as_str()))
                .collect();
        }
        if !used.encryption.is_empty() {
            let spare = spare.encryption.iter().filter(|_| progress.phase != Phase::Drop);
            self.encryption_keys = used.encryption.iter().chain(spare).cloned().collect();
        }
        self.generation += 1;
        self.rotation = Some(Box::new(rotation));
    }

    /// The CA for a person's certificate. It is the new one as soon as every node accepts that, so
    /// that one new kubeconfig lasts through the rest of a rotation.
    pub fn signer_for_people(&self) -> Option<&Signer> {
        let proved = self.rotation.as_ref().filter(|it| it.progress.proved_at.is_some());
        proved
            .and_then(|rotation| rotation.new.authorities.get(&Authority::ClusterCa))
            .or(self.authorities.get(&Authority::ClusterCa))
    }
}
