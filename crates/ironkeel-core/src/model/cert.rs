//! Certificates as requirements: which ones exist, what each must say, and when one that a node
//! holds no longer does.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::layout;
use super::unit::{ROOT, Unit};
use crate::base::text::list;

/// Three CAs, so that a certificate for the API opens neither etcd nor the front proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Authority {
    ClusterCa,
    EtcdCa,
    FrontProxyCa,
}

impl Authority {
    pub const ALL: [Self; 3] = [Self::ClusterCa, Self::EtcdCa, Self::FrontProxyCa];

    pub fn name(self) -> &'static str {
        match self {
            Self::ClusterCa => "cluster-ca",
            Self::EtcdCa => "etcd-ca",
            Self::FrontProxyCa => "front-proxy-ca",
        }
    }

    pub fn trust_path(self) -> &'static str {
        match self {
            Self::ClusterCa => layout::CLUSTER_TRUST,
            Self::EtcdCa => layout::ETCD_TRUST,
            Self::FrontProxyCa => layout::FRONT_PROXY_TRUST,
        }
    }

    /// Where `cluster.yaml` names a CA of the user's own.
    pub fn config_key(self) -> &'static str {
        match self {
            Self::ClusterCa => "pki.clusterCA",
            Self::EtcdCa => "pki.etcdCA",
            Self::FrontProxyCa => "pki.frontProxyCA",
        }
    }

    pub fn purpose(self) -> &'static str {
        match self {
            Self::ClusterCa => "signs for the API server, its clients and the kubelets",
            Self::EtcdCa => "signs for etcd and its clients",
            Self::FrontProxyCa => "signs for the aggregation layer",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leaf {
    EtcdServer,
    EtcdPeer,
    EtcdClient,
    Apiserver,
    ApiserverEtcdClient,
    ApiserverKubeletClient,
    FrontProxyClient,
    ControllerManagerClient,
    ControllerManagerServer,
    SchedulerClient,
    SchedulerServer,
    Admin,
    KubeletClient,
    KubeletServer,
    KubeProxyClient,
    NetworkClient,
}

/// What never varies about a leaf.
pub struct Profile {
    /// Its path under the PKI folder, less `.crt` or `.key`.
    pub stem: &'static str,
    pub authority: Authority,
    pub usage: Usage,
    /// The unit that reads it, if one does.
    pub unit: Option<Unit>,
    pub purpose: &'static str,
}

impl Leaf {
    pub const ALL: [Self; 16] = [
        Self::EtcdServer,
        Self::EtcdPeer,
        Self::EtcdClient,
        Self::Apiserver,
        Self::ApiserverEtcdClient,
        Self::ApiserverKubeletClient,
        Self::FrontProxyClient,
        Self::ControllerManagerClient,
        Self::ControllerManagerServer,
        Self::SchedulerClient,
        Self::SchedulerServer,
        Self::Admin,
        Self::KubeletClient,
        Self::KubeletServer,
        Self::KubeProxyClient,
        Self::NetworkClient,
    ];

    #[rustfmt::skip]
    pub fn profile(self) -> Profile {
        use Authority::*;
        use Unit::*;
        use Usage::*;
        let (stem, authority, usage, unit, purpose) = match self {
            // etcd's JSON gateway dials etcd itself with the server certificate.
            Self::EtcdServer => ("etcd/server", EtcdCa, Both, Some(Etcd), "etcd serves its clients"),
            Self::EtcdPeer => ("etcd/peer", EtcdCa, Both, Some(Etcd), "etcd members talk to each other"),
            Self::EtcdClient => ("etcd/healthcheck-client", EtcdCa, Client, None, "Ironkeel and etcdctl call etcd"),
            Self::Apiserver => ("apiserver", ClusterCa, Server, Some(KubeApiserver), "the API server serves"),
            Self::ApiserverEtcdClient => ("apiserver-etcd-client", EtcdCa, Client, Some(KubeApiserver), "the API server calls etcd"),
            Self::ApiserverKubeletClient => ("apiserver-kubelet-client", ClusterCa, Client, Some(KubeApiserver), "the API server calls kubelets"),
            Self::FrontProxyClient => ("front-proxy-client", FrontProxyCa, Client, Some(KubeApiserver), "the API server calls aggregated APIs"),
            Self::ControllerManagerClient => ("controller-manager-client", ClusterCa, Client, Some(KubeControllerManager), "the controller manager calls the API"),
            Self::ControllerManagerServer => ("controller-manager", ClusterCa, Server, Some(KubeControllerManager), "the controller manager serves health and metrics"),
            Self::SchedulerClient => ("scheduler-client", ClusterCa, Client, Some(KubeScheduler), "the scheduler calls the API"),
            Self::SchedulerServer => ("scheduler", ClusterCa, Server, Some(KubeScheduler), "the scheduler serves health and metrics"),
            Self::Admin => ("admin", ClusterCa, Client, None, "kubectl on this control plane node calls the API"),
            Self::KubeletClient => ("kubelet-client", ClusterCa, Client, Some(Kubelet), "the kubelet calls the API"),
            Self::KubeletServer => ("kubelet", ClusterCa, Server, Some(Kubelet), "the kubelet serves logs, exec and metrics"),
            Self::KubeProxyClient => ("kube-proxy-client", ClusterCa, Client, Some(KubeProxy), "kube-proxy calls the API"),
            Self::NetworkClient => ("network-client", ClusterCa, Client, Some(IronkeelNode), "the pod network and the firewall read the API"),
        };
        Profile { stem, authority, usage, unit, purpose }
    }

    pub fn cert_path(self) -> String {
        format!("{}/{}.crt", layout::PKI, self.profile().stem)
    }

    pub fn key_path(self) -> String {
        format!("{}/{}.key", layout::PKI, self.profile().stem)
    }

    pub fn owner(self) -> &'static str {
        self.profile().unit.map_or(ROOT, Unit::user)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Usage {
    Server,
    Client,
    Both,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum San {
    Ip(IpAddr),
    Dns(String),
}

impl San {
    /// The form that goes before `:port` in a URL.
    pub fn url_host(&self) -> String {
        match self {
            Self::Ip(IpAddr::V6(address)) => format!("[{address}]"),
            other => other.to_string(),
        }
    }
}

impl fmt::Display for San {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Dns(name) => name.fmt(f),
        }
    }
}

/// Who a certificate speaks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub common_name: String,
    pub organization: Option<String>,
    /// Further organizations, which only a person's certificate has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_groups: Vec<String>,
    pub sans: BTreeSet<San>,
}

/// What a CA is asked to sign, less the key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CertSpec {
    pub authority: Authority,
    pub usage: Usage,
    pub subject: Subject,
    pub lifetime_seconds: i64,
}

/// What a certificate says. Times are Unix seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CertInfo {
    pub subject: Subject,
    pub usage: Option<Usage>,
    pub key_id: String,
    pub issuer_key_id: String,
    pub not_before: i64,
    pub not_after: i64,
}

/// A leaf as found on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldCert {
    pub info: CertInfo,
    /// Of the certificate's file.
    pub digest: String,
    /// What is wrong with the files themselves, such as a key that does not match.
    pub fault: Option<String>,
}

/// The values of [`HeldCert::fault`].
pub const UNREADABLE: &str = "missing or unreadable";
pub const KEY_MISMATCH: &str = "its key is missing or does not match";
pub const KEY_ACCESS: &str = "its key has the wrong owner or mode";

impl CertInfo {
    /// From when it was signed.
    pub fn lifetime(&self) -> i64 {
        self.not_after - self.not_before - BACKDATE_SECONDS
    }

    /// In the last third of its life, long after its node should have renewed it.
    pub fn is_overdue(&self, now: i64) -> bool {
        self.not_after - now < self.lifetime() / 3
    }
}

/// Certificates start this long before they are signed, for nodes whose clocks run behind.
pub const BACKDATE_SECONDS: i64 = 3600;

/// The group of the controllers' own `kubectl`, and the name of the binding that makes admins.
pub const ADMIN_GROUP: &str = "ironkeel:admins";
/// Nothing can take its rights away.
pub const EMERGENCY_GROUP: &str = "system:masters";
pub const NETWORK_GROUP: &str = "ironkeel:network";
pub const KUBELET_CALLER: &str = "kube-apiserver-kubelet-client";
pub const FRONT_PROXY_CALLER: &str = "front-proxy-client";

impl CertSpec {
    /// Why `held` must be replaced, if it must. `signer` is the CA that signs today.
    pub fn objection(
        &self,
        held: Option<&HeldCert>,
        signer: Option<&CertInfo>,
        now: i64,
    ) -> Option<String> {
        let (Some(held), Some(signer)) = (held, signer) else {
            return Some("missing".to_owned());
        };
        let (want, info) = (&self.subject, &held.info);
        let lifetime = info.lifetime();
        // A leaf cannot outlive its CA, so one that ends with it is as good as it can get.
        let could_last_longer = info.not_after < signer.not_after;
        if held.fault.is_some() {
            held.fault.clone()
        } else if info.issuer_key_id != signer.key_id {
            Some(format!("not signed by {}", self.authority.name()))
        } else if info.subject.sans != want.sans {
            let added = want.sans.difference(&info.subject.sans).map(|san| format!("+{san}"));
            let dropped = info.subject.sans.difference(&want.sans).map(|san| format!("-{san}"));
            Some(format!("names change: {}", list(added.chain(dropped))))
        } else if info.subject != *want || info.usage != Some(self.usage) {
            Some("its subject or usage differs".to_owned())
        } else if could_last_longer && info.is_overdue(now) {
            Some(
                if info.not_after < now { "expired" } else { "in the last third of its life" }
                    .to_owned(),
            )
        } else if lifetime > self.lifetime_seconds
            || (could_last_longer && lifetime < self.lifetime_seconds)
        {
            Some("pki.leafLifetime changed".to_owned())
        } else {
            None
        }
    }
}
