//! Each unit by itself: starts, cures of those that are down, and the trial that follows a restart.
//! Restarts of units that are serving are handed on, to be put in order.

use super::Prepared;
use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Backend, Node, Role, layout};
use crate::observed::{Activity, Observation, Probe, UnitState};
use crate::plan::api::backend;
use crate::plan::membership::departure;
use crate::plan::membership::ledger::Ledger;
use crate::plan::rollout::{steadiness, upgrade};
use crate::plan::step::{Action, Reason};
use crate::plan::{Awaited, Blocker, Gate, LogSource, Plan, Survey, diff, gate, safety};
use crate::render;
use crate::render::spec::{File, UnitSpec};
use crate::services::NodeFeature;

/// How long a unit whose needs are met may take to become healthy.
const START_SECONDS: u64 = 90;
/// A unit that has run for this long and is not healthy is no longer just starting.
pub const YOUTH_SECONDS: u64 = 60;
/// The kubelet says that it is healthy a moment before some faults end it.
const KUBELET_PROOF_SECONDS: u64 = 3;

/// A restart that is owed.
pub struct Restart<'a> {
    pub prepared: &'a Prepared<'a>,
    pub unit: Unit,
    pub files: Vec<File>,
    pub reason: String,
    /// What it needs, whatever its turn.
    pub after: Gate,
    pub changes_version: bool,
}

impl Restart<'_> {
    pub fn add(&self, after: Gate, plan: &mut Plan) {
        let action = Action::Restart { unit: self.unit, files: self.files.clone() };
        let diffs = plan.diffs(|| diff::of_files(&self.files, self.prepared.found));
        plan.add(&self.prepared.node.name, action, &self.reason, after.or(self.after.clone()))
            .diffs = diffs;
    }
}

pub fn plan<'a>(
    survey: &Survey,
    nodes: &'a [Prepared<'a>],
    ledger: &Ledger,
    plan: &mut Plan,
) -> Vec<Restart<'a>> {
    let (mut restarts, unknown) = (Vec::new(), UnitState::default());
    let labelled = backend::restart_gate(survey);
    for unit in Unit::ALL {
        // Cures go one at a time too, in case the cure is what is wrong.
        let mut curing = None;
        let on_trial: Vec<&str> = nodes
            .iter()
            .filter(|other| other.found.is_on_trial(unit))
            .map(|other| other.node.name.as_str())
            .collect();
        let skew = upgrade::skew_gate(survey, unit);
        // What must wait for API servers that this run leaves alone is left for a later one.
        let postponed = skew.as_ref().filter(|_| upgrade::waits_for_unchosen(survey));
        for prepared in nodes {
            let Some(spec) = prepared.spec.units.get(&unit) else { continue };
            let (node, found) = (prepared.node, prepared.found);
            let state = found.units.get(&unit).unwrap_or(&unknown);
            let needs = needs(survey, node, found, unit);
            let ready = ledger.gate.clone().or(prepared.supplies(unit));

            let wanted = unit.program().map(|program| program.of(&survey.versions).version);
            let changes_version =
                found.versions(unit).iter().any(|version| Some(*version) != wanted);
            if let Some(after) = postponed.filter(|_| changes_version) {
                let message = format!("{unit} on {} keeps its version until {after}", node.name);
                plan.findings.push(Finding::warning(Id::Postponed, message).on(&node.name));
                look_after(survey, node, found, unit, None, plan);
                continue;
            }
            if !state.enabled {
                // It finds the API servers by itself, and then the kubelet can start a round sooner.
                let needs = needs.filter(|_| unit != Unit::IronkeelBalancer);
                let after = ready
                    .or(needs)
                    .or_else(|| first_start(survey, nodes, prepared, unit))
                    .or(skew.clone());
                plan.add(
                    &node.name,
                    Action::Start { unit, files: Vec::new() },
                    Reason::NotEnabled,
                    after,
                );
                continue;
            }
            let after = ready.or(needs).or(skew.clone().filter(|_| changes_version));
            let after = after.or(labelled.clone().filter(|_| is_part_of_network(unit)));
            // A restart would cut an import short.
            let is_loading =
                unit == Unit::Containerd && found.images.is_some() && !prepared.has_images;
            let after = after.or(gate(!is_loading, Blocker::OwnImagesLoaded));
            let is_takeover = unit == Unit::Kubelet && state.foreign;
            let after = after.or_else(|| {
                is_takeover.then(|| steadiness::endpoints_are_kept(survey, plan)).flatten()
            });
            let (mut files, _) = prepared.stale_of(unit);
            if state.foreign && unit == Unit::KubeApiserver {
                files.extend(
                    prepared
                        .spec
                        .files
                        .iter()
                        .filter(|it| it.path == layout::ADMIN_KUBECONFIG)
                        .cloned(),
                );
            }
            // With a file gone, or its unit file masked or edited, it may not start as it is.
            let is_damaged = |file: &File| {
                found.files.get(&file.path).is_none_or(|state| {
                    file.path == unit.path()
                        && !state.text.as_deref().is_some_and(render::is_untouched)
                })
            };
            let damaged = state.foreign || files.iter().any(is_damaged);
            let restart = owed_restart(prepared, spec, unit, &files).map(|reason| Restart {
                prepared,
                unit,
                files,
                reason,
                after,
                changes_version,
            });

            match restart {
                Some(restart)
                    if is_ailing(found, unit, state)
                        || (state.activity == Activity::Stopped && damaged) =>
                {
                    let others = on_trial
                        .iter()
                        .find(|name| **name != node.name)
                        .map(|name| Blocker::TrialPassed(unit, (*name).to_owned()));
                    let turn = match unit {
                        Unit::Etcd if let Some(name) = suspect(survey, node, found) => {
                            Some(Blocker::EtcdAnswers(name.to_owned()))
                        }
                        // No member is healthy without the others.
                        Unit::Etcd
                            if state.activity != Activity::Running
                                || survey.etcd.is_none()
                                    && state.uptime_seconds < YOUTH_SECONDS =>
                        {
                            None
                        }
                        Unit::Etcd => {
                            curing.clone().or_else(|| safety::may_restart_ailing_etcd(survey, node))
                        }
                        _ if unit.is_control_plane() => {
                            curing.clone().or(others.filter(|_| !state.on_trial))
                        }
                        _ => None,
                    };
                    if turn.is_none() && restart.after.is_none() {
                        curing = Some(Blocker::UnitRestarted(unit, node.name.clone()));
                    }
                    restart.add(turn, plan);
                }
                restart => {
                    // A stopped unit starts as it was, and then takes its turn like the others.
                    let lost = prepared.programs(unit).filter(|_| !changes_version);
                    let starting = look_after(survey, node, found, unit, lost, plan);
                    restarts.extend(
                        restart
                            .filter(|_| {
                                state.activity != Activity::Stopped
                                    || !prepared.stale(&spec.files).is_empty()
                            })
                            .map(|restart| Restart {
                                after: gate(
                                    !starting,
                                    Blocker::UnitHealthy(unit, vec![node.name.clone()]),
                                )
                                .or(restart.after),
                                ..restart
                            }),
                    );
                }
            }
        }
    }
    await_one_election(nodes, &restarts, plan);
    restarts
}

/// Whether the settings of `unit` depend on `network.backend`.
pub fn is_part_of_network(unit: Unit) -> bool {
    matches!(unit, Unit::IronkeelNode | Unit::Containerd)
}

/// Controllers take a new floating address one at a time, and disagree until the last has it. So
/// that fails no trial, and is waited for only once no restart is left that could mend it.
fn await_one_election(nodes: &[Prepared], restarts: &[Restart], plan: &mut Plan) {
    let may_mend =
        |it: &Restart| it.unit == Unit::IronkeelNode && it.prepared.node.is(Role::Controller);
    if restarts.iter().any(may_mend) {
        return;
    }
    for Prepared { node, found, .. } in nodes {
        let Some((rival, error)) = found.vip_rival() else { continue };
        if nodes.iter().all(|other| other.node.address != rival) {
            let message = format!("{error} than {}, and this run leaves it alone", node.name);
            plan.findings.push(Finding::warning(Id::Postponed, message).on(&node.name));
        } else if found.feature_error(NodeFeature::FloatingAddress).is_none() {
            let awaited = Awaited::Feature(NodeFeature::FloatingAddress);
            plan.wait(Some(&node.name), awaited, error, START_SECONDS).log_source =
                Some(LogSource::Unit(Unit::IronkeelNode));
        }
    }
}

/// If the etcd of `node` answers: another member that was just changed and does not. That one is
/// why this one is unwell, and the change must not spread.
fn suspect<'s>(survey: &'s Survey, node: &Node, found: &Observation) -> Option<&'s str> {
    let mut others = survey.active().filter(|(other, _)| other.name != node.name);
    let silent = others.find(|(_, other)| other.is_on_trial(Unit::Etcd) && other.etcd.is_none());
    silent.filter(|_| found.etcd.is_some()).map(|(other, _)| other.name.as_str())
}

/// Keeps what is there running, and changes nothing.
pub fn keep_running(survey: &Survey, plan: &mut Plan) {
    for (node, found) in survey.active().filter(|(node, _)| survey.member(node).is_some()) {
        for unit in Unit::ALL.into_iter().filter(|unit| found.is_enabled(*unit)) {
            look_after(survey, node, found, unit, None, plan);
        }
    }
}

/// Starts an enabled unit, waits for it, or ends its trial. Says whether it is not yet serving.
/// `lost` is closed while its program is being delivered again, and it can only fail.
fn look_after(
    survey: &Survey,
    node: &Node,
    found: &Observation,
    unit: Unit,
    lost: Gate,
    plan: &mut Plan,
) -> bool {
    let Some(state) = found.units.get(&unit) else { return true };
    let needs = lost.or(needs(survey, node, found, unit));
    if state.activity == Activity::Stopped {
        plan.add(&node.name, Action::Start { unit, files: Vec::new() }, "stopped", needs);
        return true;
    }
    match found.health(unit).and_then(|()| proof(survey, node, found, unit, state)) {
        Ok(()) if state.on_trial && runs_what_is_on_disk(found, state) => {
            plan.add(&node.name, Action::Confirm(unit), "it is healthy", None);
            true
        }
        Ok(()) => {
            // The unit serves all the same, so this holds up no restart and rolls nothing back.
            let is_due = unit == Unit::IronkeelNode && needs.is_none();
            for (feature, error) in own_errors(found).filter(|_| is_due) {
                let wait =
                    plan.wait(Some(&node.name), Awaited::Feature(feature), error, START_SECONDS);
                wait.log_source = Some(LogSource::Unit(unit));
            }
            false
        }
        Err(error) => {
            // A learner is not healthy until it is promoted, which has its own deadline.
            let learning = unit == Unit::Etcd
                && found.etcd.is_some()
                && survey.etcd.is_some()
                && !survey.is_voter(node);
            if needs.is_none() && !learning {
                let wait = plan.wait(Some(&node.name), Awaited::Unit(unit), error, START_SECONDS);
                (wait.log_source, wait.crashes) = (Some(LogSource::Unit(unit)), state.crashes);
                wait.roll_back =
                    (state.on_trial && upgrade::may_roll_back(survey, node, unit)).then_some(unit);
            }
            true
        }
    }
}

/// Those of the node service itself. That kube-proxy has no rules may take a later restart to mend.
fn own_errors(found: &Observation) -> impl Iterator<Item = (NodeFeature, &str)> {
    found.feature_errors().filter(|(feature, _)| *feature != NodeFeature::ServiceRules)
}

/// What a unit on trial must show besides its own health check.
fn proof(
    survey: &Survey,
    node: &Node,
    found: &Observation,
    unit: Unit,
    state: &UnitState,
) -> Probe<()> {
    if unit == Unit::IronkeelNode && state.on_trial {
        if let Some((feature, error)) = own_errors(found).next() {
            return Err(format!("{feature}: {error}"));
        }
        let has_network = found.backend().is_some_and(|it| it != Backend::None);
        if has_network && found.service.as_ref().is_none_or(|it| it.pod_range.is_none()) {
            return Err("it has not set up the pod network yet".to_owned());
        }
    }
    if unit != Unit::Kubelet || !state.on_trial {
        return Ok(());
    }
    let view = survey.view(&node.name).ok_or("its Node cannot be read")?;
    let reported =
        found.versions(unit).iter().any(|version| version.to_string() == view.kubelet_version);
    // A kubelet says Ready only once it has started whole, and a new version shows that the word is its own.
    let is_new = survey
        .member(node)
        .is_some_and(|member| member.floor.kubernetes.to_string() != view.kubelet_version);
    let is_proven =
        (is_new && view.error.is_none()) || state.uptime_seconds >= KUBELET_PROOF_SECONDS;
    match &view.error {
        _ if !reported || !is_proven => Err("it has not reported yet".to_owned()),
        Some(error) if survey.cluster.network.backend != Backend::None || !view.lacks_network => {
            Err(format!("its Node is not Ready: {error}"))
        }
        _ => Ok(()),
    }
}

/// Whether everything that pods need on `node` is healthy and past its trial.
pub fn is_settled(node: &Node, found: &Observation) -> bool {
    found.feature_error(NodeFeature::PodNetwork).is_none()
        && node
            .units()
            .filter(|unit| !unit.is_control_plane())
            .all(|unit| found.health(unit).is_ok() && !found.is_on_trial(unit))
}

/// Down for good, as opposed to starting or stopping.
fn is_ailing(found: &Observation, unit: Unit, state: &UnitState) -> bool {
    match state.activity {
        Activity::Restarting(_) | Activity::PodMissing => true,
        Activity::Running => {
            // What uses the local API server takes a moment to notice that it is back.
            let server = found
                .units
                .get(&Unit::KubeApiserver)
                .filter(|_| unit > Unit::KubeApiserver && found.is_running(Unit::KubeApiserver));
            let undisturbed = server.map_or(state.uptime_seconds, |server| {
                server.uptime_seconds.min(state.uptime_seconds)
            });
            found.health(unit).is_err() && (state.crashes > 0 || undisturbed >= YOUTH_SECONDS)
        }
        Activity::Changing | Activity::Stopped => false,
    }
}

fn digest_on_disk<'a>(found: &'a Observation, path: &str) -> Option<&'a String> {
    let cert = || {
        let stem = path.strip_prefix(layout::PKI)?.strip_prefix('/')?.strip_suffix(".crt")?;
        found
            .certs
            .iter()
            .find(|(leaf, _)| leaf.profile().stem == stem)
            .map(|(_, held)| &held.digest)
    };
    found.files.get(path).map(|state| &state.digest).or_else(cert)
}

/// A run that was killed between writing a unit's files and restarting it has proved nothing.
fn runs_what_is_on_disk(found: &Observation, state: &UnitState) -> bool {
    let own = |path: &&String| found.files.contains_key(*path);
    state.stamp.as_ref().is_some_and(|stamp| {
        stamp
            .inputs
            .keys()
            .filter(own)
            .all(|path| stamp.inputs.get(path) == digest_on_disk(found, path))
    })
}

/// Why the running process is not the wanted one, if it is not.
fn owed_restart(
    prepared: &Prepared,
    spec: &UnitSpec,
    unit: Unit,
    stale: &[File],
) -> Option<String> {
    let found = prepared.found;
    if found.is_foreign(unit) {
        let owner = match unit {
            Unit::Containerd => "the host's own",
            Unit::KubeProxy => "its DaemonSet's pod",
            _ => "kubeadm's",
        };
        return Some(format!("Ironkeel's unit takes the place of {owner}"));
    }
    let stamp = found.units.get(&unit)?.stamp.as_ref();
    let changed = |path: &&String| {
        prepared.owed.contains(*path)
            || stale.iter().any(|file| file.path == **path)
            || stamp.is_some_and(|stamp| stamp.inputs.get(*path) != digest_on_disk(found, path))
    };
    let names: Vec<_> =
        spec.inputs.iter().filter(changed).filter_map(|path| path.rsplit('/').next()).collect();
    match stamp {
        _ if !names.is_empty() => Some(format!("{} changed", list(names))),
        Some(stamp) => (stamp.definition != spec.definition)
            .then(|| "it runs with an older unit file".to_owned()),
        None => Some("what it started with is unknown".to_owned()),
    }
}

/// What must be up for `unit` to become healthy. While that is not, the fault is not this unit's.
fn needs(survey: &Survey, node: &Node, found: &Observation, unit: Unit) -> Gate {
    let local = |other: Unit| found.health(other).err().map(|_| Blocker::LocalUnitHealthy(other));
    match unit {
        // Stopped members all start at once, since none is healthy alone.
        Unit::Etcd | Unit::Containerd => None,
        Unit::KubeApiserver
            if survey
                .member(node)
                .map_or(node.is(Role::Etcd), |member| member.roles.contains(&Role::Etcd))
                && (survey.is_voter(node)
                    || !(found.is_enabled(unit) || departure::needs_heir(survey))) =>
        {
            local(Unit::Etcd)
        }
        Unit::KubeApiserver if survey.cluster.external_etcd.is_some() => None,
        Unit::KubeApiserver => gate(survey.etcd.is_some(), Blocker::EtcdHasLeader),
        Unit::KubeControllerManager | Unit::KubeScheduler => local(Unit::KubeApiserver),
        Unit::IronkeelBalancer => gate(survey.serving.is_some(), Blocker::ApiReady),
        Unit::IronkeelNode if !node.has_kubelet() => None,
        Unit::IronkeelNode if node.is(Role::Controller) => {
            local(Unit::KubeApiserver).or(local(Unit::IronkeelBalancer))
        }
        Unit::IronkeelNode | Unit::KubeProxy => local(Unit::IronkeelBalancer),
        Unit::Kubelet if !node.runs(Unit::Containerd) => local(Unit::IronkeelBalancer),
        Unit::Kubelet => local(Unit::Containerd).or(local(Unit::IronkeelBalancer)),
    }
}

/// What must be in place before a unit runs for the first time.
fn first_start(survey: &Survey, nodes: &[Prepared], prepared: &Prepared, unit: Unit) -> Gate {
    let node = prepared.node;
    let registered = || {
        gate(
            survey.view(&node.name).is_some_and(|view| view.has_shape(&render::shape(node))),
            Blocker::NodeExists,
        )
    };
    let founding = survey.settled().is_none_or(|record| record.founders.contains_key(&node.name));
    match unit {
        Unit::Etcd if founding => nodes.iter().find_map(|other| other.supplies(Unit::Etcd)),
        Unit::Etcd if !prepared.found.has_etcd_data => gate(
            survey.etcd.is_some_and(|(_, view)| view.member(node).is_some()),
            Blocker::MemberListed,
        ),
        Unit::Kubelet => gate(prepared.has_images, Blocker::OwnImagesLoaded).or_else(registered),
        Unit::IronkeelNode | Unit::KubeProxy if node.has_kubelet() => registered(),
        _ => None,
    }
}
