//! What the DHCP server answers, and that no packet harms it.

use std::net::SocketAddr;

use ironkeel_boot::dhcp::packet::{Packet, kind, option};
use ironkeel_boot::dhcp::{PROXY_PORT, SERVER_PORT, answer};
use ironkeel_boot::loader::Loader;
use ironkeel_boot::site::{Discovery, Known, Lease, Site};
use ironkeel_boot::watch::{MOST_STRANGERS, Watch};
use ironkeel_core::model::boot::Dhcp;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const OURS: [u8; 6] = [2, 0, 0x5e, 0, 0x53, 1];
const OTHER: [u8; 6] = [2, 0, 0x5e, 0, 0x53, 9];

fn site(dhcp: Dhcp) -> Site {
    let lease = Lease {
        net: "203.0.113.21/24".parse().expect("an address"),
        gateway: Some([203, 0, 113, 1].into()),
        resolvers: Vec::new(),
    };
    let macs = vec!["02:00:5e:00:53:02".to_owned(), "02:00:5e:00:53:01".to_owned()];
    Site {
        interface: "eth1".to_owned(),
        net: "203.0.113.2/24".parse().expect("an address"),
        dhcp,
        http_port: 8480,
        loaders: Loader::IPXE.map(|loader| (loader, "iPXE".into())).into(),
        machines: vec![Known { name: "w1".to_owned(), macs, lease, payload: None }],
        discovery: Discovery::Off,
    }
}

fn firmware(mac: [u8; 6], kind: u8, code: u16) -> Packet {
    let mut packet = Packet::new(mac, kind);
    packet.set(option::VENDOR_CLASS, if code < 16 { "PXEClient:Arch" } else { "HTTPClient:Arch" });
    packet.set(option::FIRMWARE, code.to_be_bytes());
    packet
}

fn peer() -> SocketAddr {
    ([203, 0, 113, 77], 4011).into()
}

fn ask(site: &Site, request: &Packet) -> Option<Packet> {
    answer(site, &Watch::default(), &request.encode(), peer(), SERVER_PORT).map(|(reply, _)| reply)
}

#[test]
fn each_firmware_gets_its_own_loader_and_ipxe_gets_the_script() {
    for dhcp in [Dhcp::Server, Dhcp::Proxy] {
        for (code, file) in [
            (0, "02-00-5e-00-53-01/undionly.kpxe"),
            (7, "02-00-5e-00-53-01/snponly.efi"),
            (11, "02-00-5e-00-53-01/snponly-arm64.efi"),
            (16, "http://203.0.113.2:8480/02-00-5e-00-53-01/snponly.efi"),
            (19, "http://203.0.113.2:8480/02-00-5e-00-53-01/snponly-arm64.efi"),
        ] {
            let mut request = firmware(OURS, kind::DISCOVER, code);
            let reply = ask(&site(dhcp), &request).unwrap();
            assert_eq!(reply.file, file.as_bytes());
            assert_eq!(reply.offered.is_unspecified(), dhcp == Dhcp::Proxy);
            assert_eq!(reply.get(option::VENDOR_CLASS) == b"HTTPClient", code >= 16);
            request.set(option::USER_CLASS, "iPXE");
            assert_eq!(
                ask(&site(dhcp), &request).unwrap().file,
                b"http://203.0.113.2:8480/boot.ipxe"
            );
        }
    }
}

#[test]
fn a_request_is_granted_refused_or_left_to_its_own_server() {
    let (site, mut request) = (site(Dhcp::Server), Packet::new(OURS, kind::REQUEST));
    request.set(option::REQUESTED, [203, 0, 113, 21]);
    let granted = ask(&site, &request).unwrap();
    assert_eq!(
        (granted.get(option::KIND), granted.get(option::ROUTER)),
        (&[kind::ACK][..], &[203, 0, 113, 1][..])
    );
    request.set(option::REQUESTED, [203, 0, 113, 99]);
    assert_eq!(ask(&site, &request).unwrap().get(option::KIND), [kind::NAK]);
    request.set(option::SERVER, [203, 0, 113, 1]);
    assert_eq!(ask(&site, &request), None);
}

#[test]
fn only_the_port_that_booted_gets_the_address() {
    let (site, watch, second) = (site(Dhcp::Server), Watch::default(), [2, 0, 0x5e, 0, 0x53, 2]);
    let gets =
        |request: Packet| answer(&site, &watch, &request.encode(), peer(), SERVER_PORT).is_some();
    for (booted, other) in [(OURS, second), (second, OURS)] {
        assert!(gets(firmware(booted, kind::DISCOVER, 7)));
        assert!(!gets(Packet::new(other, kind::DISCOVER)));
        assert!(gets(Packet::new(booted, kind::DISCOVER)));
    }
}

#[test]
fn a_relay_gets_the_answer_and_its_own_option_back() {
    let mut request = firmware(OURS, kind::DISCOVER, 7);
    request.relay = [192, 0, 2, 1].into();
    request.set(option::RELAY, [1, 2, 0, 7]);
    let (reply, to) =
        answer(&site(Dhcp::Server), &Watch::default(), &request.encode(), peer(), SERVER_PORT)
            .unwrap();
    assert_eq!(
        (reply.get(option::RELAY), to.to_string().as_str()),
        (&[1, 2, 0, 7][..], "192.0.2.1:67")
    );
}

#[test]
fn a_missing_loader_is_named() {
    let (mut site, watch) = (site(Dhcp::Proxy), Watch::default());
    site.loaders.remove(&Loader::Arm64);
    assert_eq!(
        answer(&site, &watch, &firmware(OURS, kind::DISCOVER, 11).encode(), peer(), SERVER_PORT),
        None
    );
    assert!(watch.seen().nodes["w1"].trouble.as_ref().unwrap().contains("no snponly-arm64.efi"));
}

#[test]
fn strangers_are_listed_up_to_a_limit_and_answered_only_in_discovery() {
    let (mut site, watch) = (site(Dhcp::Server), Watch::default());
    for [a, b] in (0..5000_u16).map(u16::to_be_bytes) {
        let request = firmware([6, 0, 0, 0, a, b], kind::DISCOVER, 7).encode();
        assert_eq!(answer(&site, &watch, &request, peer(), SERVER_PORT), None);
    }
    assert_eq!(watch.seen().discovered.len(), MOST_STRANGERS);
    assert_eq!(watch.seen().discovered[1].architecture, "amd64 UEFI");

    site.discovery = Discovery::On(Some("203.0.113.20/30".parse().unwrap()));
    let lent = ask(&site, &firmware(OTHER, kind::DISCOVER, 7)).unwrap().offered;
    assert_eq!(lent.octets(), [203, 0, 113, 22], "the first of the range is w1's");
    assert_eq!(ask(&site, &Packet::new(OTHER, kind::DISCOVER)), None, "it is not booting");
}

fn packets() -> impl Strategy<Value = Packet> {
    let options = btree_map(
        prop_oneof![1..255_u8, Just(77), Just(82), Just(97)],
        vec(any::<u8>(), 1..300),
        0..4,
    );
    (any::<bool>(), 0..10_u8, 0..24_u16, options).prop_map(|(is_ours, kind, code, options)| {
        let mut packet = firmware(if is_ours { OURS } else { OTHER }, kind, code);
        packet.options.extend(options);
        packet
    })
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_packet_reads_back(packet in packets()) {
        prop_assert_eq!(Packet::decode(&packet.encode()), Some(packet));
    }

    #[test]
    fn whatever_comes_only_a_node_of_the_file_is_answered(
        packet in packets(),
        damage in vec((0..400_usize, any::<u8>()), 0..6),
        length in 200..1500_usize,
    ) {
        let mut bytes = packet.encode();
        bytes.truncate(length);
        for (at, byte) in damage {
            bytes.get_mut(at).into_iter().for_each(|place| *place = byte);
        }
        for (dhcp, port) in [Dhcp::Server, Dhcp::Proxy, Dhcp::Off].into_iter().flat_map(|it| [(it, SERVER_PORT), (it, PROXY_PORT)]) {
            let site = site(dhcp);
            let Some((reply, _)) = answer(&site, &Watch::default(), &bytes, peer(), port) else { continue };
            prop_assert!(dhcp != Dhcp::Off && reply.mac[..5] == OURS[..5] && [1, 2].contains(&reply.mac[5]));
            prop_assert!(dhcp == Dhcp::Server || reply.offered.is_unspecified());
            prop_assert_eq!(ask(&site, &reply), None, "two servers would answer each other for ever");
        }
    }
}
