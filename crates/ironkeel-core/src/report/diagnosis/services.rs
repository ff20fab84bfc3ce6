//! The cluster's own parts, from etcd up, each after those that it needs.

use super::files::APPLY;
use super::fold::{Faults, Part};
use super::{Case, Subject, objects, size, work};
use crate::base::text::list;
use crate::finding::{Finding, Id, Severity};
use crate::model::Role;
use crate::model::unit::Unit;
use crate::observed::{Activity, UnitState};
use crate::plan::membership::recovery;
use crate::report::status;
use crate::rules::exits;

const DEFAULT_QUOTA: u64 = 2 << 30;

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let summary = status::assess(case.survey).findings;
    let from_status = |id: Id| summary.iter().filter(move |finding| finding.id == id).cloned();
    let each = |role: Role, unit: Unit| {
        case.survey
            .with_departing
            .with_role(role)
            .flat_map(move |node| [Part::Host(&node.name), Part::Unit(&node.name, unit)])
    };
    let with_fix = |finding: Finding, fix: &str| Finding {
        fix: finding.fix.clone().or(Some(fix.to_owned())),
        ..finding
    };

    store(case, faults);
    units(case, faults, |host, unit| unit == Unit::Etcd && !is_waiting(host, unit));
    for finding in from_status(Id::EtcdNoQuorum).chain(from_status(Id::EtcdUnknown)) {
        faults
            .add(finding)
            .breaks([Part::Quorum])
            .follows([Part::Quorum])
            .follows(each(Role::Etcd, Unit::Etcd));
    }
    units(case, faults, |host, unit| unit == Unit::Etcd && is_waiting(host, unit));
    units(case, faults, |_, unit| unit == Unit::KubeApiserver);
    for finding in from_status(Id::ApiDown) {
        faults
            .add(with_fix(finding, APPLY))
            .breaks([Part::Api])
            .follows([Part::Quorum])
            .follows(each(Role::Controller, Unit::KubeApiserver));
    }
    for finding in from_status(Id::BackendChanging) {
        let has_left = |host: &Subject| status::backend::transports(host.found) == Some(&[]);
        faults.add(finding).breaks(
            case.members()
                .filter(has_left)
                .flat_map(|host| [Part::PodNetwork(host.name), host.unit(Unit::IronkeelNode)]),
        );
    }
    objects::judge(case, faults);
    work::judge_access(case, faults);
    for next in Unit::ALL.into_iter().filter(|unit| *unit > Unit::KubeApiserver) {
        units(case, faults, |_, unit| unit == next);
        let of_tasks = [Id::TaskFailing, Id::TaskPanicked].into_iter().flat_map(from_status);
        of_tasks
            .filter(|_| next == Unit::IronkeelNode)
            .for_each(|finding| task(case, faults, finding));
    }
    for finding in from_status(Id::NotReady) {
        let Some(host) = finding.node.as_deref().and_then(|name| case.subjects.get(name)) else {
            continue;
        };
        faults
            .add(with_fix(finding, &host.run("journalctl -u kubelet -u containerd -n 50")))
            .breaks([Part::Ready(host.name)])
            .follows(under_pods(host.name));
    }
    for host in case.members() {
        let pressures =
            case.survey.view(host.name).map(|view| list(&view.pressures)).unwrap_or_default();
        if !pressures.is_empty() {
            faults
                .add(
                    host.error(
                        Id::NodePressure,
                        format!(
                            "{} has {pressures}, so it evicts pods and takes no new ones",
                            host.name
                        ),
                    )
                    .fix(format!(
                        "free what is short; `kubectl describe node {}` says more",
                        host.name
                    )),
                )
                .breaks([Part::Ready(host.name)])
                .follows([Part::Ready(host.name)]);
        }
    }
    for finding in from_status(Id::VipHolder) {
        faults
            .add(with_fix(finding, "see `journalctl -u ironkeel-node` on the control plane nodes"))
            .follows([Part::FloatingAddress])
            .follows(each(Role::Controller, Unit::IronkeelNode))
            .follows(each(Role::Controller, Unit::KubeApiserver));
    }
    for finding in
        from_status(Id::LoadBalancerPending).chain(from_status(Id::LoadBalancerAnnouncer))
    {
        let nodes = case.survey.with_departing.nodes.iter();
        faults.add(finding).follows(nodes.map(|node| Part::Unit(&node.name, Unit::IronkeelNode)));
    }
    let host_of =
        |finding: &Finding| Some(Part::Host(&case.cluster.node(finding.node.as_ref()?)?.name));
    // Only the cordon of `shutdown` is an error, and every node has it.
    let (shut_down, cordoned): (Vec<_>, Vec<_>) =
        from_status(Id::Cordoned).partition(|it| it.severity == Severity::Error);
    for finding in shut_down {
        let host = host_of(&finding);
        faults.add(finding).breaks([Part::Scheduling]).follows(host);
    }
    let under_own_pods = || {
        let nodes = case.survey.with_departing.nodes.iter().flat_map(|node| under_pods(&node.name));
        [Part::Api, Part::Scheduling]
            .into_iter()
            .chain(nodes)
            .chain(each(Role::Controller, Unit::KubeControllerManager))
            .chain(each(Role::Controller, Unit::KubeScheduler))
    };
    for finding in from_status(Id::DnsDegraded) {
        let fix = "run `ironkeel apply`; `kubectl -n kube-system describe pods` says more";
        let fault = faults.add(with_fix(finding, fix));
        fault.breaks([Part::Dns]).follows([Part::Dns]).follows(under_own_pods());
    }
    for finding in from_status(Id::IngressDegraded) {
        faults.add(finding).follows(under_own_pods());
    }
    for finding in
        [Id::MetricsDown, Id::VolumeFault, Id::CephUnhealthy].into_iter().flat_map(from_status)
    {
        faults.add(finding);
    }
    work::judge(case, faults);
    let others = [Id::NotJoined, Id::EtcdStrayMember, Id::VersionDiffers];
    for finding in others.into_iter().flat_map(from_status).chain(cordoned) {
        let host = host_of(&finding);
        faults.add(finding).follows(host);
    }
}

/// Adds a finding about a task of the node service, which has the same needs as that unit.
fn task<'a>(case: &Case<'a>, faults: &mut Faults<'a>, finding: Finding) {
    let Some(host) = finding.node.as_deref().and_then(|name| case.subjects.get(name)) else {
        return;
    };
    let unit = Unit::IronkeelNode;
    if finding.id == Id::TaskPanicked {
        faults.add(finding);
        return;
    }
    let log = host.exam.logs.get(&unit).cloned().unwrap_or_default();
    faults
        .add(Finding { log, ..finding })
        .breaks([host.unit(unit)])
        .follows([host.unit(unit), Part::Host(host.name)])
        .follows(needs(*host, unit));
}

/// What pods on a node need of it.
pub fn under_pods(name: &str) -> impl Iterator<Item = Part<'_>> {
    let units = [Unit::Containerd, Unit::Kubelet, Unit::IronkeelBalancer, Unit::IronkeelNode];
    [Part::Host(name)]
        .into_iter()
        .chain(units.map(|unit| Part::Unit(name, unit)))
        .chain([Part::Ready(name), Part::PodNetwork(name)])
}

fn is_crashing(host: Subject, unit: Unit) -> bool {
    host.found.units.get(&unit).is_some_and(UnitState::is_crashing)
}

fn frozen_process(host: Subject, unit: Unit) -> Option<u32> {
    host.exam
        .listeners
        .iter()
        .find(|listener| listener.frozen && listener.service == Some(unit.service()))
        .map(|listener| listener.pid)
}

/// It runs, so the fault may well be in what it talks to.
fn is_waiting(host: Subject, unit: Unit) -> bool {
    host.found.is_running(unit) && !is_crashing(host, unit) && frozen_process(host, unit).is_none()
}

fn needs<'a>(host: Subject<'a>, unit: Unit) -> Vec<Part<'a>> {
    let (server, balancer) = (host.unit(Unit::KubeApiserver), host.unit(Unit::IronkeelBalancer));
    match unit {
        Unit::Etcd if is_waiting(host, unit) => vec![Part::Quorum],
        Unit::Etcd | Unit::Containerd => vec![],
        Unit::KubeApiserver => vec![Part::Quorum, host.unit(Unit::Etcd)],
        Unit::KubeControllerManager | Unit::KubeScheduler => vec![server],
        Unit::IronkeelBalancer => vec![Part::Api],
        Unit::IronkeelNode => vec![Part::Api, balancer, server, Part::PodNetwork(host.name)],
        Unit::Kubelet => vec![host.unit(Unit::Containerd), balancer],
        Unit::KubeProxy => vec![Part::Api, balancer, Part::PodNetwork(host.name)],
    }
}

fn units<'a>(case: &Case<'a>, faults: &mut Faults<'a>, chosen: impl Fn(Subject, Unit) -> bool) {
    for host in case.members() {
        for unit in host.node.units().filter(|unit| chosen(host, *unit)) {
            let Err(error) = host.found.health(unit) else { continue };
            let (name, state) = (host.name, host.found.units.get(&unit));
            let log = host.exam.logs.get(&unit).cloned().unwrap_or_default();
            let mut follows = vec![host.unit(unit), Part::Host(name)];
            let finding = if let Some(pid) = frozen_process(host, unit) {
                follows.clear();
                host.error(Id::UnitFrozen, format!("{unit} on {name} is frozen"))
                    .cause(format!("a signal or a debugger has stopped process {pid}"))
                    .fix(host.run(&format!("kill -CONT {pid}")))
            } else if state.is_none_or(|state| state.activity == Activity::Stopped) {
                // systemd starts these units again after any exit, so nothing that it needs did this.
                follows.retain(|_| {
                    state.is_none_or(|state| !state.enabled)
                        || case.evidence.comparisons.get(name).is_some_and(|found| {
                            found.missing.contains(&unit.path()) || found.edited.contains(&unit)
                        })
                });
                let cause = state.map(|state| match state.enabled {
                    true => "systemd was told to stop it, or could not start what it needs",
                    false => "it is disabled, so systemd does not start it at boot",
                });
                let finding = host.error(Id::UnitStopped, format!("{unit} on {name} is {error}"));
                Finding { cause: cause.map(str::to_owned), ..finding.fix(APPLY) }
            } else {
                follows.extend(needs(host, unit));
                let failing = |id, what| host.error(id, format!("{unit} on {name} {what}"));
                let finding = if is_crashing(host, unit) {
                    failing(Id::Crashing, "keeps exiting")
                } else if host.found.is_unanswered(unit) {
                    status::unanswered(name, unit)
                } else {
                    failing(Id::UnitDown, "is not healthy")
                };
                let finding = Finding { log, ..finding.cause(error) };
                exits::explain(finding, case.cluster, unit, &host.exam.barriers, || {
                    Some(recovery::for_damaged_member(case.survey, name))
                })
            };
            faults.add(finding).breaks([host.unit(unit)]).follows(follows);
        }
    }
}

/// etcd's alarms, and how near it is to one.
fn store<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let stores: Vec<_> =
        case.members().filter_map(|host| Some((host, host.exam.etcd.as_ref()?))).collect();
    let Some((largest, bytes)) =
        stores.iter().map(|(host, store)| (*host, store.bytes)).max_by_key(|(_, bytes)| *bytes)
    else {
        return;
    };
    let cure = "run:\n  ironkeel etcd defrag";
    let quota = case
        .cluster
        .extra_args
        .get(&Unit::Etcd)
        .and_then(|args| args.get("quota-backend-bytes")?.last()?.parse().ok())
        .filter(|quota| *quota > 0)
        .unwrap_or(DEFAULT_QUOTA);
    let alarms = std::collections::BTreeMap::from_iter(
        stores.iter().flat_map(|(_, store)| &store.alarms).map(|(alarm, id)| (alarm.as_str(), *id)),
    );
    for (alarm, id) in &alarms {
        let raiser = stores
            .iter()
            .find(|(host, _)| host.found.etcd.as_ref().is_some_and(|view| view.id == *id));
        let (host, bytes) = raiser.map_or((largest, bytes), |(host, store)| (*host, store.bytes));
        let name = host.name;
        let finding = if *alarm == "NOSPACE" {
            let message = format!("etcd on {name} is out of space, so the cluster takes no writes");
            host.error(Id::EtcdOutOfSpace, message)
                .cause(format!("its database has reached its quota, and has {}", size(bytes)))
                .fix(format!(
                    "{cure}\nif it comes back, delete what fills it, or raise \
                     `quota-backend-bytes` in `etcd.extraArgs`"
                ))
        } else {
            host.error(Id::EtcdCorrupt, format!("etcd has raised the alarm {alarm} for {name}"))
                .fix(format!(
                    "remove that member with `etcdctl member remove`, run `etcdctl alarm disarm`, \
                     then `ironkeel node replace {name}`"
                ))
        };
        faults
            .add(finding)
            .breaks([Part::Quorum])
            .breaks(stores.iter().map(|(host, _)| host.unit(Unit::Etcd)));
    }
    if alarms.is_empty() && bytes > quota / 5 * 4 {
        faults.add(
            largest
                .warning(
                    Id::EtcdNearlyFull,
                    format!(
                        "etcd on {} uses {} of its quota of {}",
                        largest.name,
                        size(bytes),
                        size(quota)
                    ),
                )
                .fix(cure),
        );
    }
}
