//! NetworkPolicy: small views of the objects, what they mean, and the rules that enforce them.
//!
//! [`verdict`] says what the policies mean for one connection, as plainly as it can be said.
//! [`compile`] turns them into one node's [`Ruleset`], and tests hold the two equal.

mod compile;
mod explain;
mod nft;
mod peers;
mod selector;
mod verdict;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::routes::Node;
use crate::base::text::list;
pub use compile::{Filter, PortGrant, Ruleset, compile};
pub use explain::{End, Explanation, Target, explain};
pub use nft::{TABLE, WITNESS_CHAIN};
pub use selector::{Labels, Operator, Requirement, Selector};
pub use verdict::{Connection, Decision, Verdict, shut_off_by, verdict};

/// Which way a connection goes, as seen from the pod that a policy selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    /// By the API's name for it.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.to_string() == name)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        })
    }
}

/// A pod that has not finished, and is not on its host's network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    /// As in `NAMESPACE/UID`. For a static pod it is the kubelet's UID, which its mirror only claims.
    pub uid: String,
    pub node: String,
    pub labels: Labels,
    pub addresses: Vec<IpAddr>,
    /// Its containers' named ports. Two containers may use one name.
    pub ports: Vec<(String, Protocol, u16)>,
}

impl Pod {
    pub fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    fn ports_named<'a>(
        &'a self,
        name: &'a str,
        protocol: Protocol,
    ) -> impl Iterator<Item = u16> + 'a {
        self.ports.iter().filter(move |it| it.0 == name && it.1 == protocol).map(|it| it.2)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub namespace: String,
    pub name: String,
    pub pods: Selector,
    /// It isolates its pods in each of these directions, and then allows what a rule matches.
    pub rules: BTreeMap<Direction, Vec<Rule>>,
}

impl Policy {
    pub fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.pods.matches(&pod.labels)
    }
}

/// `None` stands for any. An empty list matches nothing, so leaving out an entry that is not
/// understood never widens a rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub peers: Option<Vec<Peer>>,
    pub ports: Option<Vec<(Protocol, Port)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Port {
    Numbers(RangeInclusive<u16>),
    /// A port of the pod that receives the connection.
    Named(String),
}

/// One reading of the API, from which [`Objects`] borrow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub policies: Vec<Policy>,
    pub pods: Vec<Pod>,
    pub namespaces: BTreeMap<String, Labels>,
    pub nodes: BTreeMap<String, Node>,
    /// The pods that are not in `pods`, by title: each on its host's network with that node, and
    /// each that waits for a node with none.
    pub other_pods: BTreeMap<String, Option<String>>,
    /// The title of the Service that has each cluster, external or LoadBalancer address.
    pub services: BTreeMap<IpAddr, String>,
}

/// A pod that policies select.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IsolatedPod {
    /// As in `NAMESPACE/NAME`.
    pub title: String,
    pub node: String,
    /// The names of the policies that isolate it, in each direction that has one.
    pub by: BTreeMap<Direction, Vec<String>>,
}

impl fmt::Display for IsolatedPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ways = self.by.iter().map(|(way, names)| format!("{} by {}", way.word(), list(names)));
        write!(f, "{}: {}", self.title, Vec::from_iter(ways).join("; "))
    }
}

impl Listed {
    pub fn objects(&self) -> Objects<'_> {
        let Self { policies, pods, namespaces, nodes, .. } = self;
        Objects {
            policies: policies.iter().collect(),
            pods: pods.iter().collect(),
            namespaces,
            nodes,
        }
    }

    pub fn isolated_pods(&self) -> Vec<IsolatedPod> {
        let isolated = |pod: &Pod| {
            let mut by = BTreeMap::<_, Vec<_>>::new();
            for policy in self.policies.iter().filter(|policy| policy.selects(pod)) {
                for direction in policy.rules.keys() {
                    by.entry(*direction).or_default().push(policy.name.clone());
                }
            }
            (!by.is_empty()).then(|| IsolatedPod { title: pod.title(), node: pod.node.clone(), by })
        };
        self.pods.iter().filter_map(isolated).collect()
    }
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
