//! Serves the node's metrics, which hold nothing secret.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use hyper::StatusCode;
use ironkeel_core::model::cert::{Authority, Leaf};
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::report::metrics::Readings;

use super::{http, metrics_api};
use crate::actions::backups;
use crate::os::disk;
use crate::state::certs;

pub async fn serve(address: IpAddr) {
    let handle = |request: hyper::Request<_>| {
        let path = request.uri().path();
        std::future::ready(match (path == "/metrics").then(read) {
            None if path == metrics_api::SERVING && metrics_api::is_serving() => {
                (StatusCode::OK, String::new())
            }
            Some(Ok(readings)) => (StatusCode::OK, readings.page()),
            Some(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
            None => (StatusCode::NOT_FOUND, "see /metrics\n".to_owned()),
        })
    };
    http::listen("metrics", (address, port::METRICS).into(), |stream| {
        http::answer(stream, http::TEXT, handle)
    })
    .await;
}

fn read() -> Result<Readings> {
    // One that is there and unreadable counts as long expired.
    let end = |path: &str| -> Result<_> {
        Ok(disk::read(path)?
            .map(|pem| ironkeel_pki::inspect(&pem).map_or(0, |info| info.not_after)))
    };
    let balancer =
        disk::read(layout::BALANCER_STATUS)?.and_then(|text| serde_json::from_str(&text).ok());
    let mut readings = Readings {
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
