//! Gets artifacts onto nodes: from a node that has them, from the mirror, or from this machine.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::artifact::{Arch, Artifact, Release};
use ironkeel_core::model::layout::port;
use ironkeel_core::model::{Cluster, Role};
use ironkeel_core::observed::{Facts, World};
use ironkeel_core::run::spread::{Delivered, Means, Source};
use ironkeel_wire::protocol::{Downloaded, request};
use ironkeel_wire::system::held;
use tokio::sync::OnceCell;

use super::claims::Claims;
use super::fleet::Fleet;
use super::ssh;
use crate::downloads::parcels::Parcel;

/// How many of the nodes that have an artifact already are asked for it. Those that get it join them.
const FIRST_HOLDERS: usize = 8;

#[derive(Default)]
pub struct ArtifactDelivery {
    claims: Claims,
    parcels: Mutex<BTreeMap<String, Arc<OnceCell<Parcel>>>>,
}

fn name_of(artifact: &Artifact, arch: Arch) -> String {
    format!("{} {arch}", artifact.dir())
}

/// A controller holds the cluster's keys, so its word may stand for the other nodes.
fn is_trusted(cluster: &Cluster, node: &str) -> bool {
    cluster.node(node).is_some_and(|it| it.is(Role::Controller))
}

/// Ends an announcement, however the delivery ends.
struct Announced<'a>(&'a Claims, &'a str, &'a str);

impl Drop for Announced<'_> {
    fn drop(&mut self) {
        self.0.expect(self.1, self.2, false);
    }
}

impl ArtifactDelivery {
    /// Comes before any of the deliveries that start together. The first notes who has it already.
    pub fn announce(&self, cluster: &Cluster, world: &World, node: &str, artifact: &Artifact) {
        let arch = world.seen(node).map(|it| it.facts.arch).unwrap_or_default();
        let name = name_of(artifact, arch);
        self.claims.expect(&name, node, is_trusted(cluster, node));
        held(&self.parcels).entry(name.clone()).or_insert_with(|| {
            let has_it = |node: &&String| {
                world.seen(node).is_some_and(|it| it.facts.arch == arch && it.has(artifact))
            };
            let nodes = cluster.nodes.iter().filter(|it| !it.maintenance).map(|it| &it.name);
            nodes
                .filter(has_it)
                .take(FIRST_HOLDERS)
                .for_each(|node| self.claims.offer(&name, node));
            Arc::default()
        });
    }
}

/// Sends it when `turn` is over. If this machine must send it, it gets ready meanwhile.
pub async fn deliver(
    fleet: &Fleet,
    node: &str,
    artifact: &Artifact,
    facts: &Facts,
    turn: impl Future,
) -> Result<Delivered> {
    let (name, arch) = (name_of(artifact, facts.arch), facts.arch);
    let _announced = Announced(&fleet.delivery.claims, &name, node);
    let slot = held(&fleet.delivery.parcels).entry(name.clone()).or_default().clone();
    let parcel = slot.get_or_try_init(|| fleet.downloads.parcel(artifact, arch)).await?;
    let get_ready = async {
        let is_needed = fleet.delivery.claims.until(|spread| {
            let is_direct = parcel.location.is_some() && spread.reaches_mirror();
            (!is_direct).then(|| !spread.is_held(&name) || parcel.manifest.get().is_none())
        });
        if is_needed.await {
            parcel.packed(&fleet.downloads).await;
        }
        std::future::pending().await
    };
    let send = async {
        turn.await;
        from_any_source(fleet, node, facts, &name, parcel).await
    };
    tokio::select! {
        delivered = send => delivered,
        never = get_ready => never,
    }
}

async fn from_any_source(
    fleet: &Fleet,
    node: &str,
    facts: &Facts,
    name: &str,
    parcel: &Parcel,
) -> Result<Delivered> {
    let means = || Means {
        can_fetch: true,
        has_url: parcel.location.is_some(),
        lacks_manifest: parcel.manifest.get().is_none(),
    };
    let (link, mut receipt) = (fleet.link(node)?, Delivered::default());
    // A node tries two other nodes and the mirror once, so this ends.
    loop {
        let mut claim = fleet.delivery.claims.claim(name, node, means).await;
        let artifact = parcel.artifact.clone();
        match &claim.source {
            Source::Operator => upload(fleet, link, parcel).await?,
            Source::Mirror => {
                let location = parcel.location.as_ref().context("it has no address")?;
                let download = async {
                    let from = Box::new(fleet.downloads.route(location, node, facts)?);
                    link.call(request::Download { artifact, from }).await
                };
                let listed = match download.await {
                    Ok(Downloaded::Whole(listed)) => listed,
                    // Many sites have none, so that is no warning.
                    Ok(Downloaded::NoWayOut(why)) => {
                        tracing::info!("{node} does not reach {}: {why}", location.url);
                        continue;
                    }
                    Err(error) => {
                        receipt.fallback_reasons.push(failed_download(node, &location.url, &error));
                        continue;
                    }
                };
                let vouched = listed.filter(|_| is_trusted(&fleet.project.cluster, node));
                let _ = vouched.map(|it| parcel.manifest.set(it));
                receipt.from = Some(node.to_owned());
            }
            Source::Node(holder) => {
                let manifest = parcel.listed(&fleet.downloads).await?.clone();
                let fetch = async {
                    let from =
                        ssh::share(&fleet.project.cluster, holder, fleet.link(holder)?).await?;
                    link.call(request::Fetch { artifact, manifest, from }).await
                };
                if let Err(error) = fetch.await {
                    let folder = parcel.artifact.dir();
                    let read = fleet.probe(holder, request::FindDamaged([folder.clone()].into()));
                    receipt.fallback_reasons.push(
                        match read.await.is_ok_and(|it| !it.is_empty()) {
                            true => damaged_source(holder, node, &folder),
                            false => failed_fetch(holder, node, &error),
                        },
                    );
                    continue;
                }
                receipt.from = Some(holder.clone());
            }
        }
        claim.arrived = true;
        return Ok(receipt);
    }
}

async fn upload(fleet: &Fleet, link: &ssh::Link, parcel: &Parcel) -> Result<()> {
    let artifact = parcel.artifact.clone();
    if let Some((path, manifest)) = parcel.packed(&fleet.downloads).await {
        let request =
            request::ReceiveParcel { artifact: artifact.clone(), manifest: manifest.clone() };
        match link.upload(request, path, drop).await {
            // The cache may be damaged.
            Err(_) if link.is_open() => parcel.discard(),
            outcome => return outcome,
        }
    }
    let local = parcel.local(&fleet.downloads).await?;
    let sent =
        link.upload(request::Receive { artifact, digest: local.digest }, &local.path, drop).await;
    sent.with_context(|| format!("from {}", local.path.display()))
}

fn failed_download(node: &str, url: &str, error: &anyhow::Error) -> Finding {
    Finding::warning(Id::NodeDownloadFailed, format!("{node} could not download {url}, so more came from this machine"))
        .cause(format!("{error:#}"))
        .fix("for faster deliveries, fix `proxy`, `trustedCAs` or the mirror; or set `artifacts.fetchOnNodes: false`")
}

fn damaged_source(holder: &str, node: &str, folder: &str) -> Finding {
    let message = format!("{folder} on {holder} was damaged, so {node} took another copy");
    Finding::warning(Id::ProgramDamaged, message)
        .on(holder)
        .fix("check that node's disk; `apply` replaces a damaged program")
}

fn failed_fetch(holder: &str, node: &str, error: &anyhow::Error) -> Finding {
    Finding::warning(
        Id::NoSharing,
        format!("{node} could not fetch from {holder}, and had to look elsewhere"),
    )
    .cause(format!("{error:#}"))
    .fix(format!("for faster deliveries, allow TCP {} between the nodes", port::SHARING))
}

/// Delivers it to those of `nodes` that lack it.
pub async fn provide(fleet: &Fleet, world: &World, nodes: &[&str], release: Release) -> Result<()> {
    let artifact = &Artifact::Release(release);
    let lacking = nodes
        .iter()
        .filter_map(|node| Some((node, world.seen(node).filter(|found| !found.has(artifact))?)));
    for (node, _) in lacking.clone() {
        fleet.delivery.announce(&fleet.project.cluster, world, node, artifact);
    }
    let deliveries = lacking.map(async |(node, found)| {
        let delivered = deliver(fleet, node, artifact, &found.facts, async {}).await;
        delivered.with_context(|| format!("cannot deliver {artifact} to {node}"))
    });
    futures_util::future::try_join_all(deliveries).await.map(drop)
}
