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

use anyhow::Result;

/// Removes the device, routes, rules and floating address that the node service made. Stop the
/// service first. What is absent is fine, and one failure does not keep the rest from going.
pub async fn clean_up() -> Result<()> {
    let (address, rules) = (floating_address::remove_all().await, pod_rules::remove().await);
    let handle = netlink::connect()?;
    let (device, routes) = (vxlan::remove(&handle).await, routes::remove_all(&handle).await);
    [address, device, routes, rules].into_iter().collect()
}
