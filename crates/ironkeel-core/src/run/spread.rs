//! Who sends a file to whom. One node downloads it, or else gets it from the operator, and nodes
//! that have it pass it on.

use std::collections::{BTreeMap, BTreeSet};

use crate::finding::Finding;

/// How many transfers leave the operator's machine, the mirror and one node at once.
const FROM_OPERATOR: usize = 4;
const FROM_MIRROR: usize = 8;
const FROM_NODE: usize = 2;
/// Nobody knows which end of a failed transfer was at fault, so each end may fail with this many others.
const TRIES: usize = 2;
/// After this many failures between nodes and no success, the site is taken to forbid it, if a node
/// has used up its tries.
const FAILURES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Operator,
    /// Or upstream.
    Mirror,
    Node(String),
}

/// What is possible for one node and one parcel, besides a copy from the operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Means {
    /// The node has what it takes to fetch from another.
    pub can_fetch: bool,
    /// The parcel has an address that a node may try.
    pub has_url: bool,
    /// The operator would have to download it, to learn the digests of the files that nodes pass on.
    pub lacks_manifest: bool,
}

/// A `parcel` names one artifact, or the agent, for one architecture.
#[derive(Default)]
pub struct Spread {
    parcels: BTreeMap<String, Parcel>,
    sending: BTreeMap<Source, usize>,
    /// The holder and the receiver of each transfer that failed.
    failed: BTreeSet<(String, String)>,
    has_worked: bool,
    /// The nodes whose download has failed.
    offline: BTreeSet<String>,
    has_downloaded: bool,
}

#[derive(Default)]
struct Parcel {
    holders: BTreeSet<String>,
    under_way: usize,
    /// The controllers that are yet to get it. Their download would vouch for its files.
    vouchers: BTreeSet<String>,
}

impl Spread {
    /// Notes that `node` has it already.
    pub fn offer(&mut self, parcel: &str, node: &str) {
        self.parcels.entry(parcel.to_owned()).or_default().holders.insert(node.to_owned());
    }

    /// Notes whether the controller `node` is yet to get it.
    pub fn expect(&mut self, parcel: &str, node: &str, is_due: bool) {
        let vouchers = &mut self.parcels.entry(parcel.to_owned()).or_default().vouchers;
        _ = if is_due { vouchers.insert(node.to_owned()) } else { vouchers.remove(node) };
    }

    pub fn is_held(&self, parcel: &str) -> bool {
        self.parcels.get(parcel).is_some_and(|it| !it.holders.is_empty())
    }

    /// False once a download has failed, unless another has worked.
    pub fn reaches_mirror(&self) -> bool {
        self.offline.is_empty() || self.has_downloaded
    }

    /// Where `node` may get it now, if anywhere. Each claim must be ended, and after any end those
    /// that had to wait ask again.
    pub fn claim(&mut self, parcel: &str, node: &str, means: Means) -> Option<Source> {
        let may_download = means.has_url && self.reaches_mirror() && !self.offline.contains(node);
        let outside = match may_download {
            true => (Source::Mirror, FROM_MIRROR),
            false => (Source::Operator, FROM_OPERATOR),
        };
        // One that asks for it has lost it, as in a reinstall.
        self.parcels.entry(parcel.to_owned()).or_default().holders.remove(node);
        let Parcel { holders, under_way, vouchers } = &self.parcels[parcel];
        let is_alone =
            !means.can_fetch || self.failed_fetches(node) >= TRIES || self.is_forbidden();
        let awaits_voucher = !vouchers.is_empty() && !vouchers.contains(node);
        let (source, limit) = match self.best_holder(holders, node) {
            _ if is_alone => outside,
            // Or else each worker would download it for itself.
            _ if may_download && means.lacks_manifest && awaits_voucher => return None,
            Some(_) if may_download && means.lacks_manifest => outside,
            Some(holder) => (holder, FROM_NODE),
            None if *under_way == 0 => outside,
            None => return None,
        };
        (self.load(&source) < limit).then(|| {
            self.parcels.entry(parcel.to_owned()).or_default().under_way += 1;
            *self.sending.entry(source.clone()).or_default() += 1;
            source
        })
    }

    fn best_holder(&self, holders: &BTreeSet<String>, node: &str) -> Option<Source> {
        let mut holders = Vec::from_iter(holders.iter().filter(|name| {
            let has_failed = self.failed.iter().any(|(from, to)| from == *name && to == node);
            !has_failed && self.failed_sends(name) < TRIES && self.failed_fetches(name) < TRIES
        }));
        let is_last_try = self.failed_fetches(node) > 0;
        // Nodes of similar names tend to share a role or a rack, and so a firewall.
        if is_last_try {
            holders.reverse();
        }
        let rated = holders.into_iter().map(|it| (Source::Node(it.clone()), self.failed_sends(it)));
        // A last try is worth a wait for a holder that has failed nobody.
        let best = rated.min_by_key(|(source, failures)| {
            (is_last_try && *failures > 0, self.load(source), *failures)
        });
        best.map(|(source, _)| source)
    }

    fn load(&self, source: &Source) -> usize {
        self.sending.get(source).copied().unwrap_or(0)
    }

    fn failed_sends(&self, node: &str) -> usize {
        self.failed.iter().filter(|(from, _)| from == node).count()
    }

    fn failed_fetches(&self, node: &str) -> usize {
        self.failed.iter().filter(|(_, to)| to == node).count()
    }

    /// Whether the site seems to let no node fetch from another.
    fn is_forbidden(&self) -> bool {
        !self.has_worked
            && self.failed.len() >= FAILURES
            && self.failed.iter().any(|(_, to)| self.failed_fetches(to) >= TRIES)
    }

    pub fn end(&mut self, parcel: &str, node: &str, source: &Source, arrived: bool) {
        let parcel = self.parcels.entry(parcel.to_owned()).or_default();
        parcel.under_way -= 1;
        parcel.holders.extend(arrived.then(|| node.to_owned()));
        self.sending.entry(source.clone()).and_modify(|load| *load -= 1);
        match source {
            Source::Operator => {}
            Source::Mirror if arrived => self.has_downloaded = true,
            Source::Mirror => drop(self.offline.insert(node.to_owned())),
            Source::Node(_) if arrived => self.has_worked = true,
            Source::Node(holder) => drop(self.failed.insert((holder.clone(), node.to_owned()))),
        }
    }
}

/// How a delivery went.
#[derive(Default)]
pub struct Delivered {
    /// The node that sent or downloaded it, unless this machine did.
    pub from: Option<String>,
    /// Why it could not come from a node, or from the mirror.
    pub fallback_reasons: Vec<Finding>,
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOLDER: Means = Means { can_fetch: true, has_url: false, lacks_manifest: false };
    const URL: Means = Means { has_url: true, ..FOLDER };

    #[derive(Debug, Default, PartialEq)]
    struct Tally {
        waves: u32,
        copies: usize,
        downloads: usize,
    }

    /// Gives one parcel to `nodes` in waves.
    fn give(
        spread: &mut Spread,
        nodes: usize,
        means: Means,
        works: impl Fn(&Source, &str) -> bool,
    ) -> Tally {
        let mut tally = Tally::default();
        let mut needy = BTreeSet::from_iter((0..nodes).map(|index| format!("w{index}")));
        while !needy.is_empty() {
            let claim = |node: &String| Some((node.clone(), spread.claim("kubelet", node, means)?));
            let claims = Vec::from_iter(needy.iter().filter_map(claim));
            assert!(!claims.is_empty(), "all wait for each other");
            assert!(spread.sending.values().all(|load| *load <= FROM_MIRROR));
            for (node, source) in claims {
                let arrived = source == Source::Operator || works(&source, &node);
                spread.end("kubelet", &node, &source, arrived);
                tally.copies += usize::from(source == Source::Operator);
                tally.downloads += usize::from(source == Source::Mirror);
                needy.retain(|name| !arrived || *name != node);
            }
            tally.waves += 1;
        }
        tally
    }

    #[test]
    fn one_copy_enters_the_site_and_each_wave_triples_the_holders() {
        let all = |means| give(&mut Spread::default(), 243, means, |_, _| true);
        assert_eq!(all(FOLDER), Tally { waves: 6, copies: 1, downloads: 0 });
        assert_eq!(all(URL), Tally { waves: 6, copies: 0, downloads: 1 });
    }

    #[test]
    fn a_member_serves_a_newcomer_unless_only_a_download_could_vouch_for_its_files() {
        for (means, downloads) in
            [(FOLDER, 0), (URL, 0), (Means { lacks_manifest: true, ..URL }, 1)]
        {
            let mut spread = Spread::default();
            spread.offer("kubelet", "cp1");
            let tally = give(&mut spread, 1, means, |_, _| true);
            assert_eq!(tally, Tally { waves: 1, copies: 0, downloads });
        }
    }

    #[test]
    fn workers_leave_an_archive_to_the_controller_that_will_vouch_for_it() {
        let (mut spread, archive) = (Spread::default(), Means { lacks_manifest: true, ..URL });
        spread.expect("runtime", "cp1", true);
        assert_eq!(spread.claim("runtime", "w1", archive), None);
        assert_eq!(spread.claim("runtime", "cp1", archive), Some(Source::Mirror));
        spread.end("runtime", "cp1", &Source::Mirror, false);
        assert_eq!(spread.claim("runtime", "w1", archive), Some(Source::Operator));
        let mut spread = Spread::default();
        for is_due in [true, false] {
            spread.expect("runtime", "cp1", is_due);
        }
        assert_eq!(spread.claim("runtime", "w1", archive), Some(Source::Mirror));
    }

    #[test]
    fn a_site_with_no_way_out_tries_one_download() {
        let means = Means { lacks_manifest: true, ..URL };
        let tally = give(&mut Spread::default(), 28, means, |from, _| *from != Source::Mirror);
        assert_eq!((tally.copies, tally.downloads), (1, 1));
    }

    #[test]
    fn newcomers_that_cannot_fetch_from_the_control_plane_fetch_from_a_worker() {
        for newcomers in [1, 3, 20] {
            let mut spread = Spread::default();
            ["cp1", "cp2", "cp3", "worker"].iter().for_each(|it| spread.offer("kubelet", it));
            let works =
                |from: &Source, _: &str| matches!(from, Source::Node(it) if it.starts_with('w'));
            let copies = give(&mut spread, newcomers, FOLDER, works).copies;
            assert!(copies <= newcomers / 5, "{copies} for {newcomers}");
        }
    }

    #[test]
    fn a_walled_off_node_costs_few_copies_and_a_walled_off_site_few_tries() {
        for walled in ["w0", "w1", "w27"] {
            let works =
                |from: &Source, to: &str| *from != Source::Node(walled.into()) && to != walled;
            let tally = give(&mut Spread::default(), 28, FOLDER, works);
            assert!(tally.copies <= 4, "{walled}: {tally:?}");
        }
        let mut spread = Spread::default();
        assert_eq!(give(&mut spread, 100, FOLDER, |_, _| false).copies, 100);
        assert!(spread.failed.len() <= FAILURES + 1, "{:?}", spread.failed);
        let tally = give(&mut Spread::default(), 100, URL, |from, _| *from == Source::Mirror);
        assert_eq!((tally.copies, tally.downloads), (0, 100));
    }
}
