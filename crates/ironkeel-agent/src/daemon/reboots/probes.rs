//! Asks every kubelet, API server and etcd member whether it is healthy at this moment.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};

use ironkeel_core::model;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::rules::reboot::{Part, Situation};
use ironkeel_core::state::record::Record;
use ironkeel_wire::https;
use k8s_openapi::api::core::v1::Node;

use crate::clients::kubernetes::views;

const TIMEOUT: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 32;

/// Returns those that are. It calls with the API server's certificates, which every controller has.
pub async fn ask(
    seen: &Situation,
    record: &Record,
    nodes: &BTreeMap<String, Node>,
) -> Result<BTreeSet<(String, Part)>> {
    let client = |trust: &str, leaf: Leaf| {
        https::client(trust, Some(&https::identity(leaf.cert_path(), leaf.key_path())?))
    };
    let cluster = client(layout::CLUSTER_TRUST, Leaf::ApiserverKubeletClient)?;
    let etcd = client(layout::ETCD_TRUST, Leaf::ApiserverEtcdClient)?;
    let mut probes = Vec::new();
    for (name, part) in seen.parts() {
        let recorded = record.members.get(name).map(|member| member.address);
        // A Node may have joined by other means than Ironkeel.
        let Some(address) = recorded.or_else(|| views::internal_addresses(nodes.get(name)?).next())
        else {
            continue;
        };
        let (client, port, path) = match part {
            Part::Kubelet => (&cluster, port::KUBELET, "/healthz"),
            Part::ApiServer => (&cluster, record.api_port, "/readyz"),
            Part::Etcd => (&etcd, port::ETCD_CLIENT, "/health"),
        };
        let request = client.get(model::https(address, port) + path).timeout(TIMEOUT);
        let subject = (name.to_owned(), part);
        probes.push(async move {
            request.send().await.is_ok_and(|answer| answer.status().is_success()).then_some(subject)
        });
    }
    let answers: Vec<_> = stream::iter(probes).buffer_unordered(AT_ONCE).collect().await;
    Ok(answers.into_iter().flatten().collect())
}
