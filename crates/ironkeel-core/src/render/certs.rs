//! Which certificates a node needs, and whom each speaks for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use crate::model::cert::{self, CertSpec, Leaf, San, Subject};
use crate::model::{Node, Role};
use crate::render;
use crate::state::record::{CertSettings, Record};

pub fn of(node: &Node, issuance: &CertSettings) -> BTreeMap<Leaf, CertSpec> {
    let needed = |leaf: &Leaf| match leaf {
        Leaf::EtcdClient => node.is(Role::Etcd),
        Leaf::ApiserverEtcdClient if issuance.external_etcd => false,
        Leaf::Admin => node.is(Role::Controller),
        Leaf::NetworkClient => node.has_kubelet(),
        leaf => leaf.profile().unit.is_some_and(|unit| node.runs(unit)),
    };
    let spec = |leaf: Leaf| CertSpec {
        authority: leaf.profile().authority,
        usage: leaf.profile().usage,
        subject: subject(leaf, node, issuance),
        lifetime_seconds: issuance.lifetime_seconds,
    };
    Leaf::ALL.into_iter().filter(needed).map(|leaf| (leaf, spec(leaf))).collect()
}

fn subject(leaf: Leaf, node: &Node, issuance: &CertSettings) -> Subject {
    let name = &node.name;
    let own = || BTreeSet::from_iter(node.addresses().map(San::Ip).chain([San::Dns(name.clone())]));
    let local = || {
        &own()
            | &BTreeSet::from([
                San::Dns("localhost".to_owned()),
                San::Ip(Ipv4Addr::LOCALHOST.into()),
            ])
    };
    let none = BTreeSet::new();
    let (common_name, organization, sans) = match leaf {
        Leaf::EtcdServer => (name.clone(), None, local()),
        Leaf::EtcdPeer => (name.clone(), None, own()),
        Leaf::EtcdClient => ("kube-etcd-healthcheck-client".to_owned(), None, none),
        Leaf::Apiserver => ("kube-apiserver".to_owned(), None, &local() | &issuance.api_names),
        Leaf::ApiserverEtcdClient => ("kube-apiserver-etcd-client".to_owned(), None, none),
        Leaf::ApiserverKubeletClient => (cert::KUBELET_CALLER.to_owned(), None, none),
        Leaf::FrontProxyClient => (cert::FRONT_PROXY_CALLER.to_owned(), None, none),
        Leaf::ControllerManagerClient => ("system:kube-controller-manager".to_owned(), None, none),
        Leaf::ControllerManagerServer => ("kube-controller-manager".to_owned(), None, local()),
        Leaf::SchedulerClient => ("system:kube-scheduler".to_owned(), None, none),
        Leaf::SchedulerServer => ("kube-scheduler".to_owned(), None, local()),
        Leaf::Admin => (format!("ironkeel:admin:{name}"), Some(cert::ADMIN_GROUP), none),
        Leaf::KubeletClient => (format!("system:node:{name}"), Some("system:nodes"), none),
        Leaf::KubeletServer => (format!("system:node:{name}"), Some("system:nodes"), own()),
        Leaf::KubeProxyClient => ("system:kube-proxy".to_owned(), None, none),
        Leaf::NetworkClient => {
            (format!("ironkeel:network:{name}"), Some(cert::NETWORK_GROUP), none)
        }
    };
    Subject {
        common_name,
        organization: organization.map(str::to_owned),
        sans,
        more_groups: Vec::new(),
    }
}

/// The name of the member that has this identity key, and all the certificates that it may have.
pub fn entitlement<'r>(
    record: &'r Record,
    identity: &str,
) -> Result<(&'r str, BTreeMap<Leaf, CertSpec>), String> {
    let (name, member) = record
        .members
        .iter()
        .find(|(_, member)| member.identity == identity && !member.departing)
        .ok_or("this node's identity key is not that of a member")?;
    if record.issuance.lifetime_seconds == 0 {
        return Err("the record does not say what to sign: run `ironkeel apply`".to_owned());
    }
    Ok((name, render::certs::of(&member.node(name), &record.issuance)))
}
