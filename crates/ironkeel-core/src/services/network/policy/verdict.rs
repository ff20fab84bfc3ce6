//! Whether the policies allow one connection, and which of them decide that.

use std::net::IpAddr;

use super::{Direction, Objects, Peer, Pod, Policy, Port, Protocol, Rule, is_in_block};

/// A connection, with a Service's address already replaced by that of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Connection {
    pub from: IpAddr,
    pub to: IpAddr,
    /// `None` for a protocol without ports, such as ICMP.
    pub port: Option<(Protocol, u16)>,
}

/// What the policies of one end say.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision<'a> {
    /// No policy selects this end in this direction, or it is no pod.
    NotIsolated,
    /// A pod always reaches itself, and its own node always reaches it.
    Exempt,
    /// These policies have a rule that matches.
    Allowed(Vec<&'a Policy>),
    /// These policies isolate the pod, and none has a rule that matches.
    Denied(Vec<&'a Policy>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict<'a> {
    pub egress: Decision<'a>,
    pub ingress: Decision<'a>,
}

impl Verdict<'_> {
    pub fn allows(&self) -> bool {
        ![&self.egress, &self.ingress].iter().any(|it| matches!(it, Decision::Denied(_)))
    }
}

pub fn verdict<'a>(objects: &Objects<'a>, connection: Connection) -> Verdict<'a> {
    let owners = objects.owners();
    let [sender, receiver] = [connection.from, connection.to].map(|it| owners.get(&it).copied());
    let case = Case { objects, connection, sender, receiver };
    let node = receiver.and_then(|pod| objects.nodes.get(&pod.node));
    if connection.from == connection.to
        || node.is_some_and(|node| node.addresses.contains(&connection.from))
    {
        return Verdict { egress: Decision::Exempt, ingress: Decision::Exempt };
    }
    Verdict {
        egress: case.decide(sender, Direction::Egress),
        ingress: case.decide(receiver, Direction::Ingress),
    }
}

/// The policies that isolate `pod`, if none of them opens this UDP port beyond its own namespace.
pub fn shut_off_by<'a>(
    policies: &'a [Policy],
    pod: &Pod,
    direction: Direction,
    number: u16,
) -> Vec<&'a Policy> {
    let is_port = |(protocol, port): &(Protocol, Port)| match port {
        Port::Numbers(numbers) => *protocol == Protocol::Udp && numbers.contains(&number),
        Port::Named(_) => *protocol == Protocol::Udp,
    };
    let is_beyond = |peer: &Peer| !matches!(peer, Peer::Pods { namespaces: None, .. });
    let opens = |rule: &Rule| {
        rule.peers.as_ref().is_none_or(|peers| peers.iter().any(is_beyond))
            && rule.ports.as_ref().is_none_or(|ports| ports.iter().any(is_port))
    };
    let isolates = |it: &&Policy| it.rules.contains_key(&direction) && it.selects(pod);
    let isolating = Vec::from_iter(policies.iter().filter(isolates));
    let is_open = isolating.iter().any(|it| it.rules[&direction].iter().any(opens));
    if is_open { Vec::new() } else { isolating }
}

struct Case<'o, 'a> {
    objects: &'o Objects<'a>,
    connection: Connection,
    sender: Option<&'a Pod>,
    receiver: Option<&'a Pod>,
}

impl<'a> Case<'_, 'a> {
    fn decide(&self, pod: Option<&Pod>, direction: Direction) -> Decision<'a> {
        let isolates = |policy: &&Policy| {
            policy.rules.contains_key(&direction) && pod.is_some_and(|pod| policy.selects(pod))
        };
        let allows = |policy: &&Policy| {
            policy.rules[&direction].iter().any(|rule| self.matches(policy, direction, rule))
        };
        let isolating = Vec::from_iter(self.objects.policies.iter().copied().filter(isolates));
        match Vec::from_iter(isolating.iter().copied().filter(allows)) {
            _ if isolating.is_empty() => Decision::NotIsolated,
            allowing if allowing.is_empty() => Decision::Denied(isolating),
            allowing => Decision::Allowed(allowing),
        }
    }

    fn matches(&self, policy: &Policy, direction: Direction, rule: &Rule) -> bool {
        let is_peer = |peer| self.is_peer(policy, direction, peer);
        let is_port = |(protocol, port): &(Protocol, Port)| self.is_port(*protocol, port);
        rule.peers.as_ref().is_none_or(|peers| peers.iter().any(is_peer))
            && rule.ports.as_ref().is_none_or(|ports| ports.iter().any(is_port))
    }

    fn is_peer(&self, policy: &Policy, direction: Direction, peer: &Peer) -> bool {
        let (address, pod) = match direction {
            Direction::Ingress => (self.connection.from, self.sender),
            Direction::Egress => (self.connection.to, self.receiver),
        };
        match peer {
            Peer::Pods { namespaces, pods } => pod.is_some_and(|pod| {
                let labels = self.objects.namespaces.get(&pod.namespace);
                let is_in_namespace = match namespaces {
                    Some(selector) => labels.is_some_and(|labels| selector.matches(labels)),
                    None => pod.namespace == policy.namespace,
                };
                is_in_namespace && pods.matches(&pod.labels)
            }),
            Peer::Block { range, except } => {
                let is_tunnel_of_node_in_block = |(node, tunnel): (IpAddr, IpAddr)| {
                    tunnel == address && is_in_block(range, except, node)
                };
                is_in_block(range, except, address)
                    || (direction == Direction::Ingress
                        && self.objects.tunnel_addresses().any(is_tunnel_of_node_in_block))
            }
        }
    }

    fn is_port(&self, protocol: Protocol, port: &Port) -> bool {
        let Some((_, number)) = self.connection.port.filter(|it| it.0 == protocol) else {
            return false;
        };
        match port {
            Port::Numbers(numbers) => numbers.contains(&number),
            Port::Named(name) => self
                .receiver
                .is_some_and(|pod| pod.ports_named(name, protocol).any(|it| it == number)),
        }
    }
}
