//! From the flows that failed to the node, and the thing on it, that is to blame.

use std::collections::{BTreeMap, BTreeSet};

use super::super::Case;
use super::super::files::APPLY;
use super::super::fold::{Faults, Part};
use super::super::services::under_pods;
use super::super::trace::{self, Loss};
use super::flows::{self, Flow, Outcome, Target, Tried};
use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::Role;
use crate::model::unit::Unit;
use crate::plan::stale_dns_pods;

/// A flow that failed, with where its packets ended, if that is known.
struct Failure<'a> {
    flow: &'a Flow,
    outcome: &'a Outcome,
    loss: Option<Loss<'a>>,
}

/// Those that one fault accounts for.
struct Group<'a> {
    culprit: &'a str,
    failures: Vec<Failure<'a>>,
}

fn failures<'a>(case: &Case<'a>, is_chosen: impl Fn(&Flow) -> bool) -> Vec<Failure<'a>> {
    let chosen = flows::failed(&case.evidence.work.flows).filter(|it| is_chosen(&it.flow));
    let explained = chosen.map(|tried @ Tried { flow, outcome, .. }| Failure {
        flow,
        outcome,
        loss: trace::follow(case, tried),
    });
    let (meant, mut rest): (Vec<_>, Vec<_>) =
        explained.partition(|it| it.loss.as_ref().is_some_and(|loss| loss.is_meant));
    // A policy treats all stand-ins alike, so the silence of one whose trace shows nothing is no news.
    let is_shut = |flow: &Flow| {
        flow.from_pod.is_some()
            && meant.iter().any(|it| it.flow.from_pod.is_some() && it.flow.to == flow.to)
    };
    rest.retain(|it| it.loss.as_ref().is_some_and(|loss| loss.node.is_some()) || !is_shut(it.flow));
    rest
}

/// By the node that lost them. The rest are put on as few nodes as will account for them all.
fn group(mut rest: Vec<Failure>) -> Vec<Group> {
    let mut groups = Vec::new();
    loop {
        let mut counts = BTreeMap::<&str, (usize, usize)>::new();
        for (node, is_home) in rest.iter().flat_map(|it| {
            it.flow.nodes().map(|node| (node, it.flow.home.as_deref() == Some(node)))
        }) {
            let count = counts.entry(node).or_default();
            *count = (count.0 + 1, count.1 + usize::from(is_home));
        }
        let known = rest.iter().find_map(|it| it.loss.as_ref()?.node);
        let busiest =
            counts.into_iter().rev().max_by_key(|(_, count)| *count).map(|(node, _)| node);
        let Some(culprit) = known.or(busiest) else { return groups };
        let mut failures: Vec<Failure>;
        (failures, rest) =
            rest.into_iter().partition(|it| match it.loss.as_ref().and_then(|loss| loss.node) {
                Some(node) => node == culprit,
                None => it.flow.nodes().any(|node| node == culprit),
            });
        failures.sort_by_key(|it| {
            (it.loss.as_ref().is_none_or(|loss| loss.node.is_none()), it.loss.is_none())
        });
        groups.push(Group { culprit, failures });
    }
}

impl<'a> Group<'a> {
    fn senders(&self) -> String {
        let names = |from_pod: bool| {
            let flows = self.failures.iter().filter(|it| it.flow.from_pod.is_some() == from_pod);
            list(BTreeSet::from_iter(flows.map(|it| &it.flow.from)))
        };
        match names(true) {
            pods if pods.is_empty() => names(false),
            pods => format!("pods on {pods}"),
        }
    }

    fn nodes(&self) -> impl Iterator<Item = &'a str> {
        std::iter::once(self.culprit).chain(self.failures.iter().flat_map(|it| it.flow.nodes()))
    }

    /// With what was seen of its first flow. `fix` is for when that shows nothing to mend.
    fn finding(&self, id: Id, message: String, fix: Option<String>) -> Finding {
        let Failure { flow, outcome, loss } = &self.failures[0];
        let sender = if flow.from_pod.is_some() { "a pod on " } else { "" };
        let seen = match outcome {
            Outcome::SmallOnly(size) => {
                format!("small packets pass, and those of the pods' MTU, {size}, do not")
            }
            Outcome::Refused(why) | Outcome::Lost(why) => why.clone(),
            Outcome::Answered => String::new(),
        };
        let seen = format!("from {sender}{} to {}: {seen}", flow.from, flow.to);
        let mtu = matches!(outcome, Outcome::SmallOnly(_)).then(|| {
            "give the nodes' interfaces one MTU, which the switches between them carry".to_owned()
        });
        let cause = loss.iter().map(|it| it.cause.as_str()).chain([seen.as_str()]);
        Finding {
            fix: loss.as_ref().and_then(|it| it.fix.clone()).or(mtu).or(fix),
            ..Finding::error(id, message).on(self.culprit).cause(Vec::from_iter(cause).join("\n"))
        }
    }

    fn is_explained(&self) -> bool {
        self.failures[0].loss.as_ref().is_some_and(|loss| loss.node.is_some())
    }
}

fn is_member(case: &Case, name: &str) -> bool {
    case.survey.world.seen(name).is_some_and(|found| found.membership.is_some())
}

pub fn before_install<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for group in group(failures(case, |it| it.target != Target::Node && !is_member(case, &it.from)))
    {
        let name = group.culprit;
        let finding =
            group.finding(Id::PodsCutOff, format!("pods on {name} would be cut off"), None);
        faults.add(finding).follows([
            Part::Host(name),
            Part::PodNetwork(name),
            Part::Firewall(name),
        ]);
    }
}

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let of = |is_chosen: fn(&Target) -> bool| {
        failures(case, |it| is_chosen(&it.target) && is_member(case, &it.from))
    };
    let mut direct = of(|it| matches!(it, Target::StandIn | Target::DnsPod(_) | Target::Host));
    // Where a backend cannot be reached, also for a NetworkPolicy, its Service says nothing new.
    let all = flows::failed(&case.evidence.work.flows).map(|it| &it.flow);
    let to_backends = all.filter(|it| matches!(it.target, Target::DnsPod(_) | Target::Host));
    let cut_off = BTreeSet::from_iter(to_backends.map(|it| it.from.as_str()));
    let is_whole = |it: &Failure| !cut_off.contains(it.flow.from.as_str());
    silent_dns(case, &mut direct, faults);
    for group in group(direct) {
        let homes = |is_pod: bool| {
            let flows =
                group.failures.iter().filter(|it| (it.flow.target != Target::Host) == is_pod);
            list(BTreeSet::from_iter(flows.filter_map(|it| it.flow.home.as_ref())))
        };
        let whom = match homes(true) {
            pods if pods.is_empty() => format!("the API on {}", homes(false)),
            pods => format!("pods on {pods}"),
        };
        let is_both_ways =
            |it: &Failure| it.flow.from == group.culprit && it.flow.nodes().count() > 1;
        let message = if group.failures.iter().any(is_both_ways)
            && group.failures.iter().any(|it| it.flow.from != group.culprit)
        {
            format!("pod traffic to and from {} is lost", group.culprit)
        } else {
            format!("{} cannot reach {whom}", group.senders())
        };
        faults
            .add(group.finding(Id::PodUnreachable, message, None))
            .breaks([Part::PodNetwork(group.culprit)])
            .follows(group.nodes().map(Part::Firewall))
            .follows([Part::Dns].into_iter().filter(|_| !group.is_explained()))
            .follows(group.nodes().flat_map(under_pods));
    }
    for group in group(Vec::from_iter(of(|it| *it == Target::Service).into_iter().filter(is_whole)))
    {
        let name = group.culprit;
        let restart = format!(
            "its backends answer, so the fault is in kube-proxy's rules or one before them; on {name}, run:\n  systemctl restart kube-proxy"
        );
        let servers = case.survey.with_departing.with_role(Role::Controller);
        faults
            .add(group.finding(
                Id::ServiceUnreachable,
                format!("Services do not work on {name}"),
                Some(restart),
            ))
            .follows([Part::Unit(name, Unit::KubeProxy), Part::Firewall(name), Part::Dns])
            .follows(under_pods(name))
            .follows(
                servers.flat_map(|it| {
                    [Part::Host(&it.name), Part::Unit(&it.name, Unit::KubeApiserver)]
                }),
            );
    }
    for group in group(of(|it| matches!(it, Target::HostPort(_)))) {
        let flow = group.failures[0].flow;
        let (Target::HostPort(pod), Some(home)) = (&flow.target, &flow.home) else { continue };
        let message =
            format!("pod {pod} answers, and its host port {} on {home} does not", flow.to.port());
        let fix = "delete the pod, so that its successor gets new rules".to_owned();
        faults
            .add(group.finding(Id::HostPortUnreachable, message, Some(fix)))
            .follows(group.nodes().flat_map(under_pods));
    }
    for group in group(of(|it| *it == Target::NameServer)) {
        let name = group.culprit;
        let message = format!("pods on {name} cannot reach a DNS server that the host reaches");
        faults
            .add(group.finding(Id::NoEgress, message, None))
            .breaks([Part::OutsideNames])
            .follows([Part::Firewall(name)])
            .follows(under_pods(name));
    }
    outside_names(
        case,
        Vec::from_iter(of(|it| matches!(it, Target::Forwarder(_))).into_iter().filter(is_whole)),
        faults,
    );
}

/// Takes out the flows to a pod of CoreDNS that answers nobody, although nothing is in the way.
fn silent_dns<'a>(case: &Case<'a>, direct: &mut Vec<Failure<'a>>, faults: &mut Faults<'a>) {
    for pod in case.survey.world.api.iter().flat_map(|api| &api.dns_pods) {
        let (target, Some(home)) = (Target::DnsPod(pod.name.clone()), pod.node.as_deref()) else {
            continue;
        };
        let asked = case.evidence.work.flows.iter().filter(|it| it.flow.target == target).count();
        let is_its_own = |it: &Failure| {
            it.flow.target == target && it.loss.as_ref().is_none_or(|loss| loss.node.is_none())
        };
        if asked == 0 || direct.iter().filter(|it| is_its_own(it)).count() < asked {
            continue;
        }
        let group =
            Group { culprit: home, failures: direct.extract_if(.., |it| is_its_own(it)).collect() };
        let fix = format!("run:\n  kubectl -n {} delete pod {}", pod.namespace, pod.name);
        faults
            .add(group.finding(
                Id::DnsSilent,
                format!("CoreDNS on {home} is Ready, and does not answer"),
                Some(fix),
            ))
            .breaks([Part::PodNetwork(home)])
            .follows([Part::Dns])
            .follows(under_pods(home));
    }
}

fn outside_names<'a>(case: &Case<'a>, failures: Vec<Failure<'a>>, faults: &mut Faults<'a>) {
    for (_, node) in stale_dns_pods(case.survey) {
        let message = format!("CoreDNS on {node} uses DNS servers that the host no longer has");
        let finding = Finding::error(Id::DnsStale, message)
            .cause("a pod keeps those that its host had when it was made");
        faults.add(finding.on(node).fix(APPLY)).breaks([Part::OutsideNames]);
    }
    for group in group(failures) {
        let message = format!(
            "{} resolves names outside the cluster, and CoreDNS there does not",
            group.culprit
        );
        let fix = match &case.cluster.dns.forwarders[..] {
            [] => "see `kubectl -n kube-system logs -l k8s-app=kube-dns`".to_owned(),
            named => format!("see that pods reach {}, or correct `dns.forwarders`", list(named)),
        };
        faults
            .add(group.finding(Id::DnsUpstream, message, Some(fix)))
            .follows([Part::OutsideNames, Part::Dns])
            .follows(under_pods(group.culprit));
    }
}
