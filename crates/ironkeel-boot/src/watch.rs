//! What the server has seen: each node's stage, and the machines that are not in the file.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ironkeel_core::plan::install::stage::{BootProgress, BootStage};
use serde::{Deserialize, Serialize};

use crate::site::{Known, Site};

/// Anything on the network can make up MAC addresses, so the list has an end.
pub const MOST_STRANGERS: usize = 1024;
const LONGEST_TEXT: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    /// The path of the server's store, by which `apply` knows that it serves the same cluster.
    pub store: String,
    /// The nodes that it can lead to a kernel.
    pub serves: Vec<String>,
    pub nodes: BTreeMap<String, BootProgress>,
    /// In the order in which they came.
    pub discovered: Vec<UnknownMachine>,
    /// By node: the last caller that used its MAC address or its install from another address.
    #[serde(default)]
    pub turned_away: BTreeMap<String, IpAddr>,
}

/// What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnknownMachine {
    pub mac: String,
    pub architecture: String,
    pub vendor: String,
    pub serial: String,
    pub uuid: String,
}

#[derive(Default)]
pub struct Watch {
    seen: Mutex<Seen>,
    holds: Mutex<BTreeMap<String, Hold>>,
    /// By node, the MAC address of the one port that is answered.
    ports: Mutex<BTreeMap<String, String>>,
}

/// The one address from which a node may fetch its install.
struct Hold {
    address: IpAddr,
    /// The install that was first seen there. An address from the site's DHCP server has none.
    ticket: Option<String>,
}

impl Watch {
    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn holds(&self) -> MutexGuard<'_, BTreeMap<String, Hold>> {
        self.holds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether this is the port from which the node last booted, or else the first that asked.
    pub(crate) fn is_boot_port(&self, node: &str, mac: &str, boots: bool) -> bool {
        let mut ports = self.ports.lock().unwrap_or_else(PoisonError::into_inner);
        if boots {
            ports.remove(node);
        }
        ports.entry(node.to_owned()).or_insert_with(|| mac.to_owned()) == mac
    }

    /// Notes the address that a node has asked the site's DHCP server for.
    pub(crate) fn leased(&self, node: &str, address: IpAddr) {
        self.holds().insert(node.to_owned(), Hold { address, ticket: None });
    }

    /// The address that a node is held to for this install. With none yet, that is `first`.
    pub(crate) fn hold(&self, node: &str, ticket: &str, first: IpAddr) -> IpAddr {
        let mut holds = self.holds();
        let kept = holds.remove(node).filter(|it| it.ticket.as_ref().is_none_or(|it| it == ticket));
        let fresh = || Hold { address: first, ticket: Some(ticket.to_owned()) };
        holds.entry(node.to_owned()).or_insert(kept.unwrap_or_else(fresh)).address
    }

    /// A loader is anybody's to fetch, so that says nothing of where the node is.
    pub(crate) fn loaded(&self, site: &Site, known: &Known, peer: IpAddr) {
        let held = self.holds().get(&known.name).map(|it| it.address);
        if site.lease_of(known).or(held).is_none_or(|address| address == peer) {
            self.reached(&known.name, BootStage::Loader, None);
        }
    }

    fn change(&self, node: &str, change: impl FnOnce(&mut BootProgress)) {
        let fresh = BootProgress {
            stage: BootStage::Dhcp,
            serial: 0,
            address: None,
            loads: 0,
            trouble: None,
        };
        let mut seen = self.seen();
        let sighting = seen.nodes.entry(node.to_owned()).or_insert(fresh);
        (sighting.serial, sighting.trouble) = (sighting.serial + 1, None);
        change(sighting);
    }

    pub(crate) fn reached(&self, node: &str, stage: BootStage, address: Option<IpAddr>) {
        self.change(node, |sighting| {
            (sighting.stage, sighting.address) = (stage, address.or(sighting.address));
            match stage {
                BootStage::Dhcp => {}
                BootStage::Loader => sighting.loads = sighting.loads.saturating_add(1),
                _ => sighting.loads = 0,
            }
        });
    }

    pub(crate) fn trouble(&self, node: &str, trouble: String) {
        self.change(node, |sighting| sighting.trouble = Some(trouble));
    }

    /// Returns its place in the list. What it says of itself is cut to plain, short text.
    pub(crate) fn discover(&self, news: UnknownMachine) -> Option<usize> {
        let all = &mut self.seen().discovered;
        let index = all.iter().position(|known| known.mac == news.mac).unwrap_or(all.len());
        if index == all.len() && index < MOST_STRANGERS {
            all.push(UnknownMachine { mac: news.mac, ..UnknownMachine::default() });
        }
        let known = all.get_mut(index)?;
        for (field, text) in [
            (&mut known.architecture, news.architecture),
            (&mut known.vendor, news.vendor),
            (&mut known.serial, news.serial),
            (&mut known.uuid, news.uuid),
        ] {
            if field.is_empty() {
                field.extend(
                    text.trim().chars().filter(|c| matches!(c, ' '..='~')).take(LONGEST_TEXT),
                );
            }
        }
        Some(index)
    }
}
