//! What the policies mean for two ends that a person names.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{Connection, Listed, Objects, Pod, Port, Protocol, Verdict, verdict};
use crate::base::text::{closest, list};

/// One end of a connection, as it is typed.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Pod { namespace: String, name: String },
    Address(IpAddr),
}

/// The receiving end, as it is typed: `END[:PORT[/PROTOCOL]]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub end: End,
    pub port: Option<(Protocol, Port)>,
}

impl FromStr for End {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse() {
            return Ok(Self::Address(address));
        }
        if text.contains('.') && text.chars().all(|c| c.is_ascii_digit() || c == '.') {
            return Err(format!("`{text}` is not an IP address"));
        }
        let (namespace, name) = text.split_once('/').unwrap_or(("default", text));
        if [namespace, name].iter().any(|it| it.is_empty() || it.contains(['/', ':'])) {
            return Err("write NAMESPACE/POD, POD or an IP address".to_owned());
        }
        Ok(Self::Pod { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let split = text.rsplit_once(':').filter(|_| text.parse::<End>().is_err());
        let Some((end, port)) = split else { return Ok(Self { end: text.parse()?, port: None }) };
        let (port, protocol) = port.split_once('/').unwrap_or((port, "tcp"));
        let protocol = Protocol::named(&protocol.to_uppercase())
            .ok_or(format!("the protocol is tcp, udp or sctp, not `{protocol}`"))?;
        let port = match port.parse() {
            Ok(number @ 1..) => Port::Numbers(number..=number),
            _ if port.contains(char::is_alphabetic) => Port::Named(port.to_owned()),
            _ => return Err(format!("a port is a name or from 1 to 65535, not `{port}`")),
        };
        Ok(Self { end: end.parse()?, port: Some((protocol, port)) })
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod { namespace, name } => write!(f, "{namespace}/{name}"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// The verdict on a run of ports between two addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation<'a> {
    pub from: IpAddr,
    pub to: IpAddr,
    pub protocol: Protocol,
    pub ports: RangeInclusive<u16>,
    pub verdict: Verdict<'a>,
    /// It goes to a pod, from neither a pod nor a node.
    pub is_from_outside: bool,
}

/// One entry for each family that both ends have, and with no port for each run of ports that fare alike.
pub fn explain<'a>(
    listed: &'a Listed,
    from: &End,
    to: &Target,
) -> Result<Vec<Explanation<'a>>, String> {
    let objects = &listed.objects();
    let (senders, receivers) = (addresses(listed, from)?, addresses(listed, &to.end)?);
    let (owners, mut explained) = (objects.owners(), Vec::<Explanation>::new());
    for (&from, &address) in senders.iter().flat_map(|a| receivers.iter().map(move |b| (a, b))) {
        if from.is_ipv4() != address.is_ipv4() {
            continue;
        }
        let receiver = owners.get(&address).copied();
        let is_node = objects.nodes.values().any(|node| node.addresses.contains(&from));
        let is_from_outside = receiver.is_some() && !is_node && !owners.contains_key(&from);
        let runs = match &to.port {
            None => runs(objects, [owners.get(&from).copied(), receiver]),
            Some((protocol, Port::Numbers(numbers))) => vec![(*protocol, numbers.clone())],
            Some((protocol, Port::Named(name))) => {
                let number = receiver.and_then(|pod| pod.ports_named(name, *protocol).next());
                let missing = || format!("{} has no {protocol} port named `{name}`", to.end);
                vec![(*protocol, number.map(|it| it..=it).ok_or_else(missing)?)]
            }
        };
        for (protocol, ports) in runs {
            let port = Some((protocol, *ports.start()));
            let verdict = verdict(objects, Connection { from, to: address, port });
            match explained.last_mut() {
                Some(it) if (it.to, it.protocol, &it.verdict) == (address, protocol, &verdict) => {
                    it.ports = *it.ports.start()..=*ports.end();
                }
                _ => explained.push(Explanation {
                    from,
                    to: address,
                    protocol,
                    ports,
                    verdict,
                    is_from_outside,
                }),
            }
        }
    }
    if explained.is_empty() {
        return Err(format!("{from} and {} have no address family in common", to.end));
    }
    Ok(explained)
}

fn addresses(listed: &Listed, end: &End) -> Result<Vec<IpAddr>, String> {
    let (namespace, name) = match end {
        End::Address(address) => return check(listed, *address).map(|()| vec![*address]),
        End::Pod { namespace, name } => (namespace, name),
    };
    let namesakes = || listed.pods.iter().filter(|pod| pod.name == *name);
    let found = namesakes().find(|pod| pod.namespace == *namespace);
    let addresses = match (found, listed.other_pods.get(&end.to_string())) {
        (Some(pod), _) => Some(&pod.addresses),
        (_, Some(host)) => host.as_ref().and_then(|it| Some(&listed.nodes.get(it)?.addresses)),
        (None, None) => {
            let near = listed.pods.iter().filter(|pod| pod.namespace == *namespace);
            let similar = closest(name, near.map(|pod| pod.name.as_str()));
            let similar = similar.map(|name| format!("{namespace}/{name}"));
            let others = list(namesakes().take(3).map(|pod| pod.title()).chain(similar));
            let hint = if others.is_empty() { others } else { format!("; did you mean {others}?") };
            return Err(format!("there is no running pod {end}{hint}"));
        }
    };
    let addresses = addresses.filter(|it| !it.is_empty()).cloned();
    addresses.ok_or_else(|| format!("the pod {end} has no address yet"))
}

/// Fails for an address at which no policy is ever asked.
fn check(listed: &Listed, address: IpAddr) -> Result<(), String> {
    let mut nodes = listed.nodes.values();
    let is_a_nodes = nodes.clone().any(|node| node.addresses.contains(&address));
    if let Some(service) = listed.services.get(&address).filter(|_| !is_a_nodes) {
        return Err(format!(
            "{address} is the Service {service}, and policies apply to the pod that answers: \
             name one of its pods, and that pod's port"
        ));
    }
    let is_in_range = nodes.any(|node| node.ranges.iter().any(|range| range.contains(&address)));
    if is_in_range && !listed.objects().owners().contains_key(&address) {
        return Err(format!("{address} is in a node's pod CIDR, and no pod has it"));
    }
    Ok(())
}

/// All ports, cut wherever a rule about one of these pods could begin or end.
fn runs(objects: &Objects, ends: [Option<&Pod>; 2]) -> Vec<(Protocol, RangeInclusive<u16>)> {
    let pods = || ends.iter().flatten();
    let policies = objects.policies.iter().filter(|it| pods().any(|pod| it.selects(pod)));
    let rules = policies.flat_map(|policy| policy.rules.values().flatten());
    let numbered =
        rules.flat_map(|rule| rule.ports.iter().flatten()).filter_map(|it| match &it.1 {
            Port::Numbers(numbers) => Some(numbers.clone()),
            Port::Named(_) => None,
        });
    let named = pods().flat_map(|pod| &pod.ports).map(|it| it.2..=it.2);
    let cuts =
        numbered.chain(named).flat_map(|it| [u32::from(*it.start()), u32::from(*it.end()) + 1]);
    let cuts = BTreeSet::from_iter(cuts.chain([1, 1 << 16]));
    let runs = || cuts.iter().zip(cuts.iter().skip(1)).map(|(a, b)| *a as u16..=(b - 1) as u16);
    Protocol::ALL.into_iter().flat_map(|protocol| runs().map(move |it| (protocol, it))).collect()
}
