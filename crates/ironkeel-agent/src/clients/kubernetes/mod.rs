//! The one client of the Kubernetes API, built on `kube`. It acts under one of three identities.

mod apply;
mod collection;
mod drain;
mod error;
mod events;
mod leases;
pub mod load_balancers;
mod nodes;
mod observe;
mod pods;
pub mod policies;
mod site;
mod stalls;
mod tokens;
mod transport;
pub mod views;
mod wants;
mod watch;
mod work;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use ironkeel_core::model;
use ironkeel_core::model::cert::{Authority, CertSpec, EMERGENCY_GROUP, Leaf, Subject, Usage};
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::services::ApiAccess;
use ironkeel_wire::https;

use ironkeel_core::model::unit::Unit;
use ironkeel_core::state::keyring::Signer;

use crate::os::{caller, process};
use crate::state::{self, certs};
pub use error::{ApiError, Refusal};
pub use events::event;
pub use leases::holder;
pub use observe::KnownNodes;
pub use watch::Watched;

pub const KUBE_SYSTEM: &str = "kube-system";
const TIMEOUT: Duration = Duration::from_secs(15);

/// Runs requests a few at a time, up to the first that fails. Each one more takes a connection,
/// whose handshake costs more than it does.
async fn few_at_once<T, E>(requests: Vec<impl Future<Output = Result<T, E>>>) -> Result<Vec<T>, E> {
    futures_util::stream::iter(requests).buffered(3).try_collect().await
}

/// A connection to an API server, under one identity.
pub struct Api {
    client: kube::Client,
}

impl Api {
    /// Calls this controller's own API server as `system:masters`, since it must make the first
    /// role bindings. The certificate is signed on the spot, lasts ten minutes and is never stored.
    pub fn local() -> Result<Self> {
        Self::at(Ipv4Addr::LOCALHOST.into(), TIMEOUT)
    }

    /// Calls a controller's API server, as [`Self::local`] does.
    fn at(address: std::net::IpAddr, timeout: Duration) -> Result<Self> {
        let subject = Subject {
            common_name: caller::api_user(),
            organization: Some(EMERGENCY_GROUP.to_owned()),
            ..Subject::default()
        };
        let spec = CertSpec {
            authority: Authority::ClusterCa,
            usage: Usage::Client,
            subject,
            lifetime_seconds: 600,
        };
        let (https, port) = match kubeadm_server()?.filter(|_| address.is_loopback()) {
            Some((signer, port)) => (
                https::unverified(Some(certs::passing(&signer, &spec)?.expose().as_bytes()))?,
                port,
            ),
            None => {
                let identity = certs::passing_from_keyring(&spec)?;
                let https =
                    https::client(layout::CLUSTER_TRUST, Some(identity.expose().as_bytes()))?;
                (https, state::require_record()?.api_port)
            }
        };
        let server = model::https(address, port);
        Ok(Self { client: transport::connect(server, timeout, move || Ok(https.clone())) })
    }

    /// Calls the API as this node's kubelet, through the local balancer.
    pub fn as_kubelet(timeout: Duration) -> Result<Self> {
        let leaf = Leaf::KubeletClient;
        let identity = https::identity(leaf.cert_path(), leaf.key_path())?;
        let https = https::client(layout::CLUSTER_TRUST, Some(&identity))?;
        let server = model::https(Ipv4Addr::LOCALHOST.into(), port::BALANCER);
        Ok(Self { client: transport::connect(server, timeout, move || Ok(https.clone())) })
    }

    /// Calls the API with one of the node's certificates. The files are read for each request, so that a renewed
    /// certificate or CA needs no restart.
    pub fn with_access(ca_file: &str, access: &ApiAccess) -> Self {
        let ApiAccess { api, cert_file, key_file } = access.clone();
        let ca_file = ca_file.to_owned();
        let https = move || https::client(&ca_file, Some(&https::identity(&cert_file, &key_file)?));
        Self { client: transport::connect(format!("https://{api}"), TIMEOUT, https) }
    }

    /// Reads a path that is no object, such as `/metrics`.
    pub async fn text(&self, path: &str) -> Result<String, ApiError> {
        let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
        Ok(self.client.request_text(request).await?)
    }
}

/// The CA and the port of this controller's API server, while that is kubeadm's.
fn kubeadm_server() -> Result<Option<(Signer, u16)>> {
    let unit = Unit::KubeApiserver;
    let components = if crate::os::systemd::is_foreign(unit) {
        state::adoption::Saved::load()?.host.unwrap_or_default().components
    } else if std::path::Path::new(layout::MEMBERSHIP).exists() || state::has_units() {
        return Ok(None);
    } else {
        state::kubeadm::control_plane()?
    };
    let Some(signer) = state::kubeadm::keys::signer(&components, Authority::ClusterCa) else {
        return Ok(None);
    };
    let signer =
        match state::keyring()?.and_then(|mut it| it.authorities.remove(&Authority::ClusterCa)) {
            Some(own) => own,
            None => signer.map_err(anyhow::Error::msg)?,
        };
    Ok(Some((signer, components[&unit].api_port())))
}

/// Runs the controller's own kubectl, for what needs a streaming protocol.
pub async fn kubectl(args: &[String]) -> Result<String> {
    let ours = ["--kubeconfig", layout::ADMIN_KUBECONFIG, "--cache-dir", "/run/ironkeel/kubectl"];
    let args: Vec<&str> = ours.into_iter().chain(args.iter().map(String::as_str)).collect();
    process::run(&format!("{}/kubectl", layout::BIN), &args, 120).await
}

#[tokio::test]
async fn an_api_that_fails_is_not_asked_for_all_the_rest() {
    let started = std::cell::Cell::new(0);
    let request = async |_| {
        started.set(started.get() + 1);
        tokio::task::yield_now().await;
        Err::<(), _>("timed out")
    };
    assert_eq!(few_at_once((0..30).map(request).collect()).await, Err("timed out"));
    assert_eq!(started.get(), 3);
}
