//! The user's own files and units, data folders on other mounts, and the login shell's settings.

use super::RenderContext;
use super::spec::{Content, File};
use super::systemd::{HEADER, Service};
use crate::model::cert::Leaf;
use crate::model::layout::{self, port};
use crate::model::unit::Unit;
use crate::model::user_files::FileKind;
use crate::model::{Cluster, Node, Role};

const DATA: [(Unit, &str); 3] = [
    (Unit::Etcd, layout::ETCD_DATA),
    (Unit::Containerd, layout::CONTAINERD_DATA),
    (Unit::Kubelet, layout::KUBELET_DATA),
];

pub(super) fn files(context: &RenderContext) -> Vec<File> {
    let cluster = context.cluster;
    let own =
        cluster.hosts.extras.iter().filter(|extra| extra.target.has(context.node)).map(|extra| {
            let content = if extra.mode & 0o004 == 0 { Content::Private } else { Content::Text };
            let text = cluster.user_files.text(FileKind::Text, &extra.source).to_owned();
            File {
                path: extra.path.clone(),
                owner: extra.owner.clone(),
                mode: extra.mode,
                content: content(text),
            }
        });
    data_mounts(context.cluster, context.node)
        .into_iter()
        .chain(own)
        .chain([profile(context)])
        .collect()
}

/// Each folder is mounted at the usual path, on which storage drivers and audit tools count.
pub fn data_mounts(cluster: &Cluster, node: &Node) -> Vec<File> {
    let mount = |(unit, usual): (Unit, &str)| {
        let folder = cluster.hosts.data_folders.get(usual).filter(|_| node.runs(unit))?;
        let text = format!(
            "{HEADER}\n[Unit]\nRequiresMountsFor={folder}\n\n[Mount]\nWhat={folder}\nWhere={usual}\nType=none\nOptions=bind\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        Some(File::text(format!("{}/{}.mount", layout::UNITS, usual[1..].replace('/', "-")), text))
    };
    DATA.into_iter().filter_map(mount).collect()
}

/// Ties a unit to its data's mount, and to the user's files that its flags name.
pub(super) fn fit(mut service: Service, unit: Unit, context: &RenderContext) -> Service {
    let (cluster, flags) = (context.cluster, context.cluster.extra_args.get(&unit));
    for (_, usual) in DATA
        .iter()
        .filter(|(owner, usual)| *owner == unit && cluster.hosts.data_folders.contains_key(*usual))
    {
        service = service
            .in_unit(format!("RequiresMountsFor={usual}"))
            .in_unit(format!("AssertPathIsMountPoint={usual}"));
    }
    let is_named = |path: &String| {
        flags.iter().any(|flags| flags.values().any(|values| values.contains(path)))
    };
    let named = cluster
        .hosts
        .extras
        .iter()
        .filter(|extra| extra.target.has(context.node) && is_named(&extra.path));
    named.fold(service, |service, extra| service.reads(&extra.path))
}

/// Only root can read the keys, so other accounts' settings are left alone.
fn profile(context: &RenderContext) -> File {
    let (node, mut settings) = (context.node, Vec::new());
    if node.is(Role::Controller) {
        settings.push(("KUBECONFIG", layout::ADMIN_KUBECONFIG.to_owned()));
    }
    if node.has_kubelet() {
        let socket =
            context.cluster.hosts.runtime_socket.as_deref().unwrap_or(layout::CONTAINERD_SOCKET);
        settings.push(("CONTAINER_RUNTIME_ENDPOINT", format!("unix://{socket}")));
        settings.push(("CONTAINERD_NAMESPACE", "k8s.io".to_owned()));
    }
    let mut etcd = |endpoints: String, ca: &str, cert: String, key: String| {
        settings.extend([
            ("ETCDCTL_ENDPOINTS", endpoints),
            ("ETCDCTL_CACERT", ca.to_owned()),
            ("ETCDCTL_CERT", cert),
            ("ETCDCTL_KEY", key),
        ]);
    };
    match &context.cluster.external_etcd {
        _ if node.is(Role::Etcd) => {
            let local = format!("https://127.0.0.1:{}", port::ETCD_CLIENT);
            etcd(
                local,
                layout::ETCD_TRUST,
                Leaf::EtcdClient.cert_path(),
                Leaf::EtcdClient.key_path(),
            );
        }
        _ if !node.is(Role::Controller) => {}
        Some(external) => {
            let login = || layout::EXTERNAL_ETCD_LOGIN.to_owned();
            etcd(external.endpoints.join(","), layout::EXTERNAL_ETCD_TRUST, login(), login());
        }
        None => {
            let leaf = Leaf::ApiserverEtcdClient;
            etcd(
                super::control_plane::etcd_servers(context),
                layout::ETCD_TRUST,
                leaf.cert_path(),
                leaf.key_path(),
            );
        }
    }
    let exports: String = settings
        .iter()
        .map(|(name, value)| format!("  export {name}=\"${{{name}:-{value}}}\"\n"))
        .collect();
    let text = format!(
        "{HEADER}\nif [ \"$(id -u)\" = 0 ]; then\n  export PATH=\"$PATH:{}\"\n{exports}fi\n",
        layout::BIN
    );
    File::text(layout::PROFILE, text)
}
