//! Unattended renewal: when a node asks, and what a controller may sign for it.

use serde::{Deserialize, Serialize};

use super::quorum;
use crate::model::cert::{CertInfo, HeldCert};
use crate::model::unit::Unit;

/// An API server makes a certificate for calls to itself as it starts, which may last only a year.
pub const API_SERVER_MOST_UPTIME: u64 = 300 * 86_400;

/// From half its life on, which leaves long for a failure to be noticed. One that ends with its
/// CA cannot be bettered, and one that is damaged or foreign is for a person to look at.
pub fn is_due(held: &HeldCert, trusted: &[CertInfo], now: i64) -> bool {
    let info = &held.info;
    held.fault.is_none()
        && info.lifetime() > 0
        && info.not_after - now < info.lifetime() / 2
        && trusted.iter().any(|ca| ca.key_id == info.issuer_key_id && ca.not_after > info.not_after)
}

/// How new a controller's record and keyring are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generations {
    pub record: u64,
    pub keyring: u64,
}

/// Whether a controller may sign, given what the others with a say answered. Every change reaches a
/// majority, so one that was away while a node was removed is sure to hear of it.
pub fn may_sign(own: Generations, others: &[Option<Generations>]) -> Result<(), String> {
    let silent = others.iter().filter(|answer| answer.is_none()).count();
    if others.iter().flatten().any(|it| it.record > own.record || it.keyring > own.keyring) {
        Err("it has missed a change: run `ironkeel apply`".to_owned())
    } else if silent >= quorum::majority(others.len() + 1) {
        Err("it hears from too few other control plane nodes to trust its record".to_owned())
    } else {
        Ok(())
    }
}

/// Whether `unit` is restarted for a renewed certificate. Kubernetes' programs reread theirs, but
/// may keep a connection on the old one for five minutes. etcd and the node service read theirs for
/// each connection, and the restart of an only API server would be an outage.
pub fn restarts(unit: Unit, controllers: usize) -> bool {
    match unit {
        Unit::Etcd | Unit::IronkeelNode => false,
        Unit::KubeApiserver => controllers > 1,
        _ => true,
    }
}

#[test]
fn a_leaf_is_due_from_half_its_life_unless_its_ca_ends_with_it() {
    let info = CertInfo {
        issuer_key_id: "a".into(),
        not_before: -crate::model::cert::BACKDATE_SECONDS,
        not_after: 100,
        ..CertInfo::default()
    };
    let held = HeldCert { info, digest: String::new(), fault: None };
    let ca = |key_id: &str, not_after| {
        [CertInfo { key_id: key_id.into(), not_after, ..CertInfo::default() }]
    };
    assert_eq!([50, 51, 500].map(|now| is_due(&held, &ca("a", 900), now)), [false, true, true]);
    assert!(!is_due(&held, &ca("a", 100), 60) && !is_due(&held, &ca("b", 900), 60));
}

#[test]
fn a_controller_signs_only_while_it_cannot_have_missed_a_change() {
    let at = |record, keyring| Some(Generations { record, keyring });
    let signs = |others: &[_]| may_sign(Generations { record: 5, keyring: 2 }, others).is_ok();
    assert!(signs(&[]) && signs(&[None]) && signs(&[at(4, 2), None]));
    assert!(!signs(&[None, None]) && !signs(&[at(5, 2), at(6, 2)]) && !signs(&[at(5, 3)]));
    assert!(!signs(&[at(5, 2), None, None, None]));
}
