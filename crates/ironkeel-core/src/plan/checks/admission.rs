//! What is refused before anything is touched, and what is reported and left out.

use std::collections::BTreeMap;

use super::fitness;
use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{FamilyRanges, Node, Role, SuppliedSecret};
use crate::observed::Observation;
use crate::plan::membership::{adoption, copies, recovery};
use crate::plan::rollout::upgrade;
use crate::plan::{Plan, Standing, Survey};
use crate::rules::quorum;
use crate::state::record::{FixedSettings, Record};

/// systemd starts Flatcar's own containerd again for as long as its extension is there.
const FLATCAR: &str = "turn off Flatcar's own Docker and containerd. This deletes their images and containers; on the host, run:
  ln -sf /dev/null /etc/extensions/docker-flatcar.raw
  ln -sf /dev/null /etc/extensions/containerd-flatcar.raw
  systemctl restart systemd-sysext
  systemctl stop docker.socket docker containerd
  rm -rf /var/lib/containerd";

pub fn judge(survey: &Survey, plan: &mut Plan) {
    let hold = survey.intent.options.hold;
    if let Some(finding) = crate::plan::restore::unfinished(survey.world) {
        return plan.refusals.push(finding);
    }
    if let Some(finding) = copies::dispute(survey) {
        return plan.refusals.push(finding);
    }
    for (node, found) in
        survey.seen().filter(|(node, _)| survey.standing(node) != Standing::Maintenance)
    {
        let joins = matches!(
            survey.standing(node),
            Standing::Active | Standing::Departing(_) | Standing::Stale
        );
        let unfit = if joins && !hold { fitness::host(survey, node, found) } else { Vec::new() };
        let refusals = identity(survey, node, found)
            .into_iter()
            .chain(unfit)
            .filter(|finding| !survey.cluster.skips(finding));
        plan.refusals.extend(refusals.map(|finding| finding.on(&node.name)));
    }
    if let Some(record) = survey.settled().filter(|_| !plan.refusals.is_empty() && !hold) {
        // Nobody should fit hosts to a version that is refused anyway.
        let mut versions = Plan::default();
        upgrade::judge(survey, record, &mut versions);
        plan.refusals.splice(0..0, versions.refusals);
    }
    reach(survey, plan);
    plan.refusals.extend(adoption::admission::refusals(survey).into_iter().filter(|_| !hold));
    if !plan.refusals.is_empty() || hold {
        return;
    }
    fitness::advice(survey, plan);
    plan.refusals.extend(supplies(survey).chain(survey.cluster.user_files.unreadable()));
    plan.refusals.extend(super::fitness::misfit_drop_ins(survey));
    for findings in [&mut plan.refusals, &mut plan.findings] {
        findings.retain(|finding| !survey.cluster.skips(finding));
    }
    if survey.cluster_id.is_some()
        && (survey.keyring.is_none()
            || (survey.record.is_none() && !survey.pristine && !survey.is_adopting()))
    {
        let message = format!(
            "hosts belong to {}, but no control plane node that answered holds its keys and record",
            survey.cluster.name
        );
        plan.refusals.extend(copies::findings(survey));
        return plan
            .refusals
            .push(Finding::error(Id::KeysLost, message).fix(
                "list a control plane node that has them, or run `ironkeel restore FILE`; to start afresh, run `ironkeel reset`",
            ));
    }
    match survey.settled() {
        Some(record) => {
            plan.refusals
                .extend(fixed(survey.cluster, record).into_iter().chain(own_containerd(survey)));
            plan.refusals
                .extend(founders(survey, record).map_or_else(|| members(survey), |it| vec![it]));
            upgrade::judge(survey, record, plan);
        }
        None if survey.active().count() < survey.cluster.nodes.len() => plan.refusals.push(
            Finding::error(Id::PartialInstall, "a first install needs every node of the file")
                .fix("leave out `--only` and `maintenance`, or take those nodes out of the file"),
        ),
        None => upgrade::judge_versions(survey, plan),
    }
}

fn supplies<'s>(survey: &'s Survey) -> impl Iterator<Item = Finding> + 's {
    survey.cluster.supplies.iter().filter_map(|(path, supply)| match supply {
        SuppliedSecret::Read { .. } => None,
        SuppliedSecret::Absent(_)
            if survey.keyring.is_some_and(|(_, keys)| keys.supplied.contains(path)) =>
        {
            None
        }
        SuppliedSecret::Absent(finding) | SuppliedSecret::Unfit(finding) => Some(finding.clone()),
    })
}

/// Members are changed through etcd, so until it has formed, it needs those that it began with.
fn founders(survey: &Survey, record: &Record) -> Option<Finding> {
    let is_out = |node: &&Node| {
        record.founders.contains_key(&node.name)
            && matches!(
                survey.standing(node),
                Standing::Stray | Standing::Departing(_) | Standing::Lost(_)
            )
    };
    let out: Vec<&Node> = survey.with_departing.nodes.iter().filter(is_out).collect();
    let enough = record.founders.len() - out.len() >= quorum::majority(record.founders.len());
    (survey.etcd.is_none() && !out.is_empty() && !enough).then(|| {
        let message = format!(
            "the first install is unfinished, and its etcd cannot form without {}",
            list(out.iter().map(|node| &node.name))
        );
        Finding::error(Id::UnfinishedInstall, message)
            .cause(format!("etcd was started with the members {}", list(record.founders.keys())))
            .fix("finish the install with those members as they were, and change them afterwards; or run `ironkeel reset`, and install afresh")
    })
}

/// A host that does not answer may hold the cluster, so a first install needs all of them. Later,
/// a majority of the recorded controllers is enough to know the newest record and hold the lock.
fn reach(survey: &Survey, plan: &mut Plan) {
    let absences = survey.with_departing.nodes.iter().filter_map(|node| absence(survey, node));
    if survey.settled().is_none() {
        return plan.refusals.extend(
            absences.filter(|finding| finding.severity == crate::finding::Severity::Error),
        );
    }
    // One that is joining or leaving does not count yet, or any more.
    let counts = |node: &&Node| {
        // The record trails etcd by a round, in which the run may have ended.
        let votes = || {
            let founder =
                survey.settled().is_some_and(|record| record.founders.contains_key(&node.name));
            founder || (survey.is_voter(node) && survey.intact(node).is_some())
        };
        survey.member(node).is_some_and(|member| {
            !member.departing
                && (member.has_say() || (member.roles.contains(&Role::Controller) && votes()))
        })
    };
    let controllers: Vec<&Node> = survey.with_departing.nodes.iter().filter(counts).collect();
    let answered = controllers.iter().filter(|node| survey.intact(node).is_some()).count();
    let majority = quorum::majority(controllers.len());
    // A wiped controller still takes the lock. Without it, the others must be too many to have all
    // missed a record that a majority was given.
    let is_wiped = |node: &&&Node| {
        survey.world.seen(&node.name).is_some()
            && survey.intact(node).is_none()
            && (survey.etcd.is_some() || !survey.is_voter(node))
    };
    let locked = answered + controllers.iter().filter(is_wiped).count();
    // Every majority includes one of any half, so a half knows the newest record too. It may go on
    // alone if the other half is being removed, and the cluster's store works without that.
    let has_store = survey.etcd.is_some()
        || (survey.cluster.external_etcd.is_some() && survey.world.api.is_ok());
    let is_last_half = has_store
        && 2 * answered == controllers.len()
        && controllers
            .iter()
            .all(|node| survey.intact(node).is_some() != survey.standing(node).is_departing());
    if controllers.is_empty()
        || is_last_half
        || (locked >= majority && controllers.len() - answered < majority)
    {
        return plan.findings.extend(absences);
    }
    plan.refusals.extend(absences);
    let message = format!(
        "only {answered} of {} control plane nodes answered, and a change needs a majority",
        controllers.len()
    );
    plan.refusals.push(
        Finding::error(Id::NoMajority, message)
            .fix(recovery::or_restore(survey, "bring the others back, then run this again")),
    );
}

/// Why a node is left as it is, if that needs saying.
pub fn absence(survey: &Survey, node: &Node) -> Option<Finding> {
    let name = &node.name;
    let finding = match survey.standing(node) {
        Standing::Silent => {
            let mut finding = survey.world.hosts.get(name)?.clone().err()?;
            if survey.cluster.boot.machines.contains_key(name) && finding.id == Id::Unreachable {
                let fix = finding.fix.map(|fix| fix + "; ").unwrap_or_default();
                finding.fix =
                    Some(format!("{fix}if it has no OS, run `ironkeel node reinstall {name}`"));
            }
            finding
        }
        // Another node answers at its address, so it may be whole somewhere else.
        Standing::Lost(_)
            if let Some(stranger) = survey
                .world
                .seen(name)
                .filter(|found| found.membership.is_some())
                .and_then(|found| identity(survey, node, found)) =>
        {
            stranger
        }
        Standing::Lost(why) => {
            let replace = format!("run `ironkeel node replace {name}`");
            // A replacement goes through etcd.
            let fix = if survey.etcd.is_none() && survey.is_voter(node) {
                recovery::or_restore(survey, &format!("{replace} once etcd has a leader"))
            } else {
                replace
            };
            Finding::error(Id::ReplacedHost, format!("{name} is no longer the member that it was"))
                .cause(why)
                .fix(fix)
        }
        Standing::Stray => {
            Finding::warning(Id::NotInFile, format!("{name} is a member, and is not in the file"))
                .fix("put it back, or remove it from the cluster with `apply --prune`")
        }
        Standing::Maintenance => Finding::warning(
            Id::Maintenance,
            format!("{name} is in maintenance, so the file is not applied to it"),
        ),
        _ => return None,
    };
    // The operator has said which nodes matter to this run.
    let chosen = survey.intent.options.selects(name) && !survey.intent.options.hold;
    let severity = if chosen || survey.settled().is_none() {
        finding.severity
    } else {
        crate::finding::Severity::Warning
    };
    Some(Finding { severity, ..finding.on(name) })
}

pub fn identity(survey: &Survey, node: &Node, found: &Observation) -> Option<Finding> {
    let name = &node.name;
    if let Some(foreign) = survey.foreign(name, found) {
        return Some(foreign);
    }
    match &found.membership {
        Some(member) if member.node != *name => Some(
            Finding::error(Id::RenamedHost, format!("the host reached as {name} is the cluster's node {}", member.node))
                .fix("check its `address` and `ssh`; to rename a node, remove it with `--prune` and then add it"),
        ),
        None if found.identity.is_some() => Some(
            Finding::error(Id::StateDamaged, format!("{name} has joined a cluster, and its {} is lost", crate::model::layout::MEMBERSHIP))
                .cause("no control plane node that answered has a record of this machine")
                .fix("list a control plane node of its cluster that answers; to reuse the host, `reset` it"),
        ),
        // As a member it is lost, which `absence` says.
        None if survey.has_lost_state(node) => None,
        None if found.facts.state_lost => Some(state_lost(name)),
        None if found.former.is_some() => None,
        None if let Some(installer) = found.facts.installer => {
            Some(crate::rules::adoption::installed_by(installer, name, survey.cluster_id.is_some()))
        }
        None if !found.facts.leftovers.is_empty() => Some(
            Finding::error(Id::Leftovers, format!("{name} holds parts of another installation"))
                .cause(list(&found.facts.leftovers))
                .fix(if found.facts.is_flatcar { FLATCAR } else { "remove them with the tool that put them there; Ironkeel deletes no data that is not its own" }),
        ),
        _ => None,
    }
}

/// The finding for hosts that no record vouches for.
pub fn state_lost(names: &str) -> Finding {
    let folder = crate::model::layout::STATE;
    Finding::error(Id::StateDamaged, format!("Ironkeel's units are on {names}, and {folder} is lost there"))
        .cause("no control plane node that answered has a record of them; the cluster may still run")
        .fix("put that directory back, or restore a backup with `ironkeel restore FILE`; to give up what is on them, run `ironkeel reset`")
}

/// Changes of membership that could not end well.
fn members(survey: &Survey) -> Vec<Finding> {
    let mut refusals = Vec::new();
    let mut by_address: BTreeMap<_, Vec<&Node>> = BTreeMap::new();
    survey
        .with_departing
        .nodes
        .iter()
        .for_each(|node| by_address.entry(node.address).or_default().push(node));
    for node in survey.with_departing.nodes.iter().filter(|node| survey.member(node).is_none()) {
        let owner = by_address[&node.address].iter().find(|other| other.name != node.name);
        if let Some(owner) = owner.filter(|owner| !survey.standing(owner).is_departing()) {
            let message = format!("{} has the address of the member {}", node.name, owner.name);
            refusals.push(
                Finding::error(Id::AddressInUse, message)
                    .on(&node.name)
                    .fix("add `--prune` to remove that member first"),
            );
        }
    }
    for (role, held) in [(Role::Controller, "the cluster's keys"), (Role::Etcd, "etcd's data")] {
        let (leaving, staying): (Vec<&Node>, Vec<&Node>) = survey
            .with_departing
            .with_role(role)
            .partition(|node| survey.standing(node).is_departing());
        let present = |node: &&&Node| {
            survey.standing(node) == Standing::Active
                || (survey.intact(node).is_some()
                    && !matches!(survey.standing(node), Standing::Lost(_)))
        };
        // A newcomer that cannot join now neither helps nor harms.
        let counted: Vec<&Node> = staying
            .into_iter()
            .filter(|node| {
                survey.standing(node) == Standing::Active
                    || survey.is_voter(node)
                    || (role == Role::Controller && survey.member(node).is_some())
            })
            .collect();
        // Only a controller of the file leads a run to the cluster. With none, its blank hosts
        // would look like a first install.
        let is_listed = |node: &&Node| survey.cluster.node(&node.name).is_some();
        let anchored = role != Role::Controller || counted.iter().filter(present).any(is_listed);
        let (present, names) =
            (counted.iter().filter(present).count(), list(leaving.iter().map(|node| &node.name)));
        let holds = present > 0 && present >= quorum::majority(counted.len());
        if leaving.is_empty() || (holds && anchored) {
            continue;
        }
        refusals.push(if holds {
            Finding::error(Id::WouldLoseCluster, format!("removing {names} would leave no control plane node in the file that belongs to the cluster"))
                .fix("list the control plane nodes that stay, or bring one of them back")
        } else if counted.is_empty() {
            Finding::error(Id::WouldLoseData, format!("removing {names} would lose {held}: no other node has the role {role}"))
                .fix("add a node with that role first; a node that gives up a role leaves and joins again")
        } else {
            Finding::error(Id::WouldLoseQuorum, format!("removing {names} would leave {present} of {} nodes with the role {role} answering, which is no majority", counted.len()))
                .fix("bring the others back, or remove the dead ones first")
        });
    }
    refusals
}

fn own_containerd(survey: &Survey) -> Option<Finding> {
    let own = list(
        survey.seen().filter(|(_, it)| it.is_enabled(Unit::Containerd)).map(|(node, _)| &node.name),
    );
    (survey.cluster.uses_hosts_containerd() && !own.is_empty()).then(|| {
        Finding::error(
            Id::FixedSetting,
            format!("`runtime.socket` names the containerd that Ironkeel runs on {own}"),
        )
        .fix("take `runtime` out of the file")
    })
}

/// What a cluster that has run cannot change.
pub fn fixed(cluster: &crate::model::Cluster, record: &Record) -> Vec<Finding> {
    let (was, now) = (&record.network, &cluster.network);
    let held = "every pod, Service and certificate carries it";
    let both = [&record.fixed_settings, &FixedSettings::of(cluster)];
    let ranges = |pick: fn(FamilyRanges) -> String| [was, now].map(|network| network.joined(pick));
    let [pods, prefixes, services] = [
        ranges(|it| it.pod_subnet.to_string()),
        ranges(|it| it.node_prefix.to_string()),
        ranges(|it| it.service_subnet.to_string()),
    ];
    let shown = |text: String| if text.is_empty() { "unset".to_owned() } else { text };
    let external = both.map(|it| if it.etcd_endpoints.is_empty() { "unset" } else { "set" });
    // Ironkeel's containerd can take the place of the hosts' own, with its images and containers.
    let is_other = |socket: &&String| *socket != crate::model::layout::CONTAINERD_SOCKET;
    let sockets = both.map(|it| shown(list(it.runtime_socket.iter().filter(is_other))));
    let folders = both.map(|it| {
        shown(list(it.data_folders.iter().map(|(usual, real)| format!("{real} for {usual}"))))
    });
    let settings: [(&str, &dyn ToString, &dyn ToString, &str); 8] = [
        ("etcd.external", &external[0], &external[1], "the cluster's data would stay behind"),
        ("runtime.socket", &sockets[0], &sockets[1], "the running pods would stay behind"),
        ("dataFolders", &folders[0], &folders[1], "the data would stay behind"),
        ("network.podSubnet", &pods[0], &pods[1], "a Node keeps its share of it for life"),
        ("network.nodePrefix", &prefixes[0], &prefixes[1], "a Node keeps its share for life"),
        ("network.serviceSubnet", &services[0], &services[1], held),
        ("network.dnsDomain", &was.dns_domain, &now.dns_domain, held),
        (
            "api.port",
            &record.api_port,
            &cluster.api.port,
            "every kubeconfig and balancer would lose the API",
        ),
    ];
    let mut refusals = Vec::new();
    for (key, was, now, why) in settings {
        let (was, now) = (was.to_string(), now.to_string());
        if was != now {
            let message = format!("`{key}` cannot change from {was} to {now} on a running cluster");
            refusals.push(Finding::error(Id::FixedSetting, message).cause(why).fix(format!(
                "set it back to {was}; another value takes `reset` and a new cluster"
            )));
        }
    }
    refusals
}
