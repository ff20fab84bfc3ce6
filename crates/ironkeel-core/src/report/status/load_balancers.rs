//! Whether each Service of type LoadBalancer has its addresses, and one node announces each.

use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::layout::port;
use crate::model::pool::EXCLUDED_LABEL;
use crate::observed::kube::ApiView;
use crate::plan::Survey;
use crate::render::objects::POOL_CONFIG_MAP;
use crate::services::load_balancer::CONFIG_MAP;

pub(super) fn findings(survey: &Survey, api: &ApiView) -> Vec<Finding> {
    if survey.cluster.pool.is_empty() {
        return Vec::new();
    }
    let has_served = api.load_balancers.iter().any(|service| service.condition.is_some());
    let is_gone = has_served && !api.objects.contains_key(POOL_CONFIG_MAP);
    let mut findings =
        Vec::from_iter(is_gone.then(|| super::missing_object(&format!("ConfigMap/{CONFIG_MAP}"))));
    let all_excluded = api.nodes.values().all(|it| it.shape.labels.contains_key(EXCLUDED_LABEL));
    if all_excluded && has_served {
        let finding =
            Finding::error(Id::LoadBalancerAnnouncer, "no node may announce LoadBalancers")
                .cause(format!("every Node has the label {EXCLUDED_LABEL}"));
        findings.push(finding.fix("remove that label from some"));
        return findings;
    }
    for service in api.load_balancers.iter().filter(|service| !service.is_foreign) {
        let title = &service.title;
        if let Some(Err(why)) = &service.condition {
            let finding = Finding::warning(
                Id::LoadBalancerPending,
                format!(
                    "the Service {title} has {}",
                    if service.addresses.is_empty() {
                        "no address"
                    } else {
                        "other addresses than it should"
                    }
                ),
            );
            findings.push(
                finding
                    .cause(why)
                    .fix("change the Service, or make room for it in `loadBalancer.addresses`"),
            );
        }
        for address in service.assigned() {
            let Some(holders) = survey.announcers(*address) else { continue };
            let by = |who: &str| format!("{address} of the Service {title} is announced by {who}");
            findings.extend(match holders[..] {
                [] if service.is_local => Some(
                    Finding::warning(Id::LoadBalancerAnnouncer, by("no node"))
                        .fix("with `externalTrafficPolicy: Local` that takes a ready pod, so look at its pods"),
                ),
                [] => Some(
                    Finding::error(Id::LoadBalancerAnnouncer, by("no node"))
                        .fix("see `journalctl -u ironkeel-node` on the workers"),
                ),
                [_] => None,
                _ => Some(
                    Finding::error(Id::LoadBalancerAnnouncer, by(&format!("each of {}", list(&holders))))
                        .fix(format!("let UDP {} pass between them", port::LOAD_BALANCER_ELECTION)),
                ),
            });
        }
    }
    findings
}
