//! What a node is given before its units start: programs, certificates, files and images.

pub mod host_firewall;
pub(super) mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::membership::ledger::Ledger;
use super::step::{Action, Reason};
use super::{Blocker, Gate, Plan, RenderCache, Survey, diff, gate};
use crate::base::text::list;
use crate::model::artifact::{Artifact, Program};
use crate::model::cert::Leaf;
use crate::model::unit::Unit;
use crate::model::{Node, layout};
use crate::observed::{EtcdMember, Observation};
use crate::render::spec::{File, Image, NodeSpec};
use crate::render::{Join, firewall};

/// A node, and what it still lacks.
pub struct Prepared<'a> {
    pub node: &'a Node,
    pub found: &'a Observation,
    pub spec: Arc<NodeSpec>,
    /// The paths of the certificates and files that steps of their own will write.
    pub owed: BTreeSet<String>,
    pub has_images: bool,
}

impl Prepared<'_> {
    /// Closed until everything that `unit` needs to start is on the node.
    pub fn supplies(&self, unit: Unit) -> Gate {
        self.spec.units.get(&unit)?;
        let written = || Blocker::FilesOn(self.node.name.clone());
        // It changes as soon as etcd has formed, which is when the API server is due.
        let counts = |path: &String| unit == Unit::Etcd || path != layout::ETCD_JOIN;
        self.programs(unit).or_else(|| self.owed.iter().any(counts).then(written))
    }

    /// Closed until the programs of `unit` are on the node.
    pub fn programs(&self, unit: Unit) -> Gate {
        let missing =
            self.spec.units.get(&unit)?.artifacts.iter().find(|artifact| !self.found.has(artifact));
        missing.map(|artifact| Blocker::ArtifactOn(artifact.clone(), self.node.name.clone()))
    }

    pub fn stale<'f>(&self, files: impl IntoIterator<Item = &'f File>) -> Vec<File> {
        files.into_iter().filter(|file| !diff::is_current(file, self.found)).cloned().collect()
    }

    /// A unit's stale files: those that take a restart, and those of a healthy one that have only another
    /// mode or owner, which take none.
    pub fn stale_of(&self, unit: Unit) -> (Vec<File>, Vec<File>) {
        let is_own = self.found.is_enabled(unit) && !self.found.is_foreign(unit);
        let is_healthy = is_own && self.found.health(unit).is_ok();
        let differs = |file: &File| {
            self.found.files.get(&file.path).is_none_or(|it| it.digest != file.digest())
        };
        let files = self.spec.units.get(&unit).into_iter().flat_map(|it| &it.files);
        self.stale(files).into_iter().partition(|file| !is_healthy || differs(file))
    }
}

pub fn prepare<'a>(
    survey: &Survey,
    node: &'a Node,
    found: &'a Observation,
    ledger: &Ledger,
    memory: &mut RenderCache,
    plan: &mut Plan,
) -> Prepared<'a> {
    let spec = memory.node(survey, node, &found.facts, join(survey, found, ledger));
    let mut prepared = Prepared { node, found, spec, owed: BTreeSet::new(), has_images: false };
    let mut missing: Vec<_> =
        prepared.spec.artifacts.iter().filter(|artifact| !found.has(artifact)).collect();
    // They arrive in this order, and no unit waits for kubectl.
    missing.sort_by_key(|it| matches!(it, Artifact::Release(it) if it.program == Program::Kubectl));
    let delivered = gate(missing.is_empty(), Blocker::OwnProgramsDelivered);
    let opened = host_firewall::plan(survey, node, found, plan);
    for artifact in missing {
        plan.add(&node.name, Action::Deliver(artifact.clone()), Reason::Missing, opened.clone());
    }
    tune(survey, node, found, ledger, plan);
    certificates(survey, &mut prepared, ledger, plan);
    files(&mut prepared, ledger, delivered, plan);
    images(&mut prepared, plan);
    prepared
}

fn tune(survey: &Survey, node: &Node, found: &Observation, ledger: &Ledger, plan: &mut Plan) {
    let facts = &found.facts;
    let mut modules = facts.unloaded_modules.clone();
    modules.retain(|name| crate::rules::kernel::loaded(survey.cluster, node, facts).contains(name));
    let forwarding = node.has_kubelet() && facts.forwarding_off;
    if forwarding || !modules.is_empty() {
        plan.add(
            &node.name,
            Action::Tune { modules, forwarding },
            "pods need it",
            ledger.gate.clone(),
        );
    }
}

fn join(survey: &Survey, found: &Observation, ledger: &Ledger) -> Join {
    let record = &ledger.record;
    match survey.etcd {
        _ if !record.founders.is_empty() => {
            Join::Found { token: record.cluster_id.clone(), members: record.founders.clone() }
        }
        Some((_, etcd)) if !found.has_etcd_data => {
            // A member has no name until it has run.
            let name = |seat: &EtcdMember| {
                survey
                    .with_departing
                    .nodes
                    .iter()
                    .find(|node| node.peer_url() == seat.peer_url)
                    .map_or(seat.name.clone(), |node| node.name.clone())
            };
            Join::Existing(
                etcd.members.iter().map(|seat| (name(seat), seat.peer_url.clone())).collect(),
            )
        }
        _ => Join::Never,
    }
}

fn certificates(survey: &Survey, prepared: &mut Prepared, ledger: &Ledger, plan: &mut Plan) {
    let found = prepared.found;
    let mut certs = BTreeMap::new();
    let mut reasons = BTreeSet::new();
    for (leaf, spec) in &prepared.spec.certs {
        let signer = survey.keyring.and_then(|(_, keys)| keys.authorities.get(&spec.authority));
        let held = found.certs.get(leaf);
        let asked = held.filter(|held| survey.intent.options.renew.contains(&held.digest));
        let objection = spec.objection(held, signer.map(|signer| &signer.info), found.facts.now);
        if let Some(reason) = objection.or(asked.map(|_| "renewal was asked for".to_owned())) {
            prepared.owed.insert(leaf.cert_path());
            certs.insert(*leaf, spec.clone());
            reasons.insert(reason);
        }
    }
    if !certs.is_empty() {
        let action = Action::Issue { signer: survey.key_holder().to_owned(), certs };
        plan.add(&prepared.node.name, action, list(reasons), ledger.gate.clone());
    }
}

fn files(prepared: &mut Prepared, ledger: &Ledger, delivered: Gate, plan: &mut Plan) {
    // The files of units that have never run go in one step, since systemd reloads slowly.
    let new_units =
        prepared.spec.units.iter().filter(|(unit, _)| !prepared.found.is_enabled(**unit));
    let mut stale = prepared
        .stale(prepared.spec.files.iter().chain(new_units.flat_map(|(_, unit)| &unit.files)));
    // kubeadm's stays until its API server goes, since a static pod such as kube-vip may use it.
    stale.retain(|it| {
        it.path != layout::ADMIN_KUBECONFIG || !prepared.found.is_foreign(Unit::KubeApiserver)
    });
    let (links, mut files): (Vec<_>, Vec<_>) = stale.into_iter().partition(File::is_link);
    prepared.owed.extend(files.iter().map(|file| file.path.clone()));
    files.extend(prepared.spec.units.keys().flat_map(|unit| prepared.stale_of(*unit).1));
    for (files, after) in [(files, ledger.gate.clone()), (links, ledger.gate.clone().or(delivered))]
    {
        if !files.is_empty() {
            let known = files.iter().any(|file| prepared.found.files.contains_key(&file.path));
            let diffs = plan.diffs(|| diff::of_files(&files, prepared.found));
            plan.add(
                &prepared.node.name,
                Action::WriteFiles(files),
                if known { "changed".into() } else { Reason::Missing },
                after,
            )
            .diffs = diffs;
        }
    }
}

fn images(prepared: &mut Prepared, plan: &mut Plan) {
    let found = prepared.found;
    // A containerd that has run and does not answer now may well have them.
    if found.images.is_none() && prepared.found.is_enabled(Unit::Containerd) {
        return;
    }
    let loaded =
        |image: &&Image| found.images.as_ref().is_some_and(|names| names.contains(&image.name()));
    let missing: Vec<Image> =
        prepared.spec.images.iter().filter(|image| !loaded(image)).cloned().collect();
    prepared.has_images = missing.is_empty();
    if !missing.is_empty() {
        let delivered =
            missing.iter().filter_map(Image::artifact).all(|artifact| found.has(&artifact));
        let after = gate(found.images.is_some(), Blocker::ContainerdAnswers)
            .or(gate(delivered, Blocker::ImagesDelivered));
        plan.add(&prepared.node.name, Action::LoadImages(missing), Reason::Missing, after);
    }
}

/// Opens the firewalls of the members that this run otherwise leaves alone to the nodes that join.
pub fn admit_newcomers(survey: &Survey, nodes: &[Prepared], ledger: &Ledger, plan: &mut Plan) {
    let prepared = BTreeSet::from_iter(nodes.iter().map(|it| &it.node.name));
    let due = firewall::KnownNodes::of(nodes.iter().map(|it| it.node));
    for node in survey.with_departing.nodes.iter().filter(|node| !prepared.contains(&node.name)) {
        let Some(found) = survey.intact(node) else { continue };
        let is_new = |it: &Prepared| !it.found.is_enabled(Unit::IronkeelNode);
        if nodes.iter().any(is_new) && !survey.standing(node).is_departing() {
            host_firewall::plan(survey, node, found, plan);
        }
        let Some(mut settings) = firewall::held(found) else { continue };
        let known = BTreeSet::from_iter(settings.nodes.iter().copied());
        let new = Vec::from_iter(due.to(node).iter().filter(|it| !known.contains(it)));
        if !new.is_empty() && !survey.member(node).is_some_and(|member| member.departing) {
            settings.nodes.extend(new);
            let files = vec![firewall::file(&settings)];
            let (diffs, reason) = (plan.diffs(|| diff::of_files(&files, found)), "a node joins");
            plan.add(&node.name, Action::WriteFiles(files), reason, ledger.gate.clone()).diffs =
                diffs;
        }
    }
}

/// Removes the files, keys and images that a node no longer needs, once nothing there could still read them.
pub fn tidy(nodes: &[Prepared], plan: &mut Plan) {
    let mut busy: Option<BTreeSet<String>> = None;
    for Prepared { node, found, spec, .. } in nodes {
        // A list this short is searched sooner than it is sorted.
        let wanted: Vec<&str> = spec.all_files().map(|file| file.path.as_str()).collect();
        let files = found
            .files
            .keys()
            .filter(|path| !wanted.contains(&path.as_str()) && !path.starts_with(layout::CNI_BIN))
            .filter(|path| !found.inherited.contains(*path));
        let leaves = found.certs.keys().filter(|leaf| !spec.certs.contains_key(leaf));
        let paths: Vec<String> = files
            .cloned()
            .chain(leaves.flat_map(|leaf: &Leaf| [leaf.key_path(), leaf.cert_path()]))
            .collect();
        let images = Vec::from_iter(stale_images(spec, found));
        let removals = [
            (!paths.is_empty()).then_some(Action::RemoveFiles(paths)),
            (!images.is_empty()).then_some(Action::PruneImages(images)),
        ];
        for action in removals.into_iter().flatten() {
            let busy = busy.get_or_insert_with(|| {
                plan.steps.iter().filter_map(|step| step.node.clone()).collect()
            });
            let after = gate(!busy.contains(&node.name), Blocker::OtherStepsDone);
            plan.add(&node.name, action, "no longer needed", after);
        }
    }
}

/// An archive goes once the file no longer names it. An image of one program stays for a rollback
/// as long as that program's folder does.
fn stale_images(spec: &NodeSpec, found: &Observation) -> BTreeSet<String> {
    let Some(loaded) = found.images.as_ref().filter(|_| !spec.images.is_empty()) else {
        return BTreeSet::new();
    };
    let is_due = |name: &&String| {
        Image::origin(name)
            .is_some_and(|(is_archive, folder)| is_archive || !found.artifacts.contains(&folder))
    };
    let delivered = found.artifacts.iter().filter_map(|it| Image::name_of_archive(it));
    let mut names = BTreeSet::from_iter(loaded.iter().filter(is_due).cloned().chain(delivered));
    spec.images.iter().for_each(|it| _ = names.remove(&it.name()));
    names
}
