//! Asks each running unit whether it works. An open port is never taken for an answer.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ironkeel_core::base::text::list;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::{EtcdView, Observation};
use ironkeel_core::services::{BalancerStatus, NodeStatus};
use ironkeel_wire::https::{self, TimedOut};
use serde::de::DeserializeOwned;

use super::Cache;
use crate::actions::images;
use crate::clients::etcd::{Etcd, EtcdError};
use crate::os::disk;

pub const PATIENT: Duration = Duration::from_secs(3);
/// A starting server accepts connections long before it answers, and must not hold up a round.
const BRIEF: Duration = Duration::from_millis(400);

/// A unit's health, and what else was learnt on the way.
#[derive(Default)]
pub struct Check {
    error: Option<String>,
    unanswered: bool,
    out_of_space: bool,
    runs_controllers: bool,
    etcd: Option<EtcdView>,
    images: Option<BTreeSet<String>>,
    balancer: Option<BalancerStatus>,
    service: Option<NodeStatus>,
}

impl Check {
    pub fn record(self, unit: Unit, found: &mut Observation) {
        let state = found.units.entry(unit).or_default();
        (state.error, state.unanswered) = (self.error, self.unanswered);
        (state.runs_controllers, state.out_of_space) = (self.runs_controllers, self.out_of_space);
        found.etcd = found.etcd.take().or(self.etcd);
        found.images = found.images.take().or(self.images);
        found.balancer = found.balancer.take().or(self.balancer);
        found.service = found.service.take().or(self.service);
    }
}

/// A controller manager lists a check for each controller once it leads, and has started them all.
fn runs_controllers(checks: &str) -> bool {
    checks.contains("[+]replicaset")
}

/// Asks kubeadm's as well as Ironkeel's, so its certificate is not verified.
pub async fn controller_manager_leads() -> Result<bool> {
    let path = "healthz?verbose";
    let url = format!("https://127.0.0.1:{}/{path}", port::CONTROLLER_MANAGER);
    Ok(runs_controllers(&page(https::unverified(None)?.get(url).timeout(PATIENT), path).await?))
}

pub async fn check(cache: &Cache, unit: Unit, invocation: &str, api_port: Option<u16>) -> Check {
    let timeout = cache
        .memory()
        .starting
        .get(&unit)
        .map_or(PATIENT, |since| (since.elapsed() / 10).clamp(BRIEF, PATIENT));
    let mut check = Check::default();
    let client = |make| cache.memory().client(unit, invocation, make);
    let text = async |scheme: &str, port: u16, path: &str| {
        let client = client(|| https::client(layout::CLUSTER_TRUST, None))?;
        page(client.get(format!("{scheme}://127.0.0.1:{port}/{path}")).timeout(timeout), path).await
    };
    let page = async |scheme: &str, port: u16, path: &str| text(scheme, port, path).await.map(drop);
    let result = match unit {
        Unit::Etcd => match client(|| Etcd::client(Leaf::EtcdClient)) {
            Ok(client) => {
                etcd(Etcd::through(client, Ipv4Addr::LOCALHOST.into(), timeout), &mut check).await
            }
            Err(error) => Err(error),
        },
        Unit::KubeApiserver => match api_port {
            Some(port) => page("https", port, "readyz").await,
            None => Err(anyhow!("this node has no record")),
        },
        Unit::KubeControllerManager => text("https", port::CONTROLLER_MANAGER, "healthz?verbose")
            .await
            .map(|checks| check.runs_controllers = runs_controllers(&checks)),
        Unit::KubeScheduler => page("https", port::SCHEDULER, "readyz").await,
        Unit::Kubelet => page("http", port::KUBELET_HEALTH, "healthz").await,
        Unit::KubeProxy => page("http", port::KUBE_PROXY_HEALTH, "livez").await,
        Unit::Containerd => containerd(cache, invocation, &mut check).await,
        Unit::IronkeelBalancer => balancer(&mut check),
        // Each of its tasks reports its own errors.
        Unit::IronkeelNode => {
            report(layout::NODE_STATUS).map(|status| check.service = Some(status))
        }
    };
    match result {
        Ok(()) => drop(cache.memory().starting.remove(&unit)),
        Err(error) => {
            // Its files may be what is wrong, and may be mended by the next check.
            cache.memory().clients.remove(&unit);
            check.unanswered = error.is::<TimedOut>();
            check.out_of_space = matches!(error.downcast_ref(), Some(EtcdError::OutOfSpace));
            check.error = Some(format!("{error:#}"));
        }
    }
    check
}

pub async fn page(request: reqwest::RequestBuilder, path: &str) -> Result<String> {
    let exchange = async {
        let response = request.send().await?;
        Ok((response.status(), response.text().await?))
    };
    let (status, text) =
        exchange.await.map_err(|error| https::failure(&error).context(format!("/{path}")))?;
    let failed: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix("[-]")?.split(' ').next())
        .take(3)
        .collect();
    match failed[..] {
        _ if status.is_success() => Ok(text),
        [] => bail!("/{path}: {status}"),
        _ => bail!("/{path}: not ready: {}", list(failed)),
    }
}

async fn etcd(etcd: Etcd, check: &mut Check) -> Result<()> {
    let (health, view) = tokio::join!(etcd.health(), etcd.view());
    check.etcd = view.as_ref().ok().cloned();
    health.and(view.map(drop))
}

async fn containerd(cache: &Cache, invocation: &str, check: &mut Check) -> Result<()> {
    let (known, loads) = {
        let memory = cache.memory();
        (memory.images.clone().filter(|(run, _)| run == invocation), memory.loads)
    };
    let names = match known {
        Some((_, names)) => names,
        None => images::loaded().await?,
    };
    let mut memory = cache.memory();
    if memory.loads == loads {
        memory.images = Some((invocation.to_owned(), names.clone()));
    }
    check.images = Some(names);
    Ok(())
}

fn report<T: DeserializeOwned>(path: &str) -> Result<T> {
    Ok(serde_json::from_str(&disk::read(path)?.context("it has not reported yet")?)?)
}

fn balancer(check: &mut Check) -> Result<()> {
    let status = check.balancer.insert(report(layout::BALANCER_STATUS)?);
    let errors = status
        .backends
        .iter()
        .map(|backend| Some(format!("{}: {}", backend.address, backend.error.as_ref()?)));
    match errors.collect::<Option<Vec<_>>>() {
        Some(errors) => bail!("it reaches no ready API server ({})", errors.join("; ")),
        None => Ok(()),
    }
}
