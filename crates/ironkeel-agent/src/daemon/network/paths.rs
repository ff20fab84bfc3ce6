//! One pass over this node's tunnels and routes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use ironkeel_core::services::network::routes::{Local, Plan, plan};
use ironkeel_core::services::network::{VXLAN_DEVICE, WIREGUARD_DEVICE, pod_mtu};
use ironkeel_core::services::{NetworkSettings, NodeSettings, Transport};
use rtnetlink::Handle;

use super::{Nodes, keys, subnets};
use crate::os::net::netlink::{self, Link};
use crate::os::net::{routes, vxlan, wireguard};

/// What a pass put in place.
#[derive(Default)]
pub struct Outcome {
    /// This node's pod range in each family, if it has them all.
    pub ranges: Option<Vec<IpNet>>,
    pub pod_mtu: u32,
    /// How many nodes' pods are routed in every family.
    pub routed: usize,
    pub problems: Vec<String>,
    /// Why the last of several transports could not carry pod traffic yet.
    pub standby_error: Option<String>,
    pub wireguard_key: Option<String>,
}

/// The interface, routing table and plan of one address family.
struct Family {
    address: std::net::IpAddr,
    link: Link,
    table: routes::Table,
    plan: Plan,
}

pub struct Pass<'a> {
    pub node: &'a NodeSettings,
    pub settings: &'a NetworkSettings,
    pub nodes: &'a Nodes,
    pub transports: &'a [Transport],
}

impl Pass<'_> {
    pub async fn run(&self) -> Result<Outcome> {
        let (handle, mut outcome) = (netlink::connect()?, Outcome::default());
        let families = self.families(&handle).await?;
        let mtu = |transport| match transport {
            Transport::HostGw => families.iter().map(|it| it.link.mtu).min().unwrap_or_default(),
            // One tunnel carries both families.
            _ => families[0].link.mtu,
        };
        let mtu = |transport| pod_mtu(transport, self.node.address, mtu(transport));
        let smallest = self.transports.iter().map(|it| mtu(*it)).min();
        outcome.pod_mtu = smallest.unwrap_or(mtu(self.settings.transport));

        // One that fails does not keep the others from carrying their part.
        let mut devices = Vec::new();
        for (index, &transport) in self.transports.iter().enumerate() {
            let device = match transport {
                Transport::HostGw => continue,
                Transport::Vxlan => self.vxlan(&handle, mtu(transport), &families).await,
                Transport::Wireguard => {
                    self.wireguard(&handle, mtu(transport), &families, &mut outcome).await
                }
            };
            match device {
                Ok(device) => devices.push((transport, device)),
                Err(error) if index == 0 => outcome.problems.push(format!("{error:#}")),
                Err(error) if index + 1 == self.transports.len() => {
                    outcome.standby_error = Some(format!("{error:#}"));
                }
                Err(_) => {}
            }
        }

        let mut routed = BTreeMap::<&str, usize>::new();
        for Family { address, link, table, plan } in &families {
            let devices = [&devices[..], &[(Transport::HostGw, link.index)]].concat();
            let (done, failed) = table.update(&handle, &plan.peers, &devices, *address).await?;
            done.into_iter().for_each(|name| *routed.entry(name).or_default() += 1);
            outcome.problems.extend(plan.problems.iter().map(ToString::to_string).chain(failed));
            if let ([_, .., Transport::HostGw], [problem, ..]) =
                (self.transports, &plan.standby_problems[..])
            {
                outcome.standby_error = Some(problem.to_string());
            }
        }
        // After the routes have moved, so that no packet finds none.
        if !self.transports.contains(&Transport::Vxlan) {
            netlink::remove_link(&handle, VXLAN_DEVICE).await?;
        }
        if !self.transports.contains(&Transport::Wireguard) {
            netlink::remove_link(&handle, WIREGUARD_DEVICE).await?;
            keys::remove_all()?;
        }
        outcome.routed = routed.values().filter(|count| **count == families.len()).count();
        outcome.ranges = families.iter().map(|it| it.plan.own_range).collect();
        Ok(outcome)
    }

    async fn families(&self, handle: &Handle) -> Result<Vec<Family>> {
        let mut families = Vec::new();
        for (pod_subnet, address) in subnets(self.node, self.settings) {
            let link = netlink::link_of(handle, address).await?;
            ensure!(link.up, "the interface {} is down", link.name);
            let table = routes::Table::read(handle, netlink::family(address), link.index).await?;
            let local = Local {
                name: &self.node.name,
                address: self.node.address,
                transport: self.settings.transport,
                pod_subnet,
                on_link: &table.on_link,
            };
            let plan = plan(local, self.nodes);
            families.push(Family { address, link, table, plan });
        }
        Ok(families)
    }

    async fn vxlan(&self, handle: &Handle, mtu: u32, families: &[Family]) -> Result<u32> {
        let plans =
            Vec::from_iter(families.iter().map(|it| (netlink::family(it.address), &it.plan)));
        vxlan::ensure(handle, self.node.address, mtu, &plans).await
    }

    async fn wireguard(
        &self,
        handle: &Handle,
        mtu: u32,
        families: &[Family],
        outcome: &mut Outcome,
    ) -> Result<u32> {
        let plans = Vec::from_iter(families.iter().map(|it| &it.plan));
        let device = wireguard::device(handle, mtu, &plans).await?;
        let label =
            self.nodes.get(&self.node.name).and_then(|it| it.labels.wireguard_key.as_deref());
        let keys = keys::ensure(&self.settings.key_epoch, label)?;
        outcome.wireguard_key = Some(keys.newest);
        let silent: BTreeSet<&str> = wireguard::configure(keys.published.as_ref(), &plans).await?;
        ensure!(
            keys.published.is_some(),
            "its Node is not labelled with its WireGuard key; `ironkeel apply` does that"
        );
        if let ([_, .., Transport::Wireguard], Some(name)) = (self.transports, silent.first()) {
            let port = ironkeel_core::model::layout::port::WIREGUARD;
            outcome.standby_error = Some(format!("{name} has answered no handshake on UDP {port}"));
        }
        Ok(device)
    }
}
