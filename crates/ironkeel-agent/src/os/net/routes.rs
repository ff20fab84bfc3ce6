//! Reads and changes the kernel's routes to other nodes' pods.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use ironkeel_core::services::Transport;
use ironkeel_core::services::network::ROUTE_PROTOCOL;
use ironkeel_core::services::network::routes::{Peer, diff};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol,
};
use rtnetlink::{Handle, RouteMessageBuilder};

use super::netlink::{if_present, plain};

const PROTOCOL: RouteProtocol = RouteProtocol::Other(ROUTE_PROTOCOL);

#[derive(Clone, Copy, Default, PartialEq)]
struct Hop {
    gateway: Option<IpAddr>,
    device: u32,
    source: Option<IpAddr>,
}

/// What matters here of the main routing table.
#[derive(Default)]
pub struct Table {
    ours: BTreeMap<IpNet, Hop>,
    /// The networks that the node's interface reaches without a router.
    pub on_link: Vec<IpNet>,
}

impl Table {
    pub async fn read(handle: &Handle, family: AddressFamily, link: u32) -> Result<Self> {
        let mut request = RouteMessage::default();
        request.header.address_family = family;
        let (mut routes, mut table) = (handle.route().get(request).execute(), Self::default());
        while let Some(route) =
            routes.try_next().await.map_err(plain).context("cannot list routes")?
        {
            let Some((net, hop)) = parse(&route) else { continue };
            if route.header.protocol == PROTOCOL {
                table.ours.insert(net, hop);
            } else if hop.gateway.is_none() && hop.device == link {
                table.on_link.push(net);
            }
        }
        Ok(table)
    }

    /// Routes exactly `peers` through `device`. Returns the ranges that the kernel refused, and why.
    pub async fn update(
        &self,
        handle: &Handle,
        peers: &[Peer],
        device: u32,
        transport: Transport,
        own: IpAddr,
    ) -> Result<BTreeMap<IpNet, String>> {
        // Other nodes know this one by that address, and its interface may have more.
        let source = (transport == Transport::HostGw).then_some(own);
        let wanted =
            peers.iter().map(|p| (p.range, Hop { gateway: Some(p.gateway), device, source }));
        let changes = diff(&self.ours, &wanted.collect());
        let mut failed = BTreeMap::new();
        for (range, hop) in changes.set {
            let mut route = to(range)?.output_interface(hop.device);
            if let Some(gateway) = hop.gateway {
                route = route.gateway(gateway)?;
            }
            if let Some(source) = hop.source {
                route = route.pref_source(source)?;
            }
            if transport == Transport::Vxlan {
                route = route.onlink();
            }
            if let Err(error) = handle.route().add(route.build()).replace().execute().await {
                failed.insert(range, format!("cannot add the route to {range}: {}", plain(error)));
            }
        }
        for (range, _) in changes.remove {
            remove(handle, range).await?;
        }
        Ok(failed)
    }
}

pub async fn remove_all(handle: &Handle) -> Result<()> {
    for family in [AddressFamily::Inet, AddressFamily::Inet6] {
        for range in Table::read(handle, family, 0).await?.ours.into_keys() {
            remove(handle, range).await?;
        }
    }
    Ok(())
}

async fn remove(handle: &Handle, range: IpNet) -> Result<()> {
    if_present(handle.route().del(to(range)?.build()).execute().await)
        .with_context(|| format!("cannot remove the route to {range}"))?;
    Ok(())
}

fn to(range: IpNet) -> Result<RouteMessageBuilder> {
    let route = RouteMessageBuilder::<IpAddr>::new().protocol(PROTOCOL);
    Ok(route.destination_prefix(range.network(), range.prefix_len())?)
}

fn parse(route: &RouteMessage) -> Option<(IpNet, Hop)> {
    let ip = |address: &RouteAddress| match address {
        RouteAddress::Inet(address) => Some(IpAddr::from(*address)),
        RouteAddress::Inet6(address) => Some(IpAddr::from(*address)),
        _ => None,
    };
    let (mut destination, mut hop) = (None, Hop::default());
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address),
            RouteAttribute::Gateway(address) => hop.gateway = ip(address),
            RouteAttribute::PrefSource(address) => hop.source = ip(address),
            RouteAttribute::Oif(index) => hop.device = *index,
            _ => {}
        }
    }
    let net = IpNet::new(destination?, route.header.destination_prefix_length).ok()?;
    (route.header.table == RouteHeader::RT_TABLE_MAIN).then_some((net, hop))
}
