//! Gets the agent onto hosts that lack it. This machine sends it once, and hosts that run it pass it on.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use ironkeel_core::model::Cluster;
use ironkeel_core::model::layout::port;
use ironkeel_core::run::spread::{Means, Source};
use ironkeel_wire::protocol::{ArtifactServer, request};
use ironkeel_wire::system::held;
use tokio::sync::{OnceCell, watch};

use super::link::Link;
use crate::downloads::parcels;
use crate::files::LocalFile;
use crate::remote::claims::{Claim, Claims};

/// For how long a host waits to learn whether a controller has the agent. That may be dead.
const PATIENCE: Duration = Duration::from_secs(3);

/// Has `holder` serve what it has to other nodes.
pub async fn share(cluster: &Cluster, holder: &str, link: &Link) -> Result<ArtifactServer> {
    ensure!(cluster.api.port != port::SHARING, "`api.port` takes that port");
    let address = cluster.node(holder).context("it is not in the file")?.address;
    link.call(request::Share((address, port::SHARING).into())).await
}

#[derive(Default)]
pub struct AgentCopies {
    claims: Claims,
    links: Mutex<BTreeMap<String, Weak<Link>>>,
    /// Those whose port is open.
    serving: Mutex<BTreeSet<String>>,
    /// It has a receiver for each controller that has not said yet whether it has the agent.
    undecided: watch::Sender<()>,
    /// By digest.
    gzipped: Mutex<BTreeMap<String, Arc<OnceCell<Gzipped>>>>,
}

type Gzipped = Arc<Vec<u8>>;

impl AgentCopies {
    /// Until this is dropped, no host gets the agent from this machine.
    pub fn expect_answer(&self) -> watch::Receiver<()> {
        self.undecided.subscribe()
    }

    pub fn note_running(&self, node: &str, agent: &LocalFile, link: &Arc<Link>) {
        held(&self.links).insert(node.to_owned(), Arc::downgrade(link));
        self.claims.offer(&agent.digest, node);
    }

    /// The turn of `node`, with the address of a host to fetch from if there is one.
    pub async fn claim<'a>(
        &'a self,
        cluster: &Cluster,
        node: &'a str,
        agent: &LocalFile,
        can_fetch: bool,
    ) -> (Claim<'a>, Option<SocketAddr>) {
        tokio::select! {
            () = self.claims.until(|it| (!can_fetch || it.is_held(&agent.digest)).then_some(())) => {}
            _ = tokio::time::timeout(PATIENCE, self.undecided.closed()) => {}
        }
        loop {
            let means = || Means { can_fetch, ..Means::default() };
            let claim = self.claims.claim(&agent.digest, node, means).await;
            let Source::Node(holder) = &claim.source else { return (claim, None) };
            if let Some(link) = self.link(holder)
                && let Ok(server) = share(cluster, holder, &link).await
            {
                held(&self.serving).insert(holder.clone());
                return (claim, Some(server.address));
            }
        }
    }

    fn link(&self, node: &str) -> Option<Arc<Link>> {
        held(&self.links).get(node)?.upgrade()
    }

    /// A connection may last, and another run may need the port.
    pub async fn stop_sharing(&self) {
        let serving = std::mem::take(&mut *held(&self.serving));
        let links = Vec::from_iter(serving.iter().filter_map(|node| self.link(node)));
        join_all(links.iter().map(|link| link.call(request::StopSharing))).await;
    }

    pub async fn gzipped(&self, agent: &LocalFile) -> io::Result<Gzipped> {
        let slot = held(&self.gzipped).entry(agent.digest.clone()).or_default().clone();
        let agent = agent.clone();
        let pack = move || parcels::gzipped(&agent).map(Arc::new);
        slot.get_or_try_init(async || tokio::task::spawn_blocking(pack).await?).await.cloned()
    }
}
