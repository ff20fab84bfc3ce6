//! Which address a new pod gets, and whose the addresses on one node are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::policy::Pod;

/// An address that a pod sandbox holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub sandbox: String,
    /// As in [`Pod::uid`]. A lease that the plugin `host-local` made has none.
    pub pod: Option<String>,
}

pub type Leases = BTreeMap<IpAddr, Lease>;

/// The node's end of every pod's link. The address before it is the tunnel's.
pub fn gateway(range: IpNet) -> IpAddr {
    after(range.network())
}

fn after(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(it) => IpAddr::V4(it.to_bits().wrapping_add(1).into()),
        IpAddr::V6(it) => IpAddr::V6(it.to_bits().wrapping_add(1).into()),
    }
}

/// Those that a pod can have in `range`, from the last to the first.
pub fn from_the_end(range: IpNet) -> impl Iterator<Item = IpAddr> {
    range
        .hosts()
        .rev()
        .filter(move |it| *it != range.broadcast())
        .take_while(move |it| *it > gateway(range))
}

/// An address in `range` for the pod `uid`, on a node that has `pods` and last gave out `last`.
///
/// Other nodes know pods by the addresses in the API. So a pod gets its own again if it can, as
/// after a reboot, and never one that the API still lists for another. New ones go round the range.
pub fn choose(
    range: IpNet,
    uid: &str,
    pods: &[Pod],
    leases: &Leases,
    last: Option<IpAddr>,
) -> Option<IpAddr> {
    let first = after(gateway(range));
    let is_usable = |it: &IpAddr| (first..range.broadcast()).contains(it);
    let is_free = |it: &IpAddr| {
        !leases.contains_key(it) && !pods.iter().any(|p| p.uid != uid && p.addresses.contains(it))
    };
    let own = pods.iter().filter(|pod| pod.uid == uid).flat_map(|pod| &pod.addresses).copied();
    let from = |start| std::iter::successors(start, |it| Some(after(*it))).take_while(is_usable);
    own.filter(is_usable).chain(from(last.map(after))).chain(from(Some(first))).find(is_free)
}

/// The pod with the addresses that it has by its node's own leases, which the API learns of later.
pub fn with_leases(pod: &Pod, leases: &Leases) -> Pod {
    let holder = |address: &IpAddr| leases.get(address).and_then(|lease| lease.pod.as_ref());
    let reported = pod.addresses.iter().filter(|it| holder(it).is_none());
    let leased = leases.keys().filter(|it| holder(it) == Some(&pod.uid));
    Pod { addresses: reported.chain(leased).copied().collect(), ..pod.clone() }
}

/// The sandboxes with an address outside the node's `ranges`, to which no other node has a route.
///
/// A Node that registers again, or comes from a backup, can have other ranges than its pods started
/// in. While it has none, nothing is known.
pub fn stranded<'a>(ranges: &[IpNet], leases: &'a Leases) -> BTreeSet<&'a str> {
    let is_outside = |it: &IpAddr| !ranges.is_empty() && !ranges.iter().any(|r| r.contains(it));
    leases.iter().filter(|(it, _)| is_outside(it)).map(|(_, it)| it.sandbox.as_str()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(last: u8) -> IpAddr {
        [10, 244, 1, last].into()
    }

    fn pod(uid: &str, last: u8) -> Pod {
        Pod { uid: uid.to_owned(), addresses: vec![at(last)], ..Pod::default() }
    }

    fn leases(held: &[(u8, Option<&str>)]) -> Leases {
        let lease = |pod: Option<&str>| Lease { sandbox: "s".into(), pod: pod.map(str::to_owned) };
        held.iter().map(|(last, pod)| (at(*last), lease(*pod))).collect()
    }

    fn chosen(uid: &str, pods: &[Pod], held: &[u8], last: Option<u8>) -> Option<IpAddr> {
        let held = leases(&Vec::from_iter(held.iter().map(|it| (*it, None))));
        choose("10.244.1.0/29".parse().unwrap(), uid, pods, &held, last.map(at))
    }

    #[test]
    fn addresses_go_round_and_leave_out_the_ends() {
        assert_eq!(chosen("new", &[], &[], None), Some(at(2)));
        assert_eq!(chosen("new", &[], &[], Some(4)), Some(at(5)));
        assert_eq!(chosen("new", &[], &[2], Some(6)), Some(at(3)));
        assert_eq!(chosen("new", &[], &[], Some(200)), Some(at(2)));
        assert_eq!(chosen("new", &[], &[2, 3, 4, 5, 6], Some(3)), None);
        let ipv6 = choose("fd00:1::/64".parse().unwrap(), "new", &[], &Leases::new(), None);
        assert_eq!(ipv6, "fd00:1::2".parse().ok());
    }

    #[test]
    fn after_a_reboot_no_pod_gets_anothers_address() {
        let pods = [pod("a", 2), pod("b", 3)];
        assert_eq!(chosen("b", &pods, &[], None), Some(at(3)));
        assert_eq!(chosen("new", &pods, &[], None), Some(at(4)));
        assert_eq!(chosen("b", &pods, &[3], None), Some(at(4)));
    }

    #[test]
    fn a_sandbox_is_stranded_only_by_ranges_that_are_known() {
        let held = leases(&[(2, None), (3, None)]);
        let count = |ranges: &[&str]| {
            stranded(&Vec::from_iter(ranges.iter().map(|it| it.parse().unwrap())), &held).len()
        };
        assert_eq!([count(&[]), count(&["fd00::/64", "10.244.1.0/24"])], [0, 0]);
        assert_eq!(count(&["10.244.2.0/24"]), 1);
    }

    #[test]
    fn a_lease_counts_before_the_api() {
        let leases = leases(&[(2, Some("b")), (3, None)]);
        let addresses = |pod| with_leases(&pod, &leases).addresses;
        assert_eq!(addresses(pod("a", 2)), Vec::<IpAddr>::new());
        assert_eq!(addresses(pod("b", 2)), [at(2)]);
        assert_eq!(addresses(pod("c", 3)), [at(3)]);
    }
}
