//! Puts the floating address on the node's interface, keeps it alive, and announces it.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::services::announcement;
use nix::sys::socket::{self, AddressFamily, LinkAddr, MsgFlags, SockFlag, SockType};
use rtnetlink::Handle;
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressFlags, AddressProtocol, CacheInfo,
};
use tokio::time::Instant;

use super::netlink::{self, Link, if_present, plain};

/// The kernel drops the address this many seconds after its last refresh.
const LIFETIME: u32 = 3;
const REFRESH: Duration = Duration::from_millis(750);
/// These two mark the address as ours. IPv6 has no labels, and kernels before 5.18 no protocols.
const LABEL: &str = "ironkeel:vip";
const PROTOCOL: AddressProtocol = AddressProtocol::Other(107);

/// The floating address, while this node holds it.
pub struct Held {
    handle: Handle,
    address: IpAddr,
    link: Link,
    /// Absent on a link that is not Ethernet.
    announcer: Option<Announcer>,
    refresh_at: Instant,
    announce_at: Instant,
    announced: u32,
}

impl Held {
    /// Gets ready to hold `address` on the interface that has `beside`.
    pub async fn prepare(address: IpAddr, beside: IpAddr) -> Result<Self> {
        let handle = netlink::connect()?;
        let link = netlink::link_of(&handle, beside).await?;
        let announcer = link.mac.map(|mac| Announcer::open(link.index, address, mac)).transpose();
        let announcer = announcer.with_context(|| format!("cannot announce on {}", link.name))?;
        let now = Instant::now();
        Ok(Self {
            handle,
            address,
            link,
            announcer,
            refresh_at: now,
            announce_at: now,
            announced: 0,
        })
    }

    /// Refreshes and announces the address, as each falls due. `afresh` restarts the announcements.
    pub async fn keep(&mut self, afresh: bool) -> Result<()> {
        let now = Instant::now();
        if now >= self.refresh_at {
            self.add().await?;
            self.refresh_at = now + REFRESH;
        }
        if afresh {
            (self.announced, self.announce_at) = (0, now);
        }
        if let Some(announcer) = self.announcer.as_ref().filter(|_| now >= self.announce_at) {
            // It fails while the link is down, and is then due again at the next step.
            if announcer.send().is_ok() {
                self.announced = self.announced.saturating_add(1);
                self.announce_at = now + announcement::pause(self.announced);
            }
        }
        Ok(())
    }

    /// IPv4 takes its source from the subnet of the next hop, which a /32 never is. IPv6 avoids an
    /// address whose preferred lifetime is over.
    async fn add(&self) -> Result<()> {
        let Self { handle, address, link, .. } = self;
        let mut lifetimes = CacheInfo::default();
        (lifetimes.ifa_valid, lifetimes.ifa_preferred) = (LIFETIME, 0);
        let mut request =
            handle.address().add(link.index, *address, netlink::host_prefix(*address));
        request.message_mut().attributes.extend([
            AddressAttribute::CacheInfo(lifetimes),
            AddressAttribute::Protocol(PROTOCOL),
            match address {
                IpAddr::V4(_) => AddressAttribute::Label(LABEL.to_owned()),
                IpAddr::V6(_) => {
                    AddressAttribute::Flags(AddressFlags::Nodad | AddressFlags::Noprefixroute)
                }
            },
        ]);
        let added = request.replace().execute().await.map_err(plain);
        added.with_context(|| format!("cannot add {address} to {}", link.name))
    }
}

/// Removes every floating address that a node service added.
pub async fn remove_all() -> Result<()> {
    let marks = [AddressAttribute::Label(LABEL.to_owned()), AddressAttribute::Protocol(PROTOCOL)];
    let handle = netlink::connect()?;
    for found in netlink::addresses(&handle).await? {
        if marks.iter().any(|mark| found.attributes.contains(mark)) {
            if_present(handle.address().del(found).execute().await)
                .context("cannot remove the VIP")?;
        }
    }
    Ok(())
}

struct Announcer {
    socket: OwnedFd,
    link: LinkAddr,
    frame: Vec<u8>,
}

impl Announcer {
    fn open(index: u32, address: IpAddr, mac: [u8; 6]) -> Result<Self> {
        let link = netlink::link_address(index)?;
        // With no protocol, the socket receives nothing.
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket::socket(AddressFamily::Packet, SockType::Raw, flags, None)?;
        Ok(Self { socket, link, frame: announcement::frame(address, mac) })
    }

    fn send(&self) -> nix::Result<usize> {
        socket::sendto(self.socket.as_raw_fd(), &self.frame, &self.link, MsgFlags::empty())
    }
}
