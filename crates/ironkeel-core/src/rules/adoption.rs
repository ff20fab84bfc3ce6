//! What `adopt` and the planner both require of a kubeadm cluster, and how its other static pods fare.

use serde_json::{Value, json};

use crate::base::json::items;
use crate::base::text::list;
use crate::base::version::Versions;
use crate::finding::{Finding, Id};
use crate::model::cert::Authority;
use crate::model::unit::Unit;
use crate::model::{Backend, Cluster, Node, Role, layout};
use crate::observed::kubeadm::{Former, Installer};

/// Longer than a readiness probe's usual period.
pub const BATCH_SECONDS: u32 = 15;

/// Before 1.35, a kubelet that starts calls each pod with a readiness probe unready until its next probe.
/// So that no Service loses them, EndpointSlices follow pods late while the kubelets change hands.
pub fn batches_endpoints(versions: &Versions) -> bool {
    versions.kubernetes.minor < 35
}

pub fn blocking(message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding::error(Id::NotAdoptable, message).fix(fix)
}

/// For a host that is a node of another installer's cluster, and that the file does not adopt.
pub fn installed_by(installer: Installer, name: &str, is_running: bool) -> Finding {
    let fix = match installer {
        Installer::Kubeadm if is_running => format!("to reuse the host, take it out of that cluster and run `kubeadm reset` on {name}"),
        Installer::Kubeadm => "to take that cluster over with its pods running, run `ironkeel adopt HOST` with one of its control plane nodes".to_owned(),
        _ => format!(
            "adopting {installer} is not supported: install a new cluster on other hosts and move the applications, or uninstall {installer} to reuse this one"
        ),
    };
    Finding::error(Id::OtherInstaller, format!("{name} is a node of a {installer} cluster"))
        .on(name)
        .fix(fix)
}

/// Where the file says something else than what runs on a host. A takeover changes none of this.
pub fn differences(cluster: &Cluster, node: &Node, former: &Former) -> Vec<Finding> {
    let (name, network) = (&node.name, &cluster.network);
    let (versions, shown) =
        (cluster.pins.resolve(None), |it: Option<String>| it.unwrap_or("unset".to_owned()));
    let written = |key: &str| match key {
        "adopt.clusterCA" => shown(cluster.adopts.clone()),
        "kubernetes.version" => versions.kubernetes.to_string(),
        "etcd.version" => versions.etcd.to_string(),
        "api.port" => cluster.api.port.to_string(),
        "network.podSubnet" => network.joined(|it| it.pod_subnet),
        "network.serviceSubnet" => network.joined(|it| it.service_subnet),
        "network.dnsDomain" => network.dns_domain.clone(),
        "runtime.socket" => shown(cluster.hosts.runtime_socket.clone()),
        "name" => name.clone(),
        _ => node.address.to_string(),
    };
    let mut all = Vec::from_iter(
        former.settings.iter().map(|(key, found)| (key.as_str(), written(key), found.clone())),
    );
    all.push(("network.backend", network.backend.to_string(), Backend::None.to_string()));
    let vital = [(Role::Controller, Unit::KubeApiserver), (Role::Etcd, Unit::Etcd)];
    let vital =
        || vital.iter().filter(|(role, _)| *role != Role::Etcd || cluster.external_etcd.is_none());
    all.push((
        "roles",
        format!("[{}]", list(vital().filter(|(role, _)| node.is(*role)).map(|(role, _)| role))),
        format!(
            "[{}]",
            list(vital().filter(|(_, it)| former.units.contains_key(it)).map(|(role, _)| role))
        ),
    ));
    all.retain(|(key, written, found)| {
        written != found && (*key != "etcd.version" || node.is(Role::Etcd))
    });
    let finding = |(key, written, found): (&str, String, String)| {
        let fix = "make the file say what runs, as `ironkeel adopt` writes it; change it once the cluster is adopted";
        match key.contains('.') {
            true => blocking(
                format!("`{key}` is {written} in the file, and the cluster runs with {found}"),
                fix,
            ),
            false => blocking(
                format!(
                    "the `{key}` of {name} is {written} in the file, and the host runs with {found}"
                ),
                fix,
            )
            .on(name),
        }
    };
    all.into_iter().map(finding).collect()
}

/// The CAs for which no host has a key that can sign.
pub fn missing_keys<'a>(
    hosts: impl Iterator<Item = &'a Former> + Clone,
    has_own_etcd: bool,
) -> Vec<Finding> {
    let lacking = |ca: Authority| {
        let mut states = hosts.clone().filter_map(|it| it.signing.get(&ca));
        let why =
            states.clone().find_map(|it| it.clone().err()).unwrap_or("no host has it".to_owned());
        let other = if ca == Authority::EtcdCa {
            "; or keep etcd as yours, with `etcd.external` in the file"
        } else {
            ""
        };
        let fix = format!(
            "put a valid CA with its key on a host that uses it, so that Ironkeel can sign{other}"
        );
        (!states.any(Result::is_ok))
            .then(|| blocking(format!("the cluster's {} cannot sign", ca.name()), fix).cause(why))
    };
    Authority::ALL
        .into_iter()
        .filter(|ca| has_own_etcd || *ca != Authority::EtcdCa)
        .filter_map(lacking)
        .collect()
}

/// A static pod that mounts an admin's kubeconfig, as kube-vip does, changed to work with Ironkeel's.
/// That holds no key, and names the files that renewal keeps valid.
pub fn with_certificates(pod: &Value) -> Option<Value> {
    const VOLUME: &str = "ironkeel-pki";
    let is_admin = |it: &Value| {
        [layout::ADMIN_KUBECONFIG, "/etc/kubernetes/super-admin.conf"]
            .iter()
            .any(|path| it["hostPath"]["path"] == *path)
    };
    let place = items(&pod["spec"]["volumes"]).position(is_admin)?;
    let (mut pod, name) = (pod.clone(), &pod["spec"]["volumes"][place]["name"]);
    let volumes = pod["spec"]["volumes"].as_array_mut()?;
    volumes[place]["hostPath"]["path"] = json!(layout::ADMIN_KUBECONFIG);
    volumes.retain(|it| it["name"] != VOLUME);
    volumes.push(json!({"name": VOLUME, "hostPath": {"path": layout::PKI}}));
    for container in pod["spec"]["containers"].as_array_mut()? {
        let Some(mounts) = container.get_mut("volumeMounts").and_then(Value::as_array_mut) else {
            continue;
        };
        if mounts.iter().any(|it| it["name"] == *name)
            && mounts.iter().all(|it| it["mountPath"] != layout::PKI)
        {
            mounts.push(json!({"name": VOLUME, "mountPath": layout::PKI, "readOnly": true}));
        }
    }
    Some(pod)
}

/// The value of `adopt.read`.
pub fn digest_of_all<'f>(hosts: impl IntoIterator<Item = &'f Former>) -> String {
    let mut digests = Vec::from_iter(hosts.into_iter().map(|it| it.digest.as_str()));
    digests.sort_unstable();
    crate::base::digest::of(digests.concat())
}
