//! Reads every kubelet's resource metrics, with the API server's own certificate for kubelets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::{StreamExt, stream};
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout;
use ironkeel_core::services::metrics::{SCRAPE_SECONDS, Usage};
use ironkeel_wire::https;
use k8s_openapi::api::core::v1::Node;
use tokio::sync::watch::Sender;
use tokio::time::{MissedTickBehavior, interval};

use super::SUBJECT;
use crate::clients::kubernetes::{Api, Watched, views};
use crate::daemon::admin;
use crate::os::service_files::log_change;

const AT_ONCE: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
/// A node with a thousand containers sends a tenth of this.
const LARGEST_PAGE: usize = 8_000_000;

type Kubelets = Sender<Watched<Option<SocketAddr>>>;

fn kubelet(node: &Node) -> Option<SocketAddr> {
    let port = node.status.as_ref()?.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref()?.port;
    Some((views::internal_addresses(node).next()?, port.try_into().ok()?).into())
}

pub async fn run(usage: &Sender<Arc<Usage>>) {
    let kubelets = Kubelets::default();
    let scrape = async {
        let _ = kubelets.subscribe().wait_for(|it| it.objects.is_some()).await;
        let (mut ticks, mut last) = (interval(Duration::from_secs(SCRAPE_SECONDS)), None);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let (before, mut next) = (usage.borrow().clone(), Usage::default());
            let outcome = round(&kubelets, &before, &mut next).await;
            usage.send_replace(Arc::new(next));
            log_change(SUBJECT, &mut last, outcome.err().map(|error| format!("{error:#}")));
        }
    };
    tokio::join!(
        admin::in_sessions(admin::log(SUBJECT), async |api: &Api| api
            .watch("", kubelet, &kubelets)
            .await),
        scrape
    );
}

/// Its error is that of the first node, by name, that did not answer.
async fn round(kubelets: &Kubelets, before: &Usage, next: &mut Usage) -> Result<()> {
    let leaf = Leaf::ApiserverKubeletClient;
    let client = &https::client(
        layout::CLUSTER_TRUST,
        Some(&https::identity(leaf.cert_path(), leaf.key_path())?),
    )?;
    let all = kubelets.borrow().objects.clone().into_iter().flatten();
    let each = all.filter_map(|(name, address)| Some((name, address?)));
    let mut pages = stream::iter(each)
        .map(async |(name, address)| (name, page(client, address).await))
        .buffer_unordered(AT_ONCE);
    let mut failures = Vec::new();
    while let Some((name, page)) = pages.next().await {
        match page {
            Ok(page) => next.add(before, &name, &page),
            Err(error) => failures.push(format!("the kubelet of {name}: {error}")),
        }
    }
    failures.into_iter().min().map_or(Ok(()), |first| Err(anyhow!(first)))
}

async fn page(client: &reqwest::Client, address: SocketAddr) -> Result<String> {
    // An idle connection to each of thousands of nodes would cost more memory than their metrics.
    let request =
        client.get(format!("https://{address}/metrics/resource")).header("Connection", "close");
    let failure = |error| https::failure(&error);
    let mut response =
        request.timeout(TIMEOUT).send().await.map_err(failure)?.error_for_status()?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() <= LARGEST_PAGE, "its page has no end");
    }
    Ok(String::from_utf8(bytes)?)
}
