//! The kernel's side of the pod network, the floating address and LoadBalancers.

pub mod conntrack;
pub mod floating_address;
pub mod leases;
pub mod netlink;
pub mod packet_filter;
pub mod pod_rules;
pub mod responder;
pub mod routes;
pub mod vxlan;
pub mod wireguard;

use anyhow::Result;
use ironkeel_core::services::network::{VXLAN_DEVICE, WIREGUARD_DEVICE};

/// Removes the devices, routes, rules and floating address that the node service made. Stop the
/// service first. What is absent is fine, and one failure does not keep the rest from going.
pub async fn clean_up() -> Result<()> {
    let address = floating_address::remove_all().await;
    remove_pod_network().await.and(address)
}

pub async fn remove_pod_network() -> Result<()> {
    let (rules, handle) = (pod_rules::remove().await, netlink::connect()?);
    let vxlan = netlink::remove_link(&handle, VXLAN_DEVICE).await;
    let wireguard = netlink::remove_link(&handle, WIREGUARD_DEVICE).await;
    [vxlan, wireguard, routes::remove_all(&handle).await, rules].into_iter().collect()
}
