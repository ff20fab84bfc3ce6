//! From a rule's peers to sets of addresses. Each peer is looked up once, and equal sets are one.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;

use super::{Direction, Labels, Objects, Operator, Peer, Pod, Protocol, Selector, is_in_block};

/// The place of a set in [`PeerSets`].
pub type SetId = usize;

type Member<'a> = (IpAddr, &'a Pod);
type ByPort = Vec<(u16, SetId)>;

/// The pods' addresses, by each label of the pods or of their namespaces.
#[derive(Default)]
struct Index<'a>(BTreeMap<&'a str, BTreeMap<&'a str, Vec<Member<'a>>>>);

impl<'a> Index<'a> {
    fn add(&mut self, labels: &'a Labels, member: Member<'a>) {
        for (key, value) in labels {
            self.0.entry(key).or_default().entry(value).or_default().push(member);
        }
    }

    /// For each requirement that names what it needs, lists that hold all who can meet it.
    fn candidates(&self, selector: &Selector) -> Vec<Vec<&[Member<'a>]>> {
        let lists = selector.0.iter().filter_map(|requirement| {
            let by_value = self.0.get(requirement.key.as_str());
            Some(match &requirement.operator {
                Operator::In(values) => Vec::from_iter(
                    values.iter().filter_map(|it| Some(by_value?.get(it.as_str())?.as_slice())),
                ),
                Operator::Exists => {
                    by_value.into_iter().flat_map(BTreeMap::values).map(Vec::as_slice).collect()
                }
                Operator::NotIn(_) | Operator::DoesNotExist => return None,
            })
        });
        lists.collect()
    }
}

pub struct PeerSets<'o, 'a> {
    objects: &'o Objects<'a>,
    everyone: Vec<Member<'a>>,
    by_namespace: BTreeMap<&'a str, Vec<Member<'a>>>,
    by_pod_label: Index<'a>,
    by_namespace_label: Index<'a>,
    /// Each is sorted, and its prefixes neither overlap nor could be joined.
    sets: Vec<Rc<[IpNet]>>,
    ids: BTreeMap<Rc<[IpNet]>, SetId>,
    resolved: BTreeMap<(Direction, Option<&'a str>, &'a Peer), SetId>,
    named: BTreeMap<(SetId, Protocol, &'a str), ByPort>,
}

impl<'o, 'a> PeerSets<'o, 'a> {
    pub fn new(objects: &'o Objects<'a>, owners: &BTreeMap<IpAddr, &'a Pod>) -> Self {
        let mut peers = Self {
            objects,
            everyone: owners.iter().map(|(address, pod)| (*address, *pod)).collect(),
            by_namespace: BTreeMap::new(),
            by_pod_label: Index::default(),
            by_namespace_label: Index::default(),
            sets: Vec::new(),
            ids: BTreeMap::new(),
            resolved: BTreeMap::new(),
            named: BTreeMap::new(),
        };
        for &member @ (_, pod) in &peers.everyone {
            peers.by_namespace.entry(&pod.namespace).or_default().push(member);
            peers.by_pod_label.add(&pod.labels, member);
            if let Some(labels) = objects.namespaces.get(&pod.namespace) {
                peers.by_namespace_label.add(labels, member);
            }
        }
        peers
    }

    pub fn get(&self, id: SetId) -> &[IpNet] {
        &self.sets[id]
    }

    pub fn anywhere(&mut self) -> SetId {
        self.add(vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())])
    }

    pub fn union(&mut self, ids: &[SetId]) -> SetId {
        self.add(ids.iter().flat_map(|id| self.get(*id)).copied().collect())
    }

    /// The addresses of a peer that a policy in `namespace` names.
    pub fn of(&mut self, direction: Direction, namespace: &'a str, peer: &'a Peer) -> SetId {
        let is_relative = matches!(peer, Peer::Pods { namespaces: None, .. });
        let key = (direction, is_relative.then_some(namespace), peer);
        if let Some(id) = self.resolved.get(&key) {
            return *id;
        }
        let id = self.add(match peer {
            Peer::Pods { namespaces, pods } => self.pods(namespace, namespaces.as_ref(), pods),
            Peer::Block { range, except } => self.block(direction, range, except),
        });
        self.resolved.insert(key, id);
        id
    }

    /// Each number that the pods of a set give to a port's name, with those pods.
    pub fn by_named_port(&mut self, id: SetId, protocol: Protocol, name: &'a str) -> ByPort {
        if let Some(known) = self.named.get(&(id, protocol, name)) {
            return known.clone();
        }
        let mut by_number = BTreeMap::<u16, Vec<IpNet>>::new();
        for prefix in self.get(id) {
            let first = self.everyone.partition_point(|it| it.0 < prefix.network());
            let inside = self.everyone[first..].iter().take_while(|it| prefix.contains(&it.0));
            for (address, pod) in inside {
                for number in pod.ports_named(name, protocol) {
                    by_number.entry(number).or_default().push((*address).into());
                }
            }
        }
        let sets = Vec::from_iter(by_number.into_iter().map(|(port, pods)| (port, self.add(pods))));
        self.named.insert((id, protocol, name), sets.clone());
        sets
    }

    fn add(&mut self, prefixes: Vec<IpNet>) -> SetId {
        let set = Rc::<[IpNet]>::from(IpNet::aggregate(&prefixes));
        *self.ids.entry(set).or_insert_with_key(|set| {
            self.sets.push(set.clone());
            self.sets.len() - 1
        })
    }

    /// Looks only at the fewest pods that can match, so the work grows with the answer.
    fn pods(&self, own: &str, namespaces: Option<&Selector>, pods: &Selector) -> Vec<IpNet> {
        let mut candidates = self.by_pod_label.candidates(pods);
        match namespaces {
            Some(selector) => candidates.extend(self.by_namespace_label.candidates(selector)),
            None => candidates.push(Vec::from_iter(self.by_namespace.get(own).map(Vec::as_slice))),
        }
        let size = |lists: &Vec<&[Member]>| lists.iter().map(|it| it.len()).sum::<usize>();
        let fewest = candidates.into_iter().min_by_key(size).unwrap_or(vec![&self.everyone]);
        let is_in_namespace = |pod: &Pod| match namespaces {
            Some(selector) => {
                self.objects.namespaces.get(&pod.namespace).is_some_and(|it| selector.matches(it))
            }
            None => pod.namespace == own,
        };
        let matches = |(_, pod): &&Member| is_in_namespace(pod) && pods.matches(&pod.labels);
        fewest.into_iter().flatten().filter(matches).map(|it| it.0.into()).collect()
    }

    fn block(&self, direction: Direction, range: &IpNet, except: &[IpNet]) -> Vec<IpNet> {
        let mut prefixes = without(range.trunc(), except);
        if direction == Direction::Ingress {
            let nodes = self.objects.tunnel_addresses();
            let inside = nodes.filter(|(node, _)| is_in_block(range, except, *node));
            prefixes.extend(inside.map(|(_, tunnel)| IpNet::from(tunnel)));
        }
        prefixes
    }
}

/// The prefixes that are left of `range`, found by halving it around each hole.
fn without(range: IpNet, holes: &[IpNet]) -> Vec<IpNet> {
    if holes.iter().any(|hole| hole.contains(&range)) {
        return Vec::new();
    }
    let inside = Vec::from_iter(holes.iter().copied().filter(|hole| range.contains(hole)));
    match range.subnets(range.prefix_len() + 1) {
        Ok(halves) if !inside.is_empty() => halves.flat_map(|it| without(it, &inside)).collect(),
        _ => vec![range],
    }
}
