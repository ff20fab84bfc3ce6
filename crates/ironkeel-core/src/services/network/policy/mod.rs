//! NetworkPolicy: small views of the objects, what they mean, and the rules that enforce them.
//!
//! [`verdict`] says what the policies mean for one connection, as plainly as it can be said.
//! [`compile`] turns them into one node's [`Ruleset`], and tests hold the two equal.

mod compile;
mod nft;
mod peers;
mod selector;
mod verdict;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::routes::Node;
pub use compile::{Filter, PortGrant, Ruleset, compile};
pub use nft::TABLE;
pub use selector::{Labels, Operator, Requirement, Selector};
pub use verdict::{Connection, Decision, Verdict, verdict};

/// Which way a connection goes, as seen from the pod that a policy selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

/// A pod that has not finished, and is not on its host's network.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub labels: Labels,
    pub addresses: Vec<IpAddr>,
    /// Its containers' named ports. Two containers may use one name.
    pub ports: Vec<(String, Protocol, u16)>,
}

impl Pod {
    fn ports_named<'a>(
        &'a self,
        name: &'a str,
        protocol: Protocol,
    ) -> impl Iterator<Item = u16> + 'a {
        self.ports.iter().filter(move |it| it.0 == name && it.1 == protocol).map(|it| it.2)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub namespace: String,
    pub name: String,
    pub pods: Selector,
    /// It isolates its pods in each of these directions, and then allows what a rule matches.
    pub rules: BTreeMap<Direction, Vec<Rule>>,
}

impl Policy {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.pods.matches(&pod.labels)
    }
}

/// `None` stands for any. An empty list matches nothing, so leaving out an entry that is not
/// understood never widens a rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub peers: Option<Vec<Peer>>,
    pub ports: Option<Vec<(Protocol, Port)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// With no selector of namespaces, they are in the policy's own.
    Pods {
        namespaces: Option<Selector>,
        pods: Selector,
    },
    Block {
        range: IpNet,
        except: Vec<IpNet>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Port {
    Numbers(RangeInclusive<u16>),
    /// A port of the pod that receives the connection.
    Named(String),
}

/// All the objects that a verdict depends on.
#[derive(Clone, Debug)]
pub struct Objects<'a> {
    pub policies: Vec<&'a Policy>,
    pub pods: Vec<&'a Pod>,
    pub namespaces: &'a BTreeMap<String, Labels>,
    pub nodes: &'a BTreeMap<String, Node>,
}

impl<'a> Objects<'a> {
    /// The pod at each address. A kubelet can report any address, so one counts only inside its
    /// node's range. One that two pods report is nobody's, since either report may be the stale one.
    pub fn owners(&self) -> BTreeMap<IpAddr, &'a Pod> {
        let mut claims = BTreeMap::new();
        for &pod in &self.pods {
            let ranges = self.nodes.get(&pod.node).map_or(&[][..], |node| &node.ranges);
            let is_in_range = |address: &&IpAddr| ranges.iter().any(|it| it.contains(*address));
            for address in pod.addresses.iter().filter(is_in_range) {
                claims.entry(*address).and_modify(|owner| *owner = None).or_insert(Some(pod));
            }
        }
        claims.into_iter().filter_map(|(address, owner)| Some((address, owner?))).collect()
    }

    /// Each node's addresses, each with the one that it sends from through a tunnel: the first of
    /// its pod range. An `ipBlock` that lets the node in must let that in too.
    fn tunnel_addresses(&self) -> impl Iterator<Item = (IpAddr, IpAddr)> + 'a {
        self.nodes.values().flat_map(|node| {
            node.addresses.iter().flat_map(|address| {
                let ranges = node.ranges.iter().map(IpNet::network);
                ranges.filter(|it| it.is_ipv4() == address.is_ipv4()).map(|it| (*address, it))
            })
        })
    }
}

fn is_in_block(range: &IpNet, except: &[IpNet], address: IpAddr) -> bool {
    range.contains(&address) && !except.iter().any(|it| it.contains(&address))
}
