//! The questions to the kernel and the changes that the tunnels and the floating address share.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use nix::errno::Errno;
use nix::sys::socket::LinkAddr;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};
use rtnetlink::packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::{Handle, LinkMessageBuilder, LinkUnspec};

/// A network interface.
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    pub mac: Option<[u8; 6]>,
    pub up: bool,
    pub attributes: Vec<LinkAttribute>,
}

impl From<LinkMessage> for Link {
    fn from(LinkMessage { header, attributes, .. }: LinkMessage) -> Self {
        let (mut name, mut mtu, mut mac) = (String::new(), 0, None);
        for attribute in &attributes {
            match attribute {
                LinkAttribute::IfName(value) => name.clone_from(value),
                LinkAttribute::Mtu(value) => mtu = *value,
                LinkAttribute::Address(value) => mac = value[..].try_into().ok(),
                _ => {}
            }
        }
        let up = header.flags.contains(LinkFlags::Up);
        Self { index: header.index, name, mtu, mac, up, attributes }
    }
}

/// Opens a connection, which ends with the last clone of the handle.
pub fn connect() -> Result<Handle> {
    let (connection, handle, _) = rtnetlink::new_connection().context("cannot open netlink")?;
    tokio::spawn(connection);
    Ok(handle)
}

/// Whether the kernel says that it has no driver for links of this kind. It looks for one before
/// it refuses the name, so no link is made.
pub async fn lacks_driver(kind: &str) -> Result<bool> {
    let link = LinkMessageBuilder::<LinkUnspec>::new_with_info_kind(InfoKind::Other(kind.into()));
    let refusal = connect()?.link().add(link.name("/".to_owned()).build()).execute().await.err();
    Ok(refusal.and_then(|it| plain(it).raw_os_error()) == Some(Errno::EOPNOTSUPP as i32))
}

/// An interface as a packet socket names it.
pub fn link_address(index: u32) -> Result<LinkAddr> {
    nix::ifaddrs::getifaddrs()?
        .filter_map(|found| found.address?.as_link_addr().copied())
        .find(|link| link.ifindex() == index as usize)
        .context("the interface is gone")
}

/// The kernel's own words for an error.
pub fn plain(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other.to_string()),
    }
}

/// Turns the kernel's ways of saying "there is no such thing" into `None`.
pub fn if_present<T>(result: Result<T, rtnetlink::Error>) -> io::Result<Option<T>> {
    let absent = [Errno::ENODEV, Errno::ENOENT, Errno::ESRCH, Errno::EADDRNOTAVAIL];
    match result.map_err(plain) {
        Err(error) if absent.iter().any(|no| error.raw_os_error() == Some(*no as i32)) => Ok(None),
        result => result.map(Some),
    }
}

pub fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

/// The prefix length that covers `address` alone.
pub fn host_prefix(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

/// Every address of every interface.
pub async fn addresses(handle: &Handle) -> Result<Vec<AddressMessage>> {
    let all = handle.address().get().execute().try_collect().await;
    all.map_err(plain).context("cannot list addresses")
}

pub fn is_address(message: &AddressMessage, address: IpAddr) -> bool {
    message.attributes.contains(&AddressAttribute::Local(address))
        || message.attributes.contains(&AddressAttribute::Address(address))
}

/// The interface that holds `address`.
pub async fn link_of(handle: &Handle, address: IpAddr) -> Result<Link> {
    let missing = || format!("no interface has this node's address, {address}");
    let found = addresses(handle).await?.into_iter().find(|found| is_address(found, address));
    let request = handle.link().get().match_index(found.with_context(missing)?.header.index);
    if_present(request.execute().try_next().await)?.flatten().map(Link::from).with_context(missing)
}

pub async fn link_named(handle: &Handle, name: &str) -> Result<Option<Link>> {
    let found = handle.link().get().match_name(name).execute().try_next().await;
    let found = if_present(found).with_context(|| format!("cannot look for {name}"))?;
    Ok(found.flatten().map(Link::from))
}

/// Removes a device, and with it its routes and tables.
pub async fn remove_link(handle: &Handle, name: &str) -> Result<()> {
    if let Some(link) = link_named(handle, name).await? {
        if_present(handle.link().del(link.index).execute().await)
            .with_context(|| format!("cannot remove {name}"))?;
    }
    Ok(())
}

/// Gives a tunnel its one address in a family. The node's own traffic to other nodes' pods leaves
/// from it, so that the answers come back through the tunnel.
pub async fn set_only_address(handle: &Handle, index: u32, address: IpAddr) -> Result<()> {
    let mut found = addresses(handle).await?;
    found.retain(|one| {
        one.header.index == index
            && one.header.family == family(address)
            && one.header.scope == AddressScope::Universe
    });
    // Added first, because a device that loses its last address also loses its routes.
    if !found.iter().any(|one| is_address(one, address)) {
        let mut add = handle.address().add(index, address, host_prefix(address));
        if address.is_ipv6() {
            add.message_mut().header.flags = AddressHeaderFlags::Nodad;
        }
        add.execute().await.map_err(plain)?;
    }
    for stale in found.into_iter().filter(|one| !is_address(one, address)) {
        if_present(handle.address().del(stale).execute().await)?;
    }
    Ok(())
}
