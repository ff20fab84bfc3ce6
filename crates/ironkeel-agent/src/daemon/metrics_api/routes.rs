//! The pages of the metrics API. The API server picks the pods and Nodes that a selector means.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use ironkeel_core::services::metrics::{GROUP_VERSION, Usage};
use ironkeel_wire::system::held;
use kube::api::ListParams;
use kube::core::{DynamicObject, PartialObjectMeta};
use serde_json::{Value, json};
use tokio::sync::watch::Sender;

use crate::clients::kubernetes::{Api, ApiError};
use crate::daemon::admin::SESSION;

type Page = (StatusCode, String);

#[derive(Default)]
pub struct Server {
    pub usage: Sender<Arc<Usage>>,
    api: Mutex<Option<(Instant, Arc<Api>)>>,
}

fn failure(code: StatusCode, message: &str) -> Page {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
    (code, status.to_string())
}

fn discovery() -> Value {
    let resource = |name: &str, kind: &str| json!({"name": name, "singularName": "", "namespaced": name == "pods", "kind": kind, "verbs": ["get", "list"]});
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION, "resources": [resource("nodes", "NodeMetrics"), resource("pods", "PodMetrics")]})
}

impl Server {
    pub async fn respond(&self, request: Parts) -> Page {
        let url = reqwest::Url::parse(&format!(
            "https://localhost{}",
            request.uri.path_and_query().map_or("/", |it| it.as_str())
        ));
        let query = |key: &str| {
            url.iter()
                .flat_map(|it| it.query_pairs())
                .find(|(it, _)| it == key)
                .map(|(_, value)| value.into_owned())
        };
        if request.method != Method::GET
            || query("watch").is_some_and(|it| it != "false" && it != "0")
        {
            return failure(StatusCode::METHOD_NOT_ALLOWED, "metrics can only be got and listed");
        }
        let (path, ok) = (request.uri.path(), |page: Value| (StatusCode::OK, page.to_string()));
        let below = path.strip_prefix("/apis/").and_then(|it| it.strip_prefix(GROUP_VERSION));
        let parts = below.map(|it| Vec::from_iter(it.split('/').filter(|it| !it.is_empty())));
        // They become parts of a URL and of a selector.
        let is_plain = |part: &&str| {
            !part.starts_with('.')
                && part.bytes().all(|it| it.is_ascii_alphanumeric() || b"-.".contains(&it))
        };
        let (collection, name) = match parts.as_deref().filter(|it| it.iter().all(is_plain)) {
            Some([]) => return ok(discovery()),
            Some([kind @ ("nodes" | "pods")]) => ((*kind).to_owned(), None),
            Some(["nodes", name]) => ("nodes".to_owned(), Some(*name)),
            Some(["namespaces", namespace, "pods", name @ ..]) if name.len() < 2 => {
                (format!("namespaces/{namespace}/pods"), name.first().copied())
            }
            // Without these two, the API server logs an error every minute.
            _ if path == "/openapi/v2" => {
                return ok(
                    json!({"swagger": "2.0", "info": {"title": GROUP_VERSION, "version": "1"}, "paths": {}}),
                );
            }
            _ if path == "/openapi/v3" => return ok(json!({"paths": {}})),
            _ => return failure(StatusCode::NOT_FOUND, "the metrics API has no such page"),
        };
        let params = ListParams {
            label_selector: query("labelSelector"),
            field_selector: name.map(|it| format!("metadata.name={it}")).or(query("fieldSelector")),
            ..ListParams::default()
        };
        let kind = if collection == "nodes" { "NodeMetricsList" } else { "PodMetricsList" };
        match (self.list(&collection, params).await, name) {
            (Ok(items), None) => (
                StatusCode::OK,
                format!(
                    r#"{{"kind":"{kind}","apiVersion":"{GROUP_VERSION}","metadata":{{}},"items":[{}]}}"#,
                    items.join(",")
                ),
            ),
            (Ok(mut items), Some(name)) => items.pop().map_or(
                failure(StatusCode::NOT_FOUND, &format!("there are no metrics for {name} yet")),
                |it| (StatusCode::OK, it),
            ),
            (Err(error), _) => {
                // Its certificate may be from before a rotation.
                *held(&self.api) = None;
                let code = error
                    .downcast_ref::<ApiError>()
                    .and_then(|it| it.refusal)
                    .map(|(code, _)| code);
                failure(
                    code.filter(|it| *it == StatusCode::BAD_REQUEST)
                        .unwrap_or(StatusCode::SERVICE_UNAVAILABLE),
                    &format!("{error:#}"),
                )
            }
        }
    }

    fn api(&self) -> Result<Arc<Api>> {
        let mut kept = held(&self.api);
        let current = kept.take().filter(|(since, _)| since.elapsed() < SESSION);
        let current =
            current.map_or_else(|| Api::local().map(|it| (Instant::now(), Arc::new(it))), Ok)?;
        Ok(kept.insert(current).1.clone())
    }

    /// Each item is text at once, which takes a tenth of the memory.
    async fn list(&self, collection: &str, params: ListParams) -> Result<Vec<String>> {
        let (api, usage) = (self.api()?, self.usage.borrow().clone());
        let metrics = if collection == "nodes" { Usage::of_node } else { Usage::of_pod };
        let item = |object: PartialObjectMeta<DynamicObject>| {
            let it = object.metadata;
            let metadata = json!({"name": it.name, "namespace": it.namespace, "labels": it.labels, "creationTimestamp": it.creation_timestamp});
            metrics(&usage, metadata).map(|it| it.to_string())
        };
        Ok(api.metadata(format!("/api/v1/{collection}")).list(params, item).await?)
    }
}
