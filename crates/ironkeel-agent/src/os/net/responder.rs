//! Answers ARP and neighbour discovery for addresses that are on no interface.
//!
//! So their packets come to this node, kube-proxy's rules take those of Services, and none reaches
//! the node's own ports or a pod's host port.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ironkeel_core::services::announcement;
use socket2::{Domain, SockFilter, Socket, Type};

use super::netlink::{self, Link};

const ETH_P_ARP: u16 = 0x0806;
const ETH_P_IPV6: u16 = 0x86dd;

/// Only `recv` and `try_send` are called, which are the same for any datagram socket.
type PacketSocket = tokio::net::UdpSocket;

pub struct Responder {
    beside: IpAddr,
    link: Link,
    mac: [u8; 6],
    arp: PacketSocket,
    solicitations: PacketSocket,
    held: BTreeMap<IpAddr, Held>,
}

struct Held {
    announced: u32,
    announce_at: Instant,
    /// Its membership of the group to which solicitations for an IPv6 address go.
    _listener: Option<UdpSocket>,
}

impl Responder {
    /// On the interface that has `beside`.
    pub async fn open(beside: IpAddr) -> Result<Self> {
        let link = netlink::link_of(&netlink::connect()?, beside).await?;
        let mac = link.mac.with_context(|| format!("{} is no Ethernet interface", link.name))?;
        // Keeps a packet if its next header is ICMPv6, and its type is that of a solicitation.
        let only_solicitations = [
            SockFilter::new(0x30, 0, 0, 20),
            SockFilter::new(0x15, 0, 3, 58),
            SockFilter::new(0x30, 0, 0, 54),
            SockFilter::new(0x15, 0, 1, 135),
            SockFilter::new(0x06, 0, 0, u32::MAX),
            SockFilter::new(0x06, 0, 0, 0),
        ];
        let open = |protocol: u16| {
            let socket =
                Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(protocol.to_be()).into()))?;
            if protocol == ETH_P_IPV6 {
                socket.attach_filter(&only_solicitations)?;
            }
            nix::sys::socket::bind(socket.as_raw_fd(), &netlink::link_address(link.index)?)?;
            socket.set_nonblocking(true)?;
            anyhow::Ok(PacketSocket::from_std(socket.into())?)
        };
        let sockets = open(ETH_P_ARP).and_then(|arp| Ok((arp, open(ETH_P_IPV6)?)));
        let (arp, solicitations) =
            sockets.with_context(|| format!("cannot announce on {}", link.name))?;
        Ok(Self { beside, link, mac, arp, solicitations, held: BTreeMap::new() })
    }

    pub async fn check_link(&self) -> Result<()> {
        let now = netlink::link_of(&netlink::connect()?, self.beside).await?;
        ensure!(
            (now.index, now.mac) == (self.link.index, self.link.mac),
            "{} has changed",
            now.name
        );
        Ok(())
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.held.keys().copied().collect()
    }

    /// Holds `address`, and announces it if that is due. `afresh` restarts the announcements.
    pub fn keep(&mut self, address: IpAddr, afresh: bool) -> Result<()> {
        let now = Instant::now();
        let mut held = match self.held.remove(&address) {
            Some(held) if !afresh => held,
            _ => Held { announced: 0, announce_at: now, _listener: self.listen_for(address)? },
        };
        // It fails while the link is down, and is then due again at the next call.
        if now >= held.announce_at && self.send(address, &announcement::frame(address, self.mac)) {
            held.announced = held.announced.saturating_add(1);
            held.announce_at = now + announcement::pause(held.announced);
        }
        self.held.insert(address, held);
        Ok(())
    }

    pub fn release(&mut self, address: IpAddr) {
        self.held.remove(&address);
    }

    fn listen_for(&self, address: IpAddr) -> Result<Option<UdpSocket>> {
        let IpAddr::V6(address) = address else { return Ok(None) };
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
        let joined =
            socket.join_multicast_v6(&announcement::solicited_group(address), self.link.index);
        joined.with_context(|| format!("cannot listen for {address} on {}", self.link.name))?;
        Ok(Some(socket))
    }

    fn send(&self, about: IpAddr, frame: &[u8]) -> bool {
        let socket = if about.is_ipv4() { &self.arp } else { &self.solicitations };
        socket.try_send(frame).is_ok()
    }

    /// Takes in one question, and answers it if it is about an address that is held.
    pub async fn answer(&self) {
        let receive = async |socket: &PacketSocket| {
            let mut frame = [0; 128];
            let length = socket.recv(&mut frame).await;
            announcement::reply(&frame[..length.ok()?], self.mac)
        };
        let reply = tokio::select! {
            reply = receive(&self.arp) => reply,
            reply = receive(&self.solicitations) => reply,
        };
        if let Some((address, frame)) = reply.filter(|(about, _)| self.held.contains_key(about)) {
            self.send(address, &frame);
        }
    }
}
