//! Serves the node's metrics, which hold nothing secret.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hyper::StatusCode;
use ironkeel_core::model::cert::{Authority, Leaf};
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::Observation;
use ironkeel_core::report::metrics::Readings;
use tokio::sync::Mutex;

use super::{http, metrics_api};
use crate::actions::{backups, updaters};
use crate::inspect::observe;
use crate::os::{disk, process};
use crate::state::certs;

/// Anybody may ask, so the units are checked no more often than this.
const FRESH: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Checks {
    cache: observe::Cache,
    last: Mutex<Option<(Instant, Observation)>>,
}

impl Checks {
    async fn page(&self) -> Result<String> {
        let mut last = self.last.lock().await;
        let (_, found) = match last.take().filter(|(at, _)| at.elapsed() < FRESH) {
            Some(kept) => last.insert(kept),
            None => last.insert((Instant::now(), observe::units(&self.cache).await?)),
        };
        Ok(read(found)?.page())
    }
}

pub async fn serve(address: IpAddr) {
    let checks = Arc::new(Checks::default());
    let handle = move |request: hyper::Request<_>| {
        let (checks, path) = (checks.clone(), request.uri().path().to_owned());
        async move {
            match path.as_str() {
                "/metrics" => match checks.page().await {
                    Ok(page) => (StatusCode::OK, page),
                    Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
                },
                metrics_api::SERVING if metrics_api::is_serving() => {
                    (StatusCode::OK, String::new())
                }
                _ => (StatusCode::NOT_FOUND, "see /metrics\n".to_owned()),
            }
        }
    };
    http::listen("metrics", (address, port::METRICS).into(), |stream| {
        http::answer(stream, http::TEXT, handle.clone())
    })
    .await;
}

fn read(found: &Observation) -> Result<Readings> {
    // One that is there and unreadable counts as long expired.
    let end = |path: &str| -> Result<_> {
        Ok(disk::read(path)?
            .map(|pem| ironkeel_pki::inspect(&pem).map_or(0, |info| info.not_after)))
    };
    let balancer =
        disk::read(layout::BALANCER_STATUS)?.and_then(|text| serde_json::from_str(&text).ok());
    let service = found.service.clone().context("the node service has not reported yet")?;
    let enabled = found.units.keys().filter(|unit| found.is_enabled(**unit));
    let mut readings = Readings {
        units: enabled.map(|unit| (*unit, found.health(*unit).is_ok())).collect(),
        is_controller: found.is_enabled(Unit::KubeApiserver),
        enforces_policies: service.enforces_policies && process::find("nft").is_some(),
        service,
        wants_reboot: updaters::is_wanted(),
        now: ironkeel_wire::system::now(),
        api_certificate: end(layout::API_CERTIFICATE)?,
        renewal_fails: Path::new(layout::RENEWAL_ERROR).exists(),
        backups: backups::report(),
        balancer: balancer.unwrap_or_default(),
        ..Readings::default()
    };
    for leaf in Leaf::ALL {
        readings.leaves.extend(end(&leaf.cert_path())?.map(|end| (leaf, end)));
    }
    for ca in Authority::ALL {
        readings
            .authorities
            .extend(certs::trusted(ca)?.iter().map(|info| (ca, info.not_after)).max());
    }
    Ok(readings)
}
