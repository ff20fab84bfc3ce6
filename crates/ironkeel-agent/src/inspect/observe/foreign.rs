//! Shows what kubeadm or the host runs as foreign units, with the same health as Ironkeel's own.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use ironkeel_core::base::version::Version;
use ironkeel_core::config::import::kubeadm::former;
use ironkeel_core::model::layout::port;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::kubeadm::{Former, Host};
use ironkeel_core::observed::{Activity, EtcdView, Observation, StartedWith, UnitState};
use ironkeel_core::rules::adoption::blocking;
use ironkeel_wire::https::{self, TimedOut};
use tokio::sync::OnceCell;

use super::health::{PATIENT, page};
use crate::actions::adoption;
use crate::clients::etcd::Etcd;
use crate::os::pod_processes;
use crate::os::systemd::{self, UnitProperties};
use crate::state::adoption::Saved;
use crate::state::kubeadm;

/// What kubeadm runs on a host that has not joined. If that cannot be read, `found` says why.
pub async fn unadopted(found: &mut Observation) -> Option<Host> {
    if found.facts.state_lost || found.facts.leftovers.is_empty() {
        return None;
    }
    adoption::read().await.unwrap_or_else(|error| {
        let objection =
            blocking("what kubeadm runs cannot be read", "fix that, and run this again");
        found.former = Some(Former {
            objections: vec![objection.cause(format!("{error:#}"))],
            ..Former::default()
        });
        None
    })
}

/// Takes the foreign units out of `shown`, adds those that are pods, and notes what was here before.
pub async fn take(
    saved: &Saved,
    shown: &mut BTreeMap<Unit, UnitProperties>,
    found: &mut Observation,
) -> Result<BTreeMap<Unit, UnitState>> {
    static CONTAINERD: OnceCell<Option<Version>> = OnceCell::const_new();
    found.former = saved.host.as_ref().map(|host| {
        let programs = host.components.values().filter_map(|it| it.program.clone());
        let is_lost = |path: &String| path.starts_with('/') && !Path::new(path).exists();
        Former { lost: programs.filter(is_lost).collect(), ..former(host) }
    });
    let is_same = |(path, digest): &(&String, &Option<String>)| {
        found.files.get(*path).is_some_and(|it| Some(&it.digest) == digest.as_ref())
    };
    found.inherited = saved.files.iter().filter(is_same).map(|(path, _)| path.clone()).collect();
    let mut versions = found.former.as_ref().map(|it| it.units.clone()).unwrap_or_default();
    versions.retain(|unit, _| found.membership.is_none() || systemd::is_foreign(*unit));
    if shown.get(&Unit::Containerd).is_some_and(|it| it.state.foreign) {
        versions.insert(
            Unit::Containerd,
            *CONTAINERD.get_or_init(|| kubeadm::version_of(Unit::Containerd)).await,
        );
    }
    let has_pods = versions.keys().any(|it| *it != Unit::Containerd);
    let processes = if has_pods { pod_processes::all()? } else { Vec::new() };
    let state = |(unit, version): (Unit, Option<Version>)| {
        let (mut state, manifest) =
            (shown.remove(&unit).map(|it| it.state).unwrap_or_default(), saved.manifest(unit));
        if manifest.is_some() || unit == Unit::KubeProxy {
            state = match processes.iter().find(|it| it.unit == unit) {
                Some(it) => UnitState {
                    activity: Activity::Running,
                    uptime_seconds: it.uptime_seconds,
                    ..UnitState::default()
                },
                None => UnitState { activity: Activity::PodMissing, ..UnitState::default() },
            };
        }
        if saved.handovers.contains_key(&unit) || manifest.is_some_and(|it| !Path::new(it).exists())
        {
            state.activity = Activity::Stopped;
        }
        let definition = format!("foreign {}", version.map(String::from).unwrap_or_default());
        let stamp = Some(StartedWith { definition, ..StartedWith::default() });
        (unit, UnitState { foreign: true, enabled: true, on_trial: false, stamp, ..state })
    };
    Ok(versions.into_iter().map(state).collect())
}

pub async fn check(saved: &Saved, units: BTreeMap<Unit, UnitState>, found: &mut Observation) {
    let check = async |(unit, mut state): (Unit, UnitState)| {
        let mut view = None;
        if let Some(host) = saved.host.as_ref().filter(|_| state.activity == Activity::Running)
            && let Err(error) = health(host, unit, &mut view, &mut state.runs_controllers).await
        {
            (state.unanswered, state.error) = (error.is::<TimedOut>(), Some(format!("{error:#}")));
        }
        (unit, state, view)
    };
    for (unit, state, view) in join_all(units.into_iter().map(check)).await {
        found.units.insert(unit, state);
        found.etcd = found.etcd.take().or(view);
    }
}

async fn health(
    host: &Host,
    unit: Unit,
    view: &mut Option<EtcdView>,
    leads: &mut bool,
) -> Result<()> {
    let get = async |scheme: &str, port: u16, path: &str| {
        let request = https::unverified(None)?.get(format!("{scheme}://127.0.0.1:{port}/{path}"));
        page(request.timeout(PATIENT), path).await
    };
    match (unit, host.components.get(&unit)) {
        (Unit::Etcd, Some(etcd)) => {
            let file = |flag| etcd.file(flag).with_context(|| format!("it has no `{flag}`"));
            let identity = https::identity(file("peer-cert-file")?, file("peer-key-file")?)?;
            let etcd = Etcd::through(
                https::unverified(Some(&identity))?,
                Ipv4Addr::LOCALHOST.into(),
                PATIENT,
            );
            let (health, seen) = tokio::join!(etcd.health(), etcd.view());
            *view = seen.as_ref().ok().cloned();
            health.and(seen.map(drop))
        }
        (Unit::KubeApiserver, Some(server)) => {
            get("https", server.api_port(), "readyz").await.map(drop)
        }
        (Unit::KubeControllerManager, _) => {
            super::health::controller_manager_leads().await.map(|it| *leads = it)
        }
        (Unit::KubeScheduler, _) => get("https", port::SCHEDULER, "healthz").await.map(drop),
        (Unit::Kubelet, _) => {
            let is_valid = kubeadm::keys::kubelet_expiry(host)
                .is_none_or(|it| it > ironkeel_wire::system::now());
            ensure!(is_valid, "its certificate has expired");
            get("http", port::KUBELET_HEALTH, "healthz").await.map(drop)
        }
        // kube-proxy may serve its health on another address.
        _ => Ok(()),
    }
}
