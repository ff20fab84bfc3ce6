//! The VXLAN device, and the two tables that tell it where each node is.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ironkeel_core::services::Transport;
use ironkeel_core::services::network::routes::{Peer, Plan, diff};
use ironkeel_core::services::network::{VXLAN_DEVICE, VXLAN_ID, VXLAN_PORT, vxlan_mac};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::{InfoData, InfoVxlan, LinkAttribute, LinkInfo};
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::{Handle, LinkUnspec, LinkVxlan};

use super::netlink::{self, Link, if_present, plain};

type Mac = [u8; 6];

/// Brings the device and its tables in line with the plan of each family, and returns its index.
pub async fn ensure(
    handle: &Handle,
    address: IpAddr,
    mtu: u32,
    plans: &[(AddressFamily, &Plan)],
) -> Result<u32> {
    let configure = async {
        let index = device(handle, address, mtu).await?;
        set_tunnel_ends(handle, index, plans.iter().flat_map(|(_, plan)| peers(plan))).await?;
        for (family, plan) in plans {
            if let Some(range) = plan.own_range {
                netlink::set_only_address(handle, index, range.network()).await?;
            }
            set_neighbours(handle, index, *family, peers(plan)).await?;
        }
        anyhow::Ok(index)
    };
    configure.await.with_context(|| format!("cannot set up {VXLAN_DEVICE}"))
}

fn peers(plan: &Plan) -> impl Iterator<Item = &Peer> {
    plan.peers.iter().filter(|peer| peer.transport == Transport::Vxlan)
}

async fn device(handle: &Handle, address: IpAddr, mtu: u32) -> Result<u32> {
    let mac = vxlan_mac(address);
    let local = match address {
        IpAddr::V4(address) => InfoVxlan::Local(address),
        IpAddr::V6(address) => InfoVxlan::Local6(address),
    };
    let wanted =
        [InfoVxlan::Id(VXLAN_ID), InfoVxlan::Port(VXLAN_PORT), InfoVxlan::Learning(false), local];
    let found = netlink::link_named(handle, VXLAN_DEVICE).await?;
    let link = match found.filter(|link| has_settings(link, &wanted)) {
        Some(link) => link,
        None => {
            netlink::remove_link(handle, VXLAN_DEVICE).await?;
            // A MAC given at creation is one that udev's MACAddressPolicy leaves alone.
            let mut new = LinkVxlan::new(VXLAN_DEVICE, VXLAN_ID).address(mac.into()).mtu(mtu);
            for setting in wanted.into_iter().filter(|s| !matches!(s, InfoVxlan::Id(_))) {
                new = new.append_info_data(setting);
            }
            handle.link().add(new.build()).execute().await.map_err(plain)?;
            tracing::info!("pod network: made {VXLAN_DEVICE}");
            netlink::link_named(handle, VXLAN_DEVICE).await?.context("it vanished")?
        }
    };
    if !link.up || link.mtu != mtu || link.mac != Some(mac) {
        let change = LinkUnspec::new_with_index(link.index).address(mac.into()).mtu(mtu).up();
        handle.link().set(change.build()).execute().await.map_err(plain)?;
    }
    Ok(link.index)
}

fn has_settings(link: &Link, wanted: &[InfoVxlan]) -> bool {
    let matches = |info: &LinkInfo| match info {
        LinkInfo::Data(InfoData::Vxlan(found)) => wanted.iter().all(|one| found.contains(one)),
        _ => false,
    };
    link.attributes.iter().any(|attribute| match attribute {
        LinkAttribute::LinkInfo(infos) => infos.iter().any(matches),
        _ => false,
    })
}

/// From each peer's MAC to its node's address.
async fn set_tunnel_ends(
    handle: &Handle,
    index: u32,
    peers: impl Iterator<Item = &Peer>,
) -> Result<()> {
    let found = entries(handle, index, AddressFamily::Bridge).await?;
    let found: BTreeMap<_, _> = found.into_iter().map(|(address, mac)| (mac, address)).collect();
    let wanted = peers.map(|peer| (vxlan_mac(peer.address), peer.address));
    let changes = diff(&found, &wanted.collect());
    let entry = |mac: Mac, address| {
        handle.neighbours().add_bridge(index, &mac).destination(address).flags(NeighbourFlags::Own)
    };
    for (mac, address) in changes.set {
        entry(mac, address).replace().execute().await.map_err(plain)?;
    }
    for (mac, address) in changes.remove {
        let message = entry(mac, address).message_mut().clone();
        if_present(handle.neighbours().del(message).execute().await)?;
    }
    Ok(())
}

/// From each peer's gateway to its MAC.
async fn set_neighbours(
    handle: &Handle,
    index: u32,
    family: AddressFamily,
    peers: impl Iterator<Item = &Peer>,
) -> Result<()> {
    let found = BTreeMap::from_iter(entries(handle, index, family).await?);
    let wanted = peers.filter_map(|peer| Some((peer.gateway?, vxlan_mac(peer.address))));
    let changes = diff(&found, &wanted.collect());
    for (gateway, mac) in changes.set {
        let entry = handle.neighbours().add(index, gateway).link_layer_address(&mac);
        entry.replace().execute().await.map_err(plain)?;
    }
    for (gateway, _) in changes.remove {
        let message = handle.neighbours().add(index, gateway).message_mut().clone();
        if_present(handle.neighbours().del(message).execute().await)?;
    }
    Ok(())
}

/// The device's permanent entries in one of the kernel's neighbour tables.
async fn entries(handle: &Handle, index: u32, table: AddressFamily) -> Result<Vec<(IpAddr, Mac)>> {
    let permanent = u16::from(NeighbourState::Permanent);
    let all = handle.neighbours().get().set_address_family(table).execute();
    let ours = all.try_filter_map(|entry| async move {
        let header = &entry.header;
        let is_ours = header.ifindex == index && u16::from(header.state) & permanent != 0;
        Ok(parse(&entry).filter(|_| is_ours))
    });
    Ok(ours.try_collect().await.map_err(plain)?)
}

fn parse(entry: &NeighbourMessage) -> Option<(IpAddr, Mac)> {
    let (mut address, mut mac) = (None, None);
    for attribute in &entry.attributes {
        match attribute {
            NeighbourAttribute::Destination(found) => address = ip(found),
            NeighbourAttribute::LinkLayerAddress(found) => mac = found[..].try_into().ok(),
            _ => {}
        }
    }
    address.zip(mac)
}

fn ip(address: &NeighbourAddress) -> Option<IpAddr> {
    match address {
        NeighbourAddress::Inet(address) => Some((*address).into()),
        NeighbourAddress::Inet6(address) => Some((*address).into()),
        // The bridge table does not say which family its addresses are of.
        NeighbourAddress::Other(bytes) => <[u8; 4]>::try_from(&bytes[..])
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
            .ok(),
        _ => None,
    }
}
