//! Who sends an artifact to whom. The operator sends it once, and nodes that have just got it pass
//! it on. Nodes that need nothing are left alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::finding::Finding;

/// How many transfers leave the operator's machine at once, and how many leave one node.
const FROM_OPERATOR: usize = 4;
const FROM_NODE: usize = 2;
/// After this many failures between nodes and no success, the site is taken to forbid it.
const FAILURES: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Operator,
    Node(String),
}

/// A `parcel` names one artifact for one architecture.
#[derive(Default)]
pub struct Spread {
    parcels: BTreeMap<String, Parcel>,
    sending: BTreeMap<Source, usize>,
    /// Nobody knows which end of a failed transfer was at fault, so neither takes part again.
    suspects: BTreeSet<String>,
    failures: u32,
    has_worked: bool,
}

#[derive(Default)]
struct Parcel {
    holders: Vec<String>,
    under_way: usize,
}

impl Spread {
    /// Where `node` may get it now, if anywhere. Each claim must be ended, and after any end those
    /// that had to wait ask again.
    pub fn claim(&mut self, parcel: &str, node: &str) -> Option<Source> {
        let parcel = self.parcels.entry(parcel.to_owned()).or_default();
        let is_alone =
            self.suspects.contains(node) || (self.failures >= FAILURES && !self.has_worked);
        let holders = parcel.holders.iter().filter(|name| !self.suspects.contains(*name));
        let load = |source: &Source| self.sending.get(source).copied().unwrap_or(0);
        let (source, limit) = match holders.cloned().map(Source::Node).min_by_key(load) {
            _ if is_alone => (Source::Operator, FROM_OPERATOR),
            Some(holder) => (holder, FROM_NODE),
            None if parcel.under_way == 0 => (Source::Operator, FROM_OPERATOR),
            None => return None,
        };
        (load(&source) < limit).then(|| {
            parcel.under_way += 1;
            *self.sending.entry(source.clone()).or_default() += 1;
            source
        })
    }

    pub fn end(&mut self, parcel: &str, node: &str, source: &Source, arrived: bool) {
        let parcel = self.parcels.entry(parcel.to_owned()).or_default();
        parcel.under_way -= 1;
        parcel.holders.extend(arrived.then(|| node.to_owned()));
        self.sending.entry(source.clone()).and_modify(|load| *load -= 1);
        match source {
            Source::Operator => {}
            Source::Node(_) if arrived => self.has_worked = true,
            Source::Node(holder) => {
                self.failures += 1;
                self.suspects.extend([holder.clone(), node.to_owned()]);
            }
        }
    }
}

/// How a delivery went.
#[derive(Default)]
pub struct Delivered {
    /// The node that sent it, unless this machine did.
    pub from: Option<String>,
    /// Why it could not come from a node.
    pub fallback_reason: Option<Finding>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives one parcel to `nodes` in waves. Returns the waves, the operator's copies and the failures.
    fn spread(nodes: usize, works: impl Fn(&str, &str) -> bool) -> (u32, usize, u32) {
        let (mut spread, mut waves, mut copies) = (Spread::default(), 0, 0);
        let mut needy = BTreeSet::from_iter((0..nodes).map(|index| format!("w{index}")));
        while !needy.is_empty() {
            let claim = |node: &String| Some((node.clone(), spread.claim("kubelet", node)?));
            let claims = Vec::from_iter(needy.iter().filter_map(claim));
            assert!(!claims.is_empty(), "all wait for each other");
            assert!(spread.sending.values().all(|load| *load <= FROM_OPERATOR));
            for (node, source) in claims {
                let arrived = !matches!(&source, Source::Node(from) if !works(from, &node));
                spread.end("kubelet", &node, &source, arrived);
                copies += usize::from(source == Source::Operator);
                needy.retain(|name| !arrived || *name != node);
            }
            waves += 1;
        }
        (waves, copies, spread.failures)
    }

    #[test]
    fn the_operator_sends_one_copy_and_each_wave_triples_the_holders() {
        assert_eq!(spread(243, |_, _| true), (6, 1, 0));
    }

    #[test]
    fn a_walled_off_node_costs_few_copies_and_a_walled_off_site_few_tries() {
        for walled in ["w0", "w1", "w27"] {
            let (_, copies, _) = spread(28, |from, to| from != walled && to != walled);
            assert!(copies <= 4, "{walled}: {copies}");
        }
        let (_, copies, failures) = spread(100, |_, _| false);
        assert_eq!(copies, 100);
        assert!(failures <= FAILURES + 1, "{failures}");
    }
}
