//! The addresses of LoadBalancers, which nothing else in the file may have.

use std::net::IpAddr;

use super::nodes::Placed;
use crate::config::report::Report;
use crate::config::types::Config;
use crate::model::Network;
use crate::model::pool::{Pool, Span};
use crate::model::values::wrong;

const PATH: &str = "loadBalancer.addresses";

pub fn pool(
    config: &Config,
    network: Option<&Network>,
    vip: Option<IpAddr>,
    nodes: &[Placed],
    report: &mut Report,
) -> Pool {
    const FREE: &str = "choose addresses on the nodes' network that nothing else uses";
    let span = |text: &str| {
        let span = Span::parse(text)?;
        let taken = nodes.iter().map(|node| (node.name.as_str(), node.address));
        let mut taken = taken.chain(vip.map(|address| ("the VIP", address)));
        if let Some((name, address)) = taken.find(|(_, address)| span.contains(*address)) {
            return wrong(format!("`{text}` contains {name} at {address}"), FREE);
        }
        let Some(network) = network else { return Ok(span) };
        let mut ranges = network.stacks().flat_map(|it| [it.pod_subnet, it.service_subnet]);
        if let Some(range) = ranges.find(|range| span.overlaps(*range)) {
            return wrong(format!("`{text}` overlaps the cluster's own CIDR {range}"), FREE);
        }
        if network.stacks().all(|stack| stack.is_ipv6() != span.first.is_ipv6()) {
            let message = format!("the cluster has no Services in the address family of `{text}`");
            return wrong(message, "remove it; the other family takes dual stack");
        }
        Ok(span)
    };
    let written = &config.load_balancer.addresses;
    if !written.is_empty() && config.kubernetes.kube_proxy.enabled == Some(false) {
        let message = "LoadBalancers need kube-proxy, which is switched off";
        report.key_error(
            PATH,
            message,
            "remove this, and use those of what takes kube-proxy's place",
        );
    }
    Pool(report.each(PATH, written, span))
}
