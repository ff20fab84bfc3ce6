//! The steps that touch keys, certificates and the record, with the agent's own last checks.

use ironkeel_core::model::cert::{Authority, BACKDATE_SECONDS, CertInfo, CertSpec, HeldCert, Leaf};
use ironkeel_core::model::layout;
use ironkeel_core::state::keyring::{KeyringInfo, SignerInfo};
use ironkeel_core::state::record::{Membership, Record};

use super::perform::Fuse;
use super::{Done, Sim, require};

impl Sim {
    fn belongs(&self, on: &str, id: Option<&str>) -> Done {
        let held = self.hosts[on].disk.held.cluster_id();
        require(held.is_none() || held == id, "this host already belongs to a cluster")
    }

    pub(super) fn create_keys(&mut self, on: &str) -> Done {
        self.belongs(on, None)?;
        let id = format!("id{}", self.serial());
        let signer = |authority: Authority| {
            let key_id = format!("{} of {id}", authority.name());
            let info =
                CertInfo { key_id: key_id.clone(), not_after: i64::MAX, ..CertInfo::default() };
            (authority, SignerInfo { cert: key_id.clone(), trust: key_id, info })
        };
        self.held(on).keyring = Some(KeyringInfo {
            cluster_id: id.clone(),
            generation: 1,
            authorities: Authority::ALL.map(signer).into(),
            service_account_public: id.clone(),
            digests: layout::SECRET_FILES
                .iter()
                .map(|path| ((*path).to_owned(), id.clone()))
                .collect(),
            ..KeyringInfo::default()
        });
        Ok(())
    }

    fn keys(&self, on: &str) -> Result<&KeyringInfo, &'static str> {
        self.hosts[on].disk.held.keyring.as_ref().ok_or("this node does not hold the keys")
    }

    pub(super) fn copy_keys(&mut self, on: &str, from: &str) -> Done {
        let keys = self.keys(from)?.clone();
        self.belongs(on, Some(&keys.cluster_id))?;
        self.held(on).keyring = Some(keys);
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
