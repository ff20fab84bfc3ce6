//! Where each node stands between the file, the record and what is on its host.

use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::observed::{EtcdView, Observation};
use crate::plan::Options;
use crate::state::record::{Member, Record};

/// Where a node stands between the file, the record and its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is made to match the file.
    Active,
    /// Not chosen by `--only`, or new at an address that a departing node still has.
    Aside,
    Maintenance,
    /// It does not answer.
    Silent,
    /// It lost what made it a member, for this reason. Only `node replace` admits it again.
    Lost(&'static str),
    /// It is recorded and no longer in the file, and nobody asked to prune it.
    Stray,
    /// It leaves, for this reason. If it is in the file, it then joins afresh.
    Departing(&'static str),
    /// It was removed while it was away, and still holds its old life.
    Stale,
}

impl Standing {
    pub fn is_departing(self) -> bool {
        matches!(self, Self::Departing(_))
    }
}

pub(in crate::plan) fn of_recorded(
    name: &str,
    member: &Member,
    written: Option<&Node>,
    found: Option<&Observation>,
    etcd: Option<&EtcdView>,
    moves_in_place: bool,
    options: &Options,
) -> Standing {
    let chosen = options.selects(name);
    if member.departing {
        return Standing::Departing("its removal has begun");
    }
    let Some(node) = written else {
        return if options.prune && chosen {
            Standing::Departing("it left the file")
        } else {
            Standing::Stray
        };
    };
    if node.maintenance {
        return Standing::Maintenance;
    }
    if options.dismiss.contains(name) {
        return Standing::Departing("it is being reinstalled");
    }
    let Some(found) = found else { return Standing::Silent };
    if options.replace.get(name) == Some(&member.identity) {
        return Standing::Departing("it is being replaced");
    }
    if let Some(why) = loss(member, &member.node(name), found, etcd) {
        return Standing::Lost(why);
    }
    // Leaving and joining again is the one sure way to take keys and data off a node.
    let had = member.node(name);
    let sheds = [Role::Controller, Role::Etcd].iter().any(|role| had.is(*role) && !node.is(*role))
        || (had.has_kubelet() && !node.has_kubelet());
    if !chosen {
        Standing::Aside
    } else if member.address != node.address && !moves_in_place {
        Standing::Departing("its address changes, so it leaves and joins again")
    } else if sheds {
        Standing::Departing("it gives up a role, so it leaves and joins again")
    } else {
        Standing::Active
    }
}

/// Whether a member stays one when its address changes. Any other leaves and joins again, which
/// the only etcd member or the only controller cannot.
pub(in crate::plan) fn moves_in_place(record: &Record, member: &Member) -> bool {
    let is_only = |role| record.members.values().filter(|it| it.roles.contains(&role)).count() == 1;
    let vital = [Role::Etcd, Role::Controller].into_iter().find(|role| member.roles.contains(role));
    record.founders.is_empty() && vital.is_some_and(is_only)
}

fn loss(
    member: &Member,
    node: &Node,
    found: &Observation,
    etcd: Option<&EtcdView>,
) -> Option<&'static str> {
    let seat = etcd.map(|etcd| etcd.member(node));
    // Hosts are not observed at one instant: a member that is just starting may have made its data
    // after its own disk was looked at, and before the leader was asked.
    let has_run = seat.flatten().is_some_and(|seat| seat.started)
        && !(found.is_running(Unit::Etcd) && found.units[&Unit::Etcd].crashes == 0);
    if !member.is_on(found) {
        Some("its identity key is gone or different: it was wiped or swapped")
    } else if !found.has_etcd_data && (member.voter || has_run) {
        Some("its etcd data is gone")
    } else if found.has_etcd_data && seat == Some(None) {
        Some("it holds etcd data, and etcd no longer counts it as a member")
    } else {
        None
    }
}

/// `settled` says that the cluster has run, and `address_free` that no member has this address.
pub(in crate::plan) fn of_new(
    node: &Node,
    found: Option<&Observation>,
    settled: bool,
    address_free: bool,
    options: &Options,
) -> Standing {
    match found {
        _ if node.maintenance => Standing::Maintenance,
        _ if options.dismiss.contains(&node.name) => Standing::Aside,
        None => Standing::Silent,
        Some(_) if !options.selects(&node.name) || !address_free => Standing::Aside,
        // Nothing is signed or started on a node before the record lists it.
        Some(found)
            if settled
                && !found.runs_kubeadm()
                && found.membership.is_some()
                && (found.has_etcd_data || !found.certs.is_empty() || found.record.is_some()) =>
        {
            Standing::Stale
        }
        Some(_) => Standing::Active,
    }
}
