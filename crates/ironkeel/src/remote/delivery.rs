//! Gets artifacts onto nodes: from this machine, or from a node that got them in the same run.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::artifact::{Arch, Artifact, Packing, Release};
use ironkeel_core::model::layout::port;
use ironkeel_core::observed::World;
use ironkeel_core::run::spread::{Delivered, Source, Spread};
use ironkeel_wire::protocol::request;
use ironkeel_wire::system::held;
use ironkeel_wire::unpack::{self, Manifest};
use tokio::sync::{Notify, OnceCell};

use super::fleet::Fleet;
use crate::files::{self, LocalFile};

#[derive(Default)]
pub struct ArtifactDelivery {
    spread: Mutex<Spread>,
    ended: Notify,
    /// By the download's digest.
    manifests: Mutex<BTreeMap<String, Arc<OnceCell<Manifest>>>>,
}

/// Ends when it is dropped, also by a run that winds down.
struct Claim<'a> {
    delivery: &'a ArtifactDelivery,
    parcel: &'a str,
    node: &'a str,
    source: Source,
    arrived: bool,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        held(&self.delivery.spread).end(self.parcel, self.node, &self.source, self.arrived);
        self.delivery.ended.notify_waiters();
    }
}

impl ArtifactDelivery {
    async fn claim<'a>(&'a self, parcel: &'a str, node: &'a str) -> Claim<'a> {
        loop {
            let ended = self.ended.notified();
            if let Some(source) = held(&self.spread).claim(parcel, node) {
                return Claim { delivery: self, parcel, node, source, arrived: false };
            }
            ended.await;
        }
    }

    async fn manifest(&self, artifact: &Artifact, local: &LocalFile) -> Result<Manifest> {
        let slot = held(&self.manifests).entry(local.digest.clone()).or_default().clone();
        let (local, packing) = (local.clone(), artifact.packing());
        let read = move || remembered(&local, packing);
        slot.get_or_try_init(async || tokio::task::spawn_blocking(read).await?).await.cloned()
    }
}

/// Unpacking is the costly part, and its result follows from the digest, so it is done once for good.
fn remembered(local: &LocalFile, packing: Packing) -> Result<Manifest> {
    let folder = files::cache().ok().filter(|_| matches!(packing, Packing::Archive(_)));
    let path = folder.map(|cache| cache.join("manifests-1").join(&local.digest));
    let kept = path.as_ref().and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
    if let Some(manifest) = kept {
        return Ok(manifest);
    }
    let manifest = unpack::manifest(&local.path, &local.digest, packing)?;
    if let Some((path, folder)) = path.as_ref().and_then(|path| Some((path, path.parent()?))) {
        // One that is missing or cut short is only made again.
        let _ = fs::create_dir_all(folder)
            .and_then(|()| fs::write(path, serde_json::to_vec(&manifest)?));
    }
    Ok(manifest)
}

/// Downloads it at once, and sends it when `turn` is over.
pub async fn deliver(
    fleet: &Fleet,
    node: &str,
    artifact: &Artifact,
    arch: Arch,
    turn: impl Future,
) -> Result<Delivered> {
    let local = fleet.downloads.artifact(artifact, arch).await?;
    turn.await;
    let (parcel, mut receipt) = (format!("{} {arch}", artifact.dir()), Delivered::default());
    // After a failure between nodes the next claim is on this machine, so this ends.
    loop {
        let mut claim = fleet.delivery.claim(&parcel, node).await;
        match &claim.source {
            Source::Operator => {
                let digest = local.digest.clone();
                let request = request::Receive { artifact: artifact.clone(), digest };
                let sent = fleet.link(node)?.upload(request, &local.path, drop).await;
                sent.with_context(|| format!("from {}", local.path.display()))?;
            }
            Source::Node(holder) => {
                if let Err(error) = pass_on(fleet, holder, node, artifact, &local).await {
                    receipt.fallback_reason = Some(fallback_reason(holder, node, &error));
                    continue;
                }
                receipt.from = Some(holder.clone());
            }
        }
        claim.arrived = true;
        return Ok(receipt);
    }
}

async fn pass_on(
    fleet: &Fleet,
    holder: &str,
    node: &str,
    artifact: &Artifact,
    local: &LocalFile,
) -> Result<()> {
    let cluster = &fleet.project.cluster;
    ensure!(cluster.api.port != port::SHARING, "`api.port` takes that port");
    let address = cluster.node(holder).context("it is not in the file")?.address;
    let from = fleet.link(holder)?.call(request::Share((address, port::SHARING).into())).await?;
    let manifest = fleet.delivery.manifest(artifact, local).await?;
    fleet.link(node)?.call(request::Fetch { artifact: artifact.clone(), manifest, from }).await
}

fn fallback_reason(holder: &str, node: &str, error: &anyhow::Error) -> Finding {
    let message = format!("{node} could not fetch from {holder}, so this machine sent more copies");
    Finding::warning(Id::NoSharing, message)
        .cause(format!("{error:#}"))
        .fix(format!("for faster deliveries, allow TCP {} between the nodes", port::SHARING))
}

/// Delivers it to those of `nodes` that lack it.
pub async fn provide(fleet: &Fleet, world: &World, nodes: &[&str], release: Release) -> Result<()> {
    let artifact = &Artifact::Release(release);
    let lacking = nodes
        .iter()
        .filter_map(|node| Some((node, world.seen(node).filter(|found| !found.has(artifact))?)));
    let deliveries = lacking.map(async |(node, found)| {
        let delivered = deliver(fleet, node, artifact, found.facts.arch, async {}).await;
        delivered.with_context(|| format!("cannot deliver {artifact} to {node}"))
    });
    futures_util::future::try_join_all(deliveries).await.map(drop)
}
