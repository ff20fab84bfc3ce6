//! Registers the metrics API, for just as long as every API server that is ready can reach it.
//!
//! An APIService that one of them cannot reach breaks discovery, and no namespace can be deleted.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::services::BalancerSettings;
use ironkeel_core::services::metrics::{API_SERVICE, GROUP, SERVICE};
use ironkeel_wire::https;
use k8s_openapi::api::core::v1;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::sync::watch::Sender;
use tokio::time::timeout;

use super::{LISTENS, SERVING, SUBJECT};
use crate::clients::kubernetes::{Api, KUBE_SYSTEM, Watched};
use crate::daemon::{Service, admin};
use crate::os::service_files::{log_change, read_settings};

const LOOK_EVERY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(5);
/// The service's end waits no longer for an API that is down.
const LAST_CALL: Duration = Duration::from_secs(1);

pub async fn run(service: &Service) {
    let Some(port) = service.settings.metrics_port else { return };
    tokio::select! {
        () = admin::in_sessions(admin::log(SUBJECT), async |api| follow(api, port).await) => {}
        () = service.stopped() => LISTENS.store(false, Ordering::Relaxed),
    }
    // The others, if there are any, register it again once this API server is served or gone.
    let last = async {
        let api = Api::local()?;
        let live = api.all::<APIService>().get(API_SERVICE).await?;
        withdraw(&api, live.as_ref().map(registered)).await
    };
    let _ = timeout(LAST_CALL, last).await;
}

/// The uid and the spec of an APIService.
type Registered = (Option<String>, Value);

fn registered(object: &APIService) -> Registered {
    (object.uid(), json!(object.spec))
}

fn is_own(spec: &Value) -> bool {
    spec["service"]["name"] == SERVICE
}

async fn withdraw(api: &Api, live: Option<Registered>) -> Result<()> {
    if let Some((uid, _)) = live.filter(|(_, spec)| is_own(spec)) {
        let only_that =
            DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
        api.all::<APIService>().delete(API_SERVICE, &only_that).await?;
    }
    Ok(())
}

async fn follow(api: &Api, port: u16) {
    let live = Sender::<Watched<Registered>>::default();
    let (own, rivals) = (Sender::<Watched<()>>::default(), Sender::<Watched<()>>::default());
    let (mut rival_reader, last) = (rivals.subscribe(), Mutex::new(None));
    let step = async || {
        let exists = |it: &Sender<Watched<()>>| Some(!it.borrow().objects.as_ref()?.is_empty());
        let obstacle = match (exists(&own), exists(&rivals)) {
            (None, _) | (_, None) => return Ok(()),
            (_, Some(true)) => Some("the cluster has a metrics-server".to_owned()),
            (Some(false), _) => Some(format!("the Service {SERVICE} is missing")),
            _ => unserved().await?.map(|it| format!("the API server at {it} cannot reach it")),
        };
        let Some(live) = live.borrow().objects.as_ref().map(|it| it.get(API_SERVICE).cloned())
        else {
            return Ok(());
        };
        log_change(
            SUBJECT,
            &mut *last.lock().await,
            obstacle.as_ref().map(|it| format!("not registered, since {it}")),
        );
        if obstacle.is_some() { withdraw(api, live).await } else { register(api, live, port).await }
    };
    let changed = async || drop(timeout(LOOK_EVERY, rival_reader.changed()).await);
    let fields = [
        format!("metadata.name={API_SERVICE}"),
        format!("metadata.namespace={KUBE_SYSTEM},metadata.name={SERVICE}"),
    ];
    tokio::join!(
        api.watch(&fields[0], registered, &live),
        api.watch(&fields[1], |_: &v1::Service| (), &own),
        api.watch("metadata.name=metrics-server", |_: &v1::Service| (), &rivals),
        admin::reconcile(admin::log(SUBJECT), changed, step),
    );
}

async fn register(api: &Api, live: Option<Registered>, port: u16) -> Result<()> {
    let spec = json!({
        "group": GROUP,
        "version": "v1beta1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": KUBE_SYSTEM, "name": SERVICE, "port": port},
        "caBundle": BASE64_STANDARD.encode(std::fs::read(layout::CLUSTER_TRUST)?),
    });
    let (all, object) =
        (api.all::<APIService>(), json!({"metadata": {"name": API_SERVICE}, "spec": spec}));
    match live {
        None => _ = all.create_once(&object).await?,
        Some((_, held)) if is_own(&held) && held != spec => {
            _ = all.merge_if_current(API_SERVICE, &object).await?
        }
        Some(_) => {}
    }
    Ok(())
}

/// An API server that is ready while its controller does not serve metrics.
async fn unserved() -> Result<Option<SocketAddr>> {
    let settings: BalancerSettings = read_settings(layout::BALANCER_SETTINGS.as_ref())?;
    let client = &https::client(layout::CLUSTER_TRUST, None)?;
    let lacks = async |server: &SocketAddr| {
        let beside = SocketAddr::new(server.ip(), port::METRICS);
        let serves =
            match client.get(format!("http://{beside}{SERVING}")).timeout(PATIENCE).send().await {
                Ok(response) => response.status().is_success(),
                // The machine is off, or a firewall is in the way.
                Err(error) => error.is_connect() && error.is_timeout(),
            };
        let ready =
            async || client.get(format!("https://{server}/readyz")).timeout(PATIENCE).send().await;
        (!serves && ready().await.is_ok_and(|it| it.status().is_success())).then_some(*server)
    };
    Ok(join_all(settings.backends.iter().map(lacks)).await.into_iter().flatten().next())
}
