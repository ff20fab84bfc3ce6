//! On controllers: gives Services their addresses. All do so at once, and the ledger orders them.
//!
//! The pool is in the API and not in this node's settings, so that all controllers use the same.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ironkeel_core::model::pool::Pool;
use ironkeel_core::services::load_balancer::{CONFIG_MAP, LEDGER_KEY, Ledger, POOL_KEY, allocate};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use tokio::sync::watch::Sender;
use tokio::time::sleep;

use crate::clients::kubernetes::load_balancers::{self, OF_THAT_TYPE};
use crate::clients::kubernetes::{Api, KUBE_SYSTEM};
use crate::daemon::{Service, admin};
use crate::os::service_files::log_change;

const RETRY: Duration = Duration::from_secs(10);

pub async fn run(service: &Service) {
    if !service.settings.is_controller {
        return;
    }
    if service.settings.load_balancer.is_none() {
        while !withdraw().await.unwrap_or(false) {
            sleep(RETRY).await;
        }
        return;
    }
    let report = |error: Option<String>| {
        let error = error.map(|error| format!("cannot give out addresses: {error}"));
        service.report(|status| log_change("load balancers", &mut status.allocator_error, error));
    };
    admin::in_sessions(report, async |api| follow(api, report).await).await
}

/// The watches only say when to look. Each decision is made on a fresh reading.
async fn follow(api: &Api, report: impl admin::Report) {
    let (services, settings) = (Sender::default(), Sender::default());
    let named = format!("metadata.namespace={KUBE_SYSTEM},metadata.name={CONFIG_MAP}");
    let mut readers = (services.subscribe(), settings.subscribe());
    let changed = async || {
        tokio::select! {
            _ = readers.0.changed() => {}
            _ = readers.1.changed() => {}
        }
    };
    tokio::join!(
        api.watch(OF_THAT_TYPE, load_balancers::service, &services),
        api.watch(&named, |it: &ConfigMap| it.data.clone(), &settings),
        admin::reconcile(report, changed, async || reconcile(api).await),
    );
}

async fn reconcile(api: &Api) -> Result<()> {
    // The ledger first, so that the list has every Service that it names.
    let maps = api.within::<ConfigMap>(KUBE_SYSTEM);
    // `status` reports it as missing, and until it is back every Service keeps what it has.
    let Some(map) = maps.get(CONFIG_MAP).await? else { return Ok(()) };
    let text = |key: &str| map.data.as_ref().and_then(|it| it.get(key)).map_or("", String::as_str);
    let pool = Pool::parse(text(POOL_KEY)).map_err(|(error, _)| {
        anyhow!("in the ConfigMap {CONFIG_MAP}, {error}: run `ironkeel apply`")
    })?;
    let ledger: Ledger = serde_json::from_str(text(LEDGER_KEY)).unwrap_or_default();
    let found = api.load_balancers().await?;
    let views = Vec::from_iter(found.iter().map(load_balancers::service));
    let assignments = allocate(&pool, &views, &ledger);

    let entries =
        assignments.iter().flat_map(|(uid, it)| it.addresses.iter().map(|at| (*at, uid.clone())));
    let wanted = Ledger::from_iter(entries);
    let patch = json!({
        "metadata": {"resourceVersion": map.resource_version()},
        "data": {LEDGER_KEY: json!(wanted).to_string()},
    });
    if wanted != ledger && !maps.merge_if_current(CONFIG_MAP, &patch).await? {
        return Ok(());
    }
    for (service, view) in found.iter().zip(&views) {
        let Some(assignment) = assignments.get(&view.uid) else { continue };
        let condition = assignment.pending.as_ref().map_or(Ok(()), |why| Err(why.to_string()));
        if view.condition != Some(condition) || view.addresses != assignment.addresses {
            api.show_assignment(service, Some(assignment)).await?;
        }
    }
    Ok(())
}

/// With no pool, takes back the addresses that an earlier one gave. Says whether none is left.
async fn withdraw() -> Result<bool> {
    let api = Api::local()?;
    // Other controllers may still serve it.
    if api.within::<ConfigMap>(KUBE_SYSTEM).get(CONFIG_MAP).await?.is_some() {
        return Ok(false);
    }
    let mut ours = api.load_balancers().await?;
    ours.retain(|it| load_balancers::service(it).condition.is_some());
    for service in &ours {
        api.show_assignment(service, None).await?;
    }
    Ok(ours.is_empty())
}
