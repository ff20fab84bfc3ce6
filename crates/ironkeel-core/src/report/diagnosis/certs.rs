//! Certificates: those on disk, and those that programs really serve.

use std::collections::BTreeMap;

use super::files::{APPLY, trusting};
use super::fold::{Faults, Part};
use super::{Case, Subject, host};
use crate::base::text::{count, date, list};
use crate::finding::{Finding, Id, Severity};
use crate::model::cert::{self, CertInfo, CertSpec, Leaf, San};
use crate::model::layout;
use crate::model::unit::Unit;

/// The finding's id, its severity, and what is said of the certificate.
type Flaw = (Id, Severity, String);

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    // A node whose clock is wrong must not make good certificates look bad.
    let now = case.evidence.taken + host::consensus(case) / 1000;
    let signers = case.survey.keyring.map(|(_, keys)| &keys.authorities);
    for finding in crate::report::lifetime::findings(case.survey, now) {
        let id = finding.id;
        let fault = faults.add(finding);
        if id == Id::CaExpired {
            fault.breaks(case.members().map(|host| Part::Trust(host.name)));
        } else if id == Id::RestoreUnfinished {
            fault.breaks(case.members().map(|host| Part::Host(host.name)));
        }
    }

    for host in case.members() {
        let Some(comparison) = case.evidence.comparisons.get(host.name) else { continue };
        let mut flawed = BTreeMap::<(Severity, Id), Vec<(Leaf, String)>>::new();
        for (leaf, spec) in &comparison.certs {
            let signer =
                signers.and_then(|all| all.get(&spec.authority)).map(|signer| &signer.info);
            if let Some((id, severity, what)) = flaw(host, *leaf, spec, signer, now) {
                flawed.entry((severity, id)).or_default().push((*leaf, what));
            }
        }
        for ((severity, id), leaves) in flawed {
            let finding = Finding { severity, ..describe(host, id, &leaves) };
            let fault = faults.add(finding.fix(APPLY));
            if id != Id::CertificateExpiring
                && (severity == Severity::Error || id != Id::CertificateNames)
            {
                fault.follows(
                    [Part::Trust(host.name)].into_iter().filter(|_| id == Id::CertificateExpired),
                );
                fault
                    .breaks(leaves.iter().flat_map(|(leaf, _)| users(host, *leaf)))
                    .breaks([Part::Trust(host.name)]);
            }
        }
    }
}

/// The part of [`judge`] that needs no spec: a certificate and a key that no program can load.
pub fn judge_pairs<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for host in case.members() {
        let mut held = host.found.certs.iter();
        if let Some((leaf, _)) =
            held.find(|(_, it)| it.fault.as_deref() == Some(cert::KEY_MISMATCH))
        {
            let what = format!("does not match {}", leaf.key_path());
            faults.add(describe(host, Id::KeyMismatch, &[(*leaf, what)]));
        }
    }
}

fn users(host: Subject, leaf: Leaf) -> Vec<Part> {
    match leaf {
        // The trust bundles went with the folder, and nearly every unit reads one.
        _ if host.found.certs.is_empty() => {
            trusting(host).chain(host.node.runs(Unit::Etcd).then_some(Part::Quorum)).collect()
        }
        Leaf::EtcdPeer | Leaf::EtcdServer | Leaf::EtcdClient => {
            vec![host.unit(Unit::Etcd), Part::Quorum]
        }
        Leaf::Apiserver => vec![host.unit(Unit::KubeApiserver), host.unit(Unit::IronkeelNode)],
        Leaf::KubeletClient => vec![host.unit(Unit::Kubelet), Part::Ready(host.name)],
        _ => Vec::from_iter(leaf.profile().unit.map(|unit| host.unit(unit))),
    }
}

fn describe(host: Subject, id: Id, leaves: &[(Leaf, String)]) -> Finding {
    let name = host.name;
    match leaves {
        _ if host.found.certs.is_empty() => host
            .error(id, format!("{} on {name} is gone or empty", layout::PKI))
            .cause("what runs there keeps its certificates only until it restarts"),
        [(leaf, what)] => host
            .error(id, format!("{} on {name} {what}", leaf.cert_path()))
            .cause(format!("it is needed so that {}", leaf.profile().purpose)),
        _ => {
            let lines: Vec<_> = leaves
                .iter()
                .map(|(leaf, what)| format!("{}.crt {what}", leaf.profile().stem))
                .collect();
            host.error(
                id,
                format!("{} on {name} must be replaced", count(leaves.len(), "certificate")),
            )
            .cause(lines.join("\n"))
        }
    }
}

fn flaw(
    host: Subject,
    leaf: Leaf,
    spec: &CertSpec,
    signer: Option<&CertInfo>,
    now: i64,
) -> Option<Flaw> {
    let error = |id, what: &str| Some((id, Severity::Error, what.to_owned()));
    let Some(held) =
        host.found.certs.get(&leaf).filter(|held| held.fault.as_deref() != Some(cert::UNREADABLE))
    else {
        return error(Id::CertificateMissing, "is missing or unreadable");
    };
    if held.fault.as_deref() == Some(cert::KEY_MISMATCH) {
        return error(Id::KeyMismatch, &format!("does not match {}", leaf.key_path()));
    }
    let on_disk = content_flaw(host, &held.info, spec, signer, now);
    let served = host
        .exam
        .served
        .get(&leaf)
        .filter(|served| **served != held.info)
        .and_then(|served| content_flaw(host, served, spec, signer, now));
    let served =
        served.filter(|(_, severity, _)| *severity == Severity::Error).map(|(.., what)| {
            (
                Id::CertificateStale,
                Severity::Error,
                format!("is not the one that is served, which {what}"),
            )
        });
    let access = held.fault.as_ref().map(|_| {
        (
            Id::KeyAccess,
            Severity::Warning,
            format!("has a key that lacks the owner {} or the mode 0600", leaf.owner()),
        )
    });
    [on_disk, served, access].into_iter().flatten().min_by_key(|(_, severity, _)| *severity)
}

fn content_flaw(
    host: Subject,
    info: &CertInfo,
    spec: &CertSpec,
    signer: Option<&CertInfo>,
    now: i64,
) -> Option<Flaw> {
    let lacking: Vec<&San> = spec.subject.sans.difference(&info.subject.sans).collect();
    let names =
        |severity| (Id::CertificateNames, severity, format!("is not valid for {}", list(&lacking)));
    let error = |id, what: String| (id, Severity::Error, what);
    let is_vital =
        |san: &&San| matches!(san, San::Ip(ip) if *ip == host.node.address || ip.is_loopback());
    let (subject, wanted) = (&info.subject, &spec.subject);
    let is_itself = subject.common_name == wanted.common_name
        && subject.organization == wanted.organization
        && info.usage == Some(spec.usage);
    Some(if signer.is_some_and(|signer| signer.key_id != info.issuer_key_id) {
        error(Id::CertificateForeign, format!("is not signed by {}", spec.authority.name()))
    } else if info.not_after < now {
        error(Id::CertificateExpired, format!("expired at {}", date(info.not_after)))
    } else if info.not_before > now {
        error(Id::CertificateEarly, format!("is not valid until {}", date(info.not_before)))
    } else if lacking.iter().any(is_vital) {
        names(Severity::Error)
    } else if !is_itself {
        let name = &subject.common_name;
        error(Id::CertificateSubject, format!("speaks for `{name}`, or has a wrong group or usage"))
    } else if !lacking.is_empty() {
        // As after an edit of the file that is not applied yet.
        names(Severity::Warning)
    } else if info.is_overdue(now) {
        (Id::CertificateExpiring, Severity::Warning, format!("expires at {}", date(info.not_after)))
    } else {
        return None;
    })
}
