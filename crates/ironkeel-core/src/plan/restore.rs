//! What a restore refuses, and the record and the revision that the cluster has afterwards.

use std::collections::BTreeSet;

use super::Survey;
use super::step::Action;
use crate::base::text::list;
use crate::base::version::{Pins, Version};
use crate::finding::{Finding, Id};
use crate::model::artifact::Artifact;
use crate::model::unit::Unit;
use crate::model::{Cluster, Node, Role};
use crate::observed::{Observation, World};
use crate::plan;
use crate::state::keyring::Keyring;
use crate::state::record::{CertSettings, FixedSettings, Member, Record};

/// Far more than any etcd writes.
const REVISIONS_A_SECOND: u64 = 100_000;

/// The nodes that get data or keys. A restore needs all of these, and no other.
pub fn is_target(node: &Node) -> bool {
    node.is(Role::Controller) || node.is(Role::Etcd)
}

/// How far to raise a snapshot's revision, so that no cache takes the old data for current.
///
/// The result follows the clock. A fixed step would not do: the highest revision that a lost
/// cluster reached is unknown, and may itself have come from a restore.
pub fn bump(revision: u64, now: i64) -> u64 {
    let by_clock = now.max(0).cast_unsigned() * REVISIONS_A_SECOND;
    by_clock.checked_sub(revision).filter(|bump| *bump > 0).unwrap_or(1_000_000_000)
}

pub fn unfinished(world: &World) -> Option<Finding> {
    let nodes = list(world.all_seen().filter(|(_, found)| found.restoring).map(|(name, _)| name));
    (!nodes.is_empty()).then(|| {
        Finding::error(Id::RestoreUnfinished, format!("a restore was cut short on {nodes}"))
            .cause("its members may hold different data, so none is started")
            .fix("run the same `ironkeel restore` again")
    })
}

/// Why `origin` records another cluster than that of the file and its hosts, if it does.
pub fn foreign(survey: &Survey, origin: &Record) -> Option<Finding> {
    let cluster = survey.cluster;
    let stranger = |whose: String| {
        let message = format!(
            "the backup is of the cluster {} ({}), and {whose}",
            origin.name, origin.cluster_id
        );
        Finding::error(Id::BackupForeign, message)
    };
    if origin.name != cluster.name {
        let finding = stranger(format!("the file is of {}", cluster.name));
        return Some(finding.fix("choose another backup, or the file of that cluster"));
    }
    let is_foreign =
        |found: &Observation| found.cluster_id().is_some_and(|id| id != origin.cluster_id);
    let foreign =
        list(survey.seen().filter(|(_, found)| is_foreign(found)).map(|(node, _)| &node.name));
    // `reset` refuses a silent host, and one of a cluster that is not the file's.
    let fix = if survey.reset_refusals().is_empty() {
        "choose another backup; or, to give that cluster up, run `ironkeel reset` first"
    } else {
        "check the addresses in the file, or choose another backup"
    };
    (!foreign.is_empty()).then(|| stranger(format!("another cluster runs on {foreign}")).fix(fix))
}

/// Why the cluster that `origin` records cannot be put onto the hosts of the file.
pub fn refusals(survey: &Survey, origin: &Record) -> Vec<Finding> {
    let cluster = survey.cluster;
    if let Some(finding) = foreign(survey, origin) {
        return vec![finding];
    }

    let mut refusals = plan::fixed(cluster, origin);
    refusals.extend(left_ahead(survey, origin));
    // A member's own data has no other versions to offer than the record's.
    let (was, now) = (origin.versions, cluster.pins.resolve(Some(&origin.versions)));
    for (key, was, now) in
        [("kubernetes", was.kubernetes, now.kubernetes), ("etcd", was.etcd, now.etcd)]
    {
        if was.line() != now.line() {
            let message = format!("the data is of {key} {was}, and the file says {now}");
            let fix = format!("set `{key}.version` to {was}, restore, and upgrade afterwards");
            refusals.push(Finding::error(Id::BackupVersion, message).fix(fix));
        }
    }
    for (name, host) in &survey.world.hosts {
        let node = cluster.node(name);
        let has = |role| node.is_some_and(|node| node.is(role));
        let refusal = match (host, node) {
            (Err(finding), Some(node)) if is_target(node) => Some(finding.clone().fix(format!(
                "{}a restore needs every control plane node and etcd member of the file: try again when it answers. Only if it is lost for good, take it out of the file",
                finding.fix.iter().map(|own| format!("{own}\n")).collect::<String>(),
            ))),
            (Err(_), _) => None,
            (Ok(_), Some(node)) if node.maintenance && is_target(node) => Some(
                Finding::error(Id::Maintenance, format!("{name} is in maintenance"))
                    .fix("remove its `maintenance: true`, or take it out of the file"),
            ),
            (Ok(found), _) if found.membership.is_some()
                && ((found.has_etcd_data && !has(Role::Etcd)) || (found.keyring.is_some() && !has(Role::Controller))) => Some(
                Finding::error(Id::OldMember, format!("{name} holds the cluster's data or keys, and the file gives it no such role"))
                    .cause("it would go on serving the old state beside the restored one")
                    .fix("list it with the roles that it had, and change them after the restore; or switch it off"),
            ),
            (Ok(found), _) if found.facts.state_lost => None,
            (Ok(found), node) => node.and_then(|node| plan::identity(survey, node, found)),
        };
        refusals.extend(refusal.map(|finding| finding.on(name)));
    }
    refusals.extend(serving_outsiders(survey));
    refusals
}

/// The versions of a restored cluster: the backup's, wherever its data or objects need them.
/// containerd keeps no data of the cluster's, and stays as it is.
pub fn pins(cluster: &Cluster, world: &World, origin: &Record) -> Pins {
    let (was, now) = (origin.versions, cluster.pins.resolve(Some(&origin.versions)));
    let back = |was: Version, now: Version| if was.line() == now.line() { now } else { was };
    let live = plan::newest_record(cluster, world).map(|it| it.versions.containerd);
    Pins {
        kubernetes: back(was.kubernetes, now.kubernetes),
        etcd: Some(back(was.etcd, now.etcd)),
        containerd: cluster.pins.containerd.or(live),
        ..cluster.pins
    }
}

/// Nodes that a restore cannot take back to an older minor. Their kubelets would be newer than the API.
fn left_ahead(survey: &Survey, origin: &Record) -> Option<Finding> {
    let was = origin.versions.kubernetes;
    let is_ahead = |(name, member): &(&String, &Member)| {
        survey.cluster.node(name).is_some_and(|it| {
            !is_target(it) && (it.maintenance || survey.world.seen(name).is_none())
        }) && member.floor.kubernetes.line() > was.line()
    };
    let ahead = list(survey.record?.members.iter().filter(is_ahead).map(|(name, _)| name));
    (!ahead.is_empty()).then(|| {
        Finding::error(
            Id::BackupVersion,
            format!("the backup is of Kubernetes {was}, and {ahead} cannot go back to it"),
        )
        .cause("a node that does not answer, or is in maintenance, would keep its newer kubelet")
        .fix("bring it back and out of maintenance, or take it out of the file")
    })
}

/// A plan of what the nodes must be sent before they can run the versions of `survey`.
pub fn deliveries(survey: &Survey) -> plan::Plan {
    let mut plan = plan::Plan::default();
    for (node, found) in survey.seen().filter(|(node, _)| !node.maintenance) {
        let programs = node
            .units()
            .filter_map(Unit::program)
            .map(|it| Artifact::Release(it.of(&survey.versions)));
        for artifact in programs.filter(|it| !found.has(it)) {
            plan.add(&node.name, Action::Deliver(artifact), "", None);
        }
    }
    plan
}

/// The refusal of a restore that would leave out members which can keep a quorum by themselves.
/// They would go on taking writes beside the restored cluster.
fn serving_outsiders(survey: &Survey) -> Option<Finding> {
    let voters = Vec::from_iter(survey.voters());
    let is_outside =
        |name: &&String| survey.cluster.node(name).is_none() && survey.world.seen(name).is_none();
    let outside = Vec::from_iter(voters.iter().map(|node| &node.name).filter(is_outside));
    (outside.len() > voters.len() / 2 && survey.world.etcd_has_leader()).then(|| {
        let message = format!("{} are not in the file, and etcd still serves there", list(outside));
        Finding::error(Id::OldMember, message)
            .cause("they do not answer over SSH, and would go on taking writes after the restore")
            .fix("fix their SSH and put them back in the file; or switch them off")
    })
}

const FROM_A_BACKUP: &str = "restore a backup with `ironkeel restore FILE`; `ironkeel backup list` shows those that are still stored";

fn is_survivor(found: &Observation) -> bool {
    found.has_etcd_data && found.membership.is_some()
}

/// The members that may have a quorum among them for all that is known: a majority whose etcd runs
/// and gave no answer, or whose host is up and could not be observed. Empty if there is none.
fn undecided<'a>(survey: &'a Survey) -> Vec<&'a str> {
    let voters = Vec::from_iter(survey.voters());
    let is_unknown = |name: &&str| match survey.world.hosts.get(*name) {
        Some(Ok(found)) => {
            is_survivor(found) && found.is_running(Unit::Etcd) && found.etcd.is_none()
        }
        Some(Err(finding)) => finding.id == Id::Unobservable,
        None => false,
    };
    let unknown = Vec::from_iter(voters.iter().map(|node| node.name.as_str()).filter(is_unknown));
    if unknown.len() > voters.len() / 2 { unknown } else { Vec::new() }
}

/// What to do about a cluster that has lost its quorum or its keys. It names a restore only on
/// evidence of the loss, and only one that would not be refused.
fn way_back(survey: &Survey) -> String {
    let is_silent = |node: &&Node| is_target(node) && survey.world.seen(&node.name).is_none();
    let silent = list(survey.cluster.nodes.iter().filter(is_silent).map(|node| &node.name));
    let survivors = survey.seen().filter(|(_, found)| is_survivor(found));
    let survivor = survivors.map(|(node, _)| &node.name).next();
    let has_keys = survey.keyring.is_some() && survey.record.is_some();
    if has_keys && survey.world.etcd_has_leader() {
        "see `ironkeel status`".to_owned()
    } else if !silent.is_empty() {
        format!("bring {silent} back, and try again; see `ironkeel doctor`")
    } else if has_keys && !undecided(survey).is_empty() {
        "try again, and see `ironkeel doctor`: etcd runs, and may only be slow".to_owned()
    } else if let Some(name) = survivor.filter(|_| has_keys) {
        format!("rebuild etcd from a member that is left: `ironkeel restore --from-node {name}`")
    } else {
        FROM_A_BACKUP.to_owned()
    }
}

/// Why the controllers' own keys cannot go with data that comes without any.
pub fn keys_refusal(survey: &Survey) -> Option<Finding> {
    (survey.keyring.is_none() || survey.record.is_none()).then(|| {
        Finding::error(Id::KeysLost, "no control plane node that answered holds the cluster's keys")
            .fix(way_back(survey))
    })
}

/// Why quorum should not be rebuilt from `name`.
pub fn survivor_refusal(survey: &Survey, name: &str) -> Option<Finding> {
    let undecided = undecided(survey);
    let finding = match survey.world.hosts.get(name)? {
        Err(finding) => finding.clone(),
        Ok(found) if !is_survivor(found) => {
            Finding::error(Id::NoSurvivor, format!("{name} holds no etcd data"))
                .fix(way_back(survey))
        }
        Ok(_) if survey.keyring.is_none() || survey.record.is_none() => keys_refusal(survey)?,
        Ok(_) if survey.world.etcd_has_leader() => {
            Finding::error(Id::HasQuorum, "etcd has a leader, so there is no quorum to rebuild")
                .fix("see `ironkeel status` for what is wrong, if anything is")
        }
        Ok(_) if !undecided.is_empty() => {
            Finding::error(Id::QuorumUnknown, "it is unknown whether etcd has a quorum")
                .cause(format!("etcd on {} did not answer, and may only be slow", list(undecided)))
                .fix("try again; if it hangs for good, first run `systemctl stop etcd` there")
        }
        Ok(_) => return None,
    };
    Some(finding.on(name))
}

/// The backup's keys, at a generation above every copy on the hosts.
pub fn keyring(world: &World, origin: &Keyring) -> Keyring {
    let held = world.all_seen().filter_map(|(_, found)| Some(found.keyring.as_ref()?.generation));
    let noted = world.highest_keyring(&origin.cluster_id).map(|(generation, _)| generation);
    Keyring {
        generation: held.chain(noted).fold(origin.generation, u64::max) + 1,
        ..origin.clone()
    }
}

/// The nodes whose units are stopped before any data is replaced.
pub fn halted<'a>(cluster: &'a Cluster, world: &World) -> Vec<&'a Node> {
    let has_joined = |node: &Node| world.seen(&node.name).is_some_and(|it| it.membership.is_some());
    cluster.nodes.iter().filter(|node| !node.maintenance && has_joined(node)).collect()
}

/// The record after a restore. Its members are the nodes of the file that have joined. The others join as in any `apply`.
pub fn record(cluster: &Cluster, world: &World, origin: &Record) -> Record {
    let live = plan::newest_record(cluster, world);
    let versions = cluster.pins.resolve(Some(&origin.versions));
    let member = |node: &Node| {
        let known = live.unwrap_or(origin).members.get(&node.name);
        let found = world.seen(&node.name).filter(|it| !node.maintenance && !it.facts.state_lost);
        let Some(found) = found else {
            return Some((node.name.clone(), known?.clone()));
        };
        let member = Member {
            address: node.address,
            second_address: node.second_address,
            skips: node.skips.clone(),
            roles: node.roles.clone(),
            ssh: node.ssh.clone(),
            identity: found.membership.as_ref().and(found.identity.clone())?,
            host_keys: found.facts.host_keys.clone(),
            voter: node.is(Role::Etcd),
            keeps_say: false,
            departing: false,
            floor: versions,
            certs_expire: known.map_or(0, |member| member.certs_expire),
        };
        Some((node.name.clone(), member))
    };
    let recorded = origin.members.keys().chain(&origin.ghosts);
    Record {
        generation: origin.generation.max(live.map_or(0, |record| record.generation)) + 1,
        versions,
        members: cluster.nodes.iter().filter_map(member).collect(),
        founders: Default::default(),
        issuance: CertSettings::of(cluster),
        fixed_settings: FixedSettings::of(cluster),
        ghosts: BTreeSet::from_iter(recorded.filter(|name| cluster.node(name).is_none()).cloned()),
        ..origin.clone()
    }
}

#[test]
fn each_restore_ends_above_all_that_came_before() {
    let (old, now) = (5_000, 1_800_000_000);
    let first = old + bump(old, now);
    let of_a_later_backup = first + 900 + bump(first + 900, now + 60);
    let of_the_old_one_again = old + bump(old, now + 120);
    assert!(first + 900 < of_a_later_backup && of_a_later_backup + 900 < of_the_old_one_again);
    // Clients read revisions as JSON numbers, and a wrong clock must still raise them.
    assert!(of_the_old_one_again < 1 << 53 && bump(first, 0) >= 1_000_000_000);
}
