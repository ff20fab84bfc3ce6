//! Which addresses Services of type LoadBalancer get, and which nodes may announce them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ironkeel_core::model::pool::Pool;
use ironkeel_core::services::election::Fitness;
use ironkeel_core::services::load_balancer::{
    Announcer, Ledger, Preference, Service, allocate, candidacy,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn at(last: u8) -> IpAddr {
    [203, 0, 113, last].into()
}

fn pool(text: &str) -> Pool {
    Pool::parse(text).expect("a pool")
}

fn service(name: &str) -> Service {
    Service {
        title: name.to_owned(),
        uid: name.to_owned(),
        families: vec![true],
        ..Service::default()
    }
}

fn asking(name: &str, address: &str) -> Service {
    Service { requested: vec![address.to_owned()], ..service(name) }
}

fn having(last: u8, service: Service) -> Service {
    Service { addresses: vec![at(last)], ..service }
}

/// For each Service, its addresses and then why it lacks any.
fn outcome(pool_text: &str, services: &[Service]) -> Vec<String> {
    let assignments = allocate(&pool(pool_text), services, &Ledger::new()).into_values();
    let words = assignments.map(|it| {
        let addresses = it.addresses.iter().map(ToString::to_string);
        Vec::from_iter(addresses.chain(it.pending.map(|why| why.to_string()))).join(" ")
    });
    words.collect()
}

#[test]
fn a_request_comes_before_the_others_and_a_full_pool_is_named() {
    let services = [service("a"), service("b"), asking("c", "203.0.113.50")];
    let full = "every IPv4 address of `loadBalancer.addresses` is in use";
    assert_eq!(
        outcome("203.0.113.50-203.0.113.51", &services),
        ["203.0.113.51", full, "203.0.113.50"]
    );
}

#[test]
fn a_request_that_cannot_be_met_takes_nothing_away() {
    let asks = |address| {
        let services = [having(50, service("a")), having(51, asking("b", address))];
        outcome("203.0.113.48/29", &services).remove(1)
    };
    assert_eq!(asks("203.0.113.52"), "203.0.113.52");
    assert_eq!(
        asks("203.0.113.50"),
        "203.0.113.51 it asks for 203.0.113.50, which the Service a has"
    );
    for wrong in ["203.0.113.99", "fifty", "2001:db8::1"] {
        assert!(asks(wrong).starts_with("203.0.113.51 it asks for"), "{wrong}");
    }
}

#[test]
fn another_classes_service_is_left_alone_and_keeps_its_address() {
    let foreign = Service { is_foreign: true, ..having(50, service("a")) };
    assert_eq!(outcome("203.0.113.50, 203.0.113.51", &[foreign, service("b")]), ["203.0.113.51"]);
}

#[test]
fn only_a_service_that_requires_both_families_waits_for_both() {
    let dual = |needs_all_families| {
        [Service { families: vec![false, true], needs_all_families, ..service("a") }]
    };
    assert_eq!(outcome("203.0.113.0/31, 2001:db8::/64", &dual(true)), ["2001:db8::1 203.0.113.1"]);
    assert_eq!(outcome("203.0.113.50", &dual(false)), ["203.0.113.50"]);
    assert_eq!(
        outcome("203.0.113.50", &dual(true)),
        ["`loadBalancer.addresses` has no IPv6 address"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// From any statuses and any ledger, as after a restore or another controller's work.
    #[test]
    fn no_address_is_given_twice_and_it_settles(
        written in prop::collection::vec((prop::option::of(49..55u8), prop::option::weighted(0.3, 49..55u8)), 0..7),
        recorded in prop::collection::btree_map(49..55u8, 0..8usize, 0..4),
    ) {
        let pool = pool("203.0.113.50-203.0.113.53");
        let mut services = Vec::from_iter(written.iter().enumerate().map(|(number, (has, asks))| Service {
            addresses: Vec::from_iter(has.map(at)),
            requested: Vec::from_iter(asks.map(|it| at(it).to_string())),
            ..service(&number.to_string())
        }));
        let mut ledger = Ledger::from_iter(recorded.iter().map(|(last, uid)| (at(*last), uid.to_string())));
        let mut ledgers = Vec::new();
        for _ in 0..8 {
            let assignments = allocate(&pool, &services, &ledger);
            ledger.clear();
            for service in &mut services {
                let before = std::mem::replace(&mut service.addresses, assignments[&service.uid].addresses.clone());
                let must_keep = !ledgers.is_empty() && service.requested.is_empty() && !before.is_empty();
                prop_assert!(!must_keep || before == service.addresses);
                for address in &service.addresses {
                    prop_assert!(pool.contains(*address));
                    prop_assert_eq!(ledger.insert(*address, service.uid.clone()), None);
                }
            }
            ledgers.push(ledger.clone());
        }
        prop_assert_eq!(&ledgers[6], &ledgers[7]);
        let waits = services.iter().any(|it| it.addresses.is_empty() && it.requested.is_empty());
        prop_assert!(!waits || ledger.len() == 4);
    }
}

/// Each node's fitness and rank for one address. The nodes are n1, n2 and so on.
fn standings(
    last: u8,
    preferences: &[Preference],
    with_pods: Option<&[&str]>,
) -> Vec<(Fitness, u8)> {
    let node = |(number, preference): (u8, &Preference)| {
        (format!("n{number}"), Announcer { addresses: vec![at(number)], preference: *preference })
    };
    let owned = Vec::from_iter((1..).zip(preferences).map(node));
    let nodes = BTreeMap::from_iter(owned.iter().map(|(name, node)| (name.as_str(), node)));
    let with_pods = with_pods.map(|names| BTreeSet::from_iter(names.iter().copied()));
    let each = owned
        .iter()
        .map(|(_, it)| candidacy(at(last), it.addresses[0], &nodes, with_pods.as_ref()));
    each.map(|it| (it.fitness, it.rank)).collect()
}

#[test]
fn consecutive_addresses_go_to_different_workers() {
    let first =
        |last| standings(last, &[Preference::Worker; 5], None).iter().position(|it| it.1 == 3);
    assert_eq!(BTreeSet::from_iter((50..55).filter_map(first)).len(), 5);
}

#[test]
fn the_best_kind_of_node_that_has_a_pod_is_fit() {
    use Fitness::{Fit, Reluctant, Unfit};
    let nodes = [Preference::LastResort, Preference::Controller, Preference::Worker];
    assert_eq!(standings(50, &nodes, None), [(Reluctant, 1), (Reluctant, 2), (Fit, 3)]);
    assert_eq!(standings(50, &nodes, Some(&["n1", "n2"])), [(Reluctant, 2), (Fit, 3), (Unfit, 0)]);
}
