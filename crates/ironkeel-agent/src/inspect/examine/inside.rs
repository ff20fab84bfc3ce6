//! What the cluster's own programs on this node really do.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use ironkeel_core::model::cert::{CertInfo, Leaf};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::report::diagnosis::Inside;
use ironkeel_core::report::diagnosis::evidence::{EtcdStore, Exam};
use ironkeel_wire::https;
use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::clients::etcd::Etcd;
use crate::inspect::journal;

const PATIENCE: Duration = Duration::from_millis(1500);
const QUERIES: u32 = 3;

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
    let lookup = async |server: &IpAddr| {
        (*server, lookup(*server, &inside.api_name).await.map_err(|error| error.to_string()))
    };
    let (logs, served, lookups, etcd) = tokio::join!(
        join_all(inside.logs.iter().map(log)),
        join_all(inside.served.iter().map(served)),
        join_all(inside.name_servers.iter().map(lookup)),
        store(inside.has_etcd),
    );
    Exam {
        logs: logs.into_iter().collect(),
        served: served.into_iter().flatten().collect(),
        lookups: lookups.into_iter().collect(),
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

/// Asks for the address of `name`, from a new port each time, so that a Service picks anew.
async fn lookup(server: IpAddr, name: &str) -> Result<()> {
    let labels =
        name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    let (kind, any) = if server.is_ipv6() {
        (28, IpAddr::from(Ipv6Addr::UNSPECIFIED))
    } else {
        (1, Ipv4Addr::UNSPECIFIED.into())
    };
    // An id, "recursion desired" and one question; the name; then its end, type A or AAAA, and class IN.
    let query =
        [vec![0x1b, 0x1d, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], labels.collect(), vec![0, 0, kind, 0, 1]]
            .concat();
    let mut answer = [0; 512];
    for _ in 0..QUERIES {
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect((server, 53)).await?;
        socket.send(&query).await?;
        let Ok(received) = timeout(PATIENCE / QUERIES, socket.recv(&mut answer)).await else {
            continue;
        };
        return match answer[..received?] {
            [_, _, _, code, _, _, _, 1..=255, ..] if code & 0xf == 0 => Ok(()),
            _ => bail!("it knows no address for {name}"),
        };
    }
    bail!("no answer to {QUERIES} queries")
}
