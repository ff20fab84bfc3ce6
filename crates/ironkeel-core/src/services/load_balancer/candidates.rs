//! The few nodes among which an address's announcer is elected.
//!
//! Every node works them out from the API's objects. The election itself needs no API, so an address
//! moves within seconds, and stays while the API is down.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::services::election::Fitness;

/// So that heartbeats grow with the number of addresses, and not with that of the nodes.
const CANDIDATES: usize = 3;

/// How gladly a node is chosen, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preference {
    Worker,
    Controller,
    /// Cordoned, or not Ready. The API may be wrong about that, so it is still better than none.
    LastResort,
}

/// A Node that is not excluded from load balancers.
#[derive(Clone, Debug, PartialEq)]
pub struct Announcer {
    pub addresses: Vec<IpAddr>,
    pub preference: Preference,
}

/// One node's part in the election of one address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidacy {
    pub candidates: Vec<IpAddr>,
    pub fitness: Fitness,
    /// 0 if it is no candidate. It then takes part only while it still holds the address.
    pub rank: u8,
}

/// For the node at `own`. With `externalTrafficPolicy: Local`, `with_pods` names the nodes that
/// have a pod which serves.
pub fn candidacy(
    address: IpAddr,
    own: IpAddr,
    nodes: &BTreeMap<&str, &Announcer>,
    with_pods: Option<&BTreeSet<&str>>,
) -> Candidacy {
    let able = nodes.iter().filter(|(name, _)| with_pods.is_none_or(|it| it.contains(*name)));
    let mut able = Vec::from_iter(able.filter_map(|(_, node)| {
        let at = node.addresses.iter().find(|it| it.is_ipv4() == own.is_ipv4())?;
        Some((node.preference, *at))
    }));
    able.sort_unstable();
    let best = able.first().map(|(preference, _)| *preference);
    // Consecutive addresses begin with consecutive nodes.
    let number = match address {
        IpAddr::V4(it) => it.to_bits(),
        IpAddr::V6(it) => it.to_bits() as u32,
    };
    for equals in able.chunk_by_mut(|a, b| a.0 == b.0) {
        equals.rotate_left(number as usize % equals.len());
    }
    let place = able.iter().position(|(_, at)| *at == own);
    Candidacy {
        candidates: able.iter().take(CANDIDATES).map(|(_, at)| *at).collect(),
        fitness: match place {
            Some(place) if Some(able[place].0) == best => Fitness::Fit,
            Some(_) => Fitness::Reluctant,
            None => Fitness::Unfit,
        },
        rank: place.map_or(0, |place| CANDIDATES.saturating_sub(place) as u8),
    }
}
