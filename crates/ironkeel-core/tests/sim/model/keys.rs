//! The steps that touch keys, certificates and the record, with the agent's own last checks.

use std::sync::Arc;

use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::yaml;
use ironkeel_core::model::cert::{Authority, BACKDATE_SECONDS, CertInfo, CertSpec, HeldCert, Leaf};
use ironkeel_core::model::layout;
use ironkeel_core::state::adoption::Encryption;
use ironkeel_core::state::keyring::{
    self, EncryptionKey, Keyring, KeyringInfo, Signer, SignerInfo,
};
use ironkeel_core::state::record::{Membership, Record};

use super::perform::Fuse;
use super::{Done, Sim, require};

/// A real keyring whose keys and certificates are just names, each ending in `id` and a line break.
pub(super) fn keyring(id: &str) -> Keyring {
    let signer = |authority: Authority| {
        let cert = format!("{} of {id}\n", authority.name());
        (authority, Signer { key: Secret::new(&cert), trust: cert.clone(), cert })
    };
    Keyring {
        format: keyring::FORMAT,
        cluster_id: id.to_owned(),
        generation: 1,
        authorities: Authority::ALL.map(signer).into(),
        service_account_key: Secret::new(id),
        service_account_public: format!("{id}\n"),
        encryption_keys: vec![EncryptionKey { name: "key1".to_owned(), secret: Secret::new(id) }],
        vip_key: Secret::new(id),
        supplied: Default::default(),
        rotation: None,
        adoption: None,
        other_encryption: None,
    }
}

/// The "digest" of the encryption config lists its keys, so that a process's stamp says which it has.
fn describe(keys: &Keyring) -> KeyringInfo {
    let signer = |(authority, Signer { cert, trust, .. }): (&Authority, &Signer)| {
        let info = CertInfo { key_id: cert.clone(), not_after: i64::MAX, ..CertInfo::default() };
        (*authority, SignerInfo { cert: cert.clone(), trust: trust.clone(), info })
    };
    let digest = |path: &str| match path {
        layout::ENCRYPTION_CONFIG => {
            let config = keys.file(path).and_then(|it| yaml::documents(it.expose()).ok()?.pop());
            let providers = Encryption::of(&config.expect("a config")).providers;
            let names = providers.iter().flat_map(|it| match it["secretbox"]["keys"].as_array() {
                Some(keys) => Vec::from_iter(keys.iter().filter_map(|key| key["secret"].as_str())),
                None => vec![super::adoption::PLAIN],
            });
            names.map(|name| format!("{name} ")).collect()
        }
        _ => keys.file(path).map(|secret| secret.expose().to_owned()).unwrap_or_default(),
    };
    KeyringInfo {
        cluster_id: keys.cluster_id.clone(),
        generation: keys.generation,
        digest: keys.digest(),
        authorities: keys.authorities.iter().map(signer).collect(),
        service_account_public: keys.service_account_public.clone(),
        digests: layout::SECRET_FILES.iter().map(|it| ((*it).to_owned(), digest(it))).collect(),
        rotation: keys.rotation.as_ref().map(|rotation| rotation.progress.clone()),
        adoption: keys.adoption.as_ref().map(|it| it.stage),
        ..KeyringInfo::default()
    }
}

impl Sim {
    pub(super) fn store_keys(&mut self, on: &str, keys: Keyring) {
        self.held(on).keyring = Some(describe(&keys));
        self.host(on).disk.keys = Some(Arc::new(keys));
    }

    fn belongs(&self, on: &str, id: Option<&str>) -> Done {
        let held = self.hosts[on].disk.held.cluster_id();
        require(held.is_none() || held == id, "this host already belongs to a cluster")
    }

    pub(super) fn create_keys(&mut self, on: &str) -> Done {
        self.belongs(on, None)?;
        let id = format!("id{}", self.serial());
        self.store_keys(on, keyring(&id));
        Ok(())
    }

    fn keys(&self, on: &str) -> Result<&KeyringInfo, &'static str> {
        self.hosts[on].disk.held.keyring.as_ref().ok_or("this node does not hold the keys")
    }

    pub(super) fn copy_keys(&mut self, on: &str, from: &str) -> Done {
        let keys = self.keys(from)?.clone();
        self.belongs(on, Some(&keys.cluster_id))?;
        self.held(on).keyring = Some(keys);
        self.host(on).disk.keys = self.hosts[from].disk.keys.clone();
        self.held(on).state.remove(layout::KEYRING);
        Ok(())
    }

    pub(super) fn enrol(&mut self, on: &str, membership: &Membership, fuse: &mut Fuse) -> Done {
        self.belongs(on, Some(&membership.cluster_id))?;
        self.held(on).membership = Some(membership.clone());
        fuse.burn()?;
        let identity = format!("key{}", self.serial());
        self.held(on).identity.get_or_insert(identity);
        self.host(on).wiped = false;
        Ok(())
    }

    pub(super) fn write_record(&mut self, on: &str, record: &Record) -> Done {
        self.belongs(on, Some(&record.cluster_id))?;
        let held = &mut self.held(on).record;
        require(
            held.as_ref().is_none_or(|it| it.generation <= record.generation),
            "a newer record",
        )?;
        *held = Some(record.clone());
        self.held(on).state.remove(layout::RECORD);
        Ok(())
    }

    pub(super) fn issue(&mut self, on: &str, signer: &str, leaf: Leaf, spec: &CertSpec) -> Done {
        let info = CertInfo {
            subject: spec.subject.clone(),
            usage: Some(spec.usage),
            key_id: String::new(),
            issuer_key_id: self.keys(signer)?.authorities[&spec.authority].info.key_id.clone(),
            not_before: self.unix_time() - BACKDATE_SECONDS,
            not_after: self.unix_time() + spec.lifetime_seconds,
        };
        let digest = self.serial().to_string();
        self.held(on).certs.insert(leaf, HeldCert { info, digest, fault: None });
        Ok(())
    }
}
