//! What a change of `loadBalancer.addresses` means for the Services that have addresses, and the wait for
//! their announcers.

use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::observed::kube::ApiView;
use crate::plan::{Awaited, Plan, Survey};
use crate::services::NodeFeature;

pub(super) fn plan(survey: &Survey, api: &ApiView, plan: &mut Plan) {
    let pool = &survey.cluster.pool;
    if !survey.intent.options.only.is_empty() {
        return;
    }
    for service in &api.load_balancers {
        let lost = list(service.assigned().iter().filter(|address| !pool.contains(**address)));
        if !lost.is_empty() {
            let message = format!("the Service {} loses its address {lost}", service.title);
            let finding = Finding::warning(Id::AddressWithdrawn, message);
            plan.notices
                .push(finding.fix("keep it in `loadBalancer.addresses`, if clients use it"));
        }
    }
}

/// A `Local` Service has none without a ready pod, which is not the cluster's fault.
pub(super) fn await_announcers(survey: &Survey, api: &ApiView, plan: &mut Plan) {
    let services = api.load_balancers.iter().filter(|service| !service.is_local);
    let mut addresses = services.flat_map(|service| service.assigned());
    let is_silent = |address: &&_| {
        survey.cluster.pool.contains(**address)
            && survey.announcers(**address).is_some_and(|it| it.is_empty())
    };
    if let Some(address) = addresses.find(is_silent) {
        let error = format!("no node announces {address}");
        plan.wait(None, Awaited::Feature(NodeFeature::Announcer), error, 30);
    }
}
