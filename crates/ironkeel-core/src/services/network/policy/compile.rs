//! From all the policies to the lookups that one node makes for the packets of its own pods.
//!
//! A packet costs a bounded number of lookups, however many policies there are: its pod gives a
//! filter, and its port gives a few sets, one of which must hold the other end's address.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::peers::{PeerSets, SetId};
use super::{Direction, Objects, Pod, Policy, Port, Protocol};

/// Sets are shared between filters, and a union is not. So the largest stay apart, and only the
/// rest are joined to keep the lookups few.
const MOST_SETS: usize = 6;

/// What one node enforces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ruleset {
    /// The node's pod ranges. An address in them that is not in `pods` neither sends nor receives.
    pub ranges: Vec<IpNet>,
    /// The node's pods, each with the place in `filters` of each direction in which it is isolated.
    pub pods: BTreeMap<IpAddr, BTreeMap<Direction, usize>>,
    pub filters: Vec<Filter>,
    /// Sets of addresses, which filters name by their place here.
    pub sets: Vec<Vec<IpNet>>,
}

/// All that the policies of an isolated pod allow in one direction.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub direction: Direction,
    /// The sets whose addresses are allowed with any protocol and port.
    pub on_any_port: Vec<usize>,
    /// In order, and no two overlap.
    pub on_ports: Vec<PortGrant>,
}

/// The sets whose addresses are allowed on a range of ports.
#[derive(Clone, Debug, PartialEq)]
pub struct PortGrant {
    pub protocol: Protocol,
    pub ports: RangeInclusive<u16>,
    pub sets: Vec<usize>,
}

pub fn compile(objects: &Objects, node: &str) -> Ruleset {
    let owners = objects.owners();
    let mut by_namespace = BTreeMap::<&str, Vec<&Policy>>::new();
    for policy in &objects.policies {
        by_namespace.entry(&policy.namespace).or_default().push(policy);
    }
    let ranges = objects.nodes.get(node).iter().flat_map(|it| &it.ranges).copied().collect();
    let mut compiler = Compiler {
        peers: PeerSets::new(objects, &owners),
        ruleset: Ruleset { ranges, ..Ruleset::default() },
        places: BTreeMap::new(),
        groups: BTreeMap::new(),
    };
    // The replicas of one workload differ in nothing that a filter depends on.
    let mut filters = BTreeMap::new();
    for (address, pod) in owners.iter().filter(|(_, pod)| pod.node == node) {
        let near = by_namespace.get(pod.namespace.as_str()).into_iter().flatten();
        let selecting = Vec::from_iter(near.copied().filter(|policy| policy.selects(pod)));
        let mut isolated = BTreeMap::new();
        for direction in [Direction::Ingress, Direction::Egress] {
            let isolating = selecting.iter().filter(|it| it.rules.contains_key(&direction));
            let names = Vec::from_iter(isolating.map(|it| &it.name));
            if !names.is_empty() {
                let filter = filters.entry((direction, &pod.namespace, names, &pod.ports));
                let new = || compiler.add_filter(direction, pod, &selecting);
                isolated.insert(direction, *filter.or_insert_with(new));
            }
        }
        compiler.ruleset.pods.insert(*address, isolated);
    }
    compiler.ruleset
}

struct Compiler<'o, 'a> {
    peers: PeerSets<'o, 'a>,
    ruleset: Ruleset,
    /// Where each set that a filter uses is in the ruleset.
    places: BTreeMap<SetId, usize>,
    groups: BTreeMap<Vec<SetId>, Vec<usize>>,
}

impl<'a> Compiler<'_, 'a> {
    fn add_filter(&mut self, direction: Direction, pod: &Pod, policies: &[&'a Policy]) -> usize {
        let (mut on_any_port, mut on_ports) = (BTreeSet::new(), Vec::new());
        for rule in policies.iter().filter_map(|it| it.rules.get(&direction)).flatten() {
            let namespace = &policies[0].namespace;
            let sets = match &rule.peers {
                None => vec![self.peers.anywhere()],
                Some(peers) => {
                    peers.iter().map(|peer| self.peers.of(direction, namespace, peer)).collect()
                }
            };
            let Some(ports) = &rule.ports else {
                on_any_port.extend(sets);
                continue;
            };
            for (&(protocol, ref port), &set) in
                ports.iter().flat_map(|port| sets.iter().map(move |set| (port, set)))
            {
                let one = |number: u16, set: SetId| (protocol, number..=number, set);
                match (port, direction) {
                    (Port::Numbers(numbers), _) => on_ports.push((protocol, numbers.clone(), set)),
                    (Port::Named(name), Direction::Ingress) => {
                        on_ports.extend(pod.ports_named(name, protocol).map(|it| one(it, set)));
                    }
                    (Port::Named(name), Direction::Egress) => {
                        let receivers = self.peers.by_named_port(set, protocol, name);
                        on_ports.extend(receivers.into_iter().map(|(it, set)| one(it, set)));
                    }
                }
            }
        }
        let on_any_port = self.group(on_any_port.into_iter().collect());
        let on_ports = self.without_overlaps(on_ports);
        self.ruleset.filters.push(Filter { direction, on_any_port, on_ports });
        self.ruleset.filters.len() - 1
    }

    /// Cuts the ranges at each other's ends, so that a port is in one piece at most.
    fn without_overlaps(
        &mut self,
        grants: Vec<(Protocol, RangeInclusive<u16>, SetId)>,
    ) -> Vec<PortGrant> {
        // At its first port a range opens its set, and after its last it closes it.
        let mut edges = BTreeMap::<(Protocol, u32), Vec<(SetId, isize)>>::new();
        for (protocol, ports, set) in grants.into_iter().filter(|it| !it.1.is_empty()) {
            edges.entry((protocol, u32::from(*ports.start()))).or_default().push((set, 1));
            edges.entry((protocol, u32::from(*ports.end()) + 1)).or_default().push((set, -1));
        }
        let (mut open, mut pieces) = (BTreeMap::<SetId, isize>::new(), Vec::new());
        for ((&(protocol, first), changes), &(_, beyond)) in edges.iter().zip(edges.keys().skip(1))
        {
            for (set, change) in changes {
                *open.entry(*set).or_default() += change;
            }
            open.retain(|_, count| *count > 0);
            let sets = self.group(open.keys().copied().collect());
            if !sets.is_empty() {
                let ports = first as u16..=(beyond - 1) as u16;
                pieces.push(PortGrant { protocol, ports, sets });
            }
        }
        pieces
    }

    /// The places of a few sets that together hold the addresses of all these.
    fn group(&mut self, ids: Vec<SetId>) -> Vec<usize> {
        if let Some(known) = self.groups.get(&ids) {
            return known.clone();
        }
        let mut kept = ids.clone();
        kept.retain(|id| !self.peers.get(*id).is_empty());
        if kept.len() > MOST_SETS {
            kept.sort_by_key(|id| Reverse(self.peers.get(*id).len()));
            let rest = kept.split_off(MOST_SETS - 1);
            kept.push(self.peers.union(&rest));
        }
        let places = Vec::from_iter(kept.into_iter().map(|id| {
            *self.places.entry(id).or_insert_with(|| {
                self.ruleset.sets.push(self.peers.get(id).to_vec());
                self.ruleset.sets.len() - 1
            })
        }));
        self.groups.insert(ids, places.clone());
        places
    }
}
