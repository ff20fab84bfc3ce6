//! What the probes between nodes say, and which end is to blame.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Path, Port, Purpose, Reach};
use super::fold::{Faults, Part};
use super::trace::{self, Loss};
use super::work::flows::Flow;
use super::{Case, Subject, openings};
use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;

/// Paths that failed alike, and the one node that they all touch.
struct Group<'a> {
    culprit: Subject<'a>,
    /// Whether they lead to it, and not from it.
    inbound: bool,
    paths: Vec<&'a Path>,
}

impl<'a> Group<'a> {
    fn far_end(&self, path: &'a Path) -> &'a str {
        if self.inbound { &path.from } else { &path.to }
    }

    fn others(&self) -> BTreeSet<&'a str> {
        self.paths.iter().map(|path| self.far_end(path)).collect()
    }

    fn ends(&self) -> (String, String) {
        let (others, name) = (list(self.others()), self.culprit.name);
        if self.inbound {
            (others, format!("{name} at {}", self.culprit.node.address))
        } else {
            (name.to_owned(), others)
        }
    }

    fn ports(&self) -> BTreeMap<Port, Purpose> {
        self.paths.iter().map(|path| (path.port(), path.purpose)).collect()
    }

    fn described_ports(&self) -> String {
        list(self.ports().iter().map(|(port, purpose)| format!("{port} ({})", purpose.name())))
    }

    fn breaks(&self) -> impl Iterator<Item = Part<'a>> {
        self.paths.iter().flat_map(|path| match path.purpose {
            Purpose::EtcdPeer => vec![
                Part::Quorum,
                Part::Unit(&path.from, Unit::Etcd),
                Part::Unit(&path.to, Unit::Etcd),
            ],
            Purpose::EtcdClient => vec![Part::Unit(&path.from, Unit::KubeApiserver)],
            Purpose::Api => {
                vec![Part::Unit(&path.from, Unit::IronkeelBalancer), Part::Ready(&path.from)]
            }
            Purpose::Kubelet => vec![Part::KubeletPort(&path.to)],
            Purpose::Renewal => vec![],
            Purpose::Election => vec![Part::FloatingAddress],
            Purpose::Overlay => vec![Part::PodNetwork(&path.from), Part::PodNetwork(&path.to)],
        })
    }
}

/// Blames as few nodes as will account for all of `paths`. In doubt it is the end that `inbound` names.
fn blame<'a>(case: &Case<'a>, mut paths: Vec<&'a Path>, inbound: bool) -> Vec<Group<'a>> {
    let end =
        |path: &'a Path, inbound: bool| if inbound { path.to.as_str() } else { path.from.as_str() };
    let mut groups = Vec::new();
    loop {
        let mut counts = BTreeMap::<(&str, bool), usize>::new();
        for (path, side) in paths.iter().flat_map(|path| [(path, true), (path, false)]) {
            *counts.entry((end(path, side), side)).or_default() += 1;
        }
        let Some(((name, side), _)) =
            counts.into_iter().rev().max_by_key(|((_, side), count)| (*count, *side == inbound))
        else {
            return groups;
        };
        let theirs;
        (theirs, paths) = paths.into_iter().partition(|path| end(path, side) == name);
        groups.extend(case.subjects.get(name).map(|culprit| Group {
            culprit: *culprit,
            inbound: side,
            paths: theirs,
        }));
    }
}

/// By how they failed. Both ends were examined.
fn failures<'a>(case: &Case<'a>) -> BTreeMap<&'a Reach, Vec<&'a Path>> {
    let mut failed = BTreeMap::<_, Vec<_>>::new();
    for (path, reach) in &case.evidence.paths {
        let Some(to) = case
            .subjects
            .get(path.to.as_str())
            .filter(|_| case.subjects.contains_key(path.from.as_str()))
        else {
            continue;
        };
        // A closed port refuses too, and the unit that should have opened it has its own finding.
        let listened = || {
            let occupied = to.exam.listeners.iter().any(|listener| listener.port == path.port());
            path.purpose.ends().is_some_and(|(unit, _)| {
                match to.found.units.get(&unit).filter(|state| state.enabled) {
                    Some(state) => {
                        occupied
                            && to.found.is_running(unit)
                            && (state.error.is_none() || state.uptime_seconds > 10)
                    }
                    None => !occupied,
                }
            })
        };
        if !matches!(reach, Reach::Open | Reach::Unknown)
            && (*reach != Reach::Refused || listened())
        {
            failed.entry(reach).or_default().push(path);
        }
    }
    failed
}

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for (reach, paths) in failures(case) {
        let (id, cause) = match reach {
            Reach::Unsent(why) => (Id::PathBlocked, format!("the sender's own kernel says: {why}")),
            Reach::Dropped => (Id::PathDropped, "packets are dropped, with no answer".to_owned()),
            Reach::Rejected => {
                (Id::PathRejected, "a firewall or a router rejects the packets".to_owned())
            }
            Reach::Refused => (
                Id::PathRefused,
                "connections are refused although the port is open, so a firewall refuses them"
                    .to_owned(),
            ),
            Reach::SmallOnly => (
                Id::PathMtu,
                "small packets arrive, and those of the sender's full MTU do not".to_owned(),
            ),
            _ => continue,
        };
        for group in groups(case, paths, !matches!(reach, Reach::Unsent(_))) {
            let (from, to) = group.ends();
            let finding = if *reach == Reach::SmallOnly {
                let mtu = |name: &str| {
                    Some(format!("{name} has {}", case.subjects.get(name)?.exam.link.as_ref()?.mtu))
                };
                let mtus = list(
                    [group.culprit.name]
                        .into_iter()
                        .chain(group.others().into_iter().take(3))
                        .filter_map(mtu),
                );
                group
                    .culprit
                    .error(id, format!("large packets from {from} do not reach {to}"))
                    .cause(format!("{cause}: {mtus}"))
                    .fix(
                        "give the nodes' interfaces one MTU, which the switches between them carry",
                    )
            } else {
                let (cause, fix) = match loss(case, group.paths[0]) {
                    Some(Loss { node: Some(_), cause, fix, .. }) => (cause, fix),
                    Some(Loss { cause: seen, .. }) => {
                        let fix = format!(
                            "let {} through whatever is between them",
                            group.described_ports()
                        );
                        (format!("{cause}\n{seen}"), Some(fix))
                    }
                    None => (cause.clone(), openings::fix(case, group.culprit.name, None)),
                };
                let message = format!("{from} cannot reach {to} on {}", group.described_ports());
                Finding {
                    fix,
                    ..group.culprit.error(id, message).cause(cause + &contrast(case, &group))
                }
            };
            let near = group.others().into_iter().chain([group.culprit.name]);
            let firewall = [Part::Firewall(group.culprit.name)];
            let fault = faults.add(finding).breaks(group.breaks()).breaks(firewall);
            fault.follows(near.map(Part::Host)).follows(firewall).others =
                Vec::from_iter(group.others());
        }
    }
}

/// The ports that do answer between the same nodes, which rules out the cable.
fn contrast(case: &Case, group: &Group) -> String {
    let same_ends = |path: &Path| {
        group.paths.iter().any(|failed| (&failed.from, &failed.to) == (&path.from, &path.to))
    };
    let open =
        case.evidence.paths.iter().filter(|(path, reach)| *reach == Reach::Open && same_ends(path));
    let ports = list(BTreeSet::from_iter(open.map(|(path, _)| path.port())));
    if ports.is_empty() { ports } else { format!("; {ports} can be reached") }
}

/// Where the packets of `path` ended, if it was followed.
fn loss<'a>(case: &Case<'a>, path: &Path) -> Option<Loss<'a>> {
    let flow = Flow::along(path);
    trace::follow(case, case.evidence.work.flows.iter().find(|it| it.flow == flow)?)
}

/// Those that a node is known to have lost go to that node.
fn groups<'a>(case: &Case<'a>, paths: Vec<&'a Path>, inbound: bool) -> Vec<Group<'a>> {
    let (mut known, mut rest) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for path in paths {
        match loss(case, path).and_then(|it| it.node) {
            Some(node) => known.entry((node, node == path.to)).or_default().push(path),
            None => rest.push(path),
        }
    }
    let known = known.into_iter().filter_map(|((node, inbound), paths)| {
        Some(Group { culprit: *case.subjects.get(node)?, inbound, paths })
    });
    known.chain(blame(case, rest, inbound)).collect()
}

/// What real handshakes say, where the files on disk gave no reason.
pub fn judge_trust<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for (reach, paths) in failures(case) {
        let (Reach::Untrusted(why) | Reach::Unwelcome(why)) = reach else { continue };
        let untrusted = matches!(reach, Reach::Untrusted(_));
        for group in blame(case, paths, untrusted) {
            let ((from, to), ports) = (group.ends(), group.described_ports());
            let message = if untrusted {
                format!("the certificate of {to} on {ports} is not trusted by {from}")
            } else {
                format!("the certificate of {from} is not accepted by {to} on {ports}")
            };
            let near: Vec<_> = [group.culprit.name].into_iter().chain(group.others()).collect();
            let servers = group
                .paths
                .iter()
                .filter_map(|path| Some(Part::Unit(&path.to, path.purpose.ends()?.0)));
            faults
                .add(
                    group.culprit.error(Id::TlsFailed, message).cause(why).fix(super::files::APPLY),
                )
                .breaks(group.breaks())
                .follows(near.iter().map(|name| Part::Trust(name)))
                .follows(servers);
        }
    }
}
