//! What applications wait for that the cluster does not provide, and the lines that would provide it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::json::items;
use crate::base::text::{first, list};
use crate::finding::{Finding, Id};
use crate::model::Cluster;
use crate::render::objects::ingress::{CLASS, GATEWAY_KINDS};
use crate::services::{default_class, volumes};

const SHOWN: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Want {
    /// As `NAMESPACE/NAME`.
    pub title: String,
    pub lack: Lack,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lack {
    /// The one of this name, or a default.
    StorageClass(Option<String>),
    /// With why a local volume will not do.
    OtherVolume(String),
    Address,
    /// The one of this name, or any.
    IngressClass(Option<String>),
    GatewayClass,
    MetricsApi,
    /// With the autoscaler's own words.
    Metrics(String),
}

/// What the cluster has. Each of its methods says what one object, as the API has it, lacks.
pub struct Offer {
    pub storage_classes: Vec<Value>,
    pub ingress_classes: Vec<Value>,
    pub gateway_classes: Vec<Value>,
    pub has_metrics_api: bool,
}

fn named<'a>(all: &'a [Value], name: &str) -> Option<&'a Value> {
    all.iter().find(|it| it["metadata"]["name"] == name)
}

fn has_address(object: &Value) -> bool {
    items(&object["status"]["loadBalancer"]["ingress"]).next().is_some()
}

impl Offer {
    pub fn claim(&self, claim: &Value) -> Option<Lack> {
        let is_default =
            |it: &Value| it["metadata"]["annotations"][default_class::OF_STORAGE] == "true";
        let spec = &claim["spec"];
        match spec["storageClassName"].as_str() {
            _ if claim["status"]["phase"] != "Pending" || spec["volumeName"].is_string() => None,
            // It waits for a volume that somebody makes by hand.
            Some("") => None,
            None => {
                (!self.storage_classes.iter().any(is_default)).then_some(Lack::StorageClass(None))
            }
            Some(name) => match named(&self.storage_classes, name) {
                None => Some(Lack::StorageClass(Some(name.to_owned()))),
                Some(class) if class["provisioner"] == volumes::PROVISIONER => {
                    volumes::refusal(claim, class).map(Lack::OtherVolume)
                }
                Some(_) => None,
            },
        }
    }

    pub fn load_balancer(&self, service: &Value) -> Option<Lack> {
        (!has_address(service) && service["spec"]["loadBalancerClass"].is_null())
            .then_some(Lack::Address)
    }

    pub fn ingress(&self, ingress: &Value) -> Option<Lack> {
        let class = ingress["spec"]["ingressClassName"].as_str();
        let is_served = class.map_or(!self.ingress_classes.is_empty(), |it| {
            named(&self.ingress_classes, it).is_some()
        });
        (!is_served && !has_address(ingress)).then(|| Lack::IngressClass(class.map(str::to_owned)))
    }

    pub fn gateway(&self, gateway: &Value) -> Option<Lack> {
        let class = gateway["spec"]["gatewayClassName"].as_str()?;
        named(&self.gateway_classes, class).is_none().then_some(Lack::GatewayClass)
    }

    pub fn autoscaler(&self, autoscaler: &Value) -> Option<Lack> {
        let is_resource =
            |it: &Value| it["type"].as_str().is_some_and(|it| it.ends_with("Resource"));
        if !self.has_metrics_api && items(&autoscaler["spec"]["metrics"]).any(is_resource) {
            return Some(Lack::MetricsApi);
        }
        let failed = items(&autoscaler["status"]["conditions"])
            .find(|it| it["type"] == "ScalingActive" && it["status"] == "False")?;
        // New pods have no metrics for a while, and only a missing request never mends itself.
        Some(Lack::Metrics(
            failed["message"].as_str().filter(|it| it.contains("missing request"))?.to_owned(),
        ))
    }
}

pub fn findings(cluster: &Cluster, wants: &[Want]) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    wants.iter().for_each(|want| groups.entry(&want.lack).or_default().push(&want.title));
    let finding = |(lack, titles): (&Lack, Vec<&String>)| {
        let (id, noun, what, cause, fix) = explain(cluster, lack)?;
        let who = list(first(SHOWN, &titles));
        let message = if titles.len() == 1 {
            format!("the {noun} {who} has no {what}")
        } else {
            format!("each {noun} of {who} has no {what}")
        };
        Some(Finding::warning(id, message).cause(cause).fix(fix))
    };
    groups.into_iter().filter_map(finding).collect()
}

/// The id, the kind that waits, what it waits for, the cause and the fix.
fn explain(
    cluster: &Cluster,
    lack: &Lack,
) -> Option<(Id, &'static str, &'static str, String, String)> {
    let workloads = &cluster.workloads;
    let lines = |is_there: bool, lines: &str| match is_there {
        true => "run:\n  ironkeel apply".to_owned(),
        false => format!("add this to the cluster's file, and run `ironkeel apply`:\n  {lines}"),
    };
    let storage = lines(workloads.volume_folder.is_some(), "storage: {local: {enabled: true}}");
    let ingress = lines(workloads.ingress.is_some(), "ingress: {enabled: true}");
    let claim = |cause: String, fix: String| (Id::ClaimWaiting, "claim", "volume", cause, fix);
    let route =
        |noun, cause: String, fix: String| (Id::IngressUnserved, noun, "controller", cause, fix);
    let autoscaler =
        |cause: String, fix: String| (Id::AutoscalerWaiting, "autoscaler", "metrics", cause, fix);
    let renamed = |key: &str, own: &str, is_on: bool, fix: String| match is_on {
        true => format!("make it again with no `{key}`, or with `{own}`"),
        false => format!("make it again with no `{key}`; then {fix}"),
    };
    Some(match lack {
        Lack::StorageClass(None) => claim("the cluster has no default StorageClass".to_owned(), storage),
        Lack::StorageClass(Some(name)) => claim(
            format!("there is no StorageClass `{name}`"),
            if name == volumes::CLASS { storage } else { renamed("storageClassName", volumes::CLASS, workloads.volume_folder.is_some(), storage) },
        ),
        Lack::OtherVolume(why) => claim(why.clone(), "change that, or use another StorageClass".to_owned()),
        // With a pool, its allocator says why.
        Lack::Address if !cluster.pool.is_empty() => return None,
        Lack::Address => (
            Id::LoadBalancerUnserved, "LoadBalancer", "address",
            "the cluster has no pool of addresses".to_owned(),
            lines(false, "loadBalancer: {addresses: [FIRST-LAST]}   # free addresses on the nodes' network"),
        ),
        Lack::IngressClass(None) => route("Ingress", "the cluster has no IngressClass".to_owned(), ingress),
        Lack::IngressClass(Some(name)) => route(
            "Ingress",
            format!("there is no IngressClass `{name}`"),
            if name == CLASS { ingress } else { renamed("ingressClassName", CLASS, workloads.ingress.is_some(), ingress) },
        ),
        Lack::GatewayClass => route(
            "Gateway",
            format!("its GatewayClass does not exist; `{CLASS}` needs these kinds in v1, as Gateway API 1.5 has them: {}", list(GATEWAY_KINDS)),
            ingress,
        ),
        Lack::MetricsApi if workloads.serves_metrics => autoscaler(
            "metrics.k8s.io is not registered: a control plane node does not serve it, or a Service is named metrics-server".to_owned(),
            "run `ironkeel apply`; `journalctl -u ironkeel-node` on a control plane node says why".to_owned(),
        ),
        Lack::MetricsApi => autoscaler("the cluster has no metrics API".to_owned(), lines(false, "metrics: {enabled: true}")),
        Lack::Metrics(why) => autoscaler(why.clone(), "set `resources.requests` in each container of its pods".to_owned()),
    })
}
