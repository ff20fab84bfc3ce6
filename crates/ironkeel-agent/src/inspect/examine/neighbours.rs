//! Asks the link who has an address. The kernel's own cache would not do: it remembers the dead.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::services::announcement;
use nix::sys::socket::{self, MsgFlags};
use socket2::{Domain, Protocol, Socket, Type};

use super::network::mac_text;

const ARP: u16 = 0x0806;
const ROUNDS: usize = 2;
const WAIT: Duration = Duration::from_millis(120);
/// A busy link's other ARP traffic must not keep this going.
const MOST_FRAMES: usize = 2000;

/// The MAC addresses that answer for each. A link without ARP gives none.
pub fn claims(interface: &str, addresses: &[IpAddr]) -> Result<BTreeMap<IpAddr, BTreeSet<String>>> {
    let mut claims = BTreeMap::<_, BTreeSet<_>>::new();
    let links = nix::ifaddrs::getifaddrs()?.filter(|found| found.interface_name == interface);
    let Some(link) = links
        .filter_map(|found| found.address?.as_link_addr().copied())
        .find(|link| link.halen() == 6)
    else {
        return Ok(claims);
    };
    let socket =
        Socket::new(Domain::PACKET, Type::RAW, Some(Protocol::from(i32::from(ARP.to_be()))))
            .context("cannot ask by ARP")?;
    for _ in 0..ROUNDS {
        for question in
            addresses.iter().filter_map(|address| announcement::question(*address, link.addr()?))
        {
            socket::sendto(socket.as_raw_fd(), &question, &link, MsgFlags::empty())
                .context("cannot ask by ARP")?;
        }
        std::thread::sleep(WAIT);
        let mut frame = [0; 64];
        for _ in 0..MOST_FRAMES {
            let Ok((length, from)) = receive(&socket, &mut frame) else { break };
            let answer = announcement::answer(&frame[..length])
                .filter(|(address, _)| from == link.ifindex() && addresses.contains(address));
            if let Some((address, mac)) = answer {
                claims.entry(address).or_default().insert(mac_text(&mac));
            }
        }
    }
    Ok(claims)
}

/// The frame's length, and the index of the interface that it came in on.
fn receive(socket: &Socket, frame: &mut [u8]) -> std::io::Result<(usize, usize)> {
    socket.set_nonblocking(true)?;
    let (length, from) = socket::recvfrom::<socket::LinkAddr>(socket.as_raw_fd(), frame)?;
    Ok((length, from.map_or(0, |from| from.ifindex())))
}
