//! What the cluster's own programs on this node really do.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use ironkeel_core::model::cert::{CertInfo, Leaf};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::report::diagnosis::Inside;
use ironkeel_core::report::diagnosis::evidence::{EtcdStore, Exam};
use ironkeel_wire::https;

use crate::clients::etcd::Etcd;
use crate::inspect::journal;

const PATIENCE: Duration = Duration::from_millis(1500);

/// Fills in only those fields.
pub async fn look(inside: Option<&Inside>, address: IpAddr) -> Exam {
    let Some(inside) = inside else { return Exam::default() };
    let log = async |unit: &Unit| {
        (
            *unit,
            journal::telling_lines(*unit)
                .await
                .unwrap_or_else(|error| vec![format!("(no log: {error:#})")]),
        )
    };
    let served = async |(leaf, port): &(Leaf, u16)| {
        Some((*leaf, served(*leaf, SocketAddr::new(address, *port)).await?))
    };
    let (logs, served, etcd) = tokio::join!(
        join_all(inside.logs.iter().map(log)),
        join_all(inside.served.iter().map(served)),
        store(inside.has_etcd),
    );
    Exam {
        logs: logs.into_iter().collect(),
        served: served.into_iter().flatten().collect(),
        etcd,
        ..Exam::default()
    }
}

async fn store(running: bool) -> Option<EtcdStore> {
    Etcd::local(PATIENCE).ok().filter(|_| running)?.store().await.ok()
}

/// It is not verified, since the point is to see a bad one. Nothing is sent but a request for `/version`.
async fn served(leaf: Leaf, server: SocketAddr) -> Option<CertInfo> {
    let mut builder = reqwest::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .tls_info(true)
        .timeout(PATIENCE);
    if leaf.profile().unit == Some(Unit::Etcd) {
        let identity =
            https::identity(Leaf::EtcdPeer.cert_path(), Leaf::EtcdPeer.key_path()).ok()?;
        builder = builder.identity(reqwest::Identity::from_pem(&identity).ok()?);
    }
    let response =
        builder.build().ok()?.get(format!("https://{server}/version")).send().await.ok()?;
    ironkeel_pki::inspect_der(
        response.extensions().get::<reqwest::tls::TlsInfo>()?.peer_certificate()?,
    )
    .ok()
}
