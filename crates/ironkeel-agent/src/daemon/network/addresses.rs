//! Answers the IPAM plugin: gives a pod its addresses, once its NetworkPolicies are in force.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use ipnet::IpNet;
use ironkeel_core::base::text::list;
use ironkeel_core::model::layout;
use ironkeel_core::services::network::addresses::{choose, stranded};
use ironkeel_core::services::network::policy::Pod;
use nix::sys::signal::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};

use super::enforcer::Enforcer;
use crate::clients::containerd::{Containerd, NotFound};
use crate::clients::kubernetes::Api;
use crate::ipam::{AddressReply, AddressRequest, PATIENCE};
use crate::os::disk;
use crate::os::net::{conntrack, leases};

/// Each request holds a list of the node's pods.
const AT_ONCE: usize = 8;
/// How long the watches get to catch up with one reading of the API, which may be the stale one.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct Addresses<'a> {
    pub node: &'a str,
    pub api: &'a Api,
    pub enforcer: &'a Enforcer<'a>,
    /// The node's pod ranges, once its routes and rules are in place.
    pub ranges: Sender<Vec<IpNet>>,
}

/// Only root may connect.
pub fn listen() -> Result<UnixListener> {
    let listen = || {
        let beside = format!("{}.new", layout::IPAM_SOCKET);
        fs::create_dir_all(layout::RUN)?;
        disk::remove(&beside)?;
        let listener = UnixListener::bind(&beside)?;
        fs::set_permissions(&beside, Permissions::from_mode(0o600))?;
        fs::rename(beside, layout::IPAM_SOCKET)?;
        anyhow::Ok(listener)
    };
    listen().with_context(|| format!("cannot listen at {}", layout::IPAM_SOCKET))
}

/// Ends the sandboxes that [`stranded`] names. The kubelet then stops each pod's containers with
/// their grace period, and starts them in a new sandbox.
pub async fn end_stranded_sandboxes(ranges: &[IpNet]) -> Result<()> {
    for sandbox in stranded(ranges, &leases::read()?) {
        let end = async { Containerd::connect(5).await?.signal(sandbox, Signal::SIGTERM).await };
        match end.await {
            Ok(()) => {
                tracing::info!("pod network: ended sandbox {sandbox}, of an earlier pod CIDR")
            }
            Err(error) if error.is::<NotFound>() => {}
            Err(error) => {
                let ranges = list(ranges);
                bail!("delete this node's pods whose addresses are not in {ranges}: {error:#}")
            }
        }
    }
    Ok(())
}

impl Addresses<'_> {
    pub async fn serve(&self, listener: UnixListener) {
        let next = async |()| Some((listener.accept().await, ()));
        let answer = async |accepted: std::io::Result<(UnixStream, _)>| {
            if let Err(error) = async { self.answer(accepted?.0).await }.await {
                tracing::warn!("pod network: cannot answer the IPAM plugin: {error:#}");
                sleep(CATCH_UP).await;
            }
        };
        stream::unfold((), next).for_each_concurrent(AT_ONCE, answer).await;
    }

    async fn answer(&self, plugin: UnixStream) -> Result<()> {
        let (mut plugin, mut line) = (BufReader::new(plugin), String::new());
        timeout(PATIENCE, plugin.read_line(&mut line)).await??;
        if line.is_empty() {
            // A diagnosis only connects.
            return Ok(());
        }
        let request: AddressRequest = serde_json::from_str(&line)?;
        let reply: AddressReply = self.admit(&request).await.map_err(|error| format!("{error:#}"));
        let sent = plugin.write_all(format!("{}\n", serde_json::json!(reply)).as_bytes()).await;
        if reply.is_err() || sent.is_err() {
            leases::release(&request.sandbox)?;
        }
        Ok(sent?)
    }

    async fn admit(&self, request: &AddressRequest) -> Result<Vec<IpNet>> {
        let started = Instant::now();
        loop {
            match self.try_admit(request).await {
                Err(_) if started.elapsed() < PATIENCE / 2 => sleep(CATCH_UP / 4).await,
                outcome => return outcome,
            }
        }
    }

    async fn try_admit(&self, request: &AddressRequest) -> Result<Vec<IpNet>> {
        let AddressRequest { sandbox, interface, uid, .. } = request;
        let ranges = self.ranges.borrow().clone();
        ensure!(!ranges.is_empty(), "the pod network of {} is not set up yet", self.node);
        let pods = self.read_afresh(request).await?;
        leases::release(sandbox)?;
        let mut addresses = Vec::new();
        for (number, range) in ranges.into_iter().enumerate() {
            let address = choose(range, uid, &pods, &leases::read()?, leases::last(number)?);
            let address = address.with_context(|| format!("{range} has no free address"))?;
            leases::take(number, address, sandbox, interface, uid)?;
            addresses.push(IpNet::new(address, range.prefix_len())?);
        }
        ensure!(self.enforcer.enforce().await?, "this node has not listed all pods yet");
        // Replies pass a policy, so the connections of an address's last holder would reach this pod.
        for address in addresses.iter().filter(|_| self.enforcer.has_policies()) {
            conntrack::forget(address.addr()).await?;
        }
        Ok(addresses)
    }

    /// This node's pods. A watch can lag, and a policy that was made before the pod must hold from
    /// its first packet. So this asks the API itself, and waits until the watches agree.
    async fn read_afresh(&self, request: &AddressRequest) -> Result<Vec<Pod>> {
        let namespace = &request.namespace;
        let read = tokio::try_join!(self.api.pods_on(self.node), self.api.policies_in(namespace));
        let (pods, policies) = read.context("cannot read the pod's NetworkPolicies")?;
        // A static pod may have no mirror yet. Its address is then cut off while there are policies.
        let (pod, started) = (pods.iter().find(|pod| pod.uid == request.uid), Instant::now());
        loop {
            match self.enforcer.has_seen(namespace, &policies, pod) {
                Err(_) if started.elapsed() < CATCH_UP => sleep(CATCH_UP / 50).await,
                seen => return seen.map(|()| pods),
            }
        }
    }
}
