//! What to answer to a DHCP packet, as the network's server or as a proxy beside it.

pub mod packet;

use std::net::{Ipv4Addr, SocketAddr};

use ironkeel_core::model::boot::Dhcp;
use ironkeel_core::plan::install::stage::BootStage;

use crate::loader::Loader;
use crate::site::{Discovery, Known, Lease, Site};
use crate::watch::{UnknownMachine, Watch};
use packet::{Packet, kind, option};

pub const SERVER_PORT: u16 = 67;
pub const CLIENT_PORT: u16 = 68;
/// Where firmware asks a proxy for its file, once it has an address.
pub const PROXY_PORT: u16 = 4011;
/// The server may stop while a live system still needs its address.
const LEASE_SECONDS: u32 = 24 * 3600;
/// PXE's "discovery control": boot the named file, and look for no further server.
const BOOT_AT_ONCE: [u8; 4] = [6, 1, 8, 255];

/// A client that wants something to boot.
struct Booting {
    class: &'static str,
    code: u16,
    is_ipxe: bool,
}

impl Booting {
    fn of(request: &Packet) -> Option<Self> {
        let says = |class: &&str| request.get(option::VENDOR_CLASS).starts_with(class.as_bytes());
        Some(Self {
            class: ["PXEClient", "HTTPClient"].into_iter().find(says)?,
            code: request
                .get(option::FIRMWARE)
                .first_chunk()
                .map_or(0, |it| u16::from_be_bytes(*it)),
            // iPXE sends it bare, and the standard has a length before it.
            is_ipxe: matches!(request.get(option::USER_CLASS), b"iPXE" | b"\x04iPXE"),
        })
    }

    fn file(&self, site: &Site, mac: &str) -> Result<String, String> {
        if self.is_ipxe {
            return Ok(site.url(crate::script::ENTRY));
        }
        let loader = Loader::for_firmware(self.code).ok_or_else(|| {
            format!("there is no loader for its firmware, which is of type {}", self.code)
        })?;
        let signed =
            Some(loader.signed()).filter(|_| site.machine(mac).is_some_and(Known::is_signed));
        // Without shim for its architecture, iPXE gets far enough to tell that the profile is another's.
        let loader = signed.filter(|it| site.loaders.contains_key(it)).unwrap_or(loader);
        if !site.loaders.contains_key(&loader) {
            return Err(format!(
                "it is {}, and `boot.loaders` has no {}",
                loader.describe(),
                loader.name()
            ));
        }
        let path = format!("{}/{}", mac.replace(':', "-"), loader.name());
        Ok(if self.class == "HTTPClient" { site.url(&path) } else { path })
    }
}

/// The reply to `bytes`, which came from `peer` to `port`, and where it goes.
pub fn answer(
    site: &Site,
    watch: &Watch,
    bytes: &[u8],
    peer: SocketAddr,
    port: u16,
) -> Option<(Packet, SocketAddr)> {
    let request = Packet::decode(bytes).filter(|packet| !packet.is_reply)?;
    let asked = *request.get(option::KIND).first()?;
    let mac = Vec::from_iter(request.mac.iter().map(|byte| format!("{byte:02x}"))).join(":");
    let (booting, known) = (Booting::of(&request), site.machine(&mac));
    let lease = match known {
        Some(known) => Some(known.lease.clone()),
        None => stranger(site, watch, &request, &mac, booting.as_ref()?)?,
    };
    // Two ports with one address would answer for each other.
    if known.is_some_and(|known| !watch.is_boot_port(&known.name, &mac, booting.is_some())) {
        return None;
    }
    let file = booting.as_ref().map(|booting| booting.file(site, &mac));
    match (known, &file) {
        (Some(known), Some(Err(trouble))) => watch.trouble(&known.name, trouble.clone()),
        (Some(known), _)
            if asked == kind::DISCOVER && booting.as_ref().is_some_and(|it| !it.is_ipxe) =>
        {
            watch.reached(&known.name, BootStage::Dhcp, None);
        }
        _ => {}
    }
    // As a proxy it hears which address the machine takes from the site's server.
    let taken = request.address(option::REQUESTED).unwrap_or(request.client);
    if let Some(known) = known.filter(|_| asked == kind::REQUEST && !taken.is_unspecified()) {
        watch.leased(&known.name, taken.into());
    }

    let offers = asked == kind::DISCOVER;
    let mut reply = Packet::new(request.mac, if offers { kind::OFFER } else { kind::ACK });
    (reply.is_reply, reply.id, reply.flags, reply.relay) =
        (true, request.id, request.flags, request.relay);
    reply.set(option::SERVER, site.net.addr().octets());
    reply.set(option::RELAY, request.get(option::RELAY));
    let file = file.and_then(Result::ok);
    match (site.dhcp, port, asked) {
        (Dhcp::Off, ..) => return None,
        (_, PROXY_PORT, kind::REQUEST | kind::INFORM)
        | (Dhcp::Proxy, SERVER_PORT, kind::DISCOVER) => {
            file.as_ref()?;
            reply.client = request.client;
        }
        (Dhcp::Server, SERVER_PORT, kind::DISCOVER | kind::REQUEST) => {
            let lease = lease?;
            // It has chosen another server's offer.
            if request.address(option::SERVER).is_some_and(|chosen| chosen != site.net.addr()) {
                return None;
            }
            if !offers
                && request.address(option::REQUESTED).unwrap_or(request.client) != lease.net.addr()
            {
                reply.set(option::KIND, [kind::NAK]);
                return Some((reply, destination(request.relay, Ipv4Addr::UNSPECIFIED)));
            }
            lend(&mut reply, &lease);
            reply.set(option::HOST_NAME, known.map_or("", |known| &known.name));
        }
        _ => return None,
    }
    if let Some((booting, file)) = booting.zip(file) {
        (reply.next_server, reply.file) = (site.net.addr(), file.into_bytes());
        // From the address's own server, "PXEClient" would send firmware on to the proxy's port.
        if reply.offered.is_unspecified() || booting.class == "HTTPClient" {
            reply.set(option::VENDOR_CLASS, booting.class);
            reply.set(option::UUID, request.get(option::UUID));
        }
        // UEFI firmware is known to mishandle this, and comes to the proxy's port without it.
        if reply.offered.is_unspecified() && (booting.code == 0 || booting.is_ipxe) {
            reply.set(option::VENDOR_OPTIONS, BOOT_AT_ONCE);
        }
    }
    if !request.relay.is_unspecified() && request.client.is_unspecified() {
        reply.flags[0] |= 0x80;
    }
    Some((
        reply,
        if port == PROXY_PORT { peer } else { destination(request.relay, request.client) },
    ))
}

/// Lists it. It is answered only during discovery, and then with an address if there is one to lend.
fn stranger(
    site: &Site,
    watch: &Watch,
    request: &Packet,
    mac: &str,
    booting: &Booting,
) -> Option<Option<Lease>> {
    let architecture = Loader::for_firmware(booting.code)
        .map_or(format!("type {}", booting.code), |it| it.describe().to_owned());
    let uuid = request
        .get(option::UUID)
        .get(1..)
        .filter(|id| id.iter().any(|byte| *byte != 0))
        .map(hex::encode)
        .unwrap_or_default();
    let index = watch.discover(UnknownMachine {
        mac: mac.to_owned(),
        architecture,
        uuid,
        ..UnknownMachine::default()
    })?;
    let Discovery::On(range) = site.discovery else { return None };
    let is_free = |address: &Ipv4Addr| {
        *address != site.net.addr()
            && site.machines.iter().all(|it| it.lease.net.addr() != *address)
    };
    let address = range.and_then(|range| range.hosts().filter(is_free).nth(index));
    let net = address.and_then(|address| ipnet::Ipv4Net::new(address, site.net.prefix_len()).ok());
    Some(net.map(|net| Lease { net, gateway: None, resolvers: Vec::new() }))
}

fn lend(reply: &mut Packet, lease: &Lease) {
    reply.offered = lease.net.addr();
    reply.set(option::LEASE_TIME, LEASE_SECONDS.to_be_bytes());
    reply.set(option::NETMASK, lease.net.netmask().octets());
    reply.set(option::ROUTER, Vec::from_iter(lease.gateway.iter().flat_map(Ipv4Addr::octets)));
    reply.set(option::RESOLVERS, Vec::from_iter(lease.resolvers.iter().flat_map(Ipv4Addr::octets)));
}

/// A client with no address yet answers no ARP, so it is reached by broadcast.
fn destination(relay: Ipv4Addr, client: Ipv4Addr) -> SocketAddr {
    match (relay.is_unspecified(), client.is_unspecified()) {
        (false, _) => (relay, SERVER_PORT).into(),
        (_, false) => (client, CLIENT_PORT).into(),
        _ => (Ipv4Addr::BROADCAST, CLIENT_PORT).into(),
    }
}
