//! Reads Services of type LoadBalancer and what their announcers depend on, and writes their status.

use std::collections::BTreeSet;

use ironkeel_core::base::text::list;
use ironkeel_core::model::pool::EXCLUDED_LABEL;
use ironkeel_core::render::WORKER_LABEL;
use ironkeel_core::services::load_balancer::{
    Announcer, Assignment, CONDITION, Preference, REQUEST_ANNOTATION, Service,
};
use k8s_openapi::api::core::v1::{self, Event, Node};
use k8s_openapi::api::discovery::v1::{EndpointConditions, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use super::{Api, ApiError, views};

pub const OF_THAT_TYPE: &str = "spec.type=LoadBalancer";

/// The nodes that have a Service's pods in one EndpointSlice.
#[derive(Clone, PartialEq)]
pub struct Endpoints {
    /// As in `NAMESPACE/NAME`.
    pub service: String,
    pub ready: BTreeSet<String>,
    /// Their pods terminate, and still serve.
    pub draining: BTreeSet<String>,
}

pub fn endpoints(slice: &EndpointSlice) -> Option<Endpoints> {
    let nodes = |test: fn(&EndpointConditions) -> bool| {
        let all = slice.endpoints.iter().flatten();
        let passing = all.filter(|it| test(&it.conditions.clone().unwrap_or_default()));
        passing.filter_map(|it| it.node_name.clone()).collect()
    };
    let name = slice.labels().get("kubernetes.io/service-name")?;
    Some(Endpoints {
        service: format!("{}/{name}", slice.namespace()?),
        ready: nodes(|it| it.ready != Some(false)),
        draining: nodes(|it| it.serving == Some(true) && it.terminating == Some(true)),
    })
}

pub fn announcer(node: &Node) -> Option<Announcer> {
    let view = views::node(node);
    let preference = match node.labels().contains_key(WORKER_LABEL) {
        _ if !view.takes_pods() => Preference::LastResort,
        true => Preference::Worker,
        false => Preference::Controller,
    };
    let addresses = views::internal_addresses(node).collect();
    (!node.labels().contains_key(EXCLUDED_LABEL)).then_some(Announcer { addresses, preference })
}

pub fn service(service: &v1::Service) -> Service {
    let (spec, status) = (service.spec.clone().unwrap_or_default(), service.status.as_ref());
    let annotated = service.annotations().get(REQUEST_ANNOTATION).into_iter();
    let requested = annotated.flat_map(|it| it.split(',')).chain(spec.load_balancer_ip.as_deref());
    let ingress = status.and_then(|it| it.load_balancer.as_ref()?.ingress.as_ref());
    let conditions = status.and_then(|it| it.conditions.as_ref());
    let condition = conditions.into_iter().flatten().find(|it| it.type_ == CONDITION);
    Service {
        title: views::title(&service.metadata),
        uid: service.uid().unwrap_or_default(),
        created: service.creation_timestamp().map_or(0, |it| it.0.as_second()),
        is_foreign: spec.load_balancer_class.is_some(),
        families: spec.ip_families.iter().flatten().map(|it| it == "IPv4").collect(),
        needs_all_families: spec.ip_family_policy.as_deref() == Some("RequireDualStack"),
        requested: requested.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect(),
        is_local: spec.external_traffic_policy.as_deref() == Some("Local"),
        addresses: ingress
            .into_iter()
            .flatten()
            .filter_map(|it| it.ip.as_ref()?.parse().ok())
            .collect(),
        condition: condition
            .map(|it| if it.status == "True" { Ok(()) } else { Err(it.message.clone()) }),
    }
}

impl Api {
    pub async fn load_balancers(&self) -> Result<Vec<v1::Service>, ApiError> {
        self.all().list(ListParams::default().fields(OF_THAT_TYPE), Some).await
    }

    /// Shows an assignment in a Service's status and as an Event, or with none clears the status.
    /// It does nothing if the Service is no longer as it was `found`.
    pub async fn show_assignment(
        &self,
        found: &v1::Service,
        assignment: Option<&Assignment>,
    ) -> Result<(), ApiError> {
        let (name, namespace) = (found.name_any(), found.namespace().unwrap_or_default());
        let outcome = assignment.map(|Assignment { addresses, pending }| match pending {
            None => ("True", "Normal", "AddressAssigned", format!("it has {}", list(addresses))),
            Some(why) => ("False", "Warning", why.reason(), why.to_string()),
        });
        let now = Time(Timestamp::now());
        let others = found.status.iter().flat_map(|it| it.conditions.iter().flatten());
        let others = others.filter(|it| it.type_ != CONDITION).map(|it| json!(it));
        let own = outcome.iter().map(|(status, _, reason, message)| {
            json!({"type": CONDITION, "status": status, "reason": reason, "message": message, "lastTransitionTime": now})
        });
        let ingress = assignment.iter().flat_map(|it| &it.addresses).map(|it| json!({"ip": it}));
        let patch = json!({
            "metadata": {"resourceVersion": found.resource_version()},
            "status": {
                "loadBalancer": {"ingress": Vec::from_iter(ingress)},
                "conditions": Vec::from_iter(others.chain(own)),
            },
        });
        let services = self.within::<v1::Service>(&namespace);
        let is_written = services.merge_status_if_current(&name, &patch).await?;
        if let Some((_, kind, reason, message)) = outcome.filter(|_| is_written) {
            let mut event = super::event("Service", &json!(found.metadata), kind, reason, &message);
            event["metadata"] = json!({"generateName": format!("{name}.")});
            // The condition says the same, and a namespace that terminates takes no Event.
            if let Err(error) = self.within::<Event>(&namespace).create(&event).await {
                tracing::info!("load balancers: no Event for {namespace}/{name}: {error}");
            }
        }
        Ok(())
    }
}
