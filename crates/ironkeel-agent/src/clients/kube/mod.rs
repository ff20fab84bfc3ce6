//! Calls the local API server, on a controller.

pub mod as_kubelet;
mod drain;
mod pods;
mod server_side;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ironkeel_core::base::json::items;
use ironkeel_core::model::cert::{Authority, CertSpec, EMERGENCY_GROUP, Subject, Usage};
use ironkeel_core::model::{self, LabelsAndTaints, layout};
use ironkeel_core::observed::kube::{self, ApiView, DeprecatedApi, NodeView, PodView};
use ironkeel_core::observed::volumes::LocalVolume;
use ironkeel_core::render::objects;
use ironkeel_core::report::diagnosis::endpoints::Policies;
use ironkeel_core::state::record::ManualNodeSettings;
use ironkeel_wire::https;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};

use crate::os::{process, shutdown};
use crate::state::{self, certs};

const TIMEOUT: Duration = Duration::from_secs(15);

/// A client of this controller's own API server.
pub struct Api {
    client: Client,
    base: String,
}

/// The API's answer to a call that it did not carry out.
#[derive(Debug)]
pub struct Refused {
    pub status: StatusCode,
    pub message: String,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.status, self.message)
    }
}

impl std::error::Error for Refused {}

impl Api {
    /// Acts as `system:masters`, since it must make the first role bindings. The certificate is
    /// signed on the spot and never stored, so there is none to steal or to expire.
    pub fn local() -> Result<Self> {
        let subject = Subject {
            common_name: "ironkeel:agent".to_owned(),
            organization: Some(EMERGENCY_GROUP.to_owned()),
            ..Subject::default()
        };
        let spec = CertSpec {
            authority: Authority::ClusterCa,
            usage: Usage::Client,
            subject,
            lifetime_seconds: 600,
        };
        let keyring = state::require_keyring()?;
        let signer = keyring.authorities.get(&spec.authority).context("the keyring lacks a CA")?;
        let identity = certs::passing(signer, &spec)?;
        let port = state::require_record()?.api_port;
        let client = https::client(layout::CLUSTER_TRUST, Some(identity.expose().as_bytes()))?;
        Ok(Self { client, base: model::https(Ipv4Addr::LOCALHOST.into(), port) })
    }

    /// Null means that there is no such object to read or delete. PATCH is a server-side apply.
    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let mut request =
            self.client.request(method.clone(), format!("{}{path}", self.base)).timeout(TIMEOUT);
        if method == Method::PATCH {
            let query = [("fieldManager", "ironkeel"), ("force", "true")];
            request = request.query(&query).header(CONTENT_TYPE, "application/apply-patch+yaml");
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        let exchange = async {
            let _whole = if method == Method::GET { None } else { Some(shutdown::hold().await) };
            let response = request.send().await?;
            Ok((response.status(), response.text().await?))
        };
        let (status, text) =
            exchange.await.map_err(|error| anyhow!("the API server: {}", https::cause(&error)))?;
        let answer = serde_json::from_str(&text).unwrap_or(Value::String(text));
        match status {
            status if status.is_success() => Ok(answer),
            StatusCode::NOT_FOUND if method == Method::GET || method == Method::DELETE => {
                Ok(Value::Null)
            }
            status => {
                // A refused eviction names its budget only among the causes.
                let cause = answer["details"]["causes"][0]["message"]
                    .as_str()
                    .filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
                let message = cause.or(answer["message"].as_str()).or(answer.as_str());
                Err(Refused { status, message: message.unwrap_or_default().to_owned() }.into())
            }
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    /// False if somebody else wrote or deleted it first.
    pub async fn swap(&self, method: Method, path: &str, object: &Value) -> Result<bool> {
        let lost = |status: StatusCode, error: &anyhow::Error| {
            error.downcast_ref::<Refused>().is_some_and(|refused| refused.status == status)
        };
        match self.call(method.clone(), path, Some(object)).await {
            Ok(_) => Ok(true),
            Err(error) if lost(StatusCode::CONFLICT, &error) => Ok(false),
            Err(error) if method == Method::PUT && lost(StatusCode::NOT_FOUND, &error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The next objects of a list. `query` ends in `?` or `&`. `token` starts empty, and is `None`
    /// after the last page.
    pub async fn page(&self, query: &str, token: &mut Option<String>) -> Result<Vec<Value>> {
        let from = token.take().unwrap_or_default();
        let mut page = self.get(&format!("{query}limit=500&continue={from}")).await?;
        *token =
            page["metadata"]["continue"].as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        Ok(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// What `read` makes of each object of a list.
    pub async fn list<T>(&self, query: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Vec<T>> {
        let (mut all, mut token) = (Vec::new(), Some(String::new()));
        while token.is_some() {
            all.extend(self.page(query, &mut token).await?.iter().filter_map(&read));
        }
        Ok(all)
    }

    pub async fn observe(&self, paths: &[String], tenants: bool) -> Result<ApiView> {
        // One after the other, so that they share a connection.
        let nodes = self.get("/api/v1/nodes").await?;
        let named = |node: &Value| {
            Some((node["metadata"]["name"].as_str()?.to_owned(), NodeView::read(node)))
        };
        let mut view = ApiView {
            nodes: items(&nodes["items"]).filter_map(named).collect(),
            ..ApiView::default()
        };
        view.dns_pods =
            items(&self.get(objects::DNS_PODS).await?["items"]).map(PodView::read).collect();
        for pod in &mut view.dns_pods {
            self.explain(pod).await;
        }
        view.rebooting = self.get(kube::REBOOT_LEASE).await?["spec"]["holderIdentity"]
            .as_str()
            .filter(|name| !name.is_empty())
            .map(str::to_owned);
        if tenants {
            view.tenants = Some(self.tenants(None).await?);
            view.volumes = Some(self.list("/api/v1/persistentvolumes?", LocalVolume::read).await?);
        }
        for path in paths {
            let mut object = self.get(path).await?;
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("managedFields");
                view.objects.insert(path.clone(), object);
            }
        }
        Ok(view)
    }

    /// A pod that is still being made says why only in its events.
    pub async fn explain(&self, pod: &mut PodView) {
        let Some(error) = pod.error.as_mut().filter(|error| *error == "ContainerCreating") else {
            return;
        };
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=type=Warning,involvedObject.name={}",
            pod.namespace, pod.name
        );
        let events = self.get(&path).await.unwrap_or_default();
        let last = items(&events["items"]).max_by_key(|event| event["lastTimestamp"].as_str());
        error.extend(last.and_then(|event| Some(format!(": {}", event["message"].as_str()?))));
    }

    /// Gives an error to each that the API calls ready, and that does not say so itself.
    pub async fn ask_dns(&self, pods: &mut [PodView]) {
        for pod in pods.iter_mut().filter(|pod| pod.error.is_none()) {
            let path =
                format!("/api/v1/namespaces/{}/pods/{}:8181/proxy/ready", pod.namespace, pod.name);
            let answer = tokio::time::timeout(Duration::from_secs(2), self.get(&path)).await;
            if !answer.is_ok_and(|answer| answer.is_ok_and(|page| page == "OK")) {
                pod.error = Some("it does not answer yet".to_owned());
            }
        }
    }

    pub async fn policies(&self) -> Result<Option<Policies>> {
        let listed = self.get("/apis/networking.k8s.io/v1/networkpolicies?limit=1").await?;
        let name = |object: &Value| object["metadata"]["name"].as_str().map(str::to_owned);
        let Some(policy) = items(&listed["items"]).next() else { return Ok(None) };
        let namespace = policy["metadata"]["namespace"].as_str().unwrap_or_default();
        Ok(Some(Policies {
            example: format!("{namespace}/{}", name(policy).unwrap_or_default()),
            daemon_sets: self.list("/apis/apps/v1/daemonsets?", name).await?,
        }))
    }

    pub async fn deprecated(&self) -> Result<BTreeSet<DeprecatedApi>> {
        Ok(DeprecatedApi::read(self.get("/metrics").await?.as_str().unwrap_or_default()))
    }

    /// Reads, changes and writes back, so that a change by someone else meanwhile is a conflict.
    pub async fn shape_node(
        &self,
        name: &str,
        shape: &LabelsAndTaints,
        carried: Option<&ManualNodeSettings>,
    ) -> Result<()> {
        let path = format!("/api/v1/nodes/{name}");
        let (method, path, mut node) = match self.get(&path).await? {
            Value::Null => (
                Method::POST,
                "/api/v1/nodes",
                json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}),
            ),
            node => (Method::PUT, path.as_str(), node),
        };
        carried.inspect(|carried| carried.impose(&mut node));
        shape.impose(&mut node);
        self.call(method, path, Some(&node)).await.map(drop)
    }
}

/// For what needs a streaming protocol: `exec` and `logs`.
pub async fn kubectl(args: &[String]) -> Result<String> {
    let ours = ["--kubeconfig", layout::ADMIN_KUBECONFIG, "--cache-dir", "/run/ironkeel/kubectl"];
    let args: Vec<&str> = ours.into_iter().chain(args.iter().map(String::as_str)).collect();
    process::run(&format!("{}/kubectl", layout::BIN), &args, 30).await
}
