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
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType,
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
    /// The subnets that [`seal`] has closed.
    sealed: Vec<IpNet>,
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
            if route.header.protocol == PROTOCOL && route.header.kind == RouteType::Unreachable {
                table.sealed.push(net);
            } else if route.header.protocol == PROTOCOL {
                table.ours.insert(net, hop);
            } else if hop.gateway.is_none() && hop.device == link {
                table.on_link.push(net);
            }
        }
        Ok(table)
    }

    /// Routes exactly those of `peers` whose transport has a device. Returns their names, and what
    /// the kernel said of the routes that it refused.
    pub async fn update<'p>(
        &self,
        handle: &Handle,
        peers: &'p [Peer],
        devices: &[(Transport, u32)],
        own: IpAddr,
    ) -> Result<(Vec<&'p str>, Vec<String>)> {
        let hop = |peer: &Peer| {
            let (_, device) = devices.iter().find(|(it, _)| *it == peer.transport)?;
            // Other nodes know this one by that address, and its interface may have more.
            let source = (peer.transport == Transport::HostGw).then_some(own);
            Some((peer.range, Hop { gateway: peer.gateway, device: *device, source }))
        };
        let mut wanted = BTreeMap::from_iter(peers.iter().filter_map(hop));
        let (changes, mut failed) = (diff(&self.ours, &wanted), Vec::new());
        for (range, hop) in changes.set {
            let mut route = to(range)?.output_interface(hop.device);
            if let Some(gateway) = hop.gateway {
                route = route.gateway(gateway)?;
            }
            if let Some(source) = hop.source {
                route = route.pref_source(source)?;
            } else if hop.gateway.is_some() {
                // A tunnel has no network that its gateways would be on.
                route = route.onlink();
            }
            if let Err(error) = handle.route().add(route.build()).replace().execute().await {
                failed.push(format!("cannot add the route to {range}: {}", plain(error)));
                wanted.remove(&range);
            }
        }
        for (range, _) in changes.remove {
            remove(handle, to(range)?).await?;
        }
        let routed = peers.iter().filter(|peer| wanted.contains_key(&peer.range));
        Ok((routed.map(|peer| peer.name.as_str()).collect(), failed))
    }
}

/// Closes or opens the rest of the pod subnet. While it is closed, a packet for a node that has no
/// route is refused, and does not leave by the default route in clear text.
pub async fn seal(handle: &Handle, subnet: IpNet, closed: bool) -> Result<()> {
    let route = to(subnet)?.kind(RouteType::Unreachable);
    if !closed {
        return remove(handle, route).await;
    }
    let added = handle.route().add(route.build()).replace().execute().await;
    added.map_err(plain).with_context(|| format!("cannot close {subnet}"))
}

pub async fn remove_all(handle: &Handle) -> Result<()> {
    for family in [AddressFamily::Inet, AddressFamily::Inet6] {
        let table = Table::read(handle, family, 0).await?;
        for range in table.ours.into_keys() {
            remove(handle, to(range)?).await?;
        }
        for subnet in table.sealed {
            seal(handle, subnet, false).await?;
        }
    }
    Ok(())
}

async fn remove(handle: &Handle, route: RouteMessageBuilder) -> Result<()> {
    if_present(handle.route().del(route.build()).execute().await)
        .context("cannot remove a route to pods")?;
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
