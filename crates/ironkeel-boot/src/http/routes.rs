//! What each URL gives. A request only ever chooses among things that the site names.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use bytes::Bytes;
use ironkeel_core::model::artifact::Arch;
use ironkeel_core::plan::install::stage::BootStage;
use ironkeel_core::state::boot::InstallPhase;

use crate::script::{self, Dialect};
use crate::shared::Shared;
use crate::site::{Known, Served};
use crate::watch::UnknownMachine;

pub enum Content<'a> {
    Text(String),
    Loader(Bytes),
    File(&'a Path),
}

/// An error means "try again": Ignition does so after a 5xx, and gives the boot up after a 4xx.
pub type Routed<'a> = anyhow::Result<Option<Content<'a>>>;

pub fn route<'a>(shared: &'a Shared, peer: IpAddr, path: &str, query: &str) -> Routed<'a> {
    let Shared { site, watch, .. } = shared;
    match Vec::from_iter(path.split('/').skip(1))[..] {
        [script::ENTRY] => Ok(Some(Content::Text(script::entry(site)))),
        ["script"] => {
            let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
            let field =
                |name: &str| query.get(name).map(|text| text.to_string()).unwrap_or_default();
            let [mac, architecture, vendor, serial] =
                ["mac", "arch", "vendor", "serial"].map(field);
            let caller = UnknownMachine { mac, architecture, vendor, serial, uuid: String::new() };
            Ok(Some(Content::Text(choose_script(shared, peer, Dialect::Ipxe, caller)?)))
        }
        ["grub", mac, cpu] if !path.ends_with(".cfg") => {
            let (mac, architecture) = (mac.to_owned(), cpu.to_owned());
            let caller = UnknownMachine { mac, architecture, ..UnknownMachine::default() };
            Ok(Some(Content::Text(choose_script(shared, peer, Dialect::Grub, caller)?)))
        }
        ["install", ticket, name] => part(shared, peer, ticket, name),
        ["status"] if peer == site.net.addr() => {
            Ok(Some(Content::Text(serde_json::to_string(&*watch.seen())?)))
        }
        _ => Ok(shared.loader(path, peer).map(Content::Loader)),
    }
}

fn choose_script(
    shared: &Shared,
    peer: IpAddr,
    dialect: Dialect,
    caller: UnknownMachine,
) -> anyhow::Result<String> {
    let Shared { site, watch, store } = shared;
    let mac = caller.mac.to_ascii_lowercase();
    // The BIOS loader is a 32-bit program, whatever the machine is.
    let arch = if caller.architecture == "arm64" { Arch::Arm64 } else { Arch::Amd64 };
    let Some(known @ Known { name, payload, .. }) = site.machine(&mac) else {
        if mac.len() == 17 && hex::decode(mac.replace(':', "")).is_ok_and(|bytes| bytes.len() == 6)
        {
            watch.discover(UnknownMachine { mac, architecture: arch.to_string(), ..caller });
        }
        return Ok(dialect.fall_through());
    };
    let state = store.read().inspect_err(|error| watch.trouble(name, format!("{error:#}")))?;
    match (payload, state.machines.get(name).filter(|entry| entry.phase == InstallPhase::Armed)) {
        (_, Some(entry)) if !admits(shared, known, &entry.ticket, peer) => {}
        (Some(payload), Some(_)) if payload.arch != arch => {
            watch.trouble(name, format!("it is {arch}, and its profile is for {}", payload.arch));
        }
        (Some(payload), Some(entry)) => {
            watch.reached(name, BootStage::Kernel, Some(peer));
            return Ok(script::install(site, dialect, payload, &entry.ticket, &mac));
        }
        _ => watch.reached(name, BootStage::Rebooting, None),
    }
    Ok(dialect.fall_through())
}

/// Whether `peer` is the address that was leased to the machine, or else first seen for this install.
fn admits(shared: &Shared, known: &Known, ticket: &str, peer: IpAddr) -> bool {
    let Shared { site, watch, .. } = shared;
    let held = site.lease_of(known).unwrap_or_else(|| watch.hold(&known.name, ticket, peer));
    if held != peer {
        watch.seen().turned_away.insert(known.name.clone(), peer);
    }
    held == peer
}

fn part<'a>(shared: &'a Shared, peer: IpAddr, ticket: &str, part: &str) -> Routed<'a> {
    let Shared { site, watch, store } = shared;
    let state = store.read()?;
    let holder =
        state.machines.iter().find(|(_, it)| it.ticket == ticket && it.phase != InstallPhase::Done);
    let known = holder.and_then(|(name, _)| site.machines.iter().find(|known| known.name == *name));
    let Some(known @ Known { name, payload: Some(payload), .. }) = known else { return Ok(None) };
    // The site's DHCP server may give the booted system another address than it gave iPXE, and an
    // installer may set its own. They have the ticket, which only the admitted address was told.
    let may_have_moved = match part {
        "answers" => true,
        "ignition" | "rootfs" => site.lease_of(known).is_none(),
        _ => false,
    };
    if !may_have_moved && !admits(shared, known, ticket, peer) {
        return Ok(None);
    }
    // From here the user's installer may erase the disk, so the next boot must not lead to it again.
    let begin = || {
        watch.reached(name, BootStage::Installing, Some(peer));
        store.update(|state| state.advance(name, InstallPhase::Written, None))
    };
    let initrd = part
        .strip_prefix("initrd")
        .and_then(|index| payload.initrds.get(index.parse::<usize>().ok()?));
    Ok(match (part, &payload.config) {
        ("kernel", _) => Some(Content::File(&payload.kernel)),
        ("rootfs", _) => payload.rootfs.as_deref().map(Content::File),
        ("ignition", Served::Ignition(text)) => {
            watch.reached(name, BootStage::Live, Some(peer));
            Some(Content::Text(text.clone()))
        }
        ("answers", Served::Answers(Some(text))) => {
            Some(begin().map(|()| Content::Text(text.clone()))?)
        }
        (_, Served::Answers(None)) if initrd.is_some() => {
            begin().map(|()| initrd.map(|it| Content::File(it)))?
        }
        _ => initrd.map(|path| Content::File(path)),
    })
}

#[cfg(test)]
mod tests {
    use ironkeel_core::model::boot::Dhcp;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;
    use crate::dhcp::packet::{Packet, kind, option};
    use crate::loader::Loader;
    use crate::site::{Discovery, Lease, Payload, Site};
    use crate::{Store, dhcp};

    const MAC: &str = "02:00:5e:00:53:01";
    const LEASED: [u8; 4] = [203, 0, 113, 21];

    /// With the armed machine `open`, and `done`. Each has its name as its ticket.
    fn shared(folder: &Path, dhcp: Dhcp) -> Shared {
        let store = Store { path: folder.join("state") };
        let known = |name: &str| {
            store.update(|state| state.arm(name, name.to_owned(), false)).unwrap();
            let payload = Payload {
                arch: Arch::Amd64,
                is_signed: false,
                kernel: format!("{name}/kernel").into(),
                initrds: vec![format!("{name}/initrd0").into()],
                rootfs: None,
                args: vec![r"a=';reboot;$x".to_owned()],
                config: Served::Ignition(String::new()),
            };
            let net = ipnet::Ipv4Net::new(LEASED.into(), 24).unwrap();
            let lease = Lease { net, gateway: None, resolvers: Vec::new() };
            let macs = Vec::from_iter((name == "open").then(|| MAC.to_owned()));
            Known { name: name.to_owned(), macs, lease, payload: Some(payload) }
        };
        let machines = vec![known("open"), known("done")];
        store.update(|state| state.advance("done", InstallPhase::Done, None)).unwrap();
        let site = Site {
            interface: String::new(),
            net: "203.0.113.2/24".parse().unwrap(),
            dhcp,
            http_port: 80,
            loaders: [Loader::Amd64, Loader::ShimAmd64].map(|it| (it, Bytes::new())).into(),
            machines,
            discovery: Discovery::Off,
        };
        Shared { site, watch: Default::default(), store }
    }

    #[test]
    fn an_armed_mac_is_held_to_the_address_that_was_leased_or_first_seen() {
        let (own, other) = (IpAddr::from(LEASED), IpAddr::from([203, 0, 113, 66]));
        for dhcp in [Dhcp::Server, Dhcp::Proxy, Dhcp::Off] {
            let folder = tempfile::tempdir().unwrap();
            let shared = shared(folder.path(), dhcp);
            let is_led = |peer| {
                let script = route(&shared, peer, "/script", &format!("mac={MAC}")).unwrap();
                matches!(script, Some(Content::Text(text)) if text.contains("/install/open/"))
            };
            let gets = |peer, path| route(&shared, peer, path, "").unwrap().is_some();
            match dhcp {
                Dhcp::Server => {}
                Dhcp::Proxy => {
                    let mut request = Packet::new([2, 0, 0x5e, 0, 0x53, 1], kind::REQUEST);
                    request.set(option::REQUESTED, LEASED);
                    dhcp::answer(
                        &shared.site,
                        &shared.watch,
                        &request.encode(),
                        (own, 68).into(),
                        67,
                    );
                }
                Dhcp::Off => assert!(is_led(own)),
            }
            assert!(!is_led(other) && !gets(other, "/install/open/kernel"), "{dhcp:?}");
            assert!(is_led(own) && gets(own, "/install/open/kernel"), "{dhcp:?}");
            assert!(gets(other, "/02-00-5e-00-53-01/snponly.efi"));
            let seen = shared.watch.seen().clone();
            assert_eq!(
                (seen.nodes["open"].stage, seen.nodes["open"].address),
                (BootStage::Kernel, Some(own))
            );
            assert_eq!(seen.turned_away["open"], other);
            assert_eq!(gets(other, "/install/open/ignition"), dhcp != Dhcp::Server);
        }
    }

    #[test]
    fn grub_is_led_like_ipxe_and_an_argument_stays_one_word() {
        let folder = tempfile::tempdir().unwrap();
        let shared = shared(folder.path(), Dhcp::Server);
        let get = |peer: [u8; 4], path: &str| match route(&shared, peer.into(), path, "") {
            Ok(Some(Content::Text(text))) => text,
            Ok(Some(Content::Loader(bytes))) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => "nothing".to_owned(),
        };
        assert!(
            get(LEASED, "/grub/x86_64-efi/grub.cfg")
                .starts_with("source (http,203.0.113.2:80)/grub/")
        );
        let path = format!("/grub/{MAC}/x86_64");
        let script = get(LEASED, &path);
        assert!(script.contains(r" 'a='\'';reboot;$x'; then if initrd (http"), "{script}");
        assert!(get([203, 0, 113, 66], &path).ends_with("no install for this machine\n"));
        let shim = "/02-00-5e-00-53-01//shimx64.efi";
        assert_eq!(get(LEASED, shim), "");
        shared.store.update(|state| state.advance("open", InstallPhase::Written, None)).unwrap();
        assert_eq!(get(LEASED, shim), "nothing", "its firmware must go on to the disk");
    }

    #[test]
    fn only_the_ticket_of_an_open_install_leads_to_a_file_and_only_to_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let shared = shared(folder.path(), Dhcp::Off);
        let files = std::cell::Cell::new(0);
        let path = "(/install|/script|/\\.\\.)(/open|/done|/|/\\.\\.|/[ -~]{0,9})(/kernel|/initrd[0-9]?|/rootfs|/%2e%2e|/\\PC{0,9}){0,2}";
        let config = Config {
            cases: 3000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let check = |(path, query): (String, String)| {
            if let Some(Content::File(file)) =
                route(&shared, [203, 0, 113, 9].into(), &path, &query).unwrap()
            {
                prop_assert!(
                    path.starts_with("/install/open/") && Path::new(&path).ends_with(file)
                );
                files.set(files.get() + 1);
            }
            Ok(())
        };
        TestRunner::new(config).run(&(path, "(mac=|&|%|\\PC){0,30}"), check).unwrap();
        assert!(files.get() > 0);
    }
}
