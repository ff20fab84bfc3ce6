//! The cluster's own state: its keys, which nodes belong to it, and its record.

use std::collections::BTreeMap;

use super::copies;
use crate::base::version::Versions;
use crate::model::{Node, Role, SuppliedSecret};
use crate::observed::Observation;
use crate::plan::step::{Action, Adopt};
use crate::plan::{Blocker, Chain, Gate, Plan, Standing, Survey, gate};
use crate::render;
use crate::state::record::{CertSettings, FORMAT, FixedSettings, Member, Membership, Record};

pub struct Ledger {
    /// Closed until every controller that answers holds the keys and a record that lists each
    /// node. Nothing is signed or started before that.
    pub gate: Gate,
    /// As it should be.
    pub record: Record,
    /// No write of the record is owed, not even of a detail.
    written: bool,
}

pub fn plan(survey: &Survey, plan: &mut Plan) -> Ledger {
    let keys_exist = || gate(survey.keyring.is_some(), Blocker::KeysMade);
    let record = wanted(survey);
    for node in
        survey.with_departing.nodes.iter().filter(|node| survey.standing(node) == Standing::Stale)
    {
        plan.add(
            &node.name,
            Action::Reset,
            "it was removed while it was away, and joins afresh",
            None,
        );
    }

    let before = plan.steps.len();
    if survey.cluster_id.is_none() && survey.is_adopting() {
        let holders =
            survey.active().filter(|(node, _)| node.is(Role::Controller) || node.is(Role::Etcd));
        let action = Adopt::TakeKeys(holders.map(|(node, _)| node.name.clone()).collect());
        plan.add(
            survey.key_holder(),
            Action::Adopt(action),
            "every kubeconfig and token goes on working",
            None,
        );
    } else if survey.cluster_id.is_none() {
        plan.add(survey.key_holder(), Action::CreateKeys, "no host belongs to a cluster", None);
    }
    for (node, found) in
        survey.active().filter(|(_, found)| found.membership.is_none() || found.identity.is_none())
    {
        let membership = Membership {
            format: FORMAT,
            cluster_id: record.cluster_id.clone(),
            cluster_name: record.name.clone(),
            node: node.name.clone(),
        };
        match found.former {
            Some(_) => plan.add(
                &node.name,
                Action::Adopt(Adopt::Enrol(membership)),
                "it is kubeadm's",
                keys_exist(),
            ),
            None => plan.add(&node.name, Action::Enrol(membership), "it is new", keys_exist()),
        };
    }
    copies::mend(survey, plan);
    let all_enrolled = gate(plan.steps.len() == before, Blocker::AllEnrolled);

    if needs_supplies(survey) {
        plan.add(
            survey.key_holder(),
            Action::SupplyKeys,
            "they are new, changed or gone",
            keys_exist(),
        );
    }

    // A newcomer gets the record last, so one that holds a record is sure to be listed in the others'.
    // Its keys follow even later: a host with keys and no record looks like a first install.
    let lacks =
        |found: &Observation| !found.record.as_ref().is_some_and(|held| agree(held, &record));
    let is_known = |found: &Observation| found.record.is_some() || survey.settled().is_none();
    let elders_agree = survey.keepers().all(|(_, found)| !is_known(found) || !lacks(found));
    for (node, found) in survey.keepers() {
        let current =
            survey.keyring.is_some_and(|(_, newest)| found.keyring.as_ref() == Some(newest));
        if !current && node.name != survey.key_holder() {
            let action = Action::CopyKeys { from: survey.key_holder().to_owned() };
            let after = keys_exist().or(gate(is_known(found), Blocker::HasRecord));
            plan.add(&node.name, action, "every control plane node holds them", after);
        }
    }
    let keyed = gate(plan.steps.len() == before, Blocker::KeysOnControllers);
    for (node, found) in survey.active() {
        if let Some(reason) = survey.outgrown(node, found) {
            plan.add(&node.name, Action::Reset, reason, keyed.clone());
        }
    }
    let after =
        all_enrolled.clone().or(gate(plan.steps.len() == before, Blocker::KeysOnControllersOnly));

    let mut written = true;
    for (node, found) in
        survey.keepers().filter(|(_, found)| found.record.as_ref() != Some(&record))
    {
        let after = match survey.settled() {
            Some(_) => all_enrolled
                .clone()
                .or(gate(is_known(found) || elders_agree, Blocker::ListedByOthers)),
            None => after.clone(),
        };
        plan.add(
            &node.name,
            Action::WriteRecord(Box::new(record.clone())),
            "every control plane node holds it",
            after,
        );
        written = false;
    }
    let agreed = after.is_none() && survey.keepers().all(|(_, found)| !lacks(found));
    Ledger { gate: gate(agreed, Blocker::StateOnControllers), record, written }
}

/// A secret that this operator cannot read stays as the cluster has it.
fn needs_supplies(survey: &Survey) -> bool {
    let wanted = &survey.cluster.supplies;
    let Some((_, keys)) = survey.keyring else { return !wanted.is_empty() };
    let differs = |(path, supply): (&String, &SuppliedSecret)| matches!(supply, SuppliedSecret::Read { digest } if keys.digests.get(path) != Some(digest));
    wanted.iter().any(differs) || keys.supplied.iter().any(|path| !wanted.contains_key(path))
}

/// Whether they differ at most in what only trails the facts, and so need hold nothing up.
fn agree(held: &Record, wanted: &Record) -> bool {
    let same = |((a_name, a), (b_name, b)): ((&String, &Member), (&String, &Member))| {
        a_name == b_name
            && (a.address, &a.roles, &a.identity, a.departing, a.voter)
                == (b.address, &b.roles, &b.identity, b.departing, b.voter)
    };
    (&held.versions, &held.founders, &held.network, held.api_port)
        == (&wanted.versions, &wanted.founders, &wanted.network, wanted.api_port)
        && held.members.len() == wanted.members.len()
        && held.members.iter().zip(&wanted.members).all(same)
}

impl Ledger {
    /// Adds to `chain` the writes of a changed record.
    pub fn amend(
        &self,
        survey: &Survey,
        chain: &mut Chain,
        reason: &str,
        change: impl FnOnce(&mut Record),
        plan: &mut Plan,
    ) {
        let mut record = Record { generation: self.record.generation + 1, ..self.record.clone() };
        change(&mut record);
        chain.require(gate(self.written, Blocker::RecordOnControllers));
        let after = chain.after.replace(Blocker::RecordAmended { reason: reason.to_owned() });
        for (node, _) in survey.keepers() {
            plan.add(
                &node.name,
                Action::WriteRecord(Box::new(record.clone())),
                reason,
                after.clone(),
            );
        }
    }
}

fn wanted(survey: &Survey) -> Record {
    let (cluster, settled) = (survey.cluster, survey.settled());
    let mut members = settled.map(|record| record.members.clone()).unwrap_or_default();
    for (node, found) in survey.active() {
        members.insert(node.name.clone(), member(survey, node, found));
    }
    for node in survey.with_departing.nodes.iter().filter(|_| survey.etcd.is_some()) {
        members.entry(node.name.clone()).and_modify(|member| {
            let has_run = survey
                .etcd
                .and_then(|(_, view)| view.member(node))
                .is_some_and(|seat| seat.started);
            member.voter |= survey.is_voter(node) && has_run;
        });
    }
    let founders = match settled {
        None if survey.is_adopting() => BTreeMap::new(),
        None => {
            cluster.with_role(Role::Etcd).map(|node| (node.name.clone(), node.peer_url())).collect()
        }
        Some(_) if survey.etcd.is_some() => BTreeMap::new(),
        Some(record) => record.founders.clone(),
    };
    let mut ghosts = settled.map(|record| record.ghosts.clone()).unwrap_or_default();
    ghosts.retain(|name| {
        cluster.node(name).is_none() && (survey.world.api.is_err() || survey.view(name).is_some())
    });
    let mut carried = settled.map(|record| record.carried.clone()).unwrap_or_default();
    carried.retain(|name, _| {
        let is_back = members.get(name).is_some_and(|member| !member.departing)
            && survey
                .view(name)
                .zip(cluster.node(name))
                .is_some_and(|(view, node)| view.has_shape(&render::shape(node)));
        cluster.node(name).is_some_and(Node::has_kubelet) && !is_back
    });
    let mut record = Record {
        format: FORMAT,
        cluster_id: survey.cluster_id.unwrap_or_default().to_owned(),
        name: cluster.name.clone(),
        generation: survey.record.map_or(0, |record| record.generation),
        network: cluster.network.clone(),
        api_port: cluster.api.port,
        versions: survey.versions,
        members,
        founders,
        issuance: CertSettings::of(cluster),
        fixed_settings: FixedSettings::of(cluster),
        ghosts,
        carried,
    };
    // Also when two interrupted runs left different records with one generation.
    let mut held = survey.world.all_seen().filter_map(|(_, found)| found.record.as_ref());
    if survey.record.is_none()
        || held.any(|held| held.generation == record.generation && *held != record)
    {
        record.generation += 1;
    }
    record
}

fn member(survey: &Survey, node: &Node, found: &Observation) -> Member {
    let (old, target) = (survey.member(node), survey.versions);
    let arrived = |unit| {
        let wanted =
            crate::model::unit::Unit::program(unit).map(|program| program.of(&target).version);
        !found.is_on_trial(unit)
            && found.versions(unit).iter().all(|version| Some(*version) == wanted)
    };
    Member {
        address: node.address,
        second_address: node.second_address,
        skips: node.skips.clone(),
        roles: node.roles.clone(),
        // Operators differ in their users, keys and paths. Those are kept only as a way to reach
        // a node that has left the file, so a second operator's own are not a change.
        ssh: old
            .map(|old| &old.ssh)
            .filter(|old| old.host == node.ssh.host)
            .unwrap_or(&node.ssh)
            .clone(),
        identity: found.identity.clone().unwrap_or_default(),
        host_keys: found.facts.host_keys.clone(),
        voter: old.is_some_and(|old| old.voter) || found.is_foreign(crate::model::unit::Unit::Etcd),
        keeps_say: old.is_some_and(|old| {
            old.keeps_say
                || (old.has_say() && !old.roles.contains(&Role::Etcd) && node.is(Role::Etcd))
        }),
        departing: false,
        floor: match old {
            Some(old) if !node.units().all(arrived) => Versions {
                kubernetes: old.floor.kubernetes.min(target.kubernetes),
                etcd: old.floor.etcd.min(target.etcd),
                ..old.floor
            },
            _ => target,
        },
        certs_expire: found
            .certs
            .values()
            // The others are renewed with no operator, and end within one lifetime from any moment.
            .filter(|held| held.info.lifetime() > survey.cluster.leaf_lifetime_seconds)
            .map(|held| held.info.not_after)
            .chain(old.map(|old| old.certs_expire))
            .max()
            .unwrap_or(0),
    }
}
