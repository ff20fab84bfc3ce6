//! The components' changed flags, and the files that they name.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{FOLDER, Fate, Import, Machine};
use crate::base::secret::Secret;
use crate::base::text::list;
use crate::base::yaml;
use crate::config::owned;
use crate::model::unit::Unit;
use crate::model::{Args, layout};
use crate::observed::kubeadm::Component;
use crate::rules::adoption::blocking;

/// Where carried files go on the nodes. The originals stay as they are, for an undo.
const ON_NODES: &str = "/etc/kubernetes/files";

/// What kubeadm or Kubespray set and Ironkeel sets in its own way: with any value, or with that one.
fn usual(unit: Unit) -> &'static str {
    match unit {
        Unit::Etcd => {
            "name listen-client-urls listen-peer-urls advertise-client-urls initial-advertise-peer-urls \
             initial-cluster initial-cluster-state initial-cluster-token cert-file key-file trusted-ca-file \
             peer-cert-file peer-key-file peer-trusted-ca-file client-cert-auth peer-client-cert-auth \
             data-dir=/var/lib/etcd enable-grpc-gateway=true proxy=off snapshot-count=10000 \
             listen-metrics-urls=http://127.0.0.1:2381 experimental-initial-corrupt-check=true \
             feature-gates=InitialCorruptCheck=true experimental-watch-progress-notify-interval=5s \
             watch-progress-notify-interval=5s"
        }
        Unit::KubeApiserver => {
            "advertise-address secure-port service-cluster-ip-range etcd-servers etcd-cafile etcd-certfile \
             etcd-keyfile client-ca-file tls-cert-file tls-private-key-file kubelet-client-certificate \
             kubelet-client-key kubelet-certificate-authority proxy-client-cert-file proxy-client-key-file \
             requestheader-client-ca-file service-account-key-file service-account-signing-key-file \
             encryption-provider-config encryption-provider-config-automatic-reload authorization-config \
             anonymous-auth enable-bootstrap-token-auth bind-address=0.0.0.0 bind-address=:: \
             authorization-mode=node,rbac requestheader-allowed-names=front-proxy-client etcd-prefix=/registry \
             allow-privileged=true enable-admission-plugins=NodeRestriction profiling=false \
             requestheader-extra-headers-prefix=X-Remote-Extra- requestheader-group-headers=X-Remote-Group \
             requestheader-username-headers=X-Remote-User oidc-signing-algs=RS256 \
             kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname \
             service-account-issuer=https://kubernetes.default.svc.cluster.local"
        }
        Unit::KubeControllerManager | Unit::KubeScheduler => {
            "kubeconfig authentication-kubeconfig authorization-kubeconfig client-ca-file root-ca-file \
             requestheader-client-ca-file cluster-signing-cert-file cluster-signing-key-file \
             service-account-private-key-file allocate-node-cidrs cluster-cidr service-cluster-ip-range \
             node-cidr-mask-size node-cidr-mask-size-ipv4 node-cidr-mask-size-ipv6 cluster-name \
             flex-volume-plugin-dir leader-elect=true bind-address=127.0.0.1 profiling=false \
             use-service-account-credentials=true controllers=*,bootstrapsigner,tokencleaner"
        }
        _ => {
            "kubeconfig bootstrap-kubeconfig config container-runtime-endpoint pod-infra-container-image \
             hostname-override node-ip node-labels register-with-taints cluster-domain cgroup-driver \
             rotate-certificates rotate-server-certificates root-dir=/var/lib/kubelet register-node=true"
        }
    }
}

pub(super) fn changed(
    unit: Unit,
    component: &Component,
) -> impl Iterator<Item = (&String, &Vec<String>)> {
    component.flags.iter().filter(move |(name, values)| {
        let whole = format!("{name}={}", values.join(" "));
        !usual(unit).split_whitespace().any(|it| it == *name || it.eq_ignore_ascii_case(&whole))
    })
}

const OIDC: [&str; 7] = [
    "issuer-url",
    "client-id",
    "ca-file",
    "username-claim",
    "groups-claim",
    "username-prefix",
    "groups-prefix",
];

/// Whether a flag that is Ironkeel's to set has its way into the file all the same.
pub(super) fn is_translated(unit: Unit, name: &str) -> bool {
    (unit, name) == (Unit::KubeScheduler, "config")
        || name.strip_prefix("oidc-").is_some_and(|it| OIDC.contains(&it))
}

/// Whether the file that a flag names is read along. The cluster's keys never are.
pub fn carries_file(unit: Unit, name: &str) -> bool {
    let is_written = ["audit-log-path", "log-file", "log-outputs"].contains(&name);
    !is_written
        && (owned::flag(unit, name).is_none()
            || is_translated(unit, name)
            || name == "authorization-config")
}

/// Those of the first machine that runs `unit`. All must agree.
pub(super) fn carry(unit: Unit, machines: &[Machine], import: &mut Import) {
    let all =
        Vec::from_iter(machines.iter().filter_map(|it| Some((it, it.host.components.get(&unit)?))));
    let mut flags = Args::new();
    for name in
        BTreeSet::from_iter(all.iter().flat_map(|(_, it)| changed(unit, it).map(|(name, _)| name)))
    {
        let values = import.agreed(
            &format!("`--{name}` of {unit}"),
            all.iter().map(|(it, own)| (*it, own.flags.get(name))),
        );
        flags.extend(values.flatten().map(|values| (name.clone(), values.clone())));
    }
    carry_flags(unit, &all, flags, import);
}

pub(super) fn carry_flags(
    unit: Unit,
    all: &[(&Machine, &Component)],
    mut flags: Args,
    import: &mut Import,
) {
    let Some((_, first)) = all.first() else { return };
    for extra in all.iter().flat_map(|(_, it)| &it.extras) {
        import.note(
            Fate::Replaced,
            format!("{extra} of {unit}"),
            "Ironkeel's unit goes without it; see `proxy` and `units` if you need it",
        );
    }
    for path in first.files.keys() {
        let text = |it: &Component| it.files.get(path).map(|file| file.text.expose().to_owned());
        import.agreed(path, all.iter().map(|(machine, it)| (*machine, text(it))));
    }
    if unit == Unit::KubeApiserver {
        api_server(first, &mut flags, import);
    }
    let is_log_file = |name: &String, paths: &mut Vec<String>| {
        name.starts_with("log-")
            && paths.iter().any(|it| it.split(',').any(|it| it.starts_with('/')))
    };
    for (name, _) in flags.extract_if(.., is_log_file) {
        let reason = "its account cannot write there, so it logs to the journal";
        import.note(Fate::Replaced, format!("`--{name}` of {unit}"), reason);
    }
    flags.retain(|name, _| owned::flag(unit, name).is_none() || is_translated(unit, name));
    for (name, mut values) in flags {
        for value in values.iter_mut().filter(|it| first.files.contains_key(*it)) {
            *value = carry_file(unit, first, value, import);
        }
        let key = unit.flags_key().unwrap_or_default();
        let value = if let [only] = &values[..] { json!(only) } else { json!(values) };
        key.split('.').fold(&mut import.config, |config, key| &mut config[key])[&name] = value;
        import.note(Fate::CarriedOver, format!("`--{name}` of {unit}"), format!("in `{key}`"));
    }
}

/// Takes out the flags that have keys of their own.
fn api_server(server: &Component, flags: &mut Args, import: &mut Import) {
    let mut take_file = |flag: &str, key: &str, import: &mut Import| {
        let path = server.flag(flag).filter(|it| server.files.contains_key(*it))?;
        flags.remove(flag);
        let source = copy(Unit::KubeApiserver, server, path, import);
        import.carry(path, key, source);
        Some(())
    };
    if take_file("audit-policy-file", "kubernetes.auditPolicy", import).is_none() {
        import.note(
            Fate::Replaced,
            "no audit log",
            format!("the API servers log who did what, without bodies, in {}", layout::AUDIT_LOGS),
        );
    }
    take_file("admission-control-config-file", "kubernetes.admissionConfig", import);
    take_file("oidc-ca-file", "oidc.ca", import);
    if let Some(path) = server.file("audit-log-path") {
        flags.remove("audit-log-path");
        if path == "-" || std::path::Path::new(&path).starts_with(layout::AUDIT_LOGS) {
            flags.insert("audit-log-path".to_owned(), vec![path]);
        } else {
            import.note(Fate::Replaced, format!("the audit log {path}"), format!("it goes on in {}/audit.log, where the API server's account may write; the old one stays", layout::AUDIT_LOGS));
        }
    }
    oidc(server, import);
    flags.retain(|name, _| !name.starts_with("oidc-"));
}

fn oidc(server: &Component, import: &mut Import) {
    let flag = |name: &str| server.flag(&format!("oidc-{name}"));
    let Some(issuer) = flag("issuer-url") else { return };
    let claim = flag("username-claim").unwrap_or("sub");
    let prefix = match flag("username-prefix") {
        Some("-") => String::new(),
        Some(prefix) if !prefix.is_empty() => prefix.to_owned(),
        _ if claim == "email" => String::new(),
        _ => format!("{issuer}#"),
    };
    if flag("groups-claim").is_some() && flag("groups-prefix").unwrap_or_default() != prefix {
        let fix = "give both the same prefix, and change the role bindings to match; then run `ironkeel adopt` again";
        import.blocking.push(blocking("the identity provider's users and groups have different prefixes, and `oidc.prefix` is one for both", fix));
    }
    import.carry("the identity provider", "oidc.issuer", issuer);
    import.set("oidc.clientId", flag("client-id"));
    import.set("oidc.usernameClaim", claim);
    // A claim that tokens do not have, so that nobody gains a group.
    import.set("oidc.groupsClaim", flag("groups-claim").unwrap_or("no-groups"));
    import.set("oidc.prefix", prefix);
}

/// A name that no other of the component's files has.
fn name_of(component: &Component, path: &str) -> String {
    let name = |path: &'_ str| path.rsplit('/').next().unwrap_or_default().to_owned();
    match component.files.keys().filter(|it| name(it) == name(path)).count() {
        1 => name(path),
        _ => path.trim_start_matches('/').replace('/', "-"),
    }
}

/// Puts a file beside the cluster's, after those that it names, and gives its path from there.
fn copy(unit: Unit, component: &Component, path: &str, import: &mut Import) -> String {
    let (source, file) =
        (format!("{FOLDER}/{unit}/{}", name_of(component, path)), &component.files[path]);
    // Files may name each other.
    if import.files.insert(source.clone(), (file.text.clone(), file.is_private)).is_none()
        && !file.references.is_empty()
    {
        let mut documents = yaml::documents(file.text.expose()).unwrap_or_default();
        for (written, other) in
            file.references.iter().filter(|(_, it)| component.files.contains_key(*it))
        {
            let moved = carry_file(unit, component, other, import);
            documents.iter_mut().for_each(|it| replace(it, written, &moved));
        }
        let text = Vec::from_iter(documents.iter().map(yaml::to_string)).join("---\n");
        import.files.insert(source.clone(), (Secret::new(text), file.is_private));
    }
    source
}

fn replace(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) if text == old => new.clone_into(text),
        Value::Array(items) => items.iter_mut().for_each(|it| replace(it, old, new)),
        Value::Object(fields) => fields.values_mut().for_each(|it| replace(it, old, new)),
        _ => {}
    }
}

/// Adds an entry to `files`, and gives its path on the nodes.
fn carry_file(unit: Unit, component: &Component, path: &str, import: &mut Import) -> String {
    let target = format!("{ON_NODES}/{unit}/{}", name_of(component, path));
    let mut entries = import.config["files"].as_array().cloned().unwrap_or_default();
    if entries.iter().all(|it| it["path"] != target) {
        let roles: &[&str] = match unit {
            Unit::Etcd => &["etcd"],
            Unit::Kubelet => &["controller", "worker"],
            _ => &["controller"],
        };
        let source = format!("{FOLDER}/{unit}/{}", name_of(component, path));
        let mut entry = json!({"path": target, "source": source, "roles": roles});
        if component.files[path].is_private {
            (entry["mode"], entry["owner"]) = (json!("0600"), json!(unit.user()));
        }
        entries.push(entry);
        import.set("files", entries);
        let private = if component.files[path].is_private {
            "; it is private, so keep it out of version control"
        } else {
            ""
        };
        import.note(
            Fate::CarriedOver,
            path,
            format!("as {source}, in `files` for {}{private}", list(roles)),
        );
        copy(unit, component, path, import);
    }
    target
}
