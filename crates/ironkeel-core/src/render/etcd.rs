//! An etcd member: mutual TLS only, and static membership.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::RenderContext;
use super::spec::{File, NodeSpec};
use super::systemd::{HEADER, Service};
use crate::model::artifact::Program;
use crate::model::cert::Leaf;
use crate::model::https;
use crate::model::layout::{self, port};

/// What a member with no data is told. It has a file of its own, which is no reason to restart.
#[derive(Clone, Debug, PartialEq)]
pub enum Join {
    /// Found a new etcd cluster with these peer URLs, by member name.
    Found { token: String, members: BTreeMap<String, String> },
    /// Take the place that the running cluster has ready.
    Existing(BTreeMap<String, String>),
    /// It has its data. Should that vanish, it fails instead of starting an empty cluster.
    Never,
}

pub fn service(context: &RenderContext, join: &Join, spec: &mut NodeSpec) -> Service {
    let node = context.node;
    let client_url = https(node.address, port::ETCD_CLIENT);
    let local_url = https(Ipv4Addr::LOCALHOST.into(), port::ETCD_CLIENT);
    spec.files.push(File::text(layout::ETCD_JOIN, environment(context, join)));
    spec.files.extend(["etcdctl", "etcdutl"].map(|name| context.tool(Program::Etcd, name)));
    let service = Service::of(context.release(Program::Etcd))
        .flag("name", &node.name)
        .flag("data-dir", layout::ETCD_DATA)
        .flag("listen-client-urls", format!("{local_url},{client_url}"))
        .flag("advertise-client-urls", client_url)
        .flag("listen-peer-urls", node.peer_url())
        .flag("initial-advertise-peer-urls", node.peer_url())
        .leaf_flags("cert-file", "key-file", Leaf::EtcdServer)
        .leaf_flags("peer-cert-file", "peer-key-file", Leaf::EtcdPeer)
        .shared_flag("trusted-ca-file", layout::ETCD_TRUST)
        .shared_flag("peer-trusted-ca-file", layout::ETCD_TRUST)
        .flag("client-cert-auth", true)
        .flag("peer-client-cert-auth", true)
        .with(&[&format!("EnvironmentFile={}", layout::ETCD_JOIN)])
        .with(&["StateDirectory=etcd", "StateDirectoryMode=0700", "OOMScoreAdjust=-999"]);
    if context.versions.etcd_keeps_a_long_log() {
        service.flag("snapshot-count", 10_000)
    } else {
        service
    }
}

fn environment(context: &RenderContext, join: &Join) -> String {
    let alone = BTreeMap::from([(context.node.name.clone(), context.node.peer_url())]);
    let (state, members, token) = match join {
        Join::Found { token, members } => {
            ("new", members, format!("ETCD_INITIAL_CLUSTER_TOKEN={token}\n"))
        }
        Join::Existing(members) => ("existing", members, String::new()),
        Join::Never => ("existing", &alone, String::new()),
    };
    let members: Vec<_> = members.iter().map(|(name, url)| format!("{name}={url}")).collect();
    format!(
        "{HEADER}\nETCD_INITIAL_CLUSTER_STATE={state}\nETCD_INITIAL_CLUSTER={}\n{token}",
        members.join(",")
    )
}
