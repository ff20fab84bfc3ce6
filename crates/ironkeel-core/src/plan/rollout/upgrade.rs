//! Version changes: which are allowed, what is done before the first restart, and version skew.

use std::collections::BTreeSet;

use crate::base::text::list;
use crate::base::version::{self, Version};
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::plan::node::units::Restart;
use crate::plan::step::Action;
use crate::plan::{Blocker, Gate, Plan, Standing, Survey, gate, safety};
use crate::state::record::Record;

/// How many minors a kubelet or kube-proxy may lag behind the API servers.
const NODE_SKEW: u32 = 3;

/// What `unit` on `node` may be running. Of a node that does not answer, only the oldest is known.
fn versions(survey: &Survey, node: &Node, unit: Unit) -> BTreeSet<Version> {
    // Before etcd has run, no node is a member yet, and containerd may run all the same.
    let enrolled = || {
        survey.world.seen(&node.name).filter(|found| survey.pristine && found.membership.is_some())
    };
    match (survey.intact(node).or_else(enrolled), survey.member(node)) {
        (Some(found), _) => found.versions(unit),
        // A wiped node runs nothing, and a dead one that is being removed never will.
        _ if survey.world.seen(&node.name).is_some() || survey.standing(node).is_departing() => {
            BTreeSet::new()
        }
        (None, member) => member
            .zip(unit.program())
            .map(|(member, program)| program.of(&member.floor).version)
            .into_iter()
            .collect(),
    }
}

/// Each version of these units that runs anywhere, with its node, oldest first.
fn running<'s>(survey: &'s Survey, units: &[Unit]) -> BTreeSet<(Version, &'s str)> {
    let on = |node: &'s Node| {
        units
            .iter()
            .filter(move |unit| node.runs(**unit))
            .flat_map(move |unit| versions(survey, node, *unit))
            .map(move |version| (version, node.name.as_str()))
    };
    survey.with_departing.nodes.iter().flat_map(on).collect()
}

fn refuse(id: Id, message: String, fix: String) -> Finding {
    Finding::error(id, message).fix(fix)
}

/// Whether what runs may be replaced by what is wanted.
pub fn judge_versions(survey: &Survey, plan: &mut Plan) {
    let target = survey.versions;
    let control_plane =
        running(survey, &[Unit::KubeApiserver, Unit::KubeControllerManager, Unit::KubeScheduler]);
    let (nodes, etcd, containerd) = (
        running(survey, &[Unit::Kubelet, Unit::KubeProxy]),
        running(survey, &[Unit::Etcd]),
        running(survey, &[Unit::Containerd]),
    );

    // An etcd that has never got as far as writing data may go back.
    let has_data = |name| survey.world.seen(name).is_none_or(|found| found.has_etcd_data);
    for (key, wanted, newest) in [
        ("kubernetes", target.kubernetes, control_plane.iter().chain(&nodes).max()),
        ("etcd", target.etcd, etcd.iter().rfind(|(_, name)| has_data(*name))),
        ("containerd", target.containerd, containerd.last()),
    ] {
        if let Some((newest, node)) = newest.filter(|(newest, _)| newest.line() > wanted.line()) {
            plan.refusals.push(refuse(
                Id::Downgrade,
                format!("{node} runs {key} {newest}, and {wanted} would be a downgrade"),
                match key {
                    "containerd" => format!("set `{key}.version` to a patch of {}.{}, or later", newest.major, newest.minor),
                    _ => format!(
                        "set `{key}.version` to a patch of {}.{}; only `ironkeel restore` of the backup from before the upgrade goes further back",
                        newest.major, newest.minor
                    ),
                },
            ));
        }
    }
    let minor = target.kubernetes.minor;
    if let Some((oldest, node)) =
        control_plane.first().filter(|(oldest, _)| minor > oldest.minor + 1)
    {
        let path = list((oldest.minor + 1..minor).map(|minor| format!("1.{minor}")));
        plan.refusals.push(refuse(
            Id::SkippedMinor,
            format!("{node} runs Kubernetes {oldest}, and {} skips a minor", target.kubernetes),
            format!("apply each in turn: {path}, then {}", target.kubernetes),
        ));
    } else if let Some((oldest, node)) =
        nodes.first().filter(|(oldest, _)| minor > oldest.minor + NODE_SKEW)
    {
        let message = format!(
            "the kubelet of {node} is at {oldest}, more than {NODE_SKEW} minors behind {}",
            target.kubernetes
        );
        plan.refusals.push(refuse(Id::VersionSkew, message, format!("at the present version, bring {node} back and `apply`, or remove it with `--prune`")).on(node));
    }
    if let Some((oldest, first)) = etcd
        .first()
        .and_then(|(oldest, _)| Some((oldest, version::etcd_step_before(*oldest, target.etcd)?)))
    {
        plan.refusals.push(refuse(
            Id::SkippedMinor,
            format!("etcd cannot go straight from {oldest} to {}", target.etcd),
            format!("apply `etcd.version: {first}` or a later patch of it first"),
        ));
    }
    if let Some((oldest, node)) = containerd
        .iter()
        .find(|(oldest, _)| version::containerd_skips(*oldest, target.containerd))
        .filter(|_| !survey.intent.options.allow.containerd_skip)
    {
        let message =
            format!("{node} runs containerd {oldest}, and {} skips a minor", target.containerd);
        plan.refusals.push(refuse(Id::SkippedContainerd, message, "go one minor version at a time, or accept an upgrade that containerd does not test with `--allow-containerd-skip`".to_owned()));
    }
}

pub fn judge(survey: &Survey, record: &Record, plan: &mut Plan) {
    judge_versions(survey, plan);
    let (target, minor) = (survey.versions, survey.versions.kubernetes.minor);
    let away = |node: &&Node| {
        survey.member(node).is_some()
            && !matches!(
                survey.standing(node),
                Standing::Active | Standing::Aside | Standing::Departing(_)
            )
    };
    let absent = list(
        survey
            .with_departing
            .nodes
            .iter()
            .filter(|node| node.is(Role::Controller) || node.is(Role::Etcd))
            .filter(away)
            .map(|node| &node.name),
    );
    if (record.versions.kubernetes, record.versions.etcd) != (target.kubernetes, target.etcd)
        && !absent.is_empty()
    {
        plan.refusals.push(refuse(Id::ControlPlaneIncomplete, format!("a change of version needs every control plane node and etcd member, and {absent} cannot take part"), "bring it back, replace it or prune it first".to_owned()));
    }
    if running(survey, &[Unit::KubeApiserver])
        .first()
        .is_some_and(|(oldest, _)| oldest.minor < minor)
    {
        removed_apis(survey, minor, plan);
    }
}

/// A warning, since an API server remembers a call until it restarts, even after the client is fixed.
fn removed_apis(survey: &Survey, minor: u32, plan: &mut Plan) {
    plan.wants_detail |= survey.world.deprecated.is_none();
    let removed = list(
        survey
            .world
            .deprecated
            .iter()
            .flatten()
            .filter(|used| used.removed_in <= minor)
            .map(|used| &used.api),
    );
    if !removed.is_empty() {
        let fix = "find the clients in the audit log by the annotation `k8s.io/removed-release`, and move them first";
        plan.notices.push(
            Finding::warning(
                Id::RemovedApis,
                format!(
                    "clients have been using APIs that Kubernetes 1.{minor} removes: {removed}"
                ),
            )
            .fix(fix),
        );
    }
}

/// Closed while `unit` at the wanted version would be newer than an API server, or than one that
/// may yet be rolled back.
pub fn skew_gate(survey: &Survey, unit: Unit) -> Gate {
    if !matches!(
        unit,
        Unit::KubeControllerManager | Unit::KubeScheduler | Unit::Kubelet | Unit::KubeProxy
    ) {
        return None;
    }
    let target = survey.versions.kubernetes;
    let lags = |node: &&Node| {
        let may_go_back = survey
            .world
            .seen(&node.name)
            .is_some_and(|found| found.is_on_trial(Unit::KubeApiserver))
            && !survey.standing(node).is_departing()
            && survey
                .member(node)
                .is_some_and(|member| member.floor.kubernetes.minor < target.minor);
        may_go_back
            || versions(survey, node, Unit::KubeApiserver)
                .iter()
                .any(|version| version.minor < target.minor)
    };
    let lagging = safety::names(survey.with_departing.with_role(Role::Controller).filter(lags));
    gate(lagging.is_empty(), Blocker::ApiServersAt { minor: target.minor, lagging })
}

/// Once every member has run a new minor, etcd moves its storage on and the old one cannot read it.
pub fn may_roll_back(survey: &Survey, node: &Node, unit: Unit) -> bool {
    let line = survey
        .world
        .seen(&node.name)
        .and_then(|found| found.versions(unit).last().map(|version| version.line()));
    let is_older = |version: &Version| Some(version.line()) < line;
    let same_minor = survey.member(node).is_some_and(|member| !is_older(&member.floor.etcd));
    let peer_is_older = |peer: &Node| {
        survey.intact(peer).is_some_and(|found| found.versions(unit).iter().any(is_older))
    };
    unit != Unit::Etcd
        || same_minor
        || safety::peers(survey, node, unit).into_iter().any(peer_is_older)
}

/// Adds what comes before the first restart, and returns a gate that is closed until it is done:
/// every program delivered, the user's flags tried on the new programs, and a snapshot of etcd.
pub fn stage(survey: &Survey, restarts: &[Restart], plan: &mut Plan) -> Gate {
    let options = survey.intent.options;
    let mut after = gate(
        !plan.steps.iter().any(|step| matches!(step.action, Action::Deliver(_))),
        Blocker::AllProgramsDelivered,
    );
    let delivered = after.clone();
    for unit in Unit::ALL {
        let changes_command = |restart: &&Restart| {
            restart.unit == unit && restart.files.iter().any(|file| file.path == unit.path())
        };
        let (Some(restart), Some(program)) =
            (restarts.iter().find(changes_command), unit.program())
        else {
            continue;
        };
        let args = survey.cluster.extra_args.get(&unit).into_iter().flatten();
        let flags: Vec<String> = args
            .flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}")))
            .collect();
        let name = &restart.prepared.node.name;
        let action = Action::CheckFlags {
            unit,
            program: program.of(&survey.versions).executable(),
            flags: flags.clone(),
        };
        if !flags.is_empty() && !options.has_done(name, &action) {
            plan.add(name, action, "before anything restarts", delivered.clone());
            after = after.or(Some(Blocker::FlagsChecked));
        }
    }
    // Only before the first of them, so that a resumed upgrade keeps the snapshot from before it.
    let is_first = |unit: Unit| {
        let wanted = unit.program().map(|program| program.of(&survey.versions).version);
        restarts.iter().any(|restart| restart.unit == unit && restart.changes_version)
            && running(survey, &[unit]).iter().all(|(version, _)| Some(*version) != wanted)
    };
    if (is_first(Unit::Etcd) || is_first(Unit::KubeApiserver))
        && !options.has_done("", &Action::Snapshot)
        && survey.cluster.external_etcd.is_none()
    {
        let ready = after
            .replace(Blocker::SnapshotTaken)
            .or(gate(survey.etcd.is_some(), Blocker::EtcdHasLeader));
        plan.add(survey.api_host(), Action::Snapshot, "before an upgrade", ready);
    }
    after
}

/// Whether a controller that is to leave, and so is not upgraded, runs an older minor.
pub fn waits_for_departure(survey: &Survey) -> bool {
    let older = |version: &Version| version.minor < survey.versions.kubernetes.minor;
    survey.with_departing.with_role(Role::Controller).any(|node| {
        survey.standing(node).is_departing()
            && versions(survey, node, Unit::KubeApiserver).iter().any(older)
    })
}

/// Whether an API server that `--only` leaves out is still at an older minor.
pub fn waits_for_unchosen(survey: &Survey) -> bool {
    let older = |(version, _): &(Version, &str)| version.minor < survey.versions.kubernetes.minor;
    running(survey, &[Unit::KubeApiserver])
        .iter()
        .any(|found| older(found) && !survey.intent.options.selects(found.1))
}
