//! The pod network, Services and DNS, judged by real queries from each node to CoreDNS.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::fold::{Faults, Part};
use super::services::under_pods;
use super::{Case, Subject};
use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;

pub const IDS: [Id; 4] =
    [Id::DnsSilent, Id::PodUnreachable, Id::ServiceUnreachable, Id::DnsDegraded];

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let error = |host: &Subject<'a>, server: IpAddr| host.exam.lookups.get(&server)?.as_ref().err();
    let pods = case.survey.world.api.iter().flat_map(|api| &api.dns_pods);
    let pods = pods.filter_map(|pod| {
        Some((pod, pod.address.as_ref()?.parse::<IpAddr>().ok()?, pod.node.as_deref()?))
    });
    let mut cut_off = BTreeSet::new();
    for (pod, address, home) in pods {
        let asked: Vec<_> =
            case.members().filter(|host| host.exam.lookups.contains_key(&address)).collect();
        let failed: Vec<_> = asked.iter().filter(|host| error(host, address).is_some()).collect();
        let Some(why) = failed.first().and_then(|host| error(host, address)) else { continue };
        let names: Vec<&str> = failed.iter().map(|host| host.name).collect();
        cut_off.extend(names.iter().copied());
        let around = [home].into_iter().chain(names.iter().copied()).flat_map(under_pods);
        let finding = if failed.len() == asked.len() {
            Finding::error(
                Id::DnsSilent,
                format!("CoreDNS on {home} is Ready, and does not answer"),
            )
            .on(home)
            .cause(why)
            .fix(format!("run:\n  kubectl -n {} delete pod {}", pod.namespace, pod.name))
        } else {
            // If all the others fail, the fault is where the pod lives.
            let culprit =
                if failed.len() > 1 && failed.len() + 1 == asked.len() { home } else { names[0] };
            let message = format!("{} cannot reach a pod on {home}, at {address}", list(&names));
            Finding::error(Id::PodUnreachable, message).on(culprit).cause(why).fix(format!(
                "on {culprit}, let the firewall forward {}; `ip route get {address}` shows the way",
                case.cluster.network.pod_subnet
            ))
        };
        faults.add(finding).breaks([Part::PodNetwork(home)]).follows([Part::Dns]).follows(around);
    }
    let service = case.cluster.network.dns_address();
    // Where a pod behind it cannot be reached, the Service says nothing new.
    for host in case.members().filter(|host| !cut_off.contains(host.name)) {
        let Some(why) = error(&host, service) else { continue };
        faults
            .add(
                host.error(
                    Id::ServiceUnreachable,
                    format!("Services do not work on {}", host.name),
                )
                .cause(format!(
                    "CoreDNS answers at its pods' addresses, and not at {service}: {why}"
                ))
                .fix(format!(
                    "see that nothing flushes kube-proxy's rules, and {}",
                    host.run("systemctl restart kube-proxy")
                )),
            )
            .follows([host.unit(Unit::KubeProxy), Part::Dns])
            .follows(under_pods(host.name));
    }
}
